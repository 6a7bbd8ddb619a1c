"""Runs coroutines concurrently, so that no coroutine goes on spending money after another has failed."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

from mulligan.core.waiting import AwaitedError

T = TypeVar("T")
R = TypeVar("R")


async def together(jobs: Iterable[Awaitable[R]]) -> list[R]:
    """Awaits all jobs like `asyncio.gather`, but cancels the others when one fails.

    A job that is only waiting for a batch's replies is an exception. The others then go as far as they can first, so
    that the batch holds their requests too.
    """
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    except AwaitedError:
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
    except BaseException:
        await cancel(tasks)
        raise


async def cancel(tasks: Iterable[asyncio.Future[Any]]) -> None:
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)


async def in_lanes(work: Callable[[T], Awaitable[object]], items: Iterable[T], lanes: int) -> None:
    """Runs `work` on every item, with at most `lanes` items in progress at a time.

    Each lane takes the next item as soon as it is free, so a slow item holds up no other.
    """
    queue = iter(items)

    async def lane() -> None:
        for item in queue:
            await work(item)
            await asyncio.sleep(0)  # work that never awaits would otherwise block incoming replies and Ctrl-C

    await together(lane() for _ in range(lanes))


class _Interruptible(threading.local):
    """Marks code that may block the event loop for long, such as a user's tool, as safe to leave at a Ctrl-C."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *error: object) -> None:
        self.depth -= 1


interruptible = _Interruptible()


async def _interruptibly(job: Coroutine[Any, Any, R]) -> R:
    """Runs the job so that Ctrl-C also stops blocking code that is marked `interruptible`.

    asyncio only cancels the task, and code that blocks the event loop would never notice that.
    """
    theirs = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(theirs):
        return await job

    def ours(number: int, frame: FrameType | None) -> None:
        theirs(number, frame)
        if interruptible.depth:
            raise asyncio.CancelledError

    signal.signal(signal.SIGINT, ours)
    try:
        return await job
    finally:
        signal.signal(signal.SIGINT, theirs)


@contextmanager
def lasting_loop() -> Iterator[Callable[[Coroutine[Any, Any, Any]], Any]]:
    """Yields a function like `wait_for` whose jobs share one event loop, so that later jobs can reuse an open client.

    A notebook's thread already runs a loop, so there the shared loop runs in another thread.
    """
    runner = asyncio.Runner()
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            try:
                yield lambda job: thread.submit(runner.run, job).result()
            finally:
                thread.submit(runner.close).result()
        return
    with runner:
        yield lambda job: runner.run(_interruptibly(job))


def wait_for(job: Coroutine[Any, Any, R]) -> R:
    """Runs a coroutine to its end like `asyncio.run`, and also works inside a notebook."""
    with lasting_loop() as run:
        result: R = run(job)
    return result
