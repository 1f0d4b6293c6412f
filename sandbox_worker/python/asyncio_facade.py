"""The parts of `asyncio` that need no clock, thread or socket, on a script's own scheduler."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from types import coroutine
from typing import Any, NoReturn

from sandbox_worker.python.ordered_sets import Set
from sandbox_worker.python.scheduler import CancelledError, Future, InvalidStateError, Scheduler, Task


class QueueEmpty(Exception):
    pass


class QueueFull(Exception):
    pass


def _no_timers() -> NoReturn:
    raise RuntimeError(
        "a script has no timers. To limit a call, write agent(..., timeout_ms=60000); "
        "a throttled call is retried without any sleep."
    )


@coroutine
def _next_turn() -> Generator[None, None, None]:
    yield


class _Waiting:
    """Base of all that makes a task wait for a condition. Tasks wake in the order in which they came."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._waiters: deque[Future] = deque()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            waiter = Future(self._scheduler)
            self._waiters.append(waiter)
            await waiter

    def _wake_all(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)


class Semaphore(_Waiting):
    def __init__(self, scheduler: Scheduler, value: int = 1) -> None:
        if value < 0:
            raise ValueError("a semaphore starts from 0 or more")
        super().__init__(scheduler)
        self._free = value

    def locked(self) -> bool:
        return self._free == 0

    async def acquire(self) -> bool:
        if self._free:
            self._free -= 1
            return True
        waiter = Future(self._scheduler)
        self._waiters.append(waiter)
        try:
            await waiter
        except CancelledError:
            if not waiter.cancelled():
                self.release()
            raise
        return True

    def release(self) -> None:
        # The place is handed straight on, so that no latecomer takes it.
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)
                return
        self._free += 1

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()


class Event(_Waiting):
    _is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        self._wake_all()

    def clear(self) -> None:
        self._is_set = False

    async def wait(self) -> bool:
        # A waiter is let through even if the event is cleared again before it runs.
        if not self._is_set:
            self._waiters.append(waiter := Future(self._scheduler))
            await waiter
        return True


class Queue(_Waiting):
    def __init__(self, scheduler: Scheduler, maxsize: int = 0) -> None:
        super().__init__(scheduler)
        self.maxsize = maxsize
        self._items: deque[Any] = deque()
        self._unfinished = 0

    def qsize(self) -> int:
        return len(self._items)

    def empty(self) -> bool:
        return not self._items

    def full(self) -> bool:
        return 0 < self.maxsize <= len(self._items)

    def put_nowait(self, item: Any) -> None:
        if self.full():
            raise QueueFull
        self._items.append(item)
        self._unfinished += 1
        self._wake_all()

    def get_nowait(self) -> Any:
        if self.empty():
            raise QueueEmpty
        self._wake_all()
        return self._items.popleft()

    async def put(self, item: Any) -> None:
        await self._until(lambda: not self.full())
        self.put_nowait(item)

    async def get(self) -> Any:
        await self._until(self.qsize)
        return self.get_nowait()

    def task_done(self) -> None:
        self._unfinished -= 1
        self._wake_all()

    async def join(self) -> None:
        await self._until(lambda: self._unfinished <= 0)


class TaskGroup(_Waiting):
    """Waits for all its tasks, since a call that has started is paid for, then raises the first error."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._tasks: list[Future] = []

    def create_task(self, awaitable: Any, *, name: str | None = None) -> Future:
        self._tasks.append(self._scheduler.future_of(awaitable))
        return self._tasks[-1]

    async def __aenter__(self) -> "TaskGroup":
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        for task in self._tasks:
            task._when_done(lambda _: self._wake_all())
            await self._until(task.done)
        for task in self._tasks:
            if error is None and not task.cancelled():
                task.result()


class _Gathering(Future):
    __slots__ = ("_children",)
    _children: list[Future]

    def cancel(self) -> bool:
        for child in self._children:
            child.cancel()
        return super().cancel()


def gather(scheduler: Scheduler, *awaitables: Any, return_exceptions: bool = False) -> Future:
    outer = _Gathering(scheduler)
    outer._children = children = [scheduler.future_of(awaitable) for awaitable in awaitables]
    left = len(children)

    def one_done(child: Future) -> None:
        nonlocal left
        left -= 1
        error = child.exception()
        if outer.done():
            return
        if error is not None and not return_exceptions:
            outer.set_exception(error)
        elif not left:
            outer.set_result([each._value if each._error is None else each._error for each in children])

    for child in children:
        child._when_done(one_done)
    if not children:
        outer.set_result([])
    return outer


def _in_finishing_order(scheduler: Scheduler, futures: Iterable[Future]) -> Queue:
    finished = Queue(scheduler)
    for future in futures:
        future._when_done(finished.put_nowait)
    return finished


async def wait(
    scheduler: Scheduler,
    awaitables: Iterable[Any],
    *,
    timeout: None = None,
    return_when: str = "ALL_COMPLETED",
) -> tuple[Set, Set]:
    if timeout is not None:
        _no_timers()
    futures = Set(map(scheduler.future_of, awaitables))
    finished = _in_finishing_order(scheduler, futures)
    for _ in futures:
        failed = (await finished.get())._error is not None
        if return_when == "FIRST_COMPLETED" or (failed and return_when == "FIRST_EXCEPTION"):
            break
    done = Set(future for future in futures if future.done())
    return done, futures.difference(done)


def as_completed(scheduler: Scheduler, awaitables: Iterable[Any], *, timeout: None = None) -> Iterator[Any]:
    if timeout is not None:
        _no_timers()
    futures = Set(map(scheduler.future_of, awaitables))
    finished = _in_finishing_order(scheduler, futures)

    async def next_result() -> Any:
        return (await finished.get()).result()

    return (next_result() for _ in futures)


async def sleep(delay: float, result: Any = None) -> Any:
    if delay > 0:
        _no_timers()
    await _next_turn()
    return result


async def wait_for(awaitable: Any, timeout: float | None) -> Any:
    if timeout is not None:
        _no_timers()
    return await awaitable


def run(_: object) -> NoReturn:
    """The compiler turns a plain call of this into `await`, so only an indirect one arrives here."""
    raise RuntimeError("write `await main()` in place of asyncio.run(main())")


def members(scheduler: Scheduler) -> dict[str, Any]:
    def bound(function: Callable[..., Any]) -> Callable[..., Any]:
        # Unlike functools.partial, a closure does not show the scheduler to the script.
        return lambda *arguments, **keywords: function(scheduler, *arguments, **keywords)

    def create_task(awaitable: Any, *, name: str | None = None) -> Future:
        return scheduler.future_of(awaitable)

    with_scheduler = (gather, wait, as_completed, Future, Semaphore, Event, Queue, TaskGroup)
    plain = (
        sleep,
        wait_for,
        run,
        create_task,
        Task,
        CancelledError,
        InvalidStateError,
        QueueEmpty,
        QueueFull,
    )
    return {
        **{member.__name__: bound(member) for member in with_scheduler},
        **{member.__name__: member for member in plain},
        **{name: name for name in ("ALL_COMPLETED", "FIRST_COMPLETED", "FIRST_EXCEPTION")},
        "ensure_future": create_task,
        "Lock": lambda: Semaphore(scheduler),
        "BoundedSemaphore": bound(Semaphore),
        "TimeoutError": TimeoutError,
        "timeout": lambda _: _no_timers(),
    }
