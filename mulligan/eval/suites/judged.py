"""The rubric suite gives ParaRecover's S, D and E scores: a judge scores each turn that a policy took after trouble."""

from statistics import fmean
from typing import cast

from mulligan.core.job import JournalEntry
from mulligan.core.records import Episode, Json, Record, Score
from mulligan.core.trials import Trial
from mulligan.data_gen.decisions import candidate_at
from mulligan.envs.catalog import world_of
from mulligan.eval.intervals import Sample, clustered
from mulligan.eval.measures import measure
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.suite import TrialSuite
from mulligan.models.pool import Models
from mulligan.rollout.playout import Verdict
from mulligan.rubric.items import Item
from mulligan.rubric.judge import Judge


class JudgedTrial(Record):
    """The judge's scores for one trial."""

    trial: str
    workflow: str
    level: int
    scores: dict[int, Score]
    """The score of each turn after trouble, by its round."""


class Judged(TrialSuite[JudgedTrial]):
    """In this suite `score.judge` scores, on the rubric, each turn that a policy took just after an error.

    The result is ParaRecover's S, D and E. A trial counts once, as the mean of its turns, and E5 is the trial's own
    round efficiency. A turn without a verdict is counted as unscored, and enters no mean. The `rules` judge costs
    nothing, so with that judge `mulligan run` includes the suite. But it reads only a script's sentences, and gives no
    D for a model's own words.
    """

    name, entry = "rubric", JournalEntry[JudgedTrial]

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        self._judge = Judge.of(models, models.recipe.score.judge)

    async def do(self, trial: Trial) -> JudgedTrial:
        rounds, setup, scores = trial.course.rounds, trial.setup, {}
        solver = world_of(setup).solver
        episode = Episode(
            id=trial.id,
            protocol=setup.protocol,
            messages=trial.messages,
            tools=trial.tools,
            rounds=rounds,
            setup=setup,
            history=solver.history,
        )
        # As in the paper, E5 is measured on the episode as it really went, and not on a playout.
        verdict = Verdict(e5=cast(float | None, measure("e5").of(trial)))
        for index in range(trial.course.start, len(rounds)):
            if solver.in_trouble(rounds[:index]):
                turn = candidate_at(episode, index, rounds[index].turn, self._spec.name, verdict, recovery=True)
                scores[index] = await self._judge.score(turn, episode)
        return JudgedTrial(trial=trial.id, workflow=setup.workflow, level=setup.level, scores=scores)

    def gap(self, piece: JudgedTrial) -> str | None:
        return next((score.error for score in piece.scores.values() if score.unanswered), None)

    def _mean(self, trials: list[JudgedTrial], items: tuple[Item, ...]) -> Json:
        """Returns the mean score on these items, with its interval.

        Each trial counts once, however many turns it spent in trouble. A turn without a verdict is left out.
        """

        def of(trial: JudgedTrial) -> float | None:
            judged = (score for score in trial.scores.values() if not score.error)
            means = [mean for score in judged if (mean := self._judge.rubric.mean(score.scores, items)) is not None]
            return fmean(means) if means else None

        return clustered(Sample.of((trial.workflow, of(trial)) for trial in trials)).model_dump()

    def summary(self, pieces: list[JudgedTrial]) -> Json:
        rubric, scores = self._judge.rubric, [score for trial in pieces for score in trial.scores.values()]

        def dimensions(trials: list[JudgedTrial]) -> Json:
            return {dimension.id: self._mean(trials, dimension.items) for dimension in rubric.dimensions}

        levels = sorted({trial.level for trial in pieces})
        return {
            "judge": self._judge.name,
            "turns": len(scores),
            "unscored": sum(bool(score.error) for score in scores),
            "dimensions": dimensions(pieces),
            "dimension_names": {dimension.id: dimension.name for dimension in rubric.dimensions},
            "by_level": {str(level): dimensions([t for t in pieces if t.level == level]) for level in levels},
            "items": {item.id: self._mean(pieces, (item,)) | {"name": item.name} for item in rubric.items},
        }
