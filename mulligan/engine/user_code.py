"""Running a user's Python: their files, and their functions within a time limit."""

import asyncio
import ctypes
import inspect
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import cache_from_source
from math import inf
from pathlib import Path
from types import ModuleType
from typing import Any

from mulligan.core.concurrency import interruptible
from mulligan.core.errors import BackendError, MulliganError, first_line
from mulligan.core.folder import content_hash
from mulligan.core.user_files import code_behind

_OURS = (Path(__file__), Path(__file__).parents[1] / "envs" / "domains" / "state.py")
"""A crash in these is blamed on the line that called them."""
_UNREACHED = re.compile("Connect|Timeout|URLError")


_imported: dict[Path, str] = {}
"""The hash that each file behind a domain had when it was last run."""


def _forget_edited(domain: Path) -> None:
    """In a notebook, Python would go on using a module that has been edited since it was imported."""
    hashes = {file.resolve(): content_hash(file) for file in code_behind(domain)}
    if any(_imported.get(file, now) != now for file, now in hashes.items()):
        for name, module in list(sys.modules.items()):
            if (file := getattr(module, "__dict__", {}).get("__file__")) and Path(file).resolve() in hashes:
                Path(cache_from_source(file)).unlink(missing_ok=True)
                del sys.modules[name]
    _imported.update(hashes)


def module_of(path: Path) -> ModuleType:
    """Runs a user's file. What goes wrong there is told in one line."""
    _forget_edited(path)
    module = ModuleType(f"mulligan_domain_{content_hash(path)}")
    module.__file__, sys.modules[module.__name__] = str(path), module  # dataclasses look their module up
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # as when it is run as a script, it may import the files beside it
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # bytecode could outlive a quick edit
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        kind = "" if isinstance(error, MulliganError) else f"{type(error).__name__}: "
        raise MulliganError(f"{path}{f', line {lines[-1]}' if lines else ''}: {kind}{first_line(error)}") from error
    return module


class _OutOfTime(BaseException):
    """Not an Exception, so that the code that it interrupts does not take it for an error of its own."""


def _ring(*arguments: object) -> None:
    raise _OutOfTime


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """The code stays in its caller's thread, since a database connection may be tied to that.

    Only the main thread gets signals. Any other can be interrupted between two lines of Python, but not in a wait.
    """
    if seconds == inf:
        yield
    elif threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
        before, started = signal.signal(signal.SIGALRM, _ring), time.monotonic()
        outer, _ = signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
            if outer:  # the limit of a call that this one is part of
                signal.setitimer(signal.ITIMER_REAL, max(outer - (time.monotonic() - started), 1e-3))
    else:
        arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_OutOfTime)
        timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


@cache
def loop_for(purpose: str) -> asyncio.AbstractEventLoop:
    """One for all of a user's coroutines of one kind, since their clients are tied to the loop that opened them.

    Agents and tools have one each, or an agent that waits for a tool would hold that tool up.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def _awaited(job: Awaitable[Any]) -> Any:
    return await job


def within(seconds: float, what: str, act: Callable[[], Any]) -> Any:
    """What a plain or async function returns. Raises BackendError if it takes too long or cannot reach its server."""
    try:
        with interruptible, _interrupted_after(seconds):
            value = act()
        if not inspect.isawaitable(value):
            return value
        future = asyncio.run_coroutine_threadsafe(_awaited(value), loop_for("tools"))
        try:
            with interruptible:
                return future.result(None if seconds == inf else seconds)
        except TimeoutError:
            if future.cancel():
                raise _OutOfTime from None
            raise
    except _OutOfTime:
        raise BackendError(f"{what} gave no answer in {seconds:g} s") from None
    except Exception as error:
        # Each HTTP client has errors of its own. One with a status `code` is an answer.
        if any(_UNREACHED.search(kind.__name__) for kind in type(error).__mro__) and not hasattr(error, "code"):
            raise BackendError(f"{what} raised {type(error).__name__} ({first_line(error)})") from error
        raise


class Refusal(Exception):
    """Raised by a tool to turn a call down. The agent sees the message. In a `Domain`, its changes are rolled back."""


@contextmanager
def domain_code(what: str, *, may_refuse: bool = False) -> Iterator[None]:
    """Turn a crash in a user's function into an error that says where it was. Only a tool may refuse."""
    try:
        with interruptible:
            yield
    except Refusal as refusal:
        if may_refuse:
            raise
        raise MulliganError(f"{what} was refused: {refusal}") from refusal
    except MulliganError:
        raise
    except Exception as error:
        place = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) not in _OURS][-1]
        raise MulliganError(
            f"{what} raised {type(error).__name__} ({first_line(error)}) at {place.filename}, line {place.lineno}"
        ) from error
