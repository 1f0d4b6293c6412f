"""The list and search tools beside ripgrep, on a made-up repository of 50,000 files."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import pairwise

from tests.benchmarks.figures import Figure, duration, quick, ratio
from tests.benchmarks.server import completed, serving
from tests.support.model_server import Answer, Call, ModelServer

_WORDS = ("index", "value", "result", "handler", "config", "request", "parse", "render", "update", "buffer")
_SEARCHES = {
    "a name": "rarely_used_name",
    "any case": "(?i)RARELY_used",
    "a regex": r"def \w+_name\(\s*[a-z]+\)$",
}
_AT_ONCE = 16
_ROUNDS = 3


def make_repository(top):
    """5,000 folders of 10 files of about 2 KB, and 150 ignore rules of the usual kinds."""
    draw = random.Random(1)
    forms = (
        "*.x{}",
        "cache{}/",
        "/out{}",
        "file{}.lock",
        "*.g{}[abc]",
        "log{}-*",
        "**/gen{}/*",
        "docs/b{}/**",
    )
    rules = [forms[number % len(forms)].format(number) for number in range(146)]
    (top / ".gitignore").write_text("\n".join([*rules, "*.py[cod]", "*.log", "!keep.log", "build/"]))
    subprocess.run(["git", "init", "--quiet", top], check=True)
    lines = ["    {}_{} = {}({}, {})\n".format(*draw.choices(_WORDS, k=5)) for _ in range(1000)]
    for number in range(5000):
        folder = top / f"packages/part{number // 100}/src/module{number % 100}"
        folder.mkdir(parents=True)
        for index in range(10):
            name = f"{draw.choice(_WORDS)}_{index}.{draw.choice(('py', 'ts', 'go', 'md'))}"
            (folder / name).write_text("".join(draw.choices(lines, k=50)))
        if number % 10 == 0:
            (folder / "debug.log").write_text("def rarely_used_name(ignored)\n")
    (folder / "wanted.rs").write_text("def rarely_used_name(x)\n")


@contextmanager
def _in_repository():
    if not shutil.which("rg"):
        sys.exit("This row needs ripgrep on PATH.")
    with ModelServer() as model, serving(model.environment()) as server:
        model.respond = agent = _Agent()
        make_repository(server.project)
        (server.project / "line.txt").write_text("one line\n", encoding="utf-8")
        yield server, agent


def cpu():
    """CPU of search and list on 50,000 files, against ripgrep"""
    with _in_repository() as (server, agent):

        def ours(call):
            agent.call = call
            server.rest()
            before = server.cpu_seconds()
            server.run(1, script="return await agent('Look.')")
            return server.cpu_seconds() - before

        def theirs(*arguments):
            before = sum(os.times()[2:4])
            subprocess.run(
                ["rg", "--no-config", *arguments, "."], cwd=server.project, check=True, capture_output=True
            )
            return sum(os.times()[2:4]) - before

        def compare(measure, call, *arguments):
            rounds = [(ours(call) - idle, theirs(*arguments)) for _ in range(_ROUNDS)]
            assert agent.answer.startswith("packages/part49/src/module99/wanted.rs"), agent.answer
            mine, other = map(statistics.median, zip(*rounds, strict=True))
            return ratio(f"CPU of {measure}", mine, "rg", other, 3)

        # What a run and its two requests cost anyway.
        idle = statistics.median(ours(Call("read", {"path": "line.txt"})) for _ in range(_ROUNDS))
        for kind, pattern in _SEARCHES.items():
            yield compare(
                f"`search` for {kind}", Call("search", {"pattern": pattern}), "--line-number", pattern
            )
        yield compare("`list` with a glob", Call("list", {"glob": "*.rs"}), "--files", "--glob=*.rs")


def fairness():
    """a one-line read, while another run makes 16 such searches"""
    with _in_repository() as (server, agent):

        def read():
            completed(server.call("workflow", script="return await agent('Read.')", wait=True), 1)

        for _ in range(_ROUNDS):
            read()
        first, alone = map(statistics.median, zip(*agent.reads, strict=True))
        agent.reads = []
        agent.call = Call("search", {"pattern": _SEARCHES["a name"]})
        script = (
            f"await parallel(Array.from({{ length: {_AT_ONCE} }}, (_, n) => () => agent(`Look ${{n}}.`)))"
        )
        searches = server.call("workflow", script=script, wait=False)
        while agent.asked < _AT_ONCE:
            time.sleep(0.01)
        while not agent.answered:
            read()
        completed(server.call("workflow_status", run_id=searches.run_id, wait_seconds=300), _AT_ONCE)
        later = [second for _, second in agent.reads]
        yield Figure("A run's first `read`, which waits for the search for secrets", duration(first))
        yield Figure("A later `read` on an idle server", duration(alone))
        yield quick(f"Beside {_AT_ONCE} searches: median", statistics.median(later), 200)
        yield quick(f"The same: slowest of {len(later)}", max(later), 200)


class _Agent:
    """Makes one call, or two reads. A read lasts from the reply that asks for it to the next request."""

    def __init__(self):
        self.call = self.answer = None
        self.asked = self.answered = 0
        self.reads, self._times = [], []

    def __call__(self, request):
        if request.last_prompt.endswith("Read."):
            self._times[len(request.tool_results) :] = [time.monotonic()]
            if len(self._times) == 3:
                self.reads.append([after - before for before, after in pairwise(self._times)])
                return Answer("Done.")
            return Answer(calls=[Call("read", {"path": "line.txt"})])
        if request.after_tool:
            self.answer = request.tool_results[-1]
            self.answered += 1
            return Answer("Done.")
        self.asked += 1
        return Answer(calls=[self.call])
