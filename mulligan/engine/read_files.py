"""Tracks the files that a user's code has read, so that the code is reloaded after an edit, as in a notebook."""

import os
import sys
from collections import defaultdict
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from mulligan.core.user_files import is_installed

_Stamp = tuple[int, int, int] | None
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_NO_FILES = ("/dev/", "/proc/", "/sys/")
_VERSIONS_OF_A_STORE = 3
"""A file with this many versions during a run is taken for the sandbox's own store, and not for an edited file."""


def _stamp(file: str) -> _Stamp:
    try:
        status = Path(file).stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class Stamps(dict[str, _Stamp]):
    """Maps each file to its inode, size and change time when first read, or to None if its changes do not count."""

    def edited(self) -> list[Path]:
        return [Path(file) for file, stamp in self.items() if stamp and stamp != _stamp(file)]


class Reads:
    """Records, inside a worker, each file and folder that Python opens, except those of installed packages."""

    def __init__(self) -> None:
        self._opened: set[str] = set()
        self._databases: set[str] = set()
        """The SQLite files that have been opened. They stay open, and may be written at any time."""
        self._own: set[str] = set()
        self._versions: dict[str, set[_Stamp]] = defaultdict(set)
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        name = os.fsdecode(arguments[0])
        with suppress(OSError, ValueError):  # an error here would look like an error of the call that is being watched
            if event == "sqlite3.connect":
                name = name.removeprefix("file:").partition("?")[0]
                if name in ("", ":memory:"):
                    return
            file = os.path.abspath(source_from_cache(name) if name.endswith(".pyc") else name)  # noqa: PTH100
            writes = False
            if event == "open":
                writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            elif event == "sqlite3.connect":
                writes = not ((stamp := _stamp(file)) and stamp[1])
                self._databases.add(file)
            elif name in sys.path or file in sys.path:
                return  # an import lists these folders, and a run folder may be created inside one
            self._opened.add(file)
            if writes:
                self._own.add(file)

    def news(self) -> Stamps:
        """Returns the stamps that are new or withdrawn since the last call."""
        found, opened, self._opened = Stamps(), self._opened, set()
        for file in opened | self._databases:
            if file.startswith(_NO_FILES) or is_installed(file):
                continue
            if file not in self._own:
                versions = self._versions[file]
                if not versions and (stamp := _stamp(file)):
                    found[file] = stamp
                versions.add(_stamp(file))
                if len(versions) < _VERSIONS_OF_A_STORE:
                    continue
                self._own.add(file)
            self._databases.discard(file)
            if self._versions.pop(file, None):
                found[file] = None
        return found
