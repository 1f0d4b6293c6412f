"""`change()` at scale, through the command line, with scripted agents of uneven length."""

import json
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.benchmarks.figures import Figure, duration, ratio
from tests.benchmarks.server import CONFIG, scrubbed
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import git, make_repository

SCRIPT = """return await parallel(args.plan.map(({name, task, after}) => () =>
  change(task, {name, after, into: 'feature', gate: args.gate})))"""
CONCURRENCY = 16
REVIEW_SECONDS = 1


def graph():
    """60 changes in a graph 6 deep, against its critical path."""
    chance, gate_seconds, plan, ends = random.Random(1), 1, [], {}
    for depth in range(6):
        before = [part["name"] for part in plan[-10:]]
        for number in range(10):
            seconds, after = chance.uniform(3, 12), chance.sample(before, 2) if before else []
            plan.append(_part(f"c{depth}-{number}", seconds, after))
            # Its own gate, and the branch's.
            own = seconds + REVIEW_SECONDS + 2 * gate_seconds
            ends[plan[-1]["name"]] = own + max((ends[name] for name in after), default=0)
    # The gate only waits, so it need not queue for a core.
    with _site(f"max_checks = {CONCURRENCY}\n") as site:
        seconds = site.finish(site.start(plan, f"sleep {gate_seconds}"), len(plan))["elapsed_ms"] / 1000
    yield ratio("60 changes, 6 deep", seconds, "critical path", max(ends.values()), 1.25)


def gates():
    """100 independent changes that pass a gate of 2 s."""
    chance = random.Random(1)
    plan = [_part(f"c{number}", chance.uniform(1, 6)) for number in range(100)]
    with _site() as site:
        done = site.finish(site.start(plan, 'echo >> "$WORKFLOW_SCRATCH/gates"; sleep 2'), len(plan))
        each = len(Path(done["scratch"], "gates").read_text()) / len(plan)
    yield Figure("100 changes: gate runs for each", f"{each:.2f}", "at most 1.5", each <= 1.5)


def thousand():
    """1,000 changes that are killed twice, beside 250 that are killed twice too."""
    (few_seconds, few_bytes, _, _), (seconds, size, repeated, most) = _killed_twice(250), _killed_twice(1000)
    yield Figure("1,000 changes, killed twice", f"all landed in {duration(seconds)}")
    yield Figure("Answered turns that were asked again", str(repeated), "none", not repeated)
    yield ratio("Their time", seconds, "250 changes", few_seconds, 5)
    times = size / few_bytes
    yield Figure("Their journals", f"{times:.2f}x: {size / 1e6:.1f} MB", "at most 5x", times <= 5)
    yield Figure("Most worktrees on disk", str(most), f"at most {CONCURRENCY}", most <= CONCURRENCY)


def _killed_twice(count):
    chance = random.Random(1)
    plan = [_part(f"c{number}", chance.uniform(0, 0.2)) for number in range(count)]
    with _site(review_seconds=0) as site:
        began, process = time.monotonic(), site.start(plan, "true")
        for third in (1, 2):
            site.model.wait_for(count * third, timeout=3600)
            process = site.kill_and_resume(process)
        site.finish(process, count)
        seconds = time.monotonic() - began
        size = sum(file.stat().st_size for file in site.home.glob("runs/*/journal.sqlite*"))
        return seconds, size, site.repeated_turns(), site.most_worktrees


def _part(name, seconds, after=()):
    return {"name": name, "task": f"Write {name} in {seconds:.3f} s.", "after": list(after)}


@contextmanager
def _site(config="", review_seconds=REVIEW_SECONDS):
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model:
        yield _Site(Path(folder).resolve(), model, config, review_seconds)


class _Site:
    def __init__(self, folder, model, config, review_seconds):
        self.home, self.model, self._review_seconds = folder / "home", model, review_seconds
        self.home.mkdir()
        (self.home / "config.toml").write_text(CONFIG.replace("64", str(CONCURRENCY)) + config)
        (folder / "script.js").write_text(SCRIPT)
        self._project = make_repository(folder / "project", {"README.md": "Hello"})
        self.most_worktrees = 0
        self._turns, self._in_flight_at_kills = Counter(), 0
        self._counting = threading.Lock()
        model.respond = self._respond

    def start(self, plan, gate):
        (self.home.parent / "args.json").write_text(json.dumps({"plan": plan, "gate": gate}))
        return self._run("../script.js", "--access", "write", "--args-file", "../args.json")

    def kill_and_resume(self, process):
        process.kill()
        process.communicate()
        latest = max(self.home.glob("runs/wf_*"), key=lambda run: (run / "args.json").stat().st_mtime)
        # An answer that had not reached the journal is asked for again: at most one for each agent.
        self._in_flight_at_kills += json.loads(self._run_command("status", latest.name))["agents"][
            "uncertain"
        ]
        return self._run("--resume", latest.name)

    def finish(self, process, count):
        done = json.loads(process.communicate()[0])
        assert done["status"] == "completed", (done["failures"], done["error"])
        assert int(git(self._project, "rev-list", "--count", "main..feature")) == count
        assert len(git(self._project, "diff", "--name-only", "main", "feature").split()) == count
        return done

    def repeated_turns(self):
        return max(self._turns.total() - len(self._turns) - self._in_flight_at_kills, 0)

    def _respond(self, request):
        name, seconds = re.search(r"Write (\S+) in ([\d.]+) s", request.first_prompt).groups()
        is_review = request.first_prompt.startswith("Review")
        with self._counting:
            self._turns[name, is_review, len(request.tool_results)] += 1
            self.most_worktrees = max(self.most_worktrees, len(list(self._project.glob(".git/worktrees/*"))))
        if is_review:
            time.sleep(self._review_seconds)
            return Answer(value={"reason": "It is there.", "approve": True})
        # A write that a kill has cut off may not have happened, so it is made again.
        if request.tool_results and "cut off" not in request.tool_results[-1]:
            return Answer(value={"status": "done", "account": "Written.", "subject": f"Add {name}"})
        time.sleep(float(seconds))
        return Answer(calls=[Call("write", {"path": f"parts/{name}", "content": name})])

    def _run(self, *arguments):
        return self._process("run", *arguments)

    def _run_command(self, *arguments):
        return self._process(*arguments).communicate()[0]

    def _process(self, *arguments):
        return subprocess.Popen(
            [Path(sys.executable).with_name("mcp-workflows"), *arguments, "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._project,
            env={**scrubbed(self.home), "MCP_WORKFLOWS_HOME": str(self.home), **self.model.environment()},
        )
