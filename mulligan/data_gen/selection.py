"""Which candidates become SFT targets and DPO pairs, and why the others do not."""

from dataclasses import dataclass
from typing import NamedTuple

from mulligan.core.recipe import BuildSettings
from mulligan.core.records import Candidate, Score
from mulligan.data_gen.logged import LOGGED_IN_FAILURE
from mulligan.data_gen.student import IN_THE_TWIN
from mulligan.importers.static_checks import SILENT
from mulligan.rubric.items import Rubric
from mulligan.rubric.structure import BY_EXECUTION, STRUCTURE_ONLY

_ROUNDING = 1e-9
_UNKNOWN = "its outcome is unknown"
_UNVOUCHED = {"student": "a sample in a log", LOGGED_IN_FAILURE: "from a log that failed"}


@dataclass(frozen=True)
class Scored:
    """A candidate and its score."""

    candidate: Candidate
    score: Score

    @property
    def cost(self) -> "Cost":
        rate = self.candidate.pass_rate
        return Cost(self.candidate.veto is not None, 0 if rate is None else 1 - rate, self.candidate.regret or 0)

    @property
    def unknown(self) -> bool:
        """It was run and did no harm, but nothing could finish the episode after it."""
        return self.candidate.playouts == 0 and not self.candidate.veto


class Cost(NamedTuple):
    """What execution holds against a candidate. Lower is better."""

    vetoed: bool = False
    failure_rate: float = 0
    regret: int = 0


def _unfit(one: Scored, settings: BuildSettings) -> str | None:
    """Why a candidate may be neither a target nor `chosen`."""
    if one.score.total is None:
        return "unscored"
    if settings.use_veto and one.candidate.veto:
        return f"vetoed: {one.candidate.veto}"
    if settings.use_veto and (one.unknown or one.candidate.pass_rate == 0):
        return _UNKNOWN if one.unknown else "no playout passed"
    if one.candidate.degraded:
        return "degraded on purpose"
    if one.candidate.turn.malformed:
        return "malformed"
    if not (one.candidate.turn.calls or one.candidate.turn.text.strip()):
        return SILENT
    # These rules pass any sentence and any call that fits its schema, so something else must speak for a turn.
    if one.score.judge == STRUCTURE_ONLY and one.candidate.source in _UNVOUCHED:
        return f"needs an LLM judge: {_UNVOUCHED[one.candidate.source]}"
    if one.score.judge == BY_EXECUTION and one.candidate.unverified and one.candidate.source != IN_THE_TWIN:
        return f"needs an LLM judge: {one.candidate.unverified}"
    return None


def why_no_target(one: Scored, settings: BuildSettings, chosen: Scored | None = None) -> str | None:
    """`chosen` is the best candidate of its decision."""
    if reason := _unfit(one, settings):
        return reason
    if settings.use_veto and chosen and one.cost.failure_rate > chosen.cost.failure_rate:
        return "passes less often than another"
    if settings.use_veto and one.candidate.regret:
        return "wastes rounds"
    if settings.use_rubric and (one.score.total or 0) < settings.min_score - _ROUNDING:
        return "below build.min_score"
    return None


def best(decision: list[Scored], settings: BuildSettings) -> Scored | None:
    def rank(one: Scored) -> tuple[Cost, float, str]:
        return (
            one.cost if settings.use_veto else Cost(),
            -(one.score.total or 0) if settings.use_rubric else 0,
            one.candidate.id,
        )

    return min((one for one in decision if not _unfit(one, settings)), key=rank, default=None)


def why_no_pair(chosen: Scored, rejected: Scored, settings: BuildSettings, rubric: Rubric) -> str | None:
    if rejected.score.total is None:
        return "unscored"
    if settings.use_veto and rejected.unknown:
        return _UNKNOWN
    if settings.use_veto and chosen.cost > rejected.cost:
        return "chosen has more regret"
    if not settings.use_rubric:
        return None if chosen.cost < rejected.cost else "execution sees no difference"
    if rubric.margin(chosen.score.scores, rejected.score.scores) < settings.min_margin - _ROUNDING:
        return "below build.min_margin"
    return None
