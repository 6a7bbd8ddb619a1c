"""Runs a user's Python files, and calls their functions within a time limit."""

import asyncio
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from mulligan.core.concurrency import interruptible
from mulligan.core.errors import BackendError, MulliganError, first_line
from mulligan.core.folder import content_hash
from mulligan.core.user_files import code_behind, code_loaded_by, is_installed
from mulligan.engine.time_limits import limited

T = TypeVar("T")
_UNREACHED = re.compile("Connect|Timeout|URLError")
_TRIED_TWICE = "This was the second try."

_imported: dict[Path, str] = {}
"""The hash of each file that a user's file depends on, from when it was last run."""


def _file_of(module: object) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).resolve() if isinstance(file, str) and file.endswith(".py") and not is_installed(file) else None


def code_hashes(path: Path) -> dict[Path, str]:
    """Returns the current hash of each file of code that a user's file depends on."""
    return {file.resolve(): content_hash(file) for file in (*code_behind(path), *code_loaded_by(path))}


def _forget_edited(path: Path) -> None:
    """Unloads the user's modules if one has been edited.

    In a notebook, Python would otherwise go on using the old code.
    """
    hashes = code_hashes(path)
    if any(_imported.get(file, now) != now for file, now in hashes.items()):
        for name, module in list(sys.modules.items()):
            if (file := _file_of(module)) in hashes:
                Path(cache_from_source(str(file))).unlink(missing_ok=True)
                del sys.modules[name]
    _imported.update(hashes)


def module_of(path: Path) -> ModuleType:
    """Runs a user's file and returns it as a module. Any error in it is reported in one line."""
    _forget_edited(path)
    module = ModuleType(f"mulligan_domain_{content_hash(path)}")
    module.__file__, sys.modules[module.__name__] = str(path), module  # dataclasses look their module up
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # as when it is run as a script, it may import the files beside it
    before = set(sys.modules)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # bytecode could outlive a quick edit
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        kind = "" if isinstance(error, MulliganError) else f"{type(error).__name__}: "
        raise MulliganError(f"{path}{f', line {lines[-1]}' if lines else ''}: {kind}{first_line(error)}") from error
    finally:
        for file in filter(None, [_file_of(sys.modules.get(name)) for name in sys.modules.keys() - before]):
            code_loaded_by(path)[file] = _imported[file] = content_hash(file)
    return module


@cache
def loop_for(purpose: str) -> asyncio.AbstractEventLoop:
    """Returns the one event loop for a kind of user's coroutine, since a client is tied to the loop that opened it.

    Agents and tools have separate loops. Otherwise an agent that waits for a tool would block that tool.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def _awaited(job: Awaitable[Any]) -> Any:
    return await job


def within(seconds: float, what: str, act: Callable[[], Any]) -> Any:
    """Calls a plain or async function within a time limit. Raises BackendError if the function cannot reach its server.

    A worker that takes longer is killed. Any other process runs only Mulligan's own environments, and has no limit.
    """
    try:
        with limited(seconds, what):
            value = act()
            if inspect.isawaitable(value):
                return asyncio.run_coroutine_threadsafe(_awaited(value), loop_for("tools")).result()
            return value
    except SystemExit as error:
        raise BackendError(f"{what} called exit({error.code!r})") from error
    except Exception as error:
        # Each HTTP client has its own error classes, so they are matched by name. An error with a status `code` is a
        # server's answer.
        if any(_UNREACHED.search(kind.__name__) for kind in type(error).__mro__) and not hasattr(error, "code"):
            raise BackendError(f"{what} raised {type(error).__name__} ({first_line(error)})") from error
        raise


def check_timeout(seconds: object, whose: str) -> None:
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise MulliganError(f"{whose}: timeout is a number of seconds above 0, and not {seconds!r}")


def tried_twice(act: Callable[[], T]) -> T:
    """Calls `act`, and once more if it hangs or its server dies. Nested uses still give only two tries in all."""
    try:
        return act()
    except BackendError as error:
        if _TRIED_TWICE in getattr(error, "__notes__", ()):
            raise
    try:
        return act()
    except BackendError as error:
        error.add_note(_TRIED_TWICE)
        raise


class Refusal(Exception):
    """The exception that a tool raises to refuse a call, as in `raise Refusal("the copy is out")`.

    The agent sees its message. In a `Domain`, the call's changes are rolled back.
    """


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
        frames = traceback.extract_tb(error.__traceback__)
        place = ([one for one in frames if one.filename[0] != "<" and not is_installed(one.filename)] or frames)[-1]
        raise MulliganError(
            f"{what} raised {type(error).__name__} ({first_line(error)}) at {place.filename}, line {place.lineno}"
        ) from error
