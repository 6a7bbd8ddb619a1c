"""The score stage: every candidate against the rubric."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from mulligan.core.errors import MulliganError
from mulligan.core.files import record_writer
from mulligan.core.folder import RunFolder
from mulligan.core.job import Entry, Job
from mulligan.core.joining import episode_count, with_candidates
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Candidate, Episode, Json, Record, Score
from mulligan.models.pool import Models
from mulligan.rubric.items import Rubric
from mulligan.rubric.judge import RULES, Judge, check_rules_cover
from mulligan.rubric.structure import STRUCTURE_ONLY

_TRIAL = 50
"""A judge that has given nothing usable for this many candidates is not paid for the rest."""


def check_judge(recipe: Recipe, folder: RunFolder) -> None:
    """Fails unless the recipe's judge can apply the recipe's rubric here."""
    rubric = Rubric.load(recipe.score.rubric)
    if recipe.score.judge == RULES:
        if folder.imported == "plans":
            raise MulliganError("the rules judge needs ground truth, which imported plans lack; set score.judge")
        check_rules_cover(rubric)


class Scores(Record):
    scores: list[Score]


def _useless(score: Score) -> bool:
    return bool(score.error and not score.reasons)


class Scoring(Job[tuple[Episode, list[Candidate]], Scores]):
    """A unit is an episode's candidates. Its decisions go in order, since each one's history extends the last."""

    entry = Entry[Scores]

    def __init__(self, models: Models) -> None:
        check_judge(models.recipe, models.folder)
        self._source, self._folder = models.recipe.score.judge, models.folder
        self._judge = Judge.of(models, self._source)
        self._seen: Counter[bool] = Counter()

    @property
    def size(self) -> int:
        return episode_count(self._folder)

    def units(self) -> Iterator[tuple[str, tuple[Episode, list[Candidate]]]]:
        return ((unit[0].id, unit) for unit in with_candidates(self._folder))

    async def do(self, unit: tuple[Episode, list[Candidate]]) -> Scores:
        episode, candidates = unit
        scores: list[Score] = []
        for _, decision in groupby(candidates, lambda candidate: candidate.decision):
            found = await self._judge.score_all(list(decision), episode)
            scores += found
            self._seen.update(_useless(score) for score in found if not score.unanswered)
            if self._seen[True] >= _TRIAL and not self._seen[False]:
                raise self._no_verdict(found[0])
        return Scores(scores=scores)

    def gap(self, piece: Scores) -> str | None:
        return next((score.error for score in piece.scores if score.unanswered), None)

    def _no_verdict(self, example: Score) -> MulliganError:
        cached = "; if you mend its server, change score.judge.revision to have it asked afresh" * bool(
            self._source.url
        )
        return MulliganError(f"the judge {self._source.name} gave no usable verdict at all ({example.error}){cached}")

    def finish(self, pieces: Iterable[Scores], unanswered: int) -> Json:
        rubric, total, unscored, useless, partly = self._judge.rubric, 0, 0, 0, 0
        sums: dict[str, float] = defaultdict(float)
        counts: Counter[str] = Counter()
        with record_writer(self._folder.scores) as write:
            for score in (score for piece in pieces for score in piece.scores):
                write(score)
                partly += score.judge == STRUCTURE_ONLY
                total, unscored, useless = total + 1, unscored + bool(score.error), useless + _useless(score)
                for dimension in rubric.dimensions:
                    if (mean := rubric.mean(score.scores, dimension.items)) is not None:
                        sums[dimension.id] += mean
                        counts[dimension.id] += 1
            if total and useless == total:
                raise self._no_verdict(score)
        means = {d.id: sums[d.id] / counts[d.id] for d in rubric.dimensions if counts[d.id]}
        label = "rule-scored" if self._source == RULES else "llm-scored"
        if partly:
            say(
                f"note: logs have no ground truth, so for {partly:,} candidates the rules scored only call legality, "
                "statuses and form; an LLM judge scores every item"
            )
        return {label: total - unscored, "unscored": unscored, "means": means} | (
            {"structure_only": partly} if partly else {}
        )
