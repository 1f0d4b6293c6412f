"""The workflow functions of a Python script. Each is a closure, which shows nothing of the runtime."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from sandbox_worker.functions import FUNCTIONS, NESTING, VOTER
from sandbox_worker.ledger import Port
from sandbox_worker.python import markdown
from sandbox_worker.python.combinators import Combinators
from sandbox_worker.python.scheduler import Future, Scheduler, is_awaitable, missing_await
from sandbox_worker.python.values import argument_json
from sandbox_worker.python.voting import start_vote


class WorkflowError(RuntimeError):
    """The host refused a call."""

    name = "Error"

    @property
    def message(self) -> str:
        return str(self)


class WorkflowBudgetExceededError(WorkflowError):
    name = "WorkflowBudgetExceededError"


def refusal(name: str, message: str) -> WorkflowError:
    if name == WorkflowBudgetExceededError.name:
        return WorkflowBudgetExceededError(message)
    also = {"TypeError": (TypeError,), "RangeError": (ValueError,)}.get(name, ())
    error: WorkflowError = type(name, (WorkflowError, *also), {"name": name})(message)
    return error


def workflow_globals(
    port: Port, scheduler: Scheduler, combinators: Combinators, send: Callable[[str, str, str], Future]
) -> dict[str, Any]:
    """All but `args` and `budget`, which are known only when the script starts."""

    def call(name: str, role: str, subject: Any, options: Any, keywords: dict[str, Any]) -> Future:
        second = "args" if name == NESTING else "options"
        if keywords:
            if options is not None and not isinstance(options, dict):
                raise TypeError(f"{name}() takes its {second} as keywords or as one dict")
            options = (options or {}) | keywords
        return send(
            name, argument_json(subject, name, role, port), argument_json(options, name, second, port)
        )

    def caller(name: str, role: str) -> Callable[..., Future]:
        def function(subject: Any, options: Any = None, **keywords: Any) -> Future:
            return call(name, role, subject, options, keywords)

        # Scripts may pass both arguments by name, and Python's own errors name them.
        parameters = ("args" if role == "arguments" else role, "args" if name == NESTING else "options")
        code = function.__code__
        function.__code__ = code.replace(co_varnames=(*parameters, *code.co_varnames[2:]))
        function.__name__ = name
        return function

    callers = {name: caller(name, role) for name, role in {**FUNCTIONS, NESTING: "name"}.items()}

    def voter(prompt: str, options: dict[str, Any]) -> Future:
        return send(
            VOTER,
            argument_json(prompt, "vote", "prompt", port),
            argument_json(options, "vote", "options", port),
        )

    def vote(prompt: Any, options: Any = None, **keywords: Any) -> Future:
        if not isinstance(options, dict | None):
            raise TypeError("vote() takes its options as keywords or as one dict")
        if is_awaitable(prompt):
            missing_await()
        return start_vote(scheduler, voter, prompt, (options or {}) | keywords)

    def escape_markdown(text: Any) -> str:
        return markdown.escape_markdown(text)

    def pipeline(items: Any, *stages: Any) -> Future:
        return combinators.pipeline(items, *stages)

    def parallel(thunks: Any, options: Any = None, *more: Any, concurrency: Any = None) -> Future:
        return combinators.parallel(thunks, options, *more, concurrency=concurrency)

    def phase(title: Any) -> None:
        port.say("phase", str(title))

    def log(*parts: Any, sep: str | None = " ", end: str | None = "", flush: bool = False) -> None:
        port.say("log", (" " if sep is None else sep).join(map(str, parts)))

    def usage() -> dict[str, Any]:
        return port.ledger.usage()

    calls = (*callers.values(), vote, pipeline, parallel)
    functions = (*calls, phase, log, usage, escape_markdown)
    for function in functions:
        function.__qualname__ = function.__name__
    return {
        **{function.__name__: function for function in functions},
        "print": log,
        "console": SimpleNamespace(**dict.fromkeys(("log", "info", "warn", "error", "debug"), log)),
        "WorkflowError": WorkflowError,
        "WorkflowBudgetExceededError": WorkflowBudgetExceededError,
    }


def budget(port: Port) -> SimpleNamespace:
    total = port.ledger.run_limits["budget_tokens"]

    def spent() -> Any:
        return port.ledger.usage()["output"]

    def remaining() -> Any:
        return math.inf if total is None else max(total - spent(), 0)

    return SimpleNamespace(total=total, spent=spent, remaining=remaining)
