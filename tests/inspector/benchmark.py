"""Times the inspector and the HTML report on a run of 10,000 calls that another process owns.

.venv/bin/python -m tests.inspector.benchmark
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from textual.events import Key

from mcp_workflows.domain.steering import Steering
from mcp_workflows.inspector.app import Inspector
from mcp_workflows.reports.html import html_report
from mcp_workflows.store.runs import RunStore
from tests.inspector.conftest import Terminal

SCRIPT = """for (const title of ['Map', 'Audit', 'Verify', 'Fix']) {
  phase(title)
  await parallel(Array.from({length: 2500}, (_, i) => () => agent(`${title} file ${i}`)))
}
await ask('Done?')"""


def start_run(home):
    (home / "config.toml").write_text("max_agent_calls = 20000")
    (project := home.with_name("project")).mkdir()
    (project / "large.js").write_text(SCRIPT)
    command = [sys.executable, "-m", "mcp_workflows", "run", "large.js", "--model=mock", "--detach", "--json"]
    environment = {**os.environ, "MCP_WORKFLOWS_HOME": str(home)}
    return json.loads(subprocess.check_output(command, cwd=project, env=environment))["run_id"]


class TimedInspector(Inspector):
    drawn = asyncio.Event()

    def post_display_hook(self):
        self.drawn.set()


async def time_keys(app, moment, finished):
    """From a key to the first frame after the cursor has moved. The pilot's own waiting would blur it."""
    table, seconds = app.screen.query_one("#calls"), []
    while not finished(len(seconds)):
        before, start = table.cursor, time.perf_counter()
        app.post_message(Key("g" if before else "G", None))
        while table.cursor == before:
            app.drawn.clear()
            await app.drawn.wait()
        seconds.append(time.perf_counter() - start)
        await asyncio.sleep(0.03)
    median, worst = statistics.median(seconds) * 1000, max(seconds) * 1000
    print(f"Key to frame, {moment}: median {median:.0f} ms, worst {worst:.0f} ms ({len(seconds)} keys)")


async def main(home):
    store = RunStore(home / "runs")
    run = store.find(start_run(home))
    try:
        async with TimedInspector(store, run.folder).run_test() as pilot:
            terminal = Terminal(pilot)
            await terminal.shows("Map file 1")
            await terminal.press("l")
            await time_keys(pilot.app, "while the calls pour in", lambda _: "a answer" in terminal.text)
            await time_keys(pilot.app, "at 10,000 calls", lambda count: count == 100)
        start = time.perf_counter()
        async with Inspector(RunStore(store.root), run.folder).run_test() as pilot:
            await Terminal(pilot).shows("10,000/10,001 settled")
            print(f"Opening the run: {time.perf_counter() - start:.1f} s")
        start = time.perf_counter()
        size = len(html_report(run).encode())
        print(f"HTML report: {time.perf_counter() - start:.1f} s, {size / 1e6:.1f} MB")
    finally:
        await run.steer(Steering("stop"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (home := Path(folder).resolve() / "home").mkdir()
        asyncio.run(main(home))
