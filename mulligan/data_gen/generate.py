"""The generate stage: roll episodes out, gather candidates at their decisions, and play each one out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from mulligan.core.errors import MulliganError
from mulligan.core.files import record_writer
from mulligan.core.hashing import digest
from mulligan.core.job import Entry, Job
from mulligan.core.recipe import Source
from mulligan.core.records import Candidate, Episode, Json, Record, Setup, Turn
from mulligan.data_gen.candidate_sources import STUDENT, counting_too_long, played_by, role_of
from mulligan.data_gen.degradations import degraded
from mulligan.envs.synthetic.diagnosis import diagnose
from mulligan.models.pool import Models
from mulligan.rollout.episode import View
from mulligan.rollout.playout import Playouts
from mulligan.rollout.policies import ModelPolicy, policy_of
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import clean_setups, endless

DEGRADED = "degraded:"


class Made(Record):
    episode: Episode
    candidates: list[Candidate]
    skipped: dict[str, int]
    """And whatever else is to be counted."""


def placed(episode: Episode, index: int, turn: Turn) -> Json:
    """The fields of a candidate that tie it to its decision. Equal turns there get one id, whoever made them."""
    ids = {"id": digest(episode.id, index, turn), "decision": digest(episode.id, index)}
    return ids | {"episode": episode.id, "round": index, "turn": turn}


def played_out(episode: Episode, index: int, turn: Turn, playouts: Playouts, source: str, recovery: bool) -> Candidate:
    verdict = vars(playouts.of(turn))
    return Candidate(**placed(episode, index, turn), source=source, recovery=recovery, executed=True, **verdict)


def unexecuted(
    episode: Episode, index: int, turns: Iterable[tuple[str, Turn]], recovery: bool, veto: Callable[[Turn], str | None]
) -> list[Candidate]:
    """Candidates in an imported episode, from turns with their sources. Of equal turns the first counts."""
    found: dict[str, Candidate] = {}
    for source, turn in turns:
        fields = {"source": source, "recovery": recovery, "executed": False, "regret": None, "e5": None}
        found.setdefault(turn.model_dump_json(), Candidate(**placed(episode, index, turn), **fields, veto=veto(turn)))
    return list(found.values())


class Generate(Job[tuple[Setup, Source], Made]):
    """A unit is an episode and who plays it."""

    entry = Entry[Made]

    def __init__(self, models: Models) -> None:
        self._models, self._recipe, self._folder = models, models.recipe, models.folder
        settings = self._settings = models.recipe.generate
        players = [settings.rollout, *([STUDENT] if settings.natural_episodes else [])]
        self._players = {
            player: policy_of(models, played_by(player, models.recipe), settings.temperature) for player in players
        }
        self._teacher = settings.teacher and policy_of(models, played_by(settings.teacher, models.recipe))
        sampled = settings.student_samples
        self._student = (
            ModelPolicy(models, played_by(STUDENT, models.recipe), settings.temperature, "samples") if sampled else None
        )

    @property
    def size(self) -> int:
        wanted = self._settings
        return wanted.episodes + wanted.stop_episodes + wanted.clean_episodes + wanted.natural_episodes

    def units(self) -> Iterator[tuple[str, tuple[Setup, Source]]]:
        recipe, wanted = self._recipe, self._settings
        rolled_out = chain(
            islice(endless(recipe, "train", recipe.seed, ("repair", "waste"), wanted.weights), wanted.episodes),
            islice(endless(recipe, "train", recipe.seed, ("stop",), wanted.weights), wanted.stop_episodes),
            islice(clean_setups(recipe, "train", "generate"), wanted.clean_episodes),
        )
        natural = islice(clean_setups(recipe, "train", "natural"), wanted.natural_episodes)
        for setups, player in ((rolled_out, wanted.rollout), (natural, STUDENT)):
            for setup in setups:
                yield digest(setup), (setup, player)

    async def do(self, unit: tuple[Setup, Source]) -> Made:
        setup, player = unit
        live = stage(setup)
        staged = len(live.rounds)
        await live.run(self._players[player], self._recipe.agent)
        episode, candidates = live.record(), []
        skipped: Counter[str] = Counter()
        for index, round_ in enumerate(live.rounds):
            if round_.planted:
                continue
            view = View(setup.protocol, live.view.brief, live.rounds[:index])
            playouts = Playouts(setup, view.rounds)
            if not playouts.winnable:
                skipped["decisions_already_lost"] += 1
                continue
            recovery = bool(diagnose(view.brief, view.rounds))
            own = "reference" if index < staged else role_of(player, "rollout")
            turns = {round_.turn.model_dump_json(): (own, round_.turn)}
            for source, turn in await self._alternatives(view, recovery, skipped):
                turns.setdefault(turn.model_dump_json(), (source, turn))
            for source, turn in turns.values():
                await self._models.let_replies_in()
                candidates.append(played_out(episode, index, turn, playouts, source, recovery))
        return Made(episode=episode, candidates=candidates, skipped=skipped)

    async def _alternatives(self, view: View, recovery: bool, skipped: Counter[str]) -> list[tuple[str, Turn]]:
        """The teacher answers at every decision. Samples and degradations are spent where something went wrong."""
        settings, found = self._settings, []
        if self._teacher and settings.teacher:
            with counting_too_long(skipped):
                found.append((role_of(settings.teacher, "teacher"), await self._teacher.act(view)))
        if self._student and recovery:
            with counting_too_long(skipped):
                found += [("student", turn) for turn in await self._student.samples(view, settings.student_samples)]
        worse = degraded(view, settings.degradations) if recovery else {}
        return found + [(DEGRADED + name, turn) for name, turn in worse.items()]

    def finish(self, pieces: Iterable[Made], unanswered: int) -> Json:
        counts: Counter[str] = Counter()
        mistakes: Counter[str] = Counter()
        with record_writer(self._folder.generated) as write_episode, record_writer(self._folder.candidates) as write:
            for made in pieces:
                write_episode(made.episode)
                for candidate in made.candidates:
                    write(candidate)
                counts.update(tally(made))
                mistakes.update(mistake.type.value for mistake in made.episode.mistakes)
            if not counts:
                raise MulliganError("the recipe gives no episodes; raise generate.episodes")
        return {**counts, "natural_errors": mistakes.total(), "natural_errors_by_type": dict(sorted(mistakes.items()))}


def tally(made: Made) -> dict[str, int]:
    return {
        "episodes": 1,
        "decisions": len({candidate.decision for candidate in made.candidates}),
        "candidates": len(made.candidates),
        "vetoed": sum(candidate.veto is not None for candidate in made.candidates),
        **made.skipped,
    }
