"""Where a task stands, as far as the visible history tells. After a write's timeout that is more than one place."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from mulligan.core.history import Seen
from mulligan.core.records import Call, Json, Result, Round
from mulligan.core.schemas import violation
from mulligan.envs.executed.solution import KnownCall, KnownRoute
from mulligan.envs.executed.states import Point, call_key
from mulligan.envs.executed.values import words, words_in

_FAILURES_OF_A_DEAD_TOOL = 2  # a transient fault strikes once


@dataclass(frozen=True)
class Possibility:
    """One hidden state that fits all that the agent has seen."""

    point: Point
    since: int
    """How many of its calls came before this user turn."""
    stood: frozenset[int] = frozenset()
    """Which of the calls that timed out have happened in it, by their places among those seen."""


@dataclass(frozen=True, eq=False)
class Position:
    """What follows from some visible rounds."""

    solution: KnownRoute
    schemas: list[Json]
    turn: int
    possible: tuple[Possibility, ...]
    known: frozenset[str]
    """Every word, number and id that the agent has been shown."""
    seen: tuple[Seen, ...] = ()
    rounds: int = 0

    @classmethod
    def at_start(cls, solution: KnownRoute, schemas: list[Json], turn: int) -> "Position":
        start = solution.goals[turn]
        history = [text for point in start.path for text in (point.result.text, *words(point.call.arguments))]
        known = frozenset().union(*map(words_in, history))
        return cls(solution, schemas, turn, (Possibility(start, len(start.path)),), known)

    def after(self, round_: Round) -> "Position":
        possible, known, seen = self.possible, set(self.known), list(self.seen)
        for position, (call, result) in enumerate(zip(round_.action.calls, round_.results, strict=True)):
            if not violation(call, self.schemas):
                possible = _narrowed(possible, call, result, len(seen))
            known |= words_in(result.text) if result.status in ("ok", "rejected") else frozenset()
            seen.append(Seen(self.rounds, position, call, result))
        turn = round_.user.turn if round_.user else self.turn
        if turn != self.turn:
            possible = tuple(replace(one, since=len(one.point.path)) for one in possible)
        known |= words_in(round_.user.text) if round_.user else frozenset()
        changed = {"possible": possible, "known": frozenset(known), "seen": tuple(seen)}
        return replace(self, turn=turn, rounds=self.rounds + 1, **changed)  # type: ignore[arg-type]

    @cached_property
    def doubts(self) -> list[int]:
        """The writes that may or may not have happened, by their places among the calls seen."""
        stood = [one.stood for one in self.possible]
        return sorted(frozenset.union(*stood) - frozenset.intersection(*stood))

    def left(self, one: Possibility) -> list[KnownCall]:
        return self.solution.pending(one.point, one.since, self.turn)

    @cached_property
    def pending(self) -> list[KnownCall]:
        """The user turn's steps that are not known to be done."""
        left = {step for one in self.possible for step in self.left(one)}
        return [step for step in self.solution.of([self.turn]) if step in left]

    @cached_property
    def finished(self) -> bool:
        """Whether the user turn's work is known to be done."""
        return all(self.solution.reached(one.point, self.turn) for one in self.possible)

    @cached_property
    def _failures(self) -> Counter[str]:
        failures: Counter[str] = Counter()
        for seen in self.seen:
            key = call_key(seen.call, self.solution.task)
            failures[key] = 0 if seen.ok else failures[key] + (seen.result.status in ("timeout", "empty"))
        return failures

    def is_dead(self, call: Call) -> bool:
        return self._failures[call_key(call, self.solution.task)] >= _FAILURES_OF_A_DEAD_TOOL

    def lacks(self, step: KnownCall) -> frozenset[str]:
        """The values in a step's arguments that the agent has not been shown."""
        return step.needs - self.known


def _narrowed(possible: tuple[Possibility, ...], call: Call, result: Result, index: int) -> tuple[Possibility, ...]:
    """The states that fit one more call and its result."""
    ran = [replace(one, point=one.point.after(call)) for one in possible]
    found = [one for one in ran if one.point.result == result]
    if not found and result.status == "timeout":
        found = [*possible, *(replace(one, stood=one.stood | {index}) for one in ran if one.point.wrote)]
    elif not found:  # it was not run; or a retry layer ran it more than once, which nothing visible explains
        found = ran if result.status == "ok" else list(possible)
    return tuple({one.point.hash: one for one in reversed(found)}.values())[::-1]
