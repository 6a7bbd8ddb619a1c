"""An environment's states as values. A state is a task and the calls since its reset, so a fork costs nothing.

The environment is only a way to compute what is not yet known: the result of one more call, and whether it wrote.
"""

import copy
import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from mulligan.core.errors import BackendError, MulliganError, first_line
from mulligan.core.records import Call, Json, Result
from mulligan.envs.environment import Environment, Task
from mulligan.envs.executed.values import as_json, canonical, comparable, first_difference, in_any_order
from mulligan.envs.turn_taking import TurnTaking
from mulligan.envs.user_code import Refusal, domain_code, within
from mulligan.importers.error_detection import failure_of
from mulligan.importers.files import unpacked

T = TypeVar("T")
_HELD = 32
_SEED_IT = "take ids and times from a counter, or name the field in the task's ignore"
_NO_CALL, _NO_RESULT = Call(name="", arguments={}), Result(status="ok", text="")


def _hash(value: Any) -> str:
    return hashlib.sha256(as_json(value, sort_keys=True).encode()).hexdigest()[:16]


class Point:
    """One state of a task, with the call that led to it and that call's result. It never changes."""

    def __init__(
        self, executor: "Executor", task: Task, parent: "Point | None", call: Call, result: Result, hash_: str
    ):
        self._executor, self.task, self.parent = executor, task, parent
        self.call, self.result, self.hash = call, result, hash_
        self.path: tuple[Point, ...] = (*parent.path, self) if parent else ()
        """The point after each call since the reset."""
        self._next: dict[str, Point] = {}

    def after(self, call: Call) -> "Point":
        if (key := as_json([call.name, call.arguments], sort_keys=True)) not in self._next:
            self._next[key] = self._executor.step(self, call)
        return self._next[key]

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"

    @property
    def wrote(self) -> bool:
        """Whether its call changed the snapshot."""
        return self.parent is not None and self.hash != self.parent.hash

    @cached_property
    def writes_again(self) -> bool:
        """Whether a repeat of its call would be a second effect."""
        return self.wrote and self.after(self.call).wrote

    @cached_property
    def call_key(self) -> str:
        return call_key(self.call, self.task)

    @cached_property
    def result_key(self) -> str:
        return result_key(self.result, self.task)

    @cached_property
    def unordered_hash(self) -> str:
        return _hash(in_any_order(self._executor.snapshot(self)))


def call_key(call: Call, task: Task) -> str:
    """Equal for two calls that differ only in what the task ignores."""
    return f"{call.name} {canonical(call.arguments, task.ignore)}"


def result_key(result: Result, task: Task) -> str:
    return canonical(unpacked(result.text), task.ignore)


class Executor:
    """Brings an environment to any point: from a copy if it can make one, and otherwise by a reset and a replay.

    Without `copy`, all its states may be one database, so only one is kept, and processes take turns.
    """

    def __init__(self, environment: Environment, name: str) -> None:
        self._environment, self._name = environment, name
        self._copy, self._check = getattr(environment, "copy", None), getattr(environment, "check", None)
        self._held: OrderedDict[Point, Any] = OrderedDict()
        self._hashes: dict[tuple[bytes, tuple[str, ...]], str] = {}
        self._turns = TurnTaking(name, self._held.clear)

    @property
    def has_check(self) -> bool:
        return self._check is not None

    def start(self, task: Task) -> Point:
        def reset() -> Point:
            state = self._reset(task)
            return self._hold(Point(self, task, None, _NO_CALL, _NO_RESULT, self._state_hash(state, task)), state)

        return self._twice(reset)

    def step(self, point: Point, call: Call) -> Point:
        def run() -> Point:
            state = self._state(point)
            result = self._send(state, call)
            after = Point(self, point.task, point, call, result, self._state_hash(state, point.task))
            return self._hold(after, state)

        return self._twice(run)

    def snapshot(self, point: Point) -> Any:
        return self._twice(lambda: self._snapshot(self._state(point), point.task))

    def check(self, point: Point, messages: list[Json]) -> bool:
        def ask() -> bool:
            state, said = self._state(point), copy.deepcopy(messages)
            return bool(self._hook("check", self._check, state, point.task, said))

        return self._twice(ask)

    def why_unrepeatable(self, end: Point) -> str | None:
        """Runs the way to a point twice more, and says what came out differently."""

        def run() -> tuple[list[Any], Any]:
            state = self._reset(end.task)
            replies = [comparable(unpacked(self._send(state, p.call).text), end.task.ignore) for p in end.path]
            return replies, self._snapshot(state, end.task)

        (replies, state), (replies_again, state_again) = self._twice(run), self._twice(run)
        for point, one, other in zip(end.path, replies, replies_again, strict=True):
            if where := first_difference(one, other):
                return f"the reply of {point.call.name} differs from run to run ({where}); {_SEED_IT}"
        if where := first_difference(state, state_again):
            return f"the snapshot differs from run to run ({where}); reset must start afresh, and {_SEED_IT}"
        held = [(point, self._held[point]) for point in end.path if point in self._held]
        if _hash(state) != end.hash or any(self._state_hash(one, end.task) != at.hash for at, one in held):
            return (
                "its states share their data, so that a write to one changes another, and reset and copy must not; "
                f"or its snapshot holds a time, so {_SEED_IT}"
            )
        return None

    def _twice(self, act: Callable[[], T]) -> T:
        """A tool that hangs or a server that dies gets a second try, from a state that it has not touched."""
        with nullcontext() if self._copy else self._turns.mine():
            with suppress(BackendError):
                return act()
            return act()

    def _hold(self, point: Point, state: Any) -> Point:
        self._held[point] = state
        if len(self._held) > _HELD:
            self._held.popitem(last=False)
        return point

    def _state(self, point: Point) -> Any:
        """One that the caller may change."""
        held: Point | None = point
        while held and held not in self._held:
            held = held.parent
        if held is None:
            state = self._reset(point.task)
        elif self._copy:
            self._held.move_to_end(held)
            state = self._hook("copy", self._copy, self._held[held])
        else:
            state = self._held.pop(held)
        for step in point.path[len(held.path) if held else 0 :]:
            if result_key(again := self._send(state, step.call), point.task) != step.result_key:
                raise MulliganError(
                    f"{self._name}, task {point.task.id}: after the same calls, {step.call.name} gave "
                    f"{step.result.text[:200]}, then {again.text[:200]}; {_SEED_IT}"
                )
        if self._copy and held is not point:
            self._hold(point, self._hook("copy", self._copy, state))
        return state

    def _reset(self, task: Task) -> Any:
        if not self._copy:
            self._held.clear()
        return self._hook("reset", self._environment.reset, task.but(data=copy.deepcopy(task.data)))

    def _snapshot(self, state: Any, task: Task) -> Any:
        return comparable(json.loads(self._written(state)), task.ignore)

    def _state_hash(self, state: Any, task: Task) -> str:
        """Most calls only read, and to make a large snapshot comparable takes many times as long as to write it."""
        written = self._written(state)
        if (key := (hashlib.sha256(written.encode()).digest(), task.ignore)) not in self._hashes:
            self._hashes[key] = _hash(comparable(json.loads(written), task.ignore))
        return self._hashes[key]

    def _written(self, state: Any) -> str:
        found = self._hook("snapshot", self._environment.snapshot, state)
        try:
            return as_json(found)
        except (TypeError, ValueError) as error:
            raise MulliganError(
                f"snapshot of {self._name} must return what JSON can hold ({first_line(error)})"
            ) from error

    def _send(self, state: Any, call: Call) -> Result:
        environment, arguments = self._environment, copy.deepcopy(call.arguments)
        try:
            what = f"the tool {call.name} of {self._name}"
            value = within(environment.timeout, what, lambda: environment.call(state, call.name, arguments))
            text = value if isinstance(value, str) else as_json(value)
        except MulliganError:
            raise
        except Exception as error:  # noqa: BLE001 - it is the tool's answer to a bad call
            text = f"Error: {error}" if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
            return Result(status=failure_of(text), text=text)
        failed = self._hook("is_error", environment.is_error, call.name, text)
        return Result(status=failure_of(text) if failed else "ok", text=text)

    def _hook(self, name: str, method: Any, *arguments: Any) -> Any:
        with domain_code(f"{name} of {self._name}"):
            return within(self._environment.timeout, f"{name} of {self._name}", lambda: method(*arguments))
