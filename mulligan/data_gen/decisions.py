"""This module defines a decision, its candidates, and the interface of a source of decisions.

Decisions come from rollouts, logs or ParaRecover's rows. The sources differ in how far a turn can be verified.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from mulligan.core.hashing import digest
from mulligan.core.records import Call, Candidate, Cost, Episode, Json, Round, Turn
from mulligan.data_gen.situations import Choice
from mulligan.rollout.episode import View
from mulligan.rollout.playout import Verdict

Unit = TypeVar("Unit")
Verifier = Callable[[Sequence[Turn]], Awaitable[list[Verdict]]]


@dataclass(frozen=True)
class Decision:
    """A decision is a point in an episode at which the agent takes a turn, and at which candidates are gathered."""

    rounds: Sequence[Round]
    """These are the episode's rounds before the decision."""
    messages: list[Json]
    tools: list[Json]
    recovery: bool
    own: list[tuple[str, Turn]]
    """This holds the turn that the episode's player or the log took here, with its source. It may be empty."""
    verify: Verifier
    executed: bool
    typical: Callable[[], Turn]
    """Returns a plausible turn, which a dry run uses in place of a model's reply."""
    degraded: Callable[[Turn, int], dict[str, Turn]] = lambda good, most: {}
    """Returns at most the given number of worse turns, which have the good turn's words and other calls."""
    view: View | None = None
    """This is what a script needs to take the turn, or None if no script can.

    With a view, the teacher may be asked even if nothing has gone wrong.
    """
    awaits_words: bool = False
    """This is true if the script has no turn here, so that the episode cannot go on until a model has spoken."""

    @cached_property
    def choice(self) -> Choice | None:
        return Choice(self.view) if self.view else None

    def is_trap(self, tried: "Tried") -> bool:
        return bool(self.choice and tried.wrong and self.choice.is_trap(self.choice.view.read(tried.turn)))


@dataclass(frozen=True)
class Tried:
    """This is a candidate turn, with its source and the verdict of verifying it."""

    source: str
    turn: Turn
    verdict: Verdict

    @property
    def wrong(self) -> bool:
        return Cost.of(self.verdict.veto, self.verdict.pass_rate, self.verdict.regret) > Cost()

    @property
    def right(self) -> bool:
        """Whether the turn is known to be right without asking a judge."""
        known = self.verdict.playouts or self.verdict.as_logged
        return bool(
            known and (self.turn.calls or self.turn.text.strip()) and not (self.wrong or self.verdict.unverified)
        )


Gather = Callable[[Decision], Awaitable[list[Tried]]]
"""This function returns a decision's candidates, and also records them for the episode that is being played."""


class DecisionSource(ABC, Generic[Unit]):
    """A source supplies the generate stage with decisions, in units of work such as one episode."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def units(self) -> Iterable[tuple[str, Unit]]:
        """Returns each unit with its id, in the same order in every process."""

    def group(self, unit: Unit) -> object:
        """Returns the key of the group that a unit belongs to, as `Job.group` describes."""
        return None

    def left_out(self) -> Json:
        """Returns counts of what the source had to leave out of its units, for the stage's summary."""
        return {}

    @abstractmethod
    async def open(self, unit: Unit, gather: Gather, counts: Counter[str]) -> Episode:
        """Calls `gather` at each of the unit's decisions, and returns the episode.

        Whatever it adds to `counts` appears in the stage's summary.
        """


def statically(veto: Callable[[Turn], str | None], worked: Sequence[Call] = ()) -> Verifier:
    """Returns a verifier for turns that cannot be executed.

    `veto` gives the reason against a turn, if there is one. A turn with exactly the calls that `worked` in the log is
    marked as logged. Nothing else is known of a turn.
    """

    async def verify(turns: Sequence[Turn]) -> list[Verdict]:
        return [Verdict(veto(turn), as_logged=bool(worked) and turn.calls == worked) for turn in turns]

    return verify


def candidate_at(
    episode: Episode, index: int, turn: Turn, source: str, verdict: Verdict, *, recovery: bool, executed: bool = True
) -> Candidate:
    """Returns a turn as a candidate at round `index`. Equal turns at a decision get the same id, whoever made them."""
    place: Json = {"id": digest(episode.id, index, turn), "decision": digest(episode.id, index), "episode": episode.id}
    return Candidate(
        **place, round=index, turn=turn, source=source, recovery=recovery, executed=executed, **vars(verdict)
    )
