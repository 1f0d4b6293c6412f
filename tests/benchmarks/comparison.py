"""The same script in this product, Claude Code and pi, end to end, and `migrate` against the last release."""

import json
import os
import re
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import mean, median

from tests.benchmarks.figures import Figure, duration, ratio
from tests.benchmarks.products import SLOTS, ClaudeCode, LastRelease, Ours, Pi, running
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import git, make_repository

_PRODUCTS = (Ours, ClaudeCode, Pi)
# Start-up is too noisy to subtract, so the work lies between the requests of two other agents.
_SCRIPT = """await agent('Part first.')
const answers = await parallel(Array.from({length: %d}, (_, n) => () => agent(`Part ${n}.`, %s)))
await agent(`Part last. ${answers.filter(Boolean).length} answered.`)"""
_PART = re.compile(r"Part (\w+)\.")
_LINE = "print('A line of about the usual length')\n"
_LIMIT_SECONDS = 900
# pi loses a writer now and then.
_TRIES = 4


@dataclass(frozen=True)
class _Cost:
    seconds: float
    cpu_seconds: float
    request_bytes: float
    peak_bytes: int


@dataclass(frozen=True)
class _Migration:
    seconds: float
    cpu_seconds: float
    processes: int
    files_left: int


def readers():
    """100 agents that read a file, beside Claude Code and pi"""
    with _project(200) as project:
        costs = _in_turns(3, lambda kind: _fan_out(kind, project, 100, writes=False))
    yield _against_best("100 reading agents: CPU for each", costs, lambda cost: cost.cpu_seconds / 100, 0.5)
    yield _against_best("Bytes in a request", costs, lambda cost: cost.request_bytes, 0.41, "{:,.0f}".format)
    yield _against_best("Peak memory", costs, lambda cost: cost.peak_bytes / 1e6, 0.93, "{:.0f} MB".format)


def writers():
    """16 writers, each in a worktree of 2,000 files, beside Claude Code and pi"""
    costs = _writers(2000, samples=3)
    yield _against_best(
        "16 writers, 2,000 files: CPU for each", costs, lambda cost: cost.cpu_seconds / 16, 0.5
    )
    yield _against_best("The same: time, once started", costs, lambda cost: cost.seconds, 0.6)


def large():
    """The same with 20,000 files"""
    yield _against_best(
        "16 writers, 20,000 files: time", _writers(20_000, 1), lambda cost: cost.seconds, 0.25
    )


def first():
    """One agent, from the start of the process to its last request, beside pi"""
    with _project(200) as project:
        # The first start of each fills its caches.
        samples = [[_one_agent(kind, project) for kind in (Ours, Pi)] for _ in range(8)][1:]
    ours, theirs = map(median, zip(*samples, strict=True))
    yield ratio("One agent from process start", ours, "pi", theirs, 1.5)


def migrate():
    """`migrate` of 40 items among 2,000 files, beside the last release"""
    samples = [[_migrate(kind, 40) for kind in (Ours, LastRelease)] for _ in range(3)]
    ours, old = (
        _Migration(*map(median, zip(*map(astuple, runs), strict=True))) for runs in zip(*samples, strict=True)
    )
    yield ratio(
        "`migrate`, 40 items, 2,000 files: CPU", ours.cpu_seconds, "last release", old.cpu_seconds, 0.35
    )
    yield ratio("The same: time", ours.seconds, "last release", old.seconds, 0.35)
    result = f"{ours.processes / 40:.1f}, last release {old.processes / 40:.1f}"
    yield Figure("Processes for each item", result, "at most 25", ours.processes / 40 <= 25)
    result = f"{ours.files_left:,}, last release {old.files_left:,}"
    yield Figure("Files left on disk after landing", result, "none", not ours.files_left)


@contextmanager
def _project(files):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sources = {_source(number): f"# {number}\n{_LINE * 50}" for number in range(files)}
        project = make_repository(Path(folder).resolve() / "project", sources)
        # As in a clone. The peers commit under the user's name.
        git(project, "repack", "-adq")
        git(project, "config", "user.name", "Test")
        git(project, "config", "user.email", "test@example.com")
        yield project


def _source(number):
    return f"src/{number // 50}/module{number}.py"


def _in_turns(samples, measure):
    costs = {kind: [] for kind in _PRODUCTS}
    for kind in _PRODUCTS * samples:
        tries = (measure(kind) for _ in range(1 if kind is Ours else _TRIES))
        costs[kind].append(next(filter(None, tries), None))
        assert costs[kind][-1], f"{kind.name} did not do all of the work."
    return costs


def _against_best(measure, costs, figure, most, shown=duration):
    medians = {kind.name: median(map(figure, samples)) for kind, samples in costs.items()}
    ours = medians.pop(Ours.name)
    times, peers = ours / min(medians.values()), (f"{name} {shown(each)}" for name, each in medians.items())
    result = f"{times:.2f}x: {shown(ours)}, {', '.join(peers)}"
    return Figure(measure, result, f"at most {most:g}x", round(times, 2) <= most)


def _writers(files, samples):
    with _project(files) as original:

        def measure(kind):
            project = shutil.copytree(original, original.with_name("copy"))
            git(project, "status")
            # What the run before has written or removed must not slow this one.
            os.sync()
            try:
                return _fan_out(kind, project, SLOTS, writes=True)
            finally:
                shutil.rmtree(project)

        return _in_turns(samples, measure)


def _fan_out(kind, project, count, *, writes):
    """None unless every agent did its work."""
    marks, sizes, have_read, ended = {}, [], set(), threading.Event()

    def respond(request):
        if own := product.answer_itself(request):
            return own
        part = _PART.search(request.first_prompt)[1]
        if not part.isdigit():
            marks[part] = product.usage()
            if part == "last":
                marks["all answered"] = f" {count} answered" in request.first_prompt
                ended.set()
            return "Done."
        sizes.append(len(request.raw))
        if not request.tool_results:
            call = (
                product.write(f"part{part}.txt", "Written.\n") if writes else product.read(_source(int(part)))
            )
            return Answer(calls=[call])
        if f"# {part}\n" in request.tool_results[0]:
            have_read.add(part)
        return "Done."

    with ModelServer(respond) as model, running(kind, project, model) as product:
        product.start(_SCRIPT % (count, "{isolation: 'worktree'}" if writes else "{}"), writes)
        _wait(ended, product)
        done = _written(project) if writes else have_read
    if not marks["all answered"] or done != set(map(str, range(count))):
        return None
    before, after = marks["first"], marks["last"]
    return _Cost(after.at - before.at, after.cpu_seconds - before.cpu_seconds, mean(sizes), after.peak_bytes)


def _written(project):
    """The parts that are on a branch or in a worktree, and not in the project's own checkout."""
    folders = re.findall("^worktree (.*)", git(project, "worktree", "list", "--porcelain"), re.MULTILINE)[1:]
    names = [file.name for folder in folders for file in Path(folder).glob("part*.txt")]
    names += git(project, "log", "--branches", "--not", "main", "--format=", "--name-only").split()
    return {name.removeprefix("part").removesuffix(".txt") for name in names}


def _one_agent(kind, project):
    ended, times = threading.Event(), []

    def respond(request):
        if not request.tool_results:
            return Answer(calls=[product.read(_source(0))])
        times.append(time.monotonic())
        ended.set()
        assert "usual length" in request.tool_results[0]
        return "Done."

    with ModelServer(respond) as model, running(kind, project, model) as product:
        product.start("return await agent('Read it.')", False)
        _wait(ended, product)
        return times[0] - product.started_at


def _wait(event, product):
    while not event.wait(0.2):
        is_late = time.monotonic() - product.started_at > _LIMIT_SECONDS
        assert event.is_set() or not (is_late or product.process.poll() is not None), product.said()


def _migrate(kind, count):
    items = [_source(number * 50) for number in range(count)]
    args = {"task": "Rewrite it.", "check": "true", "into": "migrated", "items": items}
    with (
        _project(2000) as project,
        ModelServer(_migrating) as model,
        running(kind, project, model) as product,
    ):
        os.sync()
        product.launch(product.command("migrate", True, "--args", json.dumps(args)))
        _, status, usage = os.wait4(product.process.pid, 0)
        seconds = time.monotonic() - product.started_at
        assert not status, product.said()
        assert git(project, "diff", "--name-only", "main", "migrated").split() == sorted(items)
        left = sum(len(files) for _, _, files in os.walk(product.home / "worktrees"))
        return _Migration(seconds, usage.ru_utime + usage.ru_stime, len(product.processes()), left)


def _migrating(request):
    if request.first_prompt.startswith("Review"):
        verdict = "sound" if "sound" in request.schema["properties"] else "approve"
        return Answer(value={"reason": "It is rewritten.", verdict: True})
    if "Search for what no item covered" in request.first_prompt:
        return Answer(value=[])
    if len(request.tool_results) < 2:
        item = {"path": re.search(r"Your item: (\S+)", request.first_prompt)[1]}
        steps = [Call("read", item), Call("write", {**item, "content": "print('Rewritten')\n"})]
        return Answer(calls=[steps[len(request.tool_results)]])
    account = {"status": "done", "account": "Rewritten.", "subject": "Rewrite a module"}
    return Answer(value=account) if request.schema else "Rewritten."
