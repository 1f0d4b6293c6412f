"""A small stand-in for the engine, which drives a real worker to the end of a script."""

import itertools
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest

from mcp_workflows.domain.usage import Usage
from mcp_workflows.sandbox.messages import Answer, Requested, Returned, ScriptLimits, Threw
from mcp_workflows.sandbox.sandbox import Sandbox

LIMITS = ScriptLimits(concurrency=16, max_agent_calls=1000, budget_tokens=None)
SPENT = Usage(input=100, output=10, cache_read=5, cache_write=1, usd=0.25)


def echo(request):
    """Answers `x` with `<x>`. A few prompts stand for the other ways in which a call can end."""
    match request.subject:
        case "fail":
            return Answer(request.id, None)
        case "refuse":
            return Answer(request.id, error="unknown option")
        case "overspend":
            return Answer(request.id, error="the budget is spent", error_name="WorkflowBudgetExceededError")
        case "unpriced":
            return Answer(request.id, "?", usage=Usage(output=1, unpriced=1))
    return Answer(request.id, f"<{request.subject}>", usage=SPENT)


@dataclass
class Outcome:
    happenings: list = field(default_factory=list)
    # How the script ended. None if it waits on nothing.
    end: Returned | Threw | None = None
    most_open: int = 0

    def of(self, kind):
        return [happening for happening in self.happenings if happening.type == kind]

    @property
    def result(self):
        assert isinstance(self.end, Returned), self.end
        return json.loads(self.end.result)

    @property
    def error(self):
        assert isinstance(self.end, Threw), self.end
        return self.end

    @property
    def prompts(self):
        return [request.subject for request in self.of("request")]


async def run(worker, language, body, args=None, *, script=0, limits=LIMITS, answer=echo, pick=None):
    """`pick` chooses which of the open requests to answer next; without it, all are, oldest first."""
    outcome = Outcome(end=await worker.load(script, language, body))
    steps = [] if outcome.end else [await worker.start(script, args, limits)]
    waiting = {}
    while steps:
        for happening in (happening for step in steps for happening in step):
            outcome.happenings.append(happening)
            if isinstance(happening, Requested):
                waiting[happening.id] = happening
            elif happening.type in ("returned", "failed"):
                outcome.end = happening
        outcome.most_open = max(outcome.most_open, len(waiting))
        if outcome.end or not waiting:
            break
        batch = pick(list(waiting.values())) if pick else list(waiting.values())
        steps = await worker.deliver([answer(request) for request in batch])
        for request in batch[: len(steps)]:
            del waiting[request.id]
    return outcome


@asynccontextmanager
async def fresh_worker(memory_mb=256, compute_seconds=30):
    worker = await Sandbox.spawn(memory_mb)
    worker.compute_seconds = compute_seconds
    try:
        yield worker
    finally:
        await worker.close()


async def run_alone(language, body, args=None, **options):
    async with fresh_worker() as worker:
        return await run(worker, language, body, args, **options)


@pytest.fixture(scope="module")
async def run_shared():
    """Saves starting a process, for cases that neither harm the worker nor count its calls."""
    scripts = itertools.count(1)
    async with fresh_worker() as worker:
        yield lambda language, body: run(worker, language, body, script=next(scripts))


def in_both_languages(cases):
    """Parametrizes `language, body, expected` from {name: (JavaScript, Python, expected)}."""
    rows = [
        pytest.param(language, body, expected, id=f"{name}-{language}")
        for name, (*bodies, expected) in cases.items()
        for language, body in zip(("javascript", "python"), bodies, strict=True)
        if body is not None
    ]
    return pytest.mark.parametrize(("language", "body", "expected"), rows)
