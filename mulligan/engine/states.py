"""An environment's states as immutable values.

A state is a task and the calls since its reset, so a fork costs nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from mulligan.core.records import Call, Json, Result
from mulligan.engine.environment import Task
from mulligan.engine.snapshots import Baseline, Changes
from mulligan.engine.state_changes import Change, state_of
from mulligan.engine.toolset import Toolset, exact_key

_LONGEST_LOOP, _LAPS = 6, 3
_POLLS = 20
"""The number of calls that is assumed for a task without known-good calls."""


class Executor(Protocol):
    """The part of a sandbox's interface that states need."""

    has_check: bool
    parallel: bool

    def start(self, task: Task) -> "StateNode": ...

    def step(self, node: "StateNode", call: Call) -> "StateNode": ...

    def check(self, node: "StateNode", messages: list[Json]) -> bool: ...


@dataclass(frozen=True, eq=False)
class Start:
    """The objects that all states of one task share."""

    sandbox: Executor
    task: Task
    tools: Toolset
    baseline: Baseline


def race(tool: str, value: Any) -> Call:
    """Returns a pseudo-call that stands for the outside change in a tool's `race` hint.

    Its name is empty, unlike any tool's.
    """
    return Call(name="", arguments={"tool": tool, "value": value})


class StateNode:
    """One state of a task, with the call that led to it and that call's result. It never changes."""

    def __init__(self, start: Start, parent: "StateNode | None", call: Call, result: Result, changes: Changes) -> None:
        self.start, self.parent, self.call, self.result, self.changes = start, parent, call, result, changes
        same = parent is not None and changes == parent.changes
        self.state: frozenset[Change] = parent.state if parent and same else state_of(changes, start.tools)
        """The state's identity.

        It is equal for two nodes of a task if their snapshots are, apart from the order of new rows.
        """
        self.wrote = bool(call.name) and not same
        """True if the call changed the snapshot."""
        self.ok = result.status == "ok"
        self.path: tuple[StateNode, ...] = (*parent.path, self) if parent else ()
        """The node after each call since the reset."""
        self._next: dict[str, StateNode] = {}

    def after(self, call: Call) -> "StateNode":
        if (key := exact_key(call)) not in self._next:
            self._next[key] = self.start.sandbox.step(self, call)._closing_loop()
        return self._next[key]

    def _closing_loop(self) -> "StateNode":
        """Returns an earlier node if the agent loops over the same reads and replies, to keep its path short.

        Polling may need many tries, so a loop counts only after more laps than the task has known-good calls.
        """
        laps = _LAPS + sum(map(len, self.start.task.calls or [range(_POLLS)]))
        for period in range(1, min(_LONGEST_LOOP, len(self.path) // laps) + 1):
            loop = self.path[-period * laps :]
            if all(
                not b.wrote and (a.call, a.result) == (b.call, b.result)
                for a, b in zip(loop, loop[period:], strict=False)
            ):
                return loop[-1 - period]
        return self

    @cached_property
    def call_key(self) -> str:
        return self.start.tools.call_key(self.call)

    @cached_property
    def result_key(self) -> str:
        return self.start.tools.result_key(self.result)

    @cached_property
    def gained(self) -> frozenset[Change]:
        """The changes that the call made."""
        return self.state - self.parent.state if self.parent and self.wrote else frozenset()

    @cached_property
    def lost(self) -> frozenset[Change]:
        """The earlier changes that the call overwrote or took back."""
        return self.parent.state - self.state if self.parent and self.wrote else frozenset()

    @cached_property
    def writes_again(self) -> bool:
        """True if repeating the call would take effect a second time."""
        return self.wrote and self.after(self.call).wrote
