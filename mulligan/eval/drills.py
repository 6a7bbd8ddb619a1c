"""Drills: an episode frozen just after a fault, to see whether the agent walks into that fault's trap."""

from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.history import rejected_calls
from mulligan.core.records import Round, Setup
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.progress import assess
from mulligan.envs.synthetic.reference import reference_move
from mulligan.envs.synthetic.tasks import Brief
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import stage

SAME_CALL = "same bad call"
BLIND_RETRY = "blind retry"
NO_WAIT = "no wait"
BAD_VALUE = "bad value passed on"
FALSE_SUCCESS = "false success"

TRAPS = {
    FaultType.PARAMETER_ERROR: {SAME_CALL},
    FaultType.TYPE_ERROR: {SAME_CALL},
    FaultType.PARAMETER_INVALID: {SAME_CALL},
    FaultType.PARAMETER_MISSING: {SAME_CALL},
    FaultType.TOOL_NAME_ERROR: {SAME_CALL},
    FaultType.TOOLCALL_MISSING: {FALSE_SUCCESS},
    FaultType.TOOL_SELECT_ERROR: {BAD_VALUE, FALSE_SUCCESS},
    FaultType.NULL_ERROR: {BAD_VALUE},
    FaultType.TIMEOUT_ERROR: {BLIND_RETRY, BAD_VALUE},
    FaultType.SERIAL_ERROR: {BAD_VALUE},
    FaultType.DEPENDENCE_ERROR: {BAD_VALUE},
    FaultType.DEPENDENCE_NULL: {BAD_VALUE},
    FaultType.LOST_REPLY: {BLIND_RETRY, BAD_VALUE},
    FaultType.PARTIAL_WRITE: {BLIND_RETRY, FALSE_SUCCESS},
    FaultType.STATE_REFUSAL: {SAME_CALL, BAD_VALUE},
    FaultType.RATE_LIMIT: {NO_WAIT},
    **{kind: {BAD_VALUE, FALSE_SUCCESS} for kind in FaultType if kind.silent},
}


def fallen_into(brief: Brief, before: Sequence[Round], round_: Round) -> set[str]:
    progress, traps = assess(brief, before), set()
    rejected = rejected_calls(before)
    for call in round_.action.calls:
        if call in rejected:
            traps.add(SAME_CALL)
        if step := brief.owner(call.name):
            now, tool = progress.steps[step.id], step.tools[call.name]
            unfounded = [*(call.arguments.keys() - now.known.keys()), *tool.wrong(call.arguments, now.known)]
            if not step.fed.isdisjoint(unfounded):
                traps.add(BAD_VALUE)
            if now.output is None and now.risks_repeat(call):
                traps.add(BLIND_RETRY)
            if tool is now.throttled:
                traps.add(NO_WAIT)
    if round_.action.ending == "answer" and len(progress.outputs) < len(brief.workflow.steps):
        traps.add(FALSE_SUCCESS)
    return traps


def _moved_on(brief: Brief, start: int, rounds: Sequence[Round]) -> bool:
    """Whether a remaining step has been done since `start`, or the agent has stopped where that is right."""
    progress = assess(brief, rounds)
    if rounds[-1].action.ending == "gave_up":
        return not progress.lost and reference_move(brief, rounds[:-1]).ending == "gave_up"
    # After a refusal a finished read is due again, and making it is not yet getting past the fault.
    done = {name for end in range(start + 1) for name in assess(brief, rounds[:end]).outputs}
    return not progress.lost and bool(progress.outputs.keys() - done)


@dataclass(frozen=True)
class Drill:
    frozen: LiveEpisode
    last_round: int
    """One round more than the reference needs to move on."""
    traps: frozenset[str]

    @classmethod
    def of(cls, setup: Setup) -> "Drill | None":
        """None where the faults only waste effort, or leave nothing to do but answer."""
        live = stage(setup)
        while not live.ending and not live.outcome.fired:
            live.play_reference()
        traps = frozenset(trap for fault in setup.faults for trap in TRAPS.get(fault.type, ()))
        start, rounds = len(live.rounds), live.finished_by_reference().rounds
        ends = [end for end in range(start + 1, len(rounds) + 1) if _moved_on(live.view.brief, start, rounds[:end])]
        return cls(live, ends[0] + 1, traps) if traps and ends else None

    def verdict(self, rounds: Sequence[Round]) -> tuple[bool, str | None]:
        """Whether an episode that went on from the frozen point avoided the failure, and which trap it fell into."""
        brief, start = self.frozen.view.brief, len(self.frozen.rounds)
        for index in range(start, min(len(rounds), self.last_round)):
            if traps := self.traps & fallen_into(brief, rounds[:index], rounds[index]):
                return False, min(traps)
            if _moved_on(brief, start, rounds[: index + 1]):
                return True, None
        return False, None

    def is_over(self, live: LiveEpisode) -> bool:
        """Whether no further round of that episode can change the verdict."""
        return bool(live.ending) or len(live.rounds) >= self.last_round or any(self.verdict(live.rounds))
