"""Tool faults: where each can strike, which look alike, and which leave no safe way on."""

from mulligan.core.records import Fault
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.workflows import Step, Workflow
from mulligan.faults.injector import durations, reading_alike


def can_strike(kind: FaultType, step: Step, workflow: Workflow) -> bool:
    tool = step.tool
    if kind.silent:
        return any(sign.fault == kind for sign in tool.signs)
    if kind == FaultType.STATE_REFUSAL:
        # If another step used the same read, it would be unclear which of the two values that one should take.
        source = step.producers.get(tool.contested or "")
        users = [other for other in workflow.steps if source in other.producers.values()]
        return source is not None and source.tool.writes == "no" and users == [step]
    return {
        FaultType.NULL_ERROR: tool.writes == "no",
        FaultType.LOST_REPLY: tool.writes != "no",
        FaultType.PARTIAL_WRITE: tool.each is not None,
    }.get(kind, not kind.planted)


def forms(kind: FaultType, step: Step, workflow: Workflow) -> list[Fault]:
    """Every fault of one type that can strike a step."""
    return durations(kind, step.id) if can_strike(kind, step, workflow) else []


def look_alikes(fault: Fault, workflow: Workflow) -> list[Fault]:
    """The faults that read just like this one when they first strike, itself included."""
    return [form for kind in reading_alike(fault.type) for form in forms(kind, workflow.step(fault.step), workflow)]


def blocks(fault: Fault, step: Step) -> bool:
    """Whether it puts the step out of safe reach: no route is left, or nothing can tell if it wrote."""
    return (fault.permanent and len(step.routes) == 1) or (fault.type.times_out and step.tool.unknowable)
