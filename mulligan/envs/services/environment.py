"""Makes an environment from a service and a file of tasks."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_text, validated
from mulligan.core.hashing import digest
from mulligan.core.records import Json
from mulligan.engine.environment import Environment, Task
from mulligan.importers.files import FileEntry, entries

_WORDS_OF_AN_ID = 3


def read_tasks(path: Path, schema: Callable[[str], Json], defaults: Json) -> list[Task]:
    """Reads a file of tasks. `schema` returns a named tool's schema, and raises if that tool may not be used."""
    tasks = []
    for entry in _requests(path) if path.suffix.lower() == ".txt" else entries(path):
        if entry.problem or not isinstance(entry.value, dict):
            raise MulliganError(f"{entry.where}: {entry.problem or 'a task is an object with an id, user and calls'}")
        fields = defaults | entry.value
        names = fields["tools"]
        if not names or not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise MulliganError(f"{entry.where}: list the names of its tools, in the task or as environment(tools=...)")
        tasks.append(validated(Task, fields | {"tools": [schema(name) for name in names]}, entry.where))
    return tasks


def _requests(path: Path) -> Iterator[FileEntry]:
    """Yields each line of a text file as a request. Ids come from the words, so a new line changes no other id."""
    numbers: dict[str, int] = {}
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if line:
            first = numbers.setdefault(line, number)
            task = {
                "id": "-".join([*re.findall(r"\w{1,12}", line.lower())[:_WORDS_OF_AN_ID], digest(line)[:6]]),
                "user": line,
            }
            yield FileEntry(path, "line", number, task, f"it repeats line {first}" if first != number else None)


@dataclass(eq=False)
class ServiceEnvironment(Environment):
    """An environment over a service. It has only one state, which is the sandbox itself."""

    _call: Callable[[str, Json], Any]
    _tasks: list[Task]
    _reset: Callable[[Task], object]
    _snapshot: Callable[[], Any]
    check: Callable[[Any, Task, list[Json]], object] | None

    def tasks(self) -> list[Task]:
        return self._tasks

    def reset(self, task: Task) -> Any:
        return self._reset(task)

    def call(self, state: Any, name: str, arguments: Json) -> Any:
        return self._call(name, arguments)

    def snapshot(self, state: Any) -> Any:
        return self._snapshot()
