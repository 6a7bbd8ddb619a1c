"""This module supplies decisions from imported logs.

Candidates are executed if the log names a task of an environment. Otherwise they are only checked against the log.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial

from mulligan.core.folder import RunFolder
from mulligan.core.hashing import rng_of
from mulligan.core.history import CHARACTERS_A_TOKEN, context
from mulligan.core.records import Episode, Json, Turn
from mulligan.core.stage import LOGS_CUT_AT
from mulligan.data_gen.decisions import Decision, DecisionSource, Gather, statically
from mulligan.data_gen.degradations import wrong_calls
from mulligan.data_gen.rollouts import PlayoutMaker
from mulligan.envs.replay.borrowing import trained_profile
from mulligan.envs.replay.cases import Cases, Kind, LogCase
from mulligan.envs.replay.planting import plant
from mulligan.importers.static_checks import History, next_move
from mulligan.models.pool import Models
from mulligan.rollout.log_replay import as_if_unredacted, replayed, task_named

LOGGED, LOGGED_IN_FAILURE, REPAIR = "logged", "logged:failed", "logged:repair"
_REFUSED = "was refused in the log"


def _degraded(history: History, logged: Turn, seed: str, better: Turn, most: int) -> dict[str, Turn]:
    """Returns up to `most` degraded turns, keeping only those that the log's history shows to be wrong."""
    good = better if better.calls else logged
    finished = [seen.call for seen in history.seen if seen.ok and history.role(seen.call) == "write"]
    acts = bool(good.calls) and not history.only_thinks(good) and not history.flaws(good)
    turns = wrong_calls(good, acts, history.errors, finished, history.tools, rng_of(seed))
    return dict([(name, turn) for name, turn in turns.items() if history.flaws(turn)][:most])


def _veto(episode: Episode, index: int, turn: Turn) -> str | None:
    """Returns the reason why a turn is wrong at this place in a log, or None if the log shows none.

    A logged turn that only thinks is judged by the move that followed it.
    """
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


class LoggedDecisions(DecisionSource[LogCase]):
    """This source supplies the decisions of the training logs. Each unit is one place in one log."""

    def __init__(self, models: Models, logs: RunFolder) -> None:
        self._recipe, self._logs, self._wording = models.recipe, logs, trained_profile(logs, models.recipe.logs).wording
        self._playouts = PlayoutMaker(models)

    @cached_property
    def _cases(self) -> Cases:
        wanted = self._recipe.logs
        most: dict[Kind, int | None] = {"error": None, "planted": wanted.planted, "clean": wanted.clean}
        return Cases(
            self._logs, wanted, "train", self._recipe.seed, most, self._recipe.build.max_length * CHARACTERS_A_TOKEN
        )

    def left_out(self) -> Json:
        if not (turns := self._cases.turns_too_long):
            return {}
        return {"logged_turns_too_long": turns, LOGS_CUT_AT: {"build.max_length": self._recipe.build.max_length}}

    @property
    def size(self) -> int:
        return len(self._cases)

    def units(self) -> Iterator[tuple[str, LogCase]]:
        return ((case.id, case) for case in self._cases)

    async def open(self, case: LogCase, gather: Gather, counts: Counter[str]) -> Episode:
        episode, index = case.episode, case.index
        assert episode.origin
        scenario = task_named(episode, self._recipe)
        if scenario and scenario.graph.task.side != "train":  # training on it would leak a held-out task
            counts["logged_in_held_out_tasks"] += 1
            return episode
        counts[f"logged_{case.kind}"] += 1
        source = LOGGED_IN_FAILURE if episode.origin.passed is False else LOGGED
        own = [
            (source, round_.turn)
            for round_ in episode.rounds[index : index + 1]
            if not (round_.doubtful or round_.untrained)
        ]
        if case.kind == "planted":
            right = episode.rounds[index]
            planted = plant(episode, index, right.turn, right.results, self._wording, self._recipe.seed)
            episode, index, own = planted.episode, index + 1, [(REPAIR, planted.repair)]
        playouts = None
        if scenario and as_if_unredacted(case.episode, scenario, self._recipe):
            live = replayed(episode, index, scenario, self._recipe)
            playouts = self._playouts.at(live, live.rounds) if live else None
        executed = bool(playouts and playouts.winnable)
        counts.update(["logged_executed" if executed else "logged_not_replayable"] if scenario else [])
        good = own[0][1] if own else Turn()
        checked = statically(partial(_veto, episode, index), good.calls if source == LOGGED else ())
        decision = Decision(
            episode.rounds[:index],
            context(episode, index),
            episode.tools,
            recovery=case.kind != "clean",
            own=own,
            verify=playouts.of_all if playouts and executed else checked,
            executed=executed,
            typical=lambda: good,
            degraded=partial(_degraded, History.of(episode, index), good, case.id),
        )
        await gather(decision)
        return episode
