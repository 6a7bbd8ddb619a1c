"""The generate stage: gather candidates at every decision, and verify each as far as its source allows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.files import record_writer
from mulligan.core.history import context, offered
from mulligan.core.job import Entry, Job
from mulligan.core.records import DEGRADED, Candidate, Episode, Json, Record, Turn
from mulligan.data_gen.decisions import Decision, DecisionSource, placed
from mulligan.data_gen.logged import LoggedDecisions
from mulligan.data_gen.replan import PlanDecisions
from mulligan.data_gen.rollouts import Rollouts, scripted_turn
from mulligan.data_gen.student import STUDENT, played_by, role_of
from mulligan.importers.profile import logs_of
from mulligan.models.pool import Models
from mulligan.rollout.policies import ModelPolicy, Scripted, policy_of


class Made(Record):
    """An episode and the candidates at its decisions."""

    episode: Episode
    candidates: list[Candidate]
    skipped: dict[str, int]
    """Counts for the stage's summary, such as of the decisions that were left out."""


def _sources(models: Models) -> list[DecisionSource[Any]]:
    if models.folder.imported == "plans":
        return [PlanDecisions(models)]
    logs = logs_of(models.recipe, models.folder)
    return [*([LoggedDecisions(models, logs)] if logs else []), Rollouts(models)]


class Generate(Job[tuple[int, Any], Made]):
    """A unit is one of a source's, with that source's number."""

    entry = Entry[Made]

    def __init__(self, models: Models) -> None:
        recipe, settings = models.recipe, models.recipe.generate
        self._models, self._settings, self._sources = models, settings, _sources(models)
        self._teacher = settings.teacher and policy_of(models, played_by(settings.teacher, recipe))
        sampled = settings.student_samples
        self._student = (
            ModelPolicy(models, played_by(STUDENT, recipe), settings.temperature, "samples") if sampled else None
        )

    @property
    def size(self) -> int:
        return sum(source.size for source in self._sources)

    def units(self) -> Iterator[tuple[str, tuple[int, Any]]]:
        return ((name, (at, unit)) for at, source in enumerate(self._sources) for name, unit in source.units())

    async def do(self, unit: tuple[int, Any]) -> Made:
        opened = await self._sources[unit[0]].open(unit[1])
        episode, candidates = opened.episode, []
        for decision in opened.decisions:
            turns: dict[str, tuple[str, Turn]] = {}
            for source, turn in [*decision.own, *await self._alternatives(episode, decision, opened.counts)]:
                turns.setdefault(turn.model_dump_json(), (source, turn))
            await self._models.let_replies_in()
            verdicts = await decision.verify([turn for _, turn in turns.values()])
            shared: Json = {"recovery": decision.recovery, "executed": decision.executed}
            candidates += [
                Candidate(**placed(episode, decision.index, turn), source=source, **shared, **vars(verdict))
                for (source, turn), verdict in zip(turns.values(), verdicts, strict=True)
            ]
        return Made(episode=episode, candidates=candidates, skipped=opened.counts)

    async def _alternatives(self, episode: Episode, decision: Decision, counts: Counter[str]) -> list[tuple[str, Turn]]:
        """The teacher answers wherever it can. Samples and degradations are spent where something went wrong."""
        settings, teacher, found = self._settings, self._teacher, []

        async def ask(model: ModelPolicy, count: int) -> list[Turn]:
            try:
                return await model.replies(context(episode, decision.index), offered(episode), count, decision.typical)
            except TooLongError:
                counts["prompts_too_long"] += 1
                return []

        role = role_of(settings.teacher, "teacher") if settings.teacher else ""
        if isinstance(teacher, Scripted) and decision.view and (turn := scripted_turn(teacher, decision.view)):
            found.append((role, turn))
        if isinstance(teacher, ModelPolicy) and (decision.view or decision.recovery):
            found += [(role, turn) for turn in await ask(teacher, 1)]
        if self._student and decision.recovery:
            found += [("student", turn) for turn in await ask(self._student, settings.student_samples)]
        worse = decision.degraded(settings.degradations) if decision.recovery else {}
        return found + [(DEGRADED + name, turn) for name, turn in worse.items()]

    def finish(self, pieces: Iterable[Made], unanswered: int) -> Json:
        folder, counts, mistakes = self._models.folder, Counter[str](), Counter[str]()
        # ParaRecover's rows are the episodes themselves, and stay as they were imported.
        episodes = nullcontext(id) if folder.imported == "plans" else record_writer(folder.generated)
        with episodes as write_episode, record_writer(folder.candidates) as write:
            for made in _by_episode(pieces):
                write_episode(made.episode)
                for candidate in made.candidates:
                    write(candidate)
                counts.update(_tally(made))
                mistakes.update(mistake.type.value for mistake in made.episode.mistakes)
            if not counts:
                raise MulliganError("the recipe gives no episodes; raise generate.episodes")
        return {**counts, "natural_errors": mistakes.total(), "natural_errors_by_type": dict(sorted(mistakes.items()))}


def _by_episode(pieces: Iterable[Made]) -> Iterator[Made]:
    """A log's decisions are units of their own, and come one after another."""
    held = None
    for made in pieces:
        if held and held.episode.id == made.episode.id:
            counts = Counter(held.skipped) + Counter(made.skipped)
            made = held.but(candidates=held.candidates + made.candidates, skipped=counts)
        elif held:
            yield held
        held = made
    yield from [held] if held else []


def _tally(made: Made) -> dict[str, int]:
    return {
        "episodes": 1,
        "decisions": len({candidate.decision for candidate in made.candidates}),
        "candidates": len(made.candidates),
        "vetoed": sum(candidate.veto is not None for candidate in made.candidates),
        **made.skipped,
    }
