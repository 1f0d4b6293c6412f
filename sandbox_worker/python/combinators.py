"""`pipeline` and `parallel`. Both start at once, and turn an error into None after reporting it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from sandbox_worker.python.asyncio_facade import gather
from sandbox_worker.python.scheduler import Future, Scheduler, is_awaitable, resolved

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Combinators:
    def __init__(self, scheduler: Scheduler, max_items: int, report: Callable[[Exception], None]) -> None:
        self._scheduler = scheduler
        self._max_items = max_items
        self._report = report

    def pipeline(self, items: Any, *stages: Any) -> Future:
        listed = self._listed(items, "pipeline")
        for number, stage in enumerate(stages, 1):
            if not callable(stage):
                raise TypeError(
                    f"stage {number} of pipeline() is {_kind(stage)}, not a function such as "
                    "lambda item: agent(...)"
                )
        counted = [(stage, _argument_count(stage)) for stage in stages]

        async def through_stages(item: Any, index: int) -> Any:
            try:
                if is_awaitable(item) and (item := await resolved(item)) is None:
                    return None
                value = item
                for stage, count in counted:
                    value = await resolved(stage(*(value, item, index)[:count]))
                    if value is None:
                        break
                return value
            except Exception as error:
                return self._report(error)

        start = self._scheduler.start_now
        return gather(self._scheduler, *[start(through_stages(item, i)) for i, item in enumerate(listed)])

    def parallel(self, thunks: Any, options: Any = None, *more: Any, concurrency: Any = None) -> Future:
        if more or not isinstance(options, dict | None):
            raise TypeError(
                "parallel() takes one list, as in parallel([a, b]), then options such as concurrency=4"
            )
        listed = self._listed(thunks, "parallel")
        for number, thunk in enumerate(listed, 1):
            # `wanted and (lambda: ...)` leaves a gap.
            if not (callable(thunk) or is_awaitable(thunk) or thunk is None or thunk is False):
                raise TypeError(
                    f"item {number} of parallel() is {_kind(thunk)}, not a function such as "
                    "lambda: agent(...)"
                )
        if concurrency is None and options:
            concurrency = options.get("concurrency")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise ValueError(f"concurrency must be a whole number from 1, but is {concurrency!r}")
        results: list[Any] = [None] * len(listed)
        waiting = enumerate(listed)

        async def lane() -> None:
            for index, thunk in waiting:
                try:
                    results[index] = await resolved(thunk() if callable(thunk) else thunk or None)
                except Exception as error:
                    self._report(error)

        async def all_lanes() -> list[Any]:
            count = min(concurrency or len(listed), len(listed))
            await gather(self._scheduler, *[self._scheduler.start_now(lane()) for _ in range(count)])
            return results

        return self._scheduler.start_now(all_lanes())

    def _listed(self, items: Any, name: str) -> list[Any]:
        if is_awaitable(items):
            raise TypeError(f"{name}() got an awaitable, not a list: add `await`")
        if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
            raise TypeError(f"{name}() needs a list, but got {_kind(items)}")
        listed = list(islice(items, self._max_items + 1))
        if len(listed) > self._max_items:
            raise ValueError(f"{name}() takes at most {self._max_items} items: split them into batches")
        return listed


def _kind(value: object) -> str:
    return "None" if value is None else "an awaitable" if is_awaitable(value) else f"a {type(value).__name__}"


def _argument_count(stage: Callable[..., Any]) -> int:
    """How many of (previous, item, index) a stage takes. `lambda text, model=model:` keeps its default."""
    try:
        parameters = inspect.signature(stage).parameters.values()
    except (TypeError, ValueError):
        return 1
    count = 0
    for parameter, role in zip(parameters, ("previous", "item", "index"), strict=False):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return 3
        optional = parameter.default is not parameter.empty
        wanted = not optional or count == 0 or (parameter.name == role and parameter.default in (None, 0))
        if parameter.kind not in _POSITIONAL or not wanted:
            break
        count += 1
    return count
