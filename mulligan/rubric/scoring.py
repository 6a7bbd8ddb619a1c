"""The score stage, which scores every candidate on the rubric and writes the scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records, record_writer
from mulligan.core.folder import RunFolder
from mulligan.core.job import Job, JournalEntry
from mulligan.core.joining import episode_count, with_candidates
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Candidate, Episode, Json, Record, Score, Setup
from mulligan.models.pool import Models
from mulligan.rubric.items import Rubric
from mulligan.rubric.judge import RULES, SETTLED, Judge, check_rules_cover, is_final_answer
from mulligan.rubric.structure import STRUCTURE_ONLY

_TRIAL = 50
"""The number of verdicts after which the stage stops if most were unusable, so that the rest are not paid for."""


def check_judge(recipe: Recipe, folder: RunFolder) -> None:
    """Raises an error unless the recipe's judge can apply the recipe's rubric to this run folder."""
    rubric = Rubric.load(recipe.score.rubric)
    if recipe.score.judge == RULES:
        if folder.imported == "plans":
            raise MulliganError(
                "the rules judge needs ground truth, which imported plans lack; set score.judge to a model"
            )
        check_rules_cover(rubric)


class Scores(Record):
    """The scores of one unit's candidates."""

    scores: list[Score]


class _Tally:
    """Counts the candidates for which a model judge replied, and how many of those replies were unusable."""

    def __init__(self) -> None:
        self.heard = self.failed = 0
        self._example: str | None = None

    def add(self, score: Score) -> None:
        if score.by_model and not score.unanswered:
            self.heard, self.failed = self.heard + 1, self.failed + bool(score.error)
            self._example = score.error or self._example

    def require_most(self, judge: Source) -> None:
        """Raises an error if more than half of the judge's replies were unusable."""
        if 2 * self.failed > self.heard:
            cached = "; after you fix its server, change score.judge.revision to have it asked again" * bool(judge.url)
            raise MulliganError(
                f"the judge {judge.name} gave no usable verdict on {self.failed:,} of {self.heard:,} candidates "
                f"({self._example}){cached}"
            )


class Scoring(Job[tuple[Episode, list[Candidate]], Scores]):
    """The job that scores every candidate.

    A unit is one episode's candidates, whose prompts share a prefix because each decision's history extends the one
    before.

    With a model as the judge, each episode is two units: its final answers, and its other turns. All the final answers
    are scored first, so that if a spending cap or a batch cuts the stage short, the money has gone to the words that a
    user reads.
    """

    entry = JournalEntry[Scores]

    def __init__(self, models: Models) -> None:
        check_judge(models.recipe, models.folder)
        self._source, self._folder = models.recipe.score.judge, models.folder
        self._judge = Judge.of(models, self._source)
        self._veto, self._tally = models.recipe.build.use_veto, _Tally()

    @property
    def size(self) -> int:
        return episode_count(self._folder) * (1 if self._source == RULES else 2)

    def units(self) -> Iterator[tuple[str, tuple[Episode, list[Candidate]]]]:
        if self._source == RULES:
            return ((unit[0].id, unit) for unit in with_candidates(self._folder))
        return (
            (f"{episode.id}/{part}", (episode, own))
            for part, answers in (("answers", True), ("turns", False))
            for episode, candidates in with_candidates(self._folder)
            if (own := [one for one in candidates if is_final_answer(one, episode) == answers])
        )

    def group(self, unit: tuple[Episode, list[Candidate]]) -> Setup | None:
        return setup.fault_free if (setup := unit[0].setup) else None

    async def do(self, unit: tuple[Episode, list[Candidate]]) -> Scores:
        episode, candidates = unit
        scores = await self._judge.score_all(candidates, episode, veto=self._veto)
        for score in scores:
            self._tally.add(score)
        if self._tally.heard >= _TRIAL:
            self._tally.require_most(self._source)
        return Scores(scores=scores)

    def gap(self, piece: Scores) -> str | None:
        return next((score.error for score in piece.scores if score.unanswered), None)

    def _in_order(self, pieces: Iterable[Scores]) -> Iterator[Score]:
        """Yields the scores in the order of the candidates' file. Only the final answers' scores are held in memory."""
        scores = (score for piece in pieces for score in piece.scores)
        waiting: dict[str, list[Score]] = {}
        for candidate in read_records(self._folder.candidates, Candidate):
            while candidate.id not in waiting and (score := next(scores, None)):
                waiting.setdefault(score.candidate, []).append(score)
            if equal := waiting.pop(candidate.id, None):
                yield equal[0]
                waiting |= {candidate.id: equal[1:]} if equal[1:] else {}

    def finish(self, pieces: Iterable[Scores], unanswered: int) -> Json:
        rubric, tally, judges, gap = self._judge.rubric, _Tally(), Counter[str](), None
        sums: dict[str, float] = defaultdict(float)
        counts: Counter[str] = Counter()
        with record_writer(self._folder.scores) as write:
            for score in self._in_order(pieces):
                write(score)
                tally.add(score)
                judges["unscored" if score.error else score.judge] += 1
                gap = score.error if score.unanswered else gap
                for dimension in rubric.dimensions if score.judge != SETTLED and not score.error else ():
                    if (mean := rubric.mean(score.scores, dimension.items)) is not None:
                        sums[dimension.id] += mean
                        counts[dimension.id] += 1
            tally.require_most(self._source)
            if 2 * (judges["unscored"]) > judges.total() - judges[SETTLED]:
                raise MulliganError(f"{gap}; {judges['unscored']:,} candidates lack a verdict, and nothing is lost")
        means = {d.id: sums[d.id] / counts[d.id] for d in rubric.dimensions if counts[d.id]}
        label = "rule-scored" if self._source == RULES else "llm-scored"
        if judges[STRUCTURE_ONLY]:
            say(
                f"note: logs have no ground truth, so for {judges[STRUCTURE_ONLY]:,} candidates the rules scored only "
                "call legality, statuses and form; an LLM judge scores every item"
            )
        more = {"settled_by_execution": judges[SETTLED], "structure_only": judges[STRUCTURE_ONLY]}
        scored = judges.total() - judges["unscored"] - judges[SETTLED]
        return {label: scored, "unscored": judges["unscored"], "means": means} | {k: n for k, n in more.items() if n}
