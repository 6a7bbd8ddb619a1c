"""Decisions, wherever they come from: rollouts, logs or ParaRecover's rows. They differ in what can be verified."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mulligan.core.hashing import digest
from mulligan.core.records import Candidate, Episode, Json, Turn
from mulligan.rollout.episode import View
from mulligan.rollout.playout import Playouts, Verdict

Unit = TypeVar("Unit")
Verifier = Callable[[Sequence[Turn]], Awaitable[list[Verdict]]]


@dataclass(frozen=True)
class Decision:
    """One turn of an episode, at which candidates are gathered."""

    index: int
    """How many rounds came before it."""
    recovery: bool
    own: list[tuple[str, Turn]]
    """The turn that the episode itself has here, if any, with its source."""
    verify: Verifier
    executed: bool
    typical: Callable[[], Turn]
    """A reply of the usual kind, for a dry run."""
    degraded: Callable[[int], dict[str, Turn]] = lambda most: {}
    view: View | None = None
    """Where a script can take a turn. A teacher is then asked even if nothing has gone wrong."""


@dataclass(frozen=True)
class Opened:
    """An episode with its decisions, and what else is to be counted of it."""

    episode: Episode
    decisions: Iterable[Decision]
    counts: Counter[str] = field(default_factory=Counter)


class DecisionSource(ABC, Generic[Unit]):
    """Where the generate stage gets its decisions."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def units(self) -> Iterable[tuple[str, Unit]]:
        """Each with its id, in the same order in every process."""

    @abstractmethod
    async def open(self, unit: Unit) -> Opened: ...


def statically(veto: Callable[[Turn], str | None]) -> Verifier:
    """For turns that cannot be run: all that can be known of one is a reason against it."""

    async def verify(turns: Sequence[Turn]) -> list[Verdict]:
        return [Verdict(veto(turn)) for turn in turns]

    return verify


def placed(episode: Episode, index: int, turn: Turn) -> Json:
    """The fields of a candidate that tie it to its decision. Equal turns there get one id, whoever made them."""
    ids = {"id": digest(episode.id, index, turn), "decision": digest(episode.id, index)}
    return ids | {"episode": episode.id, "round": index, "turn": turn}


def played_out(episode: Episode, index: int, turn: Turn, playouts: Playouts, source: str, recovery: bool) -> Candidate:
    verdict = vars(playouts.of(turn))
    return Candidate(**placed(episode, index, turn), source=source, recovery=recovery, executed=True, **verdict)
