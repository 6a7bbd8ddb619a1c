"""An environment's task file: the known-good calls that `mulligan tasks` found, as the user has edited them."""

import io
import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ValidationInfo, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.scalarstring import LiteralScalarString

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.files import parse_yaml, read_text, validated, write_text
from mulligan.core.hashing import digest
from mulligan.core.progress import say
from mulligan.core.records import Call, Json, Record
from mulligan.engine.environment import Environment, Task
from mulligan.engine.sandbox import LocalSandbox
from mulligan.engine.states import StateNode
from mulligan.engine.values import as_json

ALL = "all"
_FIELDS = [*(name for name in Task.model_fields if name not in ("tools", "data")), "like", "note"]
_NEW = """\
# Tasks with known-good calls, from `mulligan tasks`. Every command that loads {code} reads this file.
# Edit or delete any task: `mulligan tasks` only adds new ones. To accept a proposed goal, set `confirmed: true`.
# `made`, at the end, lists the tasks that have been made. To have one made again, delete it in both places.
format_version: 1
tasks:
made:
"""
_NO_WRAPPING = 2**31


def request_hash(task: Task) -> str:
    """A hash of what the user of a task says and knows."""
    return digest(task.user, task.instruction)[:8]


class TaskFile(Record):
    """What a task file holds. Each task has an `id` and `calls`, and may replace other fields of its request."""

    format_version: Literal[1] = 1
    tasks: list[Json] = []
    made: dict[str, str] = {}
    """By its id, the hash of the request from which each task was made, whether or not the user has kept that task."""

    @field_validator("tasks", "made", mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any, info: ValidationInfo) -> Any:
        return cls.model_fields[str(info.field_name)].default if value is None else value

    @staticmethod
    def beside(code: Path) -> Path:
        """Where the task file of an environment's Python file is."""
        return code.with_suffix(".tasks.yaml")

    @classmethod
    def read(cls, path: Path) -> Self:
        """A file that is not there holds nothing."""
        values = parse_yaml(read_text(path), path) if path.exists() else None
        try:
            values = json.loads(as_json(values))  # YAML reads an unquoted 2026-05-01 as a date
        except (TypeError, ValueError) as error:
            raise MulliganError(f"{path} may hold only what JSON can: text, numbers, lists and mappings") from error
        found, ids = validated(cls, {} if values is None else values, path), set[str]()
        for number, task in enumerate(found.tasks, 1):
            if unknown := [name for name in task if name not in _FIELDS]:
                known = nearest(unknown[0], _FIELDS)
                raise MulliganError(f"{path}, task {number}: unknown field '{unknown[0]}'; the nearest is '{known}'")
            if lacking := [name for name in ("id", "calls") if task.get(name) is None]:
                raise MulliganError(f"{path}, task {number}: it has no {lacking[0]}")
            if (name := str(task["id"])) in ids:
                raise MulliganError(f"{path}: two tasks have the id {name}")
            ids.add(name)
        return found

    @property
    def by_id(self) -> dict[str, Json]:
        return {str(task["id"]): task for task in self.tasks}


def task_like(request: Task, /, **fields: Any) -> Task:
    """Another conversation with a request's tools, policy and starting state."""
    own = ("calls", "alternatives", "answer_contains", "instruction", "group", "split", "confirmed")
    return request.but(**{name: Task.model_fields[name].default for name in own} | fields)


class FiledSandbox(LocalSandbox):
    """A sandbox whose tasks are those of its environment, completed and added to by a task file."""

    def __init__(self, environment: Environment, path: Path, file: TaskFile) -> None:
        super().__init__(environment)
        self._path, self._file = path, file
        self._requests: dict[str, Task] = {}
        """For each task that is `like` a request, that request."""

    def tasks(self) -> list[Task]:
        listed, left = super().tasks(), self._file.by_id
        found = [self._completed(task, left.pop(task.id)) if task.id in left else task for task in listed]
        by_id = {task.id: task for task in listed}
        for name, fields in left.items():
            if request := by_id.get(needed := str(fields.get("like", name))):
                self._requests[name] = request
                found.append(self._with(task_like(request), fields))
            else:
                say(f"note: {self._path} has the task {name}, which is left out: {self.name} has no request {needed}")
        return found

    def start(self, task: Task) -> StateNode:
        """`reset` gets the request that a task is like, since it may go by its id or its words."""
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

    @classmethod
    def of(cls, task: Task, note: Sequence[str], like: str | None = None) -> "MadeTask":
        """A task of one user turn is written without the list of turns."""

        def written(route: Sequence[Sequence[Call]]) -> list[Any]:
            turns = [[call.model_dump() for call in calls] for calls in route]
            return turns[0] if len(turns) == 1 and turns[0] else turns

        fields: Json = {"id": task.id} | ({"like": like, "group": task.group, "split": task.split} if like else {})
        fields |= {"user": task.user[0] if len(task.user) == 1 else list(task.user), "calls": written(task.calls or ())}
        fields |= {"alternatives": list(map(written, task.alternatives))} if task.alternatives else {}
        fields |= {"note": "\n".join(note)} | ({} if task.confirmed else {"confirmed": False})
        return cls(fields=fields, request=request_hash(task))


def add_tasks(code: Path, tasks: Sequence[MadeTask]) -> None:
    """Adds tasks to the end of an environment's task file, and keeps all that it has, its comments too."""

    def add(document: CommentedMap) -> None:
        document["tasks"], document["made"] = document.get("tasks") or [], document.get("made") or {}
        for task in tasks:
            document["tasks"].append(_laid_out(task.fields))
            document["made"][task.fields["id"]] = task.request

    _edit(code, add)


def confirm_tasks(code: Path, ids: Collection[str]) -> None:
    """Marks these tasks of an environment's task file as confirmed."""

    def confirm(document: CommentedMap) -> None:
        for task in (task for task in document["tasks"] if str(task["id"]) in ids):
            task["confirmed"] = True

    _edit(code, confirm)


def _edit(code: Path, change: Callable[[CommentedMap], None]) -> None:
    path, yaml, text = TaskFile.beside(code), YAML(pure=True), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, _NO_WRAPPING
    yaml.indent(mapping=2, sequence=4, offset=2)
    written = read_text(path) if path.exists() else ""
    document = yaml.load(written) or yaml.load(f"{written}\n".lstrip() + _NEW.format(code=code.name))
    change(document)
    yaml.dump(document, text)
    write_text(path.resolve(), text.getvalue())


def _laid_out(fields: Json) -> CommentedMap:
    """The task with each call on a line of its own, and its note as a block of lines."""

    def a_call_a_line(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(a_call_a_line, value))
        call = CommentedMap(value)
        call.fa.set_flow_style()
        return call

    routes = {name: a_call_a_line(fields[name]) for name in ("calls", "alternatives") if name in fields}
    note = "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in fields["note"])
    return CommentedMap(fields | routes | {"note": LiteralScalarString(f"{note}\n")})
