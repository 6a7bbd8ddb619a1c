"""Which candidates become SFT targets and DPO pairs, and why the others do not."""

from dataclasses import dataclass

from mulligan.core.recipe import BuildSettings
from mulligan.core.records import Candidate, Score
from mulligan.data_gen.generate import DEGRADED
from mulligan.data_gen.logged import LOGGED_IN_FAILURE
from mulligan.rubric.items import Rubric
from mulligan.rubric.structure import STRUCTURE_ONLY

_ROUNDING = 1e-9
_UNVOUCHED = {"student": "a sample in a log", LOGGED_IN_FAILURE: "from a log that failed"}


@dataclass(frozen=True)
class Scored:
    candidate: Candidate
    score: Score

    @property
    def cost(self) -> tuple[bool, int]:
        """What execution holds against it. Lower is better."""
        return self.candidate.veto is not None, self.candidate.regret or 0


def _unfit(one: Scored, settings: BuildSettings) -> str | None:
    """Why a candidate may be neither a target nor `chosen`."""
    if one.score.total is None:
        return "unscored"
    if settings.use_veto and one.candidate.veto:
        return f"vetoed: {one.candidate.veto}"
    if one.candidate.source.startswith(DEGRADED):
        return "degraded on purpose"
    if one.candidate.turn.malformed:
        return "malformed"
    # These rules pass any sentence and any call that fits its schema, so something else must speak for a turn.
    if one.score.judge == STRUCTURE_ONLY and one.candidate.source in _UNVOUCHED:
        return f"needs an LLM judge: {_UNVOUCHED[one.candidate.source]}"
    return None


def why_no_target(one: Scored, settings: BuildSettings) -> str | None:
    if reason := _unfit(one, settings):
        return reason
    if settings.use_veto and one.candidate.regret:
        return "wastes rounds"
    if settings.use_rubric and (one.score.total or 0) < settings.min_score - _ROUNDING:
        return "below build.min_score"
    return None


def best(decision: list[Scored], settings: BuildSettings) -> Scored | None:
    def rank(one: Scored) -> tuple[int, float, str]:
        regret = one.cost[1] if settings.use_veto else 0
        return regret, -(one.score.total or 0) if settings.use_rubric else 0, one.candidate.id

    return min((one for one in decision if not _unfit(one, settings)), key=rank, default=None)


def why_no_pair(chosen: Scored, rejected: Scored, settings: BuildSettings, rubric: Rubric) -> str | None:
    if rejected.score.total is None:
        return "unscored"
    if settings.use_veto and chosen.cost[1] > rejected.cost[1] and not rejected.candidate.veto:
        return "chosen has more regret"
    if not settings.use_rubric:
        return None if chosen.cost < rejected.cost else "execution sees no difference"
    if rubric.margin(chosen.score.scores, rejected.score.scores) < settings.min_margin - _ROUNDING:
        return "below build.min_margin"
    return None
