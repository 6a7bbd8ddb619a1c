"""Progress bars and notices. They go to standard error, so that standard output holds only results."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

T = TypeVar("T")
R = TypeVar("R")

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


@contextmanager
def bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function that advances the bar by one."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as progress:
        task = progress.add_task(label, total=total)
        yield lambda: progress.advance(task)


async def map_with_bar(label: str, work: Callable[[T], Awaitable[R]], items: Sequence[T], concurrency: int) -> list[R]:
    """Results in the order of `items`, with at most `concurrency` under way at once."""
    results: dict[int, R] = {}
    queue = enumerate(items)

    async def worker(advance: Callable[[], None]) -> None:
        for index, item in queue:
            results[index] = await work(item)
            advance()

    with bar(label, len(items)) as advance:
        workers = [asyncio.create_task(worker(advance)) for _ in range(concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:  # after one has failed, the others must not go on spending
            for task in workers:
                task.cancel()
    return [results[index] for index in range(len(items))]


def wait_for(job: Coroutine[Any, Any, R]) -> R:
    """Like `asyncio.run`, but also inside a notebook, whose thread already runs a loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(job)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, job).result()
