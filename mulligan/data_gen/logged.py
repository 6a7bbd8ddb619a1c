"""The generate stage with logs: decisions from them first, and then the world's. No logged turn is ever executed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from mulligan.core.hashing import rng_of
from mulligan.core.job import Entry, Job
from mulligan.core.records import Episode, Json, Turn
from mulligan.data_gen.candidate_sources import Askers
from mulligan.data_gen.generate import DEGRADED, Generate, Made, unexecuted
from mulligan.envs.replay.cases import Case, Cases
from mulligan.envs.replay.planting import plant, spoilt
from mulligan.importers.profile import Profile, logs_of
from mulligan.importers.static_checks import History, next_move
from mulligan.models.pool import Models

LOGGED, LOGGED_IN_FAILURE, REPAIR = "logged", "logged:failed", "logged:repair"
_REFUSED = "was refused in the log"


def _degraded(history: History, good: Turn, most: int, seed: object) -> list[tuple[str, Turn]]:
    """Wrong calls under the good turn's words, so that a pair differs only in what is done."""
    again = {
        one: [seen.call for seen in history.errors if seen.result.status == one] for one in ("rejected", "timeout")
    }
    finished = [seen.call for seen in history.seen if seen.ok and history.role(seen.call) == "write"]
    acts = bool(good.calls) and not history.only_thinks(good) and not history.flaws(good)
    calls = {
        "repeats-rejected": again["rejected"],
        "retries-blindly": again["timeout"],
        "redoes-finished": [*good.calls, *finished[-1:]],
        "breaks-schema": [spoilt(good.calls[0], history.tools, rng_of(seed)).call, *good.calls[1:]] if acts else [],
    }
    turns = {name: Turn(text=good.text * acts, calls=tuple(made)) for name, made in calls.items() if made}
    return [(DEGRADED + name, turn) for name, turn in turns.items() if history.flaws(turn)][:most]


def _veto(episode: Episode, index: int, turn: Turn) -> str | None:
    """The log's own thought answers for the move that it led to."""
    at = next_move(episode, index)
    if flaws := History.of(episode, index).flaws(turn):
        return flaws[0]
    if at is None:
        return None
    move = episode.rounds[at]
    if at > index and turn == episode.rounds[index].turn:
        return _veto(episode, at, move.turn)
    refused = [call for call, one in zip(move.turn.calls, move.results, strict=True) if one.status == "rejected"]
    return _REFUSED if any(call in refused for call in turn.calls) else None


class WithLogs(Job[Any, Made]):
    """A unit is a place in a log, or one of `Generate`'s."""

    entry = Entry[Made]

    def __init__(self, models: Models) -> None:
        logs = logs_of(models.recipe, models.folder)
        assert logs
        self._recipe, self._logs, self._wording = models.recipe, logs, Profile.of(logs).wording
        self._world, self._askers = Generate(models), Askers(models)

    @cached_property
    def _cases(self) -> Cases:
        wanted = self._recipe.logs
        most = {"error": None, "planted": wanted.planted, "clean": wanted.clean}
        return Cases(self._logs, wanted, "train", self._recipe.seed, **most)

    @property
    def size(self) -> int:
        return len(self._cases) + self._world.size

    def units(self) -> Iterator[tuple[str, Any]]:
        yield from ((case.id, case) for case in self._cases)
        yield from self._world.units()

    async def do(self, unit: Any) -> Made:
        return await self._decide(unit) if isinstance(unit, Case) else await self._world.do(unit)

    async def _decide(self, case: Case) -> Made:
        episode, index, skipped = case.episode, case.index, Counter[str]()
        assert episode.origin
        source = LOGGED_IN_FAILURE if episode.origin.passed is False else LOGGED
        turns = [(source, round_.turn) for round_ in episode.rounds[index : index + 1]]
        if case.kind == "planted":
            right = episode.rounds[index]
            planted = plant(episode, index, right.turn, right.results, self._wording, self._recipe.seed)
            episode, index, turns = planted.episode, index + 1, [(REPAIR, planted.repair)]
        if recovery := case.kind != "clean":
            good = turns[0][1] if turns else Turn()
            turns += await self._askers.turns(episode, index, lambda: good, skipped)
            turns += _degraded(History.of(episode, index), good, self._recipe.generate.degradations, case.id)
        candidates = unexecuted(episode, index, turns, recovery, lambda turn: _veto(episode, index, turn))
        return Made(episode=episode, candidates=candidates, skipped=skipped | {f"logged_{case.kind}": 1})

    def finish(self, pieces: Iterable[Made], unanswered: int) -> Json:
        return self._world.finish(_by_episode(pieces), unanswered)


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
