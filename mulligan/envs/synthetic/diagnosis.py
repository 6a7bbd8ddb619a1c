"""What went wrong in the latest round, as far as the visible history shows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mulligan.core.records import Call, Result, Round
from mulligan.core.schemas import violation
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.progress import Progress, assess
from mulligan.envs.synthetic.tasks import Brief

Cause = Literal[
    "unknown_tool",
    "unknown_argument",
    "missing_argument",
    "wrong_type",
    "bad_value",
    "early",
    "timeout",
    "empty",
    "limited",
    "refused",
    "stale",
    "truncated",
    "wrong_unit",
    "wrong_entity",
    "wrong_tool",
    "needless",
    "skipped",
    "applied",
    "partly_applied",
    "not_applied",
    "malformed",
]
_SILENT: dict[FaultType, Cause] = {
    FaultType.STALE_RESULT: "stale",
    FaultType.TRUNCATED_RESULT: "truncated",
    FaultType.WRONG_UNIT: "wrong_unit",
    FaultType.WRONG_ENTITY: "wrong_entity",
}


@dataclass(frozen=True)
class Trouble:
    """One thing that went wrong in a round, and its cause."""

    cause: Cause
    tool: str = ""
    argument: str = ""
    """The argument at fault, or the field of a reply that gives it away."""
    step: str | None = None
    """The step that it holds up."""


def diagnose(brief: Brief, rounds: Sequence[Round]) -> list[Trouble]:
    if not rounds or rounds[-1].user:
        return []
    last, before = rounds[-1], assess(brief, rounds[:-1], rounds[-1].action.calls)
    if last.action.problem:
        return [Trouble("malformed", step=next(iter(before.due), None))]
    now = assess(brief, rounds)
    called = {call.name for call in last.action.calls}
    untouched = [
        name
        for name, was in before.steps.items()
        if was.options and name not in now.outputs and called.isdisjoint(option.name for option in was.options)
    ]
    troubles = []
    for index, (call, result) in enumerate(zip(last.action.calls, last.results, strict=True)):
        if result.status == "ok" and call in last.action.calls[:index]:
            troubles.append(Trouble("needless", call.name))
        elif trouble := _of_call(brief, call, result, before, now, next(iter(untouched), None)):
            troubles.append(trouble)
    return troubles or [Trouble("skipped", before.due[step].name, step=step) for step in untouched]


def _of_call(
    brief: Brief, call: Call, result: Result, before: Progress, now: Progress, untouched: str | None
) -> Trouble | None:
    step = brief.owner(call.name)
    name = step.id if step else untouched
    if result.status == "timeout" or result.status == "empty" or result.status == "limited":
        return Trouble(result.status, call.name, step=name)
    known = before.steps[step.id].known if step else {}
    if step and (result.status == "rejected" or step.id not in now.outputs):
        for argument in step.tools[call.name].inputs:
            if argument not in known:
                producer = step.producers.get(argument, step)
                return Trouble("early", call.name, argument, producer.id)
    if result.status == "rejected" and (broken := violation(call, brief.schemas)):
        return Trouble(broken.kind, call.name, "" if broken.kind == "unknown_tool" else broken.subject, name)
    if step:
        tool = step.tools[call.name]
        if wrong := tool.wrong(call.arguments, known):
            return Trouble("bad_value", call.name, wrong[0], name)
        if step.id in before.outputs:
            return Trouble("needless", call.name)
        if result.status == "rejected":
            return Trouble("refused", call.name, tool.contested or "", name)
        flaw = brief.flaw(call, result)
        return Trouble(_SILENT[flaw[0]], call.name, flaw[1], name) if flaw else None
    for checked in before.advanced_by(call):
        probe = before.steps[checked].step.tool.probe
        if probe is None or probe.name != call.name:
            return None  # a wait or an undo, and rightly made
        some: Cause = "partly_applied" if now.steps[checked].written else "not_applied"
        return Trouble("applied" if checked in now.outputs else some, call.name, step=checked)
    return Trouble("wrong_tool", call.name, step=untouched) if untouched else Trouble("needless", call.name)
