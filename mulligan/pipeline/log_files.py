"""The logs of one file, as Mulligan's readers or the user's own find them."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError, first_line
from mulligan.engine.user_code import domain_code, module_of
from mulligan.importers.files import FileEntry, entries, parsed
from mulligan.importers.forms.messages import is_message
from mulligan.importers.forms.records import Unwrapper

LogSource = Callable[[Path], Iterable[Any]]


def reader_in(name: str) -> LogSource:
    """The function `read` of a Python file, or the one that FILE.py:NAME names."""
    file, _, function = name.rpartition(":") if ".py:" in name else (name, "", "read")
    if not (path := Path(file).expanduser()).is_file():
        raise MulliganError(f"--reader: there is no file {file}")
    found: LogSource | None = getattr(module_of(path), function, None)
    if not callable(found):
        raise MulliganError(f"--reader: {file} has no function {function}(path) that yields logs")
    return found


class Records:
    """An entry for each log of a file. Where a record holds many, they are numbered through the file."""

    def __init__(self, path: Path, reader: LogSource | None) -> None:
        self.path, self._reader, self.unwrapper = path, reader, Unwrapper()

    def __iter__(self) -> Iterator[FileEntry]:
        count = 0
        for entry in self._own(self._reader) if self._reader else entries(self.path, is_message):
            try:
                logs = [entry.value] if entry.problem else list(self.unwrapper.logs(entry.value))
            except ValueError as error:
                logs, entry = [None], replace(entry, problem=first_line(error))
            for log in logs:
                count += 1
                own = replace(entry, unit=f"{entry.unit} {entry.number}, log", number=count) if len(logs) > 1 else entry
                yield replace(own, value=log)

    def _own(self, reader: LogSource) -> Iterator[FileEntry]:
        number = 0
        with domain_code(f"the reader of {self.path}"):
            found = reader(self.path)
            if isinstance(found, dict | None):
                raise MulliganError("--reader: its function must yield logs, or return a list of them")
            for number, log in enumerate(found, 1):
                yield FileEntry(self.path, "log", number, parsed(json.dumps(log)))
        if not number:
            raise MulliganError(f"the reader found no log in {self.path}")
