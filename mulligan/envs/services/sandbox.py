"""Forks a service's state by replay.

A state is a seed and the writes made since the reset. Replies are cached for each state. To get a new reply, the
service is reset and the writes are repeated, which is why only a sandbox may have tools that write.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from mulligan.core.errors import MulliganError
from mulligan.core.records import Json
from mulligan.engine.turn_taking import TurnTaking
from mulligan.engine.user_code import Refusal, tried_twice
from mulligan.envs.services.tool_binding import ToolBinding
from mulligan.importers.error_detection import looks_failed

T = TypeVar("T")
_Write = tuple[ToolBinding, str]
_WATCHED_READS = 3
_UNREPEATABLE = "A sandbox must do the same for the same seed and calls: seed its ids, or do not give that field"


@dataclass(eq=False)
class _Start:
    seed: int
    values: Json | None = None
    known: dict[tuple[tuple[_Write, ...], object], Any] = field(default_factory=dict)


@dataclass(eq=False)
class Sandbox:
    """The one real service behind all the states of its domain, with the user's hooks that reset and inspect it."""

    name: str
    call: Callable[[str, Json], Any]
    reset: Callable[[int], Json]
    snapshot: Callable[[], Any] | None
    check: Callable[[Json], bool] | None
    declared: bool
    """True if the user set `sandbox=True`. Otherwise the service has no write, and is always in the right state."""

    def __post_init__(self) -> None:
        self._now: Place | None = None
        self._watched: list[ToolBinding] = []
        self._turns = TurnTaking(self.name, self._forget)

    def start(self, seed: int) -> tuple["Place", Json]:
        place = Place(self, _Start(seed))
        return place, self.at(place, lambda: place.start.values or {})

    def _forget(self) -> None:
        self._now = None

    def at(self, place: "Place", act: Callable[[], T]) -> T:
        """Calls `act` with the service in that state. A server that hangs or dies gets a second try, from a reset."""
        with self._turns.mine():
            return tried_twice(lambda: self._once(place, act))

    def _once(self, place: "Place", act: Callable[[], T]) -> T:
        now, self._now = self._now, None  # unknown, unless all of this goes well
        on_the_way = now and now.start is place.start and place.writes[: len(now.writes)] == now.writes
        if not on_the_way and (self.declared or place.start.values is None):
            self._reset(place.start)
        for done in range(len(now.writes) if now and on_the_way else 0, len(place.writes)):
            use, arguments = write = place.writes[done]
            if (again := self.send(use, arguments)) != (first := place.start.known[place.writes[:done], write]):
                raise MulliganError(f"{use.name} of {self.name} gave {first}, then {again}. {_UNREPEATABLE}")
        self._now = place
        try:
            return act()
        except BaseException:
            self._now = None
            raise

    def _reset(self, start: _Start) -> None:
        values = self.reset(start.seed)
        if not isinstance(values, dict):
            raise MulliganError(f"the reset hook of {self.name} must return the values that requests mention")
        if start.values not in (None, values):
            raise MulliganError(f"the reset hook of {self.name} gave {start.values}, then {values}. {_UNREPEATABLE}")
        start.values = values

    def send(self, use: ToolBinding, arguments: str) -> list[Any] | str:
        """Calls a tool. Returns the values of its fields, or the reason why the call was refused."""
        try:
            reply = self.call(use.name, json.loads(arguments))
        except Refusal as refusal:
            return str(refusal)
        text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
        return text if looks_failed(text) else use.picked(reply)

    def write(self, place: "Place", write: _Write) -> list[Any] | str:
        reply = self.send(*write)
        self._now = None if isinstance(reply, str) else place.after(write)  # a refused write may have left a part
        return reply

    def read(self, use: ToolBinding, arguments: str) -> list[Any] | str:
        """Calls a read. Its first few calls are checked for changes, since a read that writes would corrupt forks."""
        if not (self.declared and self.snapshot) or self._watched.count(use) >= _WATCHED_READS:
            return self.send(use, arguments)
        before, reply = self.tables(), self.send(use, arguments)
        if self.tables() != before:
            raise MulliganError(f"{use.name} changes the snapshot of {self.name}, but is not declared as a write")
        self._watched.append(use)
        return reply

    def tables(self) -> Any:
        return self.snapshot() if self.snapshot else {}

    def passes_check(self, start: _Start) -> bool:
        return not self.check or self.check(start.values or {})


@dataclass(frozen=True)
class Place:
    """One state of the service."""

    sandbox: Sandbox
    start: _Start
    writes: tuple[_Write, ...] = ()

    def after(self, write: _Write) -> "Place":
        return replace(self, writes=(*self.writes, write))

    def _known(self, question: object, ask: Callable[[], T]) -> T:
        if (key := (self.writes, question)) not in self.start.known:
            self.start.known[key] = self.sandbox.at(self, ask)
        answer: T = self.start.known[key]
        return answer

    def run(self, use: ToolBinding, arguments: Json) -> tuple[list[Any], "Place"]:
        call = use, json.dumps(arguments, sort_keys=True)
        reply = self._known(call, lambda: self.sandbox.write(self, call) if use.writes else self.sandbox.read(*call))
        if isinstance(reply, str):
            raise Refusal(reply)
        return reply, self.after(call) if use.writes else self

    def contents(self) -> Any:
        return self._known("snapshot", self.sandbox.tables) if self.sandbox.snapshot else {}

    def is_sound(self) -> bool:
        return not self.sandbox.check or self._known("check", partial(self.sandbox.passes_check, self.start))
