"""The sandbox runs an environment to compute what is not cached yet: one more call's result, and what it changed."""

import copy
import gc
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import ValidationError

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import validated
from mulligan.core.leaves import value_at
from mulligan.core.records import Call, Json, Result
from mulligan.engine.environment import Environment, Task
from mulligan.engine.snapshots import ABSENT, GONE, Baseline, Changes, describe, differences
from mulligan.engine.states import Start, StateNode
from mulligan.engine.toolset import Toolset
from mulligan.engine.turn_taking import TurnTaking
from mulligan.engine.user_code import Refusal, check_timeout, domain_code, tried_twice, within
from mulligan.engine.values import as_json
from mulligan.faults.site import Hints
from mulligan.importers.error_detection import failure_of
from mulligan.importers.files import unpacked

T = TypeVar("T")
P = ParamSpec("P")
_MOST_HELD_STATES = 32
_ID_ADVICE = "take ids and times from a counter, or name the field in the task's ignore"
_NO_CALL, _NO_RESULT = Call(name="", arguments={}), Result(status="ok", text="")


class Sandbox(ABC):
    """The interface through which the engine runs an environment, in this process or in a worker."""

    name: str
    has_check: bool
    parallel: bool
    hints: dict[str, Hints]

    @abstractmethod
    def tasks(self) -> list[Task]: ...

    @abstractmethod
    def start(self, task: Task) -> StateNode: ...

    @abstractmethod
    def step(self, node: StateNode, call: Call) -> StateNode: ...

    @abstractmethod
    def check(self, node: StateNode, messages: list[Json]) -> bool: ...

    @abstractmethod
    def why_unrepeatable(self, end: StateNode) -> str | None:
        """Runs the calls up to a node once more, and describes what came out differently, or returns None."""


def root_of(sandbox: Sandbox, task: Task, baseline: Baseline) -> StateNode:
    """Returns the node of a task's state right after a reset."""
    return StateNode(Start(sandbox, task, Toolset(task, sandbox.hints), baseline), None, _NO_CALL, _NO_RESULT, {})


def _tried_twice(method: Callable[Concatenate["LocalSandbox", P], T]) -> Callable[Concatenate["LocalSandbox", P], T]:
    """Gives a method a second try if its server fails.

    The second try starts from a state that the first has not touched.
    """

    def tried(sandbox: "LocalSandbox", /, *arguments: P.args, **options: P.kwargs) -> T:
        with sandbox._turns.mine() if sandbox._turns else nullcontext():
            return tried_twice(lambda: method(sandbox, *arguments, **options))

    return tried


class LocalSandbox(Sandbox):
    """Runs an environment in this process. It reaches any state from a copy if it can, or else by a reset and a replay.

    Without `copy`, all of the environment's states may be one database. Only one state is then kept, and processes take
    turns.
    """

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.name = name = environment.name or type(environment).__name__.lower()
        if not name.isidentifier():
            raise MulliganError(f"environment '{name}': use only letters, digits and underscores in its name")
        check_timeout(environment.timeout, f"environment {name}")
        self._copy, self._changed, self._check = (getattr(environment, n, None) for n in ("copy", "changed", "check"))
        self.has_check, self.parallel = self._check is not None, environment.parallel
        self.hints = {
            tool: validated(Hints, one, f"{name}, hints of {tool}") for tool, one in environment.hints.items()
        }
        self._held: OrderedDict[StateNode, Any] = OrderedDict()
        self._turns = None if self._copy else TurnTaking(name, self._held.clear)
        self._baseline = Baseline(ABSENT)

    def tasks(self) -> list[Task]:
        """Lists the environment's tasks.

        The time limit applies to each task separately, since there may be thousands.
        """
        what, seconds, found, end = f"tasks of {self.name}", self._environment.timeout, list[Task](), object()
        with domain_code(what):
            try:
                tasks = within(seconds, what, lambda: iter(self._environment.tasks()))
                while (task := within(seconds, what, lambda: next(tasks, end))) is not end:
                    if not isinstance(task, Task):
                        kind = type(task).__name__
                        raise MulliganError(f"{self.name}: task {len(found) + 1} is a {kind}, and must be a Task")
                    found.append(task)
            except ValidationError as error:
                first = error.errors()[0]
                named = first["input"].get("id") if isinstance(first["input"], dict) else None
                parts = [".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")]
                which = named or f"after the {len(found)} good ones"
                raise MulliganError(f"{self.name}, task {which}: {': '.join(filter(None, parts))}") from error
        return found

    @_tried_twice
    def start(self, task: Task) -> StateNode:
        state = self._reset(task)
        with self._snapshot(state) as snapshot:
            self._baseline = self._baseline.of(snapshot)
        return self._hold(root_of(self, task, self._baseline), state)

    @_tried_twice
    def step(self, node: StateNode, call: Call) -> StateNode:
        state = self._state(node)
        result = self._send(state, call, node.start)
        return self._hold(StateNode(node.start, node, call, result, self._changes(state, node.start)), state)

    @_tried_twice
    def check(self, node: StateNode, messages: list[Json]) -> bool:
        state, said = self._state(node), copy.deepcopy(messages)
        return bool(self._hook("check", self._check, state, node.start.task, said))

    @_tried_twice
    def why_unrepeatable(self, end: StateNode) -> str | None:
        start, ignore = end.start, end.start.tools.ignore
        state = self._reset(start.task)
        if changes := self._changes(state, start, whole=True):
            where = describe(*next(iter(changes.items())))
            return f"the snapshot differs from run to run ({where}); reset must start afresh, and {_ID_ADVICE}"
        for node in end.path:
            first, again = (unpacked(one.text) for one in (node.result, self._send(state, node.call, start)))
            for change in differences(first, again, ignore):
                return f"the reply of {node.call.name} differs from run to run ({describe(*change)}); {_ID_ADVICE}"
        changes = self._changes(state, start, whole=True)
        if missed := changes.keys() - self._changes(state, start).keys():
            return f"its calls change {'.'.join(map(str, min(missed, key=str)))}, which `changed` does not list"
        for path in (path for path in changes | end.changes if changes.get(path) != end.changes.get(path)):
            return f"the snapshot differs from run to run ({describe(path, changes.get(path, GONE))}); {_ID_ADVICE}"
        if any(self._changes(self._held[at], start) != at.changes for at in end.path if at in self._held):
            return "its states share their data, so that a write to one changes another; reset and copy must not"
        return None

    def _hold(self, node: StateNode, state: Any) -> StateNode:
        self._held[node] = state
        if len(self._held) > _MOST_HELD_STATES:
            self._held.popitem(last=False)
        return node

    def _state(self, node: StateNode) -> Any:
        """Returns the environment's own state object for this node. The caller may change it."""
        held: StateNode | None = node
        while held and held not in self._held:
            held = held.parent
        if held is None:
            state = self._reset(node.start.task)
        elif self._copy:
            self._held.move_to_end(held)
            state = self._hook("copy", self._copy, self._held[held])
        else:
            state = self._held.pop(held)
        for step in node.path[len(held.path) if held else 0 :]:
            again = self._send(state, step.call, node.start)
            if again != step.result and node.start.tools.result_key(again) != step.result_key:
                raise MulliganError(
                    f"{self.name}, task {node.start.task.id}: after the same calls, {step.call.name} gave "
                    f"{step.result.text[:200]}, then {again.text[:200]}; {_ID_ADVICE}"
                )
        if self._copy and held is not node:
            self._hold(node, self._hook("copy", self._copy, state))
        return state

    def _reset(self, task: Task) -> Any:
        if not self._copy:
            self._held.clear()
        # Loading megabytes would set off several garbage collections, each over all the states that are cached.
        collects = gc.isenabled()
        gc.disable()
        try:
            return self._hook("reset", self._environment.reset, task.but(data=copy.deepcopy(task.data)))
        finally:
            if collects:
                gc.enable()

    @contextmanager
    def _snapshot(self, state: Any) -> Iterator[Any]:
        """Yields the environment's snapshot to a block that compares or copies it.

        The snapshot may be the live data.
        """
        snapshot = self._hook("snapshot", self._environment.snapshot, state)
        try:
            yield snapshot
        except (TypeError, ValueError) as error:
            raise MulliganError(
                f"snapshot of {self.name} must return what JSON can hold ({first_line(error)})"
            ) from error

    def _changes(self, state: Any, start: Start, *, whole: bool = False) -> Changes:
        paths = [()] if whole or not self._changed else self._hook("changed", lambda: list(self._changed(state)))
        changes: Changes = {}
        with self._snapshot(state) as snapshot:
            for path in ((path,) if isinstance(path, str) else tuple(path) for path in paths):
                if start.tools.ignore.isdisjoint(path):
                    old, new = (value_at(side, path, ABSENT) for side in (start.baseline.data, snapshot))
                    changes.update(differences(old, new, start.tools.ignore, path))
        return changes

    def _send(self, state: Any, call: Call, start: Start) -> Result:
        environment, arguments = self._environment, copy.deepcopy(call.arguments)
        if not call.name:
            _, change = self.hints[arguments["tool"]].race or ("", None)
            self._hook(f"the race of {arguments['tool']}", change, state, arguments["value"])
            return _NO_RESULT
        if (seconds := start.tools.seconds_waited(call)) and all(one.name != call.name for one in start.task.all_calls):
            return Result(status="ok", text=as_json({"waited": seconds}))  # the tool itself might really sleep
        try:
            what = f"the tool {call.name} of {self.name}"
            value = within(environment.timeout, what, lambda: environment.call(state, call.name, arguments))
            if isinstance(value, Result):
                return value
            text = value if isinstance(value, str) else as_json(value)
        except MulliganError:
            raise
        except Exception as error:  # noqa: BLE001 - it is the tool's answer to a bad call
            text = f"Error: {error}" if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
            return Result(status=failure_of(text), text=text)
        failed = self._hook("is_error", environment.is_error, call.name, text)
        return Result(status=failure_of(text) if failed else "ok", text=text)

    def _hook(self, name: str, method: Any, *arguments: Any) -> Any:
        with domain_code(f"{name} of {self.name}"):
            return within(self._environment.timeout, f"{name} of {self.name}", lambda: method(*arguments))
