"""Progress bars and notices. They go to standard error, so that standard output holds only results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

_LOG_SECONDS = 60
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


@cache
def say_once(message: str) -> None:
    say(message)


@contextmanager
def bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function that advances a progress bar by one.

    Without a terminal, it prints one line a minute instead.
    """
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as progress:
        task, logged = progress.add_task(label, total=total), time.monotonic()

        def advance() -> None:
            nonlocal logged
            progress.advance(task)
            if not _console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                say(f"{label}: {progress.tasks[0].completed:,.0f} of {total:,}")

        yield advance
