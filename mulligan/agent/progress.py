"""Where a task stands, worked out from the task's graph and the visible history alone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from mulligan.core.records import Call, Json, Result, Round
from mulligan.world.tasks import Brief
from mulligan.world.workflows import Step

_FAILURES_OF_A_DEAD_ROUTE = 2  # a transient fault strikes once


@dataclass(frozen=True)
class Seen:
    round: int
    position: int
    call: Call
    result: Result


@dataclass
class Progress:
    outputs: dict[str, Json] = field(default_factory=dict)
    """The result of each finished step."""
    sources: dict[str, Seen] = field(default_factory=dict)
    """The call that showed each finished step's result."""
    due: dict[str, Call] = field(default_factory=dict)
    """For each step that can be advanced now, the call that does so."""
    unsure: set[str] = field(default_factory=set)
    """Writes that may or may not have happened, and must not be repeated blindly."""
    blocked: list[str] = field(default_factory=list)
    lost: bool = False
    """A wrong or repeated write has been committed, so the task can no longer pass."""


def seen_calls(rounds: Sequence[Round]) -> list[Seen]:
    return [
        Seen(index, position, call, result)
        for index, round_ in enumerate(rounds)
        for position, (call, result) in enumerate(zip(round_.action.calls, round_.results, strict=True))
    ]


def rejected_calls(rounds: Sequence[Round]) -> list[Call]:
    return [seen.call for seen in seen_calls(rounds) if seen.result.status == "rejected"]


def step_using(brief: Brief, tool: str) -> Step | None:
    return next((step for step in brief.workflow.steps if any(route.name == tool for route in step.routes)), None)


def assess(brief: Brief, rounds: Sequence[Round]) -> Progress:
    progress, history = Progress(), seen_calls(rounds)
    for step in brief.workflow.steps:
        arguments = brief.arguments(step, progress.outputs)
        if len(arguments) == len(step.tool.parameters):
            _assess_step(step, arguments, history, progress)
    for seen in history:
        if seen.result.status == "ok" and brief.tools[seen.call.name].writes != "no":
            owner = step_using(brief, seen.call.name)
            known = brief.arguments(owner, progress.outputs) if owner else {}
            progress.lost |= owner is None or any(seen.call.arguments[name] != known[name] for name in known)
    return progress


def _assess_step(step: Step, arguments: Json, history: list[Seen], progress: Progress) -> None:
    calls = [Call(name=route.name, arguments=arguments) for route in step.routes]
    tries = [seen for seen in history if seen.call in calls]
    good = [seen for seen in tries if seen.result.status == "ok"]
    failed = [seen for seen in tries if seen.result.status in ("timeout", "empty")]
    probe = step.tool.probe
    check = Call(name=probe.name, arguments={name: arguments[name] for name in probe.parameters}) if probe else None
    checks = [seen for seen in history if seen.call == check and failed and seen.round > failed[-1].round]
    found = [seen for seen in checks if None not in json.loads(seen.result.text).values()]
    if step.tool.writes == "once":
        progress.lost |= len(good) > 1 or bool(good and found and found[0].round <= good[0].round)

    if shown := good + found:
        progress.outputs[step.id], progress.sources[step.id] = json.loads(shown[0].result.text), shown[0]
        return
    if step.tool.writes == "once" and failed and not checks:
        progress.unsure.add(step.id)
        options = [check] if check else []
    else:
        options = [call for call in calls if sum(seen.call == call for seen in failed) < _FAILURES_OF_A_DEAD_ROUTE]
    if options:
        progress.due[step.id] = options[0]
    else:
        progress.blocked.append(step.id)
