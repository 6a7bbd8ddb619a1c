"""An environment's task file: the known-good calls that `mulligan tasks` found, as the user has edited them."""

import io
import json
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationInfo, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.files import parse_yaml, read_text, validated, write_text
from mulligan.core.hashing import digest
from mulligan.core.progress import say
from mulligan.core.records import Call, Json, Record
from mulligan.core.user_files import task_file_of
from mulligan.engine.environment import Environment, Task
from mulligan.engine.sandbox import LocalSandbox
from mulligan.engine.states import StateNode
from mulligan.engine.values import as_json

FORMAT_VERSION = 1
ALL = "all"
_FIELDS = [*(name for name in Task.model_fields if name not in ("tools", "data")), "like", "note"]
_NEW = """\
# Tasks with known-good calls, from `mulligan tasks`. Every command that loads {code} reads this file.
# Edit or delete any task: `mulligan tasks` only adds new ones. To accept a proposed goal, set `confirmed: true`.
# `made`, at the end, lists the tasks that have been made. To have one made again, delete it in both places.
format_version: {version}
tasks:
made:
"""
_PLAIN = re.compile(r"\w[\w .,@/-]*")
_NO_WRAPPING = 2**31


def request_hash(task: Task) -> str:
    """Returns a hash of what the user of a task says and knows."""
    return digest(task.user, task.instruction)[:8]


class TaskFile(Record):
    """The contents of a task file. Each task has an `id` and `calls`, and may replace other fields of its request."""

    format_version: int = FORMAT_VERSION
    tasks: list[Json] = []
    made: dict[str, str] = {}
    """The hash of the request from which each task was made, by task id. It includes tasks that the user deleted."""

    @field_validator("tasks", "made", mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any, info: ValidationInfo) -> Any:
        return cls.model_fields[str(info.field_name)].default if value is None else value

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads and validates a task file. A missing file counts as empty."""
        values = parse_yaml(read_text(path), path) if path.exists() else None
        try:
            values = json.loads(as_json(values))  # YAML reads an unquoted 2026-05-01 as a date
        except (TypeError, ValueError) as error:
            raise MulliganError(f"{path} may hold only what JSON can: text, numbers, lists and mappings") from error
        if isinstance(values, dict) and (version := values.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise MulliganError(f"{path} has format version {version!r}, and not {FORMAT_VERSION}; upgrade Mulligan")
        found, ids = validated(cls, {} if values is None else values, path), set[str]()
        for number, task in enumerate(found.tasks, 1):
            if unknown := [name for name in task if name not in _FIELDS]:
                known = nearest(unknown[0], _FIELDS)
                raise MulliganError(f"{path}, task {number}: unknown field '{unknown[0]}'; the nearest is '{known}'")
            if lacking := [name for name in ("id", "calls") if task.get(name) is None]:
                raise MulliganError(f"{path}, task {number}: it has no {lacking[0]}")
            if not isinstance(task.get("confirmed", True), bool):
                raise MulliganError(f"{path}, task {number}: confirmed is true or false")
            if (name := str(task["id"])) in ids:
                raise MulliganError(f"{path}: two tasks have the id {name}")
            ids.add(name)
        return found

    @property
    def by_id(self) -> dict[str, Json]:
        return {str(task["id"]): task for task in self.tasks}


def task_like(request: Task, /, **fields: Any) -> Task:
    """Returns a new task with a request's tools, system prompt and starting state."""
    own = ("calls", "alternatives", "answer_contains", "instruction", "group", "split", "confirmed")
    return request.but(**{name: Task.model_fields[name].default for name in own} | fields)


class FiledSandbox(LocalSandbox):
    """A sandbox whose tasks are those of its environment, completed and added to by a task file."""

    def __init__(self, environment: Environment, path: Path, file: TaskFile) -> None:
        super().__init__(environment)
        self._path, self._file = path, file
        self._requests: dict[str, Task] = {}
        """Maps each task's id to the environment's own task that it completes or is `like`."""

    def tasks(self) -> list[Task]:
        listed, left = super().tasks(), self._file.by_id
        found = [self._completed(task, left.pop(task.id)) if task.id in left else task for task in listed]
        self._requests, completed = {task.id: task for task in listed}, {task.id: task for task in found}
        for name, fields in left.items():
            if request := completed.get(needed := str(fields.get("like", name))):
                self._requests[name] = self._requests[needed]
                found.append(self._with(task_like(request), fields))
            else:
                say(f"note: {self._path} has the task {name}, which is left out: {self.name} has no request {needed}")
        return found

    def start(self, task: Task) -> StateNode:
        """Starts a task. `reset` gets the id and words of the environment's own task, since it may use either."""
        request = self._requests.get(task.id, task)
        return super().start(task.but(id=request.id, user=request.user))

    def _completed(self, request: Task, fields: Json) -> Task:
        if request.calls is not None:
            raise MulliganError(
                f"{self._path}: the task {request.id} has calls of its own in {self.name}; delete it in one place"
            )
        if self._file.made.get(request.id, now := request_hash(request)) == now:
            return self._with(request, fields)
        say(
            f"note: the request {request.id} has changed, so its calls in {self._path} are not used. If they still "
            "fit, delete its line under `made`. Otherwise delete the task, and run `mulligan tasks`"
        )
        return request

    def _with(self, request: Task, fields: Json) -> Task:
        own = {name: value for name, value in fields.items() if name not in ("like", "note")}
        return validated(Task, dict(request) | own, f"{self._path}, task {fields['id']}")


class MadeTask(Record):
    """A task for the task file, with the hash of its request."""

    fields: Json
    request: str
    writes: bool
    """True if the task's calls change the state."""

    @classmethod
    def of(cls, task: Task, note: Sequence[str], like: str | None = None, *, writes: bool = True) -> "MadeTask":
        """Converts a task to its fields in the file. A task of one user turn is written without the list of turns."""

        def written(route: Sequence[Sequence[Call]]) -> list[Any]:
            turns = [[call.model_dump() for call in calls] for calls in route]
            return turns[0] if len(turns) == 1 and turns[0] else turns

        fields: Json = {"id": task.id} | ({"like": like, "group": task.group, "split": task.split} if like else {})
        fields |= {"user": task.user[0] if len(task.user) == 1 else list(task.user), "calls": written(task.calls or ())}
        fields |= {"alternatives": list(map(written, task.alternatives))} if task.alternatives else {}
        fields |= {"note": "\n".join(note)} | ({} if task.confirmed else {"confirmed": False})
        return cls(fields=fields, request=request_hash(task), writes=writes)


def add_tasks(code: Path, tasks: Sequence[MadeTask]) -> None:
    """Adds tasks to the end of an environment's task file, and keeps all that it has, its comments too."""

    def add(document: CommentedMap) -> None:
        document["tasks"], document["made"] = document.get("tasks") or [], document.get("made") or {}
        for task in tasks:
            document["tasks"].append(_laid_out(task.fields | {"note": _as_block(task.fields["note"])}))
            document["made"][_laid_out(task.fields["id"])] = task.request

    _edit(code, add)


def confirm_tasks(code: Path, ids: Collection[str]) -> None:
    """Marks these tasks of an environment's task file as confirmed."""

    def confirm(document: CommentedMap) -> None:
        for task in (task for task in document["tasks"] if str(task["id"]) in ids):
            task["confirmed"] = True

    _edit(code, confirm)


def _edit(code: Path, change: Callable[[CommentedMap], None]) -> None:
    path, yaml, text = task_file_of(code), YAML(pure=True), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, _NO_WRAPPING
    yaml.indent(mapping=2, sequence=4, offset=2)
    written = read_text(path) if path.exists() else ""
    new = f"{written}\n".lstrip() + _NEW.format(code=code.name, version=FORMAT_VERSION)
    change(document := yaml.load(written) or yaml.load(new))
    yaml.dump(document, text)
    parse_yaml(text.getvalue(), f"{path} is left as it was, since it could not be written back")
    write_text(path.resolve(), text.getvalue())


def _laid_out(value: Any, *, flow: bool = False) -> Any:
    """Lays out a task's fields with each call on one line. It quotes punctuated text, as the writer may not."""
    if isinstance(value, dict):
        mapping = CommentedMap({_laid_out(name): _laid_out(item, flow=True) for name, item in value.items()})
        if flow:
            mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list):
        return [_laid_out(item, flow=flow) for item in value]
    return DoubleQuotedScalarString(value) if type(value) is str and not _PLAIN.fullmatch(value) else value


def _as_block(note: str) -> LiteralScalarString:
    """Returns a note as a YAML block. A block has no escapes, so unprintable characters become spaces."""
    lines = ("".join(letter if letter.isprintable() else " " for letter in line).strip() for line in note.split("\n"))
    block: LiteralScalarString = LiteralScalarString("".join(f"{line}\n" for line in lines if line))
    return block
