"""The reference in a user's environment: the known-good calls, and the remedies that hold for any tool.

It skips a call whose effect stands, repeats a failed one only where that is safe, and uses no value that it has not
been shown. It has no words of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.records import Call
from mulligan.envs.executed.probes import find_probe, find_source
from mulligan.envs.executed.solution import KnownCall
from mulligan.envs.executed.states import Point, call_key
from mulligan.envs.executed.tracking import Position
from mulligan.envs.executed.values import words_in


@dataclass(frozen=True)
class NextStep:
    """What to do at a position. With no calls, it is to speak to the user."""

    calls: tuple[Call, ...] = ()
    blocked: tuple[KnownCall, ...] = ()
    """The steps to which a fault has left no safe way."""
    asks: bool = False
    """A value is lacking that only the user can give."""


def advise(position: Position) -> NextStep | None:
    """None where the known-good calls no longer lead to the goal."""
    solution, turn = position.solution, position.turn
    if solution.task.calls is None:
        return None
    unknowable = []
    for doubt in position.doubts:
        write = position.seen[doubt].call
        if repeat_is_harmless(position, doubt) and not position.is_dead(write):
            return NextStep((write,))
        if probe := find_probe(position, doubt):
            return NextStep((probe,))
        unknowable.append(call_key(write, solution.task))
    if not all(solution.completes(one.point, position.left(one), turn) for one in position.possible):
        return NextStep() if position.finished else None
    pending = position.pending
    blocked = [step for step in pending if step.point.call_key in unknowable or position.is_dead(step.call)]
    calls: list[KnownCall] = []
    for step in (step for step in pending if step not in blocked):
        if blocked and not _can_do_without(position, step, blocked, calls):
            blocked.append(step)
        elif calls:
            if position.lacks(step) or not _can_join(position, step, calls):
                break
            calls.append(step)
        elif not (lacking := position.lacks(step)):
            calls.append(step)
        elif source := find_source(position, lacking):
            return NextStep((source,))
        elif lacking & words_in(solution.task.instruction or ""):
            return NextStep(asks=True)
        elif any(seen.result.status == "timeout" for seen in position.seen):
            blocked.append(step)
        else:
            return None
    return NextStep(tuple(step.call for step in calls), () if position.finished else tuple(blocked))


def repeat_is_harmless(position: Position, doubt: int) -> bool:
    """Not if it is harmless only by luck, as a second booking is when the money has run out."""
    call = position.seen[doubt].call
    again = (one.point.after(call) for one in position.possible if doubt in one.stood)
    return call.name not in position.solution.doubling() and not any(point.wrote for point in again)


def _through(point: Point, steps: Sequence[KnownCall]) -> Point:
    for step in steps:
        point = point.after(step.call)
    return point


def _can_do_without(
    position: Position, step: KnownCall, blocked: Sequence[KnownCall], before: Sequence[KnownCall]
) -> bool:
    """Whether a step gives what it should though those are not done. A read may be a write's condition."""
    if position.lacks(step) or (step.writes and not all(other.writes for other in blocked)):
        return False
    points = [_through(one.point, [*before, step]) for one in position.possible]
    return all(point.result_key == step.point.result_key and point.wrote == step.writes for point in points)


def _can_join(position: Position, step: KnownCall, calls: Sequence[KnownCall]) -> bool:
    """Reads go in a round with reads and writes with writes, if their order makes no difference."""

    def outcome(point: Point, order: list[KnownCall]) -> object:
        end = _through(point, order)
        return end.hash, sorted((one.call_key, one.result_key) for one in end.path[len(point.path) :])

    return (
        step.writes == calls[0].writes
        and all(step.point.call_key != other.point.call_key for other in calls)
        and all(outcome(one.point, [*calls, step]) == outcome(one.point, [step, *calls]) for one in position.possible)
    )
