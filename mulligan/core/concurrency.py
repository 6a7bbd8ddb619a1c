"""Running coroutines side by side, so that none goes on spending after another has failed."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def together(jobs: Iterable[Awaitable[R]]) -> list[R]:
    """Like `asyncio.gather`, but the first failure ends the others."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel(tasks)
        raise


async def cancel(tasks: Iterable[asyncio.Future[Any]]) -> None:
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)


async def in_lanes(work: Callable[[T], Awaitable[None]], items: Iterable[T], lanes: int) -> None:
    """Does `work` on every item, `lanes` at a time.

    Each lane takes the next item as soon as it is free, so a slow item holds up no other.
    """
    queue = iter(items)

    async def lane() -> None:
        for item in queue:
            await work(item)
            await asyncio.sleep(0)  # work that never waits would otherwise keep out replies, and Ctrl-C

    await together(lane() for _ in range(lanes))


def wait_for(job: Coroutine[Any, Any, R]) -> R:
    """Like `asyncio.run`, but also inside a notebook, whose thread already runs a loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, job).result()
    return asyncio.run(job)
