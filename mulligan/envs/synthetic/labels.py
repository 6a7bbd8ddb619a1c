"""An agent's own mistakes under ParaRecover's types. One that the ground truth does not decide gets no label."""

from collections.abc import Sequence

from mulligan.core.records import Mistake, Round
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.diagnosis import Cause, Trouble, diagnose
from mulligan.envs.synthetic.progress import assess
from mulligan.envs.synthetic.tasks import Brief

_PLAIN: dict[Cause, FaultType] = {
    "unknown_tool": FaultType.TOOL_NAME_ERROR,
    "unknown_argument": FaultType.PARAMETER_ERROR,
    "missing_argument": FaultType.PARAMETER_MISSING,
    "wrong_type": FaultType.TYPE_ERROR,
    "wrong_tool": FaultType.TOOL_SELECT_ERROR,
    "needless": FaultType.TOOLCALL_REDUNDANCY,
}


def mistakes_in(brief: Brief, rounds: Sequence[Round]) -> tuple[Mistake, ...]:
    """The mistakes of every round that was not planted."""
    found = [
        Mistake(round=index, type=kind, tool=trouble.tool)
        for index, round_ in enumerate(rounds)
        if not round_.planted
        for trouble in diagnose(brief, rounds[: index + 1])
        if (kind := type_of(trouble, brief, rounds, index))
    ]
    return tuple(dict.fromkeys(found))


def type_of(trouble: Trouble, brief: Brief, rounds: Sequence[Round], index: int) -> FaultType | None:
    calls = rounds[index].action.calls
    if trouble.cause == "skipped":
        if rounds[index].action.ending:
            return FaultType.TOOLCALL_MISSING
        later = [call.name for round_ in rounds[index + 1 :] for call in round_.action.calls]
        # A call that never comes is charged once, to the turn that ends the episode without it.
        return FaultType.PARALLELISM_ERROR if trouble.tool in later else None
    if trouble.cause == "early" and trouble.step:
        suppliers = [t.name for t in brief.workflow.step(trouble.step).tools.values() if trouble.argument in t.gives]
        return FaultType.SERIAL_ERROR if any(call.name in suppliers for call in calls) else FaultType.DEPENDENCE_NULL
    if trouble.cause in ("bad_value", "wrong_type") and trouble.step:
        step, outputs = brief.workflow.step(trouble.step), assess(brief, rounds[:index]).outputs
        right = outputs.get(step.producers.get(trouble.argument, step).id, {}).get(trouble.argument)
        others = [value for output in outputs.values() for value in output.values() if value != right]
        sent = [brief.values(call).get(trouble.argument) for call in calls if call.name == trouble.tool]
        if trouble.argument in step.fed and any(value in others for value in sent):
            return FaultType.DEPENDENCE_ERROR
    return FaultType.PARAMETER_INVALID if trouble.cause == "bad_value" else _PLAIN.get(trouble.cause)
