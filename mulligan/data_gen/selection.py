"""Chooses which candidates become SFT targets and DPO pairs, first by their outcome and then by the rubric.

A turn that did as well as the target in execution is rejected in a pair only if a judge found a serious flaw in it, or
if it was degraded on purpose and scores `build.min_margin` lower.
"""

from dataclasses import dataclass

from mulligan.core.recipe import Recipe
from mulligan.core.records import SCRIPT, Candidate, Score
from mulligan.data_gen.logged import LOGGED_IN_FAILURE, REPAIR
from mulligan.data_gen.student import NOTED, STUDENTS_OWN, UNAIDED
from mulligan.importers.static_checks import SILENT
from mulligan.rubric.items import Rubric

NOT_THE_BEST = "another right turn ranks higher"
_ROUNDING = 1e-9
_UNKNOWN = "its outcome is unknown"
_UNVOUCHED = {UNAIDED: "a sample in a log", NOTED: "a sample in a log", LOGGED_IN_FAILURE: "from a log that failed"}


@dataclass(frozen=True)
class Scored:
    """A candidate and its score."""

    candidate: Candidate
    score: Score

    @property
    def own(self) -> bool:
        return self.candidate.source in STUDENTS_OWN


class Selection:
    """The verdict on one decision's candidates. Its `target`, if it has one, is `chosen` in every pair."""

    def __init__(self, candidates: list[Scored], recipe: Recipe, rubric: Rubric) -> None:
        self._settings, self.rubric = recipe.build, rubric
        possible = [one for one in candidates if not self._unfit(one)]
        self._best_rate = min((one.candidate.cost.failure_rate for one in possible), default=0)
        self._right = sorted((one for one in possible if not self._lacking(one)), key=self._rank)
        # Several ways to say one thing would weigh most the decisions that the student finds easiest.
        self.target = self._right[0] if self._right else None

    def _unfit(self, one: Scored) -> str | None:
        candidate, settings = one.candidate, self._settings
        if one.score.error:
            return "unscored"
        if settings.use_veto and candidate.veto:
            return f"vetoed: {candidate.veto}"
        if settings.use_veto and (candidate.unknown or candidate.pass_rate == 0):
            return _UNKNOWN if candidate.unknown else "no playout passed"
        if candidate.degraded:
            return "degraded on purpose"
        if candidate.turn.malformed:
            return "malformed"
        if not (candidate.turn.calls or candidate.turn.text.strip()):
            return SILENT
        # The rules pass any sentence and any call that fits its schema, so something else must speak for a turn.
        unvouched = None if candidate.executed or candidate.as_logged else _UNVOUCHED.get(candidate.source)
        if not (one.score.by_model and settings.use_rubric) and (doubt := unvouched or candidate.unverified):
            return f"needs an LLM judge: {doubt}"
        return None

    def _lacking(self, one: Scored) -> str | None:
        settings = self._settings
        if settings.use_veto and one.candidate.cost.failure_rate > self._best_rate:
            return "passes less often than another"
        if settings.use_veto and one.candidate.regret:
            return "wastes rounds"
        if settings.use_rubric and one.score.total is not None and one.score.total < settings.min_score - _ROUNDING:
            return "below build.min_score"
        return "the judge found it wrong" if settings.use_rubric and self._condemned(one) else None

    def _condemned(self, one: Scored) -> bool:
        return one.score.by_model and self.rubric.condemns(one.score.scores)

    def _rank(self, one: Scored) -> tuple[object, ...]:
        """Returns a right turn's sort key. Approved words come before none, and a script's bare calls come last."""
        candidate, ranked = one.candidate, self._settings.use_rubric
        worded = any(one.score.scores.get(item.id) is not None for item in self.rubric.items if item.prose)
        return (
            candidate.source in (SCRIPT, REPAIR) and not worded,
            ranked and not worded,
            -(one.score.total or 0) if ranked else 0,
            STUDENTS_OWN.index(candidate.source) if one.own else len(STUDENTS_OWN),
            candidate.id,
        )

    def why_no_target(self, one: Scored) -> str | None:
        return None if one == self.target else self._unfit(one) or self._lacking(one) or NOT_THE_BEST

    def why_no_pair(self, rejected: Scored) -> str | None:
        """Returns why a turn cannot be `rejected`, or None. With the veto on, no turn is rejected for its style."""
        settings = self._settings
        if not (chosen := self.target):
            return "nothing fit to be chosen"
        if rejected.score.error:
            return "unscored"
        if rejected == chosen or (settings.use_veto and rejected in self._right):
            return "it is right too"
        if settings.use_veto and rejected.candidate.unknown:
            return _UNKNOWN
        if settings.use_veto and rejected.candidate.cost > chosen.candidate.cost:
            return None
        if not settings.use_rubric:
            return "execution sees no difference"
        if settings.use_veto and not (rejected.candidate.degraded or self._condemned(rejected)):
            return "nothing shows it to be wrong"
        if self.rubric.margin(chosen.score.scores, rejected.score.scores) < settings.min_margin - _ROUNDING:
            return None if settings.use_veto and self._condemned(rejected) else "below build.min_margin"
        return None
