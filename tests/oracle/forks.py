"""Runs the real command many times, each in a fork of one process that has paid for the imports.

It reads a job from each line of its input, and answers when all of that job's processes have ended.
"""

import asyncio
import ctypes
import gc
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from mcp_workflows.app import App, backends
from mcp_workflows.cli.commands import run_command_line
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.launch import Choices, Launch
from tests.oracle.agents import ScriptedAgents

PR_SET_CHILD_SUBREAPER = 36


def stop_at_a_program(folder, stop):
    """Counts the programs that the command starts, and signals it just after one has started."""
    start, tally = subprocess.Popen.__init__, (folder / "programs").open("w", buffering=1)
    # Programs are started from several threads.
    numbers, lock = itertools.count(1), threading.Lock()

    def counting(process, arguments, *rest, **keywords):
        start(process, arguments, *rest, **keywords)
        with lock:
            count = next(numbers)
            print(json.dumps(str(arguments)), file=tally)
        if stop and (count == stop["at"] if "at" in stop else stop["word"] in str(arguments)):
            if stop["how"] == "crash":
                # Long enough for git to have done a part of its work.
                time.sleep(0.002)
                process.kill()
            os.kill(os.getpid(), signal.SIGTERM if stop["how"] == "exit" else signal.SIGKILL)

    subprocess.Popen.__init__ = counting


def be_the_command(job):
    folder = Path(job["folder"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    os.environ.clear()
    os.environ.update(job["environment"])
    os.chdir(job["project"])
    agents = ScriptedAgents(folder / "prompts", **job["agents"])
    backends.LoopBackend = lambda *_: agents
    stop_at_a_program(folder, job["stop"])
    sys.argv = ["mcp-workflows", *job["arguments"]]
    code = 1
    try:
        run_command_line()
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


async def warm_up():
    """One run pays for the imports, probes and schemas that each fork would otherwise pay for again."""
    (project := Path.home() / "project").mkdir()
    script = "await agent('a', {label: 'a'}); await shell('true')"
    async with App() as app:
        run = await app.launch(Launch(project, script=script, choices=Choices("mock", Access.WRITE)))
        await run.closed()
        await (await app.launch(Launch(project, resume=run.folder.run_id))).closed()


def main():
    # What a killed command leaves running becomes our child, so that we can wait for it.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    asyncio.run(warm_up())
    # A lock that another thread holds would stay held in a fork.
    for thread in threading.enumerate()[1:]:
        thread.join()
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)
    for line in sys.stdin:
        if not (child := os.fork()):
            be_the_command(json.loads(line))
        _, status = os.waitpid(child, 0)
        with suppress(ChildProcessError):
            while os.wait():
                pass
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    main()
