"""What went wrong in the latest round, as far as the visible history shows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mulligan.agent.progress import Progress, assess, step_using
from mulligan.core.records import Call, Result, Round
from mulligan.world.tasks import Brief
from mulligan.world.tools import violation

Cause = Literal[
    "unknown_tool",
    "unknown_argument",
    "missing_argument",
    "wrong_type",
    "bad_value",
    "early",
    "timeout",
    "empty",
    "wrong_tool",
    "needless",
    "skipped",
    "applied",
    "not_applied",
    "malformed",
]


@dataclass(frozen=True)
class Trouble:
    cause: Cause
    tool: str = ""
    argument: str = ""
    step: str | None = None
    """The step that it holds up."""


def diagnose(brief: Brief, rounds: Sequence[Round]) -> list[Trouble]:
    if not rounds:
        return []
    last, before = rounds[-1], assess(brief, rounds[:-1])
    if last.action.problem:
        return [Trouble("malformed", step=next(iter(before.due), None))]
    now = assess(brief, rounds)
    called = {call.name for call in last.action.calls}
    untouched = [step for step, call in before.due.items() if call.name not in called and step not in now.outputs]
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
    step = step_using(brief, call.name)
    name = step.id if step else untouched
    if result.status == "timeout" or result.status == "empty":
        return Trouble(result.status, call.name, step=name)
    known = brief.arguments(step, before.outputs) if step else {}
    if step and result.status == "rejected" and (unknown := [a for a in step.producers if a not in known]):
        return Trouble("early", call.name, unknown[0], step.producers[unknown[0]].id)
    if broken := violation(call, brief.schemas):
        return Trouble(broken.kind, call.name, "" if broken.kind == "unknown_tool" else broken.subject, name)
    if wrong := [argument for argument in known if call.arguments[argument] != known[argument]]:
        return Trouble("bad_value", call.name, wrong[0], name)
    if step:
        return Trouble("needless", call.name) if step.id in before.outputs else None
    for checked in sorted(before.unsure):
        if before.due.get(checked) == call:
            return Trouble("applied" if checked in now.outputs else "not_applied", call.name, step=checked)
    return Trouble("wrong_tool", call.name, step=untouched) if untouched else Trouble("needless", call.name)
