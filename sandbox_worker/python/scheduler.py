"""Futures and tasks on a first-in, first-out queue. With no clock, the order of work is repeatable."""

from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from types import CoroutineType
from typing import Any, NoReturn

from sandbox_worker.python.positions import current_line


class CancelledError(BaseException):
    pass


class InvalidStateError(Exception):
    pass


def missing_await(*_: object) -> NoReturn:
    raise TypeError("an awaitable was used as a value: add `await` before the call that made it")


class Scheduler:
    def __init__(self) -> None:
        self.ready: deque[tuple[Callable[[Any], object], Any]] = deque()
        # Failed futures whose error nobody has asked for.
        self.unheeded: dict[Future, BaseException] = {}
        self.current: Task | None = None
        # Nothing is collected while it waits, as its `finally` blocks would run at an unrepeatable moment.
        self.unfinished: set[Task] = set()

    def run_until_idle(self) -> None:
        while self.ready:
            callback, argument = self.ready.popleft()
            callback(argument)

    def line(self) -> int | None:
        """The running line, else the one that started the running task, as in `pipeline(items, agent)`."""
        return current_line() or (self.current.line if self.current else None)

    def future_of(self, awaitable: Any) -> "Future":
        if isinstance(awaitable, Future):
            return awaitable
        if not is_awaitable(awaitable):
            raise TypeError(f"expected an awaitable such as agent(...), but got {type(awaitable).__name__}")
        task = Task(self, awaitable if isinstance(awaitable, CoroutineType) else _awaited(awaitable))
        self.ready.append((task._step, None))
        return task

    def start_now(self, coroutine: Coroutine[Any, Any, Any]) -> "Task":
        """Runs up to the first wait, as calling an async function does in JavaScript."""
        task = Task(self, coroutine)
        task._step(None)
        return task


class Future:
    __slots__ = ("_callbacks", "_done", "_error", "_scheduler", "_value", "line")
    __repr__ = __getitem__ = __iter__ = missing_await

    def __init__(self, scheduler: Scheduler) -> None:
        self.line = scheduler.line()
        self._scheduler = scheduler
        self._done = False
        self._value: Any = None
        self._error: BaseException | None = None
        self._callbacks: list[Callable[[Future], object]] = []

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"an awaitable has no `{name}`: add `await` before the call that made it")

    def __await__(self) -> Generator["Future", None, Any]:
        if not self._done:
            yield self
        return self.result()

    def done(self) -> bool:
        return self._done

    def cancelled(self) -> bool:
        return isinstance(self._error, CancelledError)

    def exception(self) -> BaseException | None:
        if not self._done:
            raise InvalidStateError("the result is not ready: add `await`")
        if self._error is not None:
            self._scheduler.unheeded.pop(self, None)
        return self._error

    def result(self) -> Any:
        if (error := self.exception()) is not None:
            raise error
        return self._value

    def add_done_callback(self, callback: Callable[["Future"], object]) -> None:
        """A script's callback may raise, so it runs as a task."""

        async def call() -> None:
            callback(self)

        self._when_done(lambda _: self._scheduler.start_now(call()))

    def set_result(self, value: Any) -> None:
        self._finish(value, None)

    def set_exception(self, error: BaseException) -> None:
        if not isinstance(error, BaseException):
            raise TypeError("set_exception() needs an exception, such as ValueError('why')")
        self._finish(None, error)

    def cancel(self) -> bool:
        if self._done:
            return False
        self._finish(None, CancelledError())
        return True

    def _when_done(self, callback: Callable[["Future"], object]) -> None:
        if self._done:
            self._scheduler.ready.append((callback, self))
        else:
            self._callbacks.append(callback)

    def _finish(self, value: Any, error: BaseException | None) -> None:
        if self._done:
            raise InvalidStateError("the future already has its result")
        self._done, self._value, self._error = True, value, error
        if error is not None and not self.cancelled():
            self._scheduler.unheeded[self] = error
        for callback in self._callbacks:
            self._scheduler.ready.append((callback, self))
        self._callbacks.clear()


class Task(Future):
    __slots__ = ("_cancelling", "_coroutine", "_waiting_on")

    def __init__(self, scheduler: Scheduler, coroutine: Coroutine[Any, Any, Any]) -> None:
        super().__init__(scheduler)
        self._coroutine = coroutine
        self._waiting_on: Future | None = None
        self._cancelling = False
        scheduler.unfinished.add(self)

    def cancel(self) -> bool:
        if self._done:
            return False
        if self._waiting_on is None or not self._waiting_on.cancel():
            self._cancelling = True
        return True

    def _step(self, _: object) -> None:
        if self._done:
            return
        scheduler = self._scheduler
        outer, scheduler.current = scheduler.current, self
        cancelling, self._cancelling, self._waiting_on = self._cancelling, False, None
        try:
            waited = self._coroutine.throw(CancelledError()) if cancelling else self._coroutine.send(None)
        except StopIteration as stop:
            self._finish(stop.value, None)
        except MemoryError:
            raise
        except BaseException as error:
            self._finish(None, error)
        else:
            if isinstance(waited, Future):
                self._waiting_on = waited
                waited._when_done(self._step)
            else:
                scheduler.ready.append((self._step, None))
            return
        finally:
            scheduler.current = outer
        scheduler.unfinished.discard(self)


def is_awaitable(value: object) -> bool:
    return hasattr(type(value), "__await__")


async def resolved(value: Any) -> Any:
    """Awaits until a plain value is left, so `return agent(...)` works as it does in JavaScript."""
    while is_awaitable(value):
        value = await value
    return value


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
