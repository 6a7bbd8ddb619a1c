"""Diagnoses what went wrong in the latest round, and which of 12 types of mistake it was, from the visible history."""

from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.leaves import leaves, name_of, value_at
from mulligan.core.records import Call, Round
from mulligan.core.taxonomy import FaultType
from mulligan.engine.belief import BeliefState, Observation
from mulligan.engine.reference import NextStep
from mulligan.engine.route import Step
from mulligan.engine.values import words
from mulligan.faults.table import FAULTS, Cause
from mulligan.importers.files import unpacked

_COMMITTED: dict[FaultType | None, Cause] = {None: "not_applied", FaultType.PARTIAL_WRITE: "partly_applied"}
_TYPES: dict[Cause, FaultType] = {
    "unknown_tool": FaultType.TOOL_NAME_ERROR,
    "unknown_argument": FaultType.PARAMETER_ERROR,
    "missing_argument": FaultType.PARAMETER_MISSING,
    "wrong_type": FaultType.TYPE_ERROR,
    "bad_value": FaultType.PARAMETER_INVALID,
}


@dataclass(frozen=True)
class Trouble:
    """One thing that went wrong in a round, and its cause."""

    cause: Cause
    tool: str = ""
    argument: str = ""
    """The wrong argument, or the field of the reply that gives the fault away."""
    step: Step | None = None
    """The step that this trouble holds up."""
    mistake: FaultType | None = None
    """The type of mistake, if the agent itself caused the trouble."""
    mild: bool = False
    """True if no call failed and nothing was written. An agent that only looks around is not in trouble."""


def diagnose(now: BeliefState, last: Round, due: NextStep | None) -> list[Trouble]:
    """Returns what went wrong in the round `last`.

    `now` is the belief after that round, and `due` is what the reference would have done in it.
    """
    before = now.previous
    assert before
    pending, due_calls = before.pending(before.graph.route), due.calls if due else ()
    if last.action.problem:
        return [Trouble("malformed", step=next(iter(pending), None))]
    left, called = now.pending(now.graph.route), {call.name for call in last.action.calls}
    untouched = [s for s in pending if s in left and s.call in due_calls and s.call.name not in called]
    if now.finished or (last.user and last.user.turn != before.turn):
        untouched = []
    troubles = [
        trouble
        for at, seen in enumerate(now.latest)
        if (trouble := _of_call(seen, at, now, due_calls, next(iter(untouched), None)))
    ]
    skipped = FaultType.TOOLCALL_MISSING if last.action.ending else FaultType.PARALLELISM_ERROR
    return troubles or [Trouble("skipped", step.call.name, "", step, skipped, mild=True) for step in untouched]


def _of_call(
    seen: Observation, at: int, now: BeliefState, due: Sequence[Call], untouched: Step | None
) -> Trouble | None:
    call, before, progress = seen.call, now.previous, seen.before
    assert before
    own = [step for route in progress.graph.routes for step in progress.pending(route) if step.call.name == call.name]
    step = max(own, key=lambda step: len({*words(step.call.arguments)} & {*words(call.arguments)}), default=None)
    if seen.fault:
        return Trouble(FAULTS[seen.fault].cause, call.name, _telling_field(seen), step or untouched)
    if seen.violation:
        broken = seen.violation
        argument = "" if broken.kind == "unknown_tool" else broken.subject
        return _mistake(Trouble(broken.kind, call.name, argument, step or untouched), seen, now)
    after = progress.after(call)
    if settled := [doubt for doubt in before.doubts if doubt not in now.doubts and doubt.call.name != call.name]:
        held_up = next((s for s in before.pending(before.graph.route) if s.call.name == settled[0].call.name), None)
        cause = _COMMITTED.get(now.possible[0].committed.get(settled[0]), "applied")
        return None if after.node.wrote else Trouble(cause, call.name, step=held_up)
    if after.done != progress.done or call in due or now.tools.seconds_waited(call) or call.name == now.tools.stop:
        if call in [one.call for one in now.latest[:at]] and after.done == progress.done:
            return Trouble("needless", call.name, mistake=FaultType.TOOLCALL_REDUNDANCY, mild=True)
        return None if seen.trusted else Trouble("refused", call.name)  # a known-good call may return an error
    mild = seen.trusted and not after.node.wrote
    if step:
        return _mistake(Trouble("bad_value", call.name, _wrong_argument(call, step), step, mild=mild), seen, now)
    if not seen.trusted:
        return Trouble("bad_value", call.name, step=untouched, mistake=FaultType.PARAMETER_INVALID)
    if progress.graph.task.calls is None or (after.node.wrote and after.completed(progress.graph.route).reached()):
        return None  # it is on a route of the agent's own
    if untouched and now.tools.call_key(call) not in before.asked:
        return Trouble("wrong_tool", call.name, "", untouched, FaultType.TOOL_SELECT_ERROR, mild)
    return Trouble("needless", call.name, mistake=FaultType.TOOLCALL_REDUNDANCY, mild=mild)


def _mistake(trouble: Trouble, seen: Observation, now: BeliefState) -> Trouble:
    """Finds the type of a mistake.

    A wrong call of a step's tool may have come too early, or taken a value from the wrong reply.
    """
    step, before, kind = trouble.step, now.previous, _TYPES.get(trouble.cause)
    assert before
    if step and step.call.name == trouble.tool and trouble.cause in ("bad_value", "wrong_type"):
        route = next(route for route in seen.before.graph.routes if step in route.steps)
        awaited = [one for one in before.pending(route) if one in route.before(step) and before.graph is now.graph]
        if awaited and (before.lacks(step) or not trouble.argument):
            together = any(one.call.name == other.call.name for one in awaited for other in now.latest)
            kind = FaultType.SERIAL_ERROR if together else FaultType.DEPENDENCE_NULL
            return Trouble("early", trouble.tool, trouble.argument, awaited[-1], kind, trouble.mild)
        sent, right = (
            [value for path, value in leaves(call.arguments) if name_of(path) == trouble.argument]
            for call in (seen.call, step.call)
        )
        shown = [value for _, value in before.shown()] if route.fed_by_a_reply(step, right) else []
        if any(value in shown and value not in right for value in sent):
            kind = FaultType.DEPENDENCE_ERROR
    return Trouble(trouble.cause, trouble.tool, trouble.argument, step, kind, trouble.mild)


def _wrong_argument(call: Call, step: Step) -> str:
    free = step.node.start.tools.free
    differing = (path for path, value in leaves(step.call.arguments) if value_at(call.arguments, path) != value)
    return next((name_of(path) for path in differing if free.isdisjoint(path)), "")


def _telling_field(seen: Observation) -> str:
    """Returns the argument that a race has made stale, or the field that gives a silent fault away."""
    hints = seen.before.graph.tools.hints(seen.call.name)
    hinted = {FaultType.STATE_REFUSAL: hints.race, FaultType.STALE_RESULT: hints.age, FaultType.WRONG_UNIT: hints.unit}
    if seen.fault and (hint := hinted.get(seen.fault)):
        return hint[0]
    if seen.fault == FaultType.TRUNCATED_RESULT:
        true = unpacked(seen.before.node.after(seen.call).result.text)
        counts = {len(items) for items in true.values() if isinstance(items, list)} if isinstance(true, dict) else ()
        return next((name_of(path) for path, value in leaves(true) if type(value) is int and value in counts), "")
    return next(iter(seen.call.arguments), "") if seen.fault == FaultType.WRONG_ENTITY else ""
