"""The generate stage gathers candidates at every decision, and verifies each as far as its source allows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import record_writer
from mulligan.core.job import Job, JournalEntry
from mulligan.core.records import Candidate, Episode, Json, Record, Situation
from mulligan.data_gen.candidates import Gathering, Players
from mulligan.data_gen.decisions import Decision, DecisionSource, Tried, candidate_at
from mulligan.data_gen.logged import LoggedDecisions
from mulligan.data_gen.replan import PlanDecisions
from mulligan.data_gen.rollouts import Rollouts
from mulligan.importers.profile import logs_of
from mulligan.models.pool import Models


class Made(Record):
    """This is the result of one unit of work: an episode, and the candidates at its decisions."""

    episode: Episode
    candidates: list[Candidate]
    skipped: dict[str, int]
    """These counts go into the stage's summary. An example is the number of decisions that were left out."""


def _sources(models: Models) -> list[DecisionSource[Any]]:
    if models.folder.imported == "plans":
        return [PlanDecisions(models)]
    logs = logs_of(models.recipe, models.folder)
    return [*([LoggedDecisions(models, logs)] if logs else []), Rollouts(models)]


def _situation(decision: Decision, tried: Tried) -> Situation | None:
    """Execution allows one more try where the reference stops. Such a turn teaches to retry, and not to stop."""
    if not (choice := decision.choice):
        return None
    tries_again = choice.situation == "stop" and not tried.wrong and choice.is_trap(choice.view.read(tried.turn))
    return "retry" if tries_again else choice.situation


class Generate(Job[tuple[int, Any], Made]):
    """This job runs the generate stage. Each unit is the index of a decision source, and a unit of that source."""

    entry = JournalEntry[Made]

    def __init__(self, models: Models) -> None:
        self._models, self._sources, self._players = models, _sources(models), Players(models)

    @property
    def size(self) -> int:
        return sum(source.size for source in self._sources)

    def units(self) -> Iterator[tuple[str, tuple[int, Any]]]:
        return ((name, (at, unit)) for at, source in enumerate(self._sources) for name, unit in source.units())

    def group(self, unit: tuple[int, Any]) -> object:
        return self._sources[unit[0]].group(unit[1])

    async def do(self, unit: tuple[int, Any]) -> Made:
        gathered: list[tuple[Decision, Gathering]] = []
        counts: Counter[str] = Counter()

        async def gather(decision: Decision) -> list[Tried]:
            before = gathered[-1][1] if gathered else None
            gathered.append((decision, gathering := Gathering(self._players, decision, counts)))
            return await gathering.all(before)

        episode = await self._sources[unit[0]].open(unit[1], gather, counts)
        candidates = [
            candidate_at(
                episode, len(at.rounds), one.turn, one.source, one.verdict, recovery=at.recovery, executed=at.executed
            ).but(situation=_situation(at, one), trapped=at.is_trap(one))
            for at, gathering in gathered
            for one in gathering.tried
        ]
        return Made(episode=episode, candidates=candidates, skipped=counts)

    def finish(self, pieces: Iterable[Made], unanswered: int) -> Json:
        folder, counts, mistakes = self._models.folder, Counter[str](), Counter[str]()
        # ParaRecover's rows are the episodes themselves, and stay as they were imported.
        episodes = nullcontext(id) if folder.imported == "plans" else record_writer(folder.generated)
        with episodes as write_episode, record_writer(folder.candidates) as write:
            # A log's decisions are units of their own, and come one after another.
            for _, group in groupby(pieces, lambda made: made.episode.id):
                parts: list[Made] = []
                for made in group:  # each comes with its own copy of the log, and only the first is kept
                    parts.append(made.but(episode=parts[0].episode) if parts else made)
                episode, candidates = parts[0].episode, [one for made in parts for one in made.candidates]
                write_episode(episode)
                counts.update(episodes=1, decisions=len({candidate.decision for candidate in candidates}))
                counts.update(candidates=len(candidates), vetoed=sum(one.veto is not None for one in candidates))
                mistakes.update(mistake.type.value for mistake in episode.mistakes)
                for candidate in candidates:
                    write(candidate)
                for made in parts:
                    counts.update(made.skipped)
            left_out = {name: count for source in self._sources for name, count in source.left_out().items()}
            if not counts:
                raise MulliganError(
                    f"the recipe gives no episodes; raise {'build.max_length' if left_out else 'generate.episodes'}"
                )
        return {
            **counts,
            **left_out,
            "natural_errors": mistakes.total(),
            "natural_errors_by_type": dict(sorted(mistakes.items())),
        }
