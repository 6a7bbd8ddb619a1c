"""What the episode loop asks of a task: a `World` that knows the truth, and a `Solver` that knows what a teacher may.

A log gives no more than this, since it can be read but not run. An environment gives an `ExecutedWorld`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from mulligan.core.history import seen_calls
from mulligan.core.records import Call, Ending, Json, Outcome, Result, Round, UserReply

Rounds = Sequence[Round]
Patience = Literal["none", "usual", "endless", "own"]
"""How long the user goes on with an agent that speaks while it has work left.

Their `own` is endless too, and a user who has opened with a greeting may then go on after the work is done.
"""


@dataclass(frozen=True)
class Move:
    """A script's turn: its calls or its ending. A move that gives up has a call too, if the task has a stop tool."""

    calls: tuple[Call, ...] = ()
    ending: Literal["answer", "gave_up"] | None = None
    answer: str = ""
    """The final answer, or the reason for giving up."""
    asks: bool = False
    """The answer is a question, for a value that only the user can give."""
    words: str = ""
    """What is said beside the calls or before the answer."""
    dropped: frozenset[str] = frozenset()
    """Steps that the agent has forgotten, and so leaves out of a plan."""


class Solver(ABC):
    """What a teacher may know of a task. Each answer follows from the visible rounds, and never from a hidden state."""

    opening: list[Json]
    """The messages before the first round."""
    schemas: list[Json]

    @property
    def request(self) -> str:
        return str(self.opening[-1]["content"])

    @property
    def history(self) -> int:
        """How many turns of the agent's the opening holds."""
        return sum(message["role"] == "assistant" for message in self.opening)

    @abstractmethod
    def move(self, rounds: Rounds) -> Move | None:
        """The reference's next move, or None if it knows no way on from here."""

    def believing(self, rounds: Rounds) -> Move | None:
        """The move of a reference that takes every well-formed result for true."""
        return self.move(rounds)

    def give_up(self, rounds: Rounds) -> Move:
        """The move that gives the task up, by whatever means it has for that."""
        return Move(ending="gave_up", answer="Something went wrong.")

    def failed_calls(self, rounds: Rounds) -> list[Call]:
        return [seen.call for seen in seen_calls(rounds[-1:]) if not seen.ok]

    def in_trouble(self, rounds: Rounds) -> bool:
        """Whether something has just gone wrong."""
        return bool(self.failed_calls(rounds)) or any(round_.action.problem for round_ in rounds[-1:])


class World(ABC):
    """One episode's tools, user and hidden state. It lives as long as the episode, and a fork goes its own way."""

    solver: Solver
    user_turns = 1
    questions = 0
    """How many of the agent's questions the user has answered."""

    def fork(self) -> Self:
        return copy.copy(self)

    @abstractmethod
    def run(self, calls: Sequence[Call]) -> tuple[Result, ...]:
        """The calls of one round, in the order given."""

    def advance(
        self, rounds: tuple[Round, ...], round_: Round, patience: Patience = "usual"
    ) -> tuple[tuple[Round, ...], Ending | None]:
        """Run a round's calls and let the user respond. Returns the rounds with this one, and any ending."""
        round_ = round_.but(results=self.run(round_.action.calls), user=None)
        response = self.respond((*rounds, round_), patience)
        if isinstance(response, UserReply):
            return (*rounds, round_.but(user=response)), None
        return (*rounds, round_), response

    @abstractmethod
    def respond(self, rounds: Rounds, patience: Patience) -> UserReply | Ending | None:
        """What follows the last round: the user's reply, the episode's end, or just the agent's next turn."""

    @abstractmethod
    def judge(self, rounds: Rounds, ending: Ending) -> Outcome: ...

    def tally(self, rounds: Rounds, *, struck: bool = False) -> Json:
        """The fields of an outcome that the rounds decide, and whether a tool fault has `struck`."""
        return {
            "fired": struck or any(round_.planted for round_ in rounds),
            "rounds": len(rounds),
            "calls": sum(len(round_.action.calls) for round_ in rounds),
            "malformed": sum(round_.action.problem is not None for round_ in rounds),
        }


def efficiency(passed: bool, least: int, used: int) -> float:
    """E5 when counting rounds, call efficiency when counting calls."""
    return min(1.0, least / max(used, 1)) if passed else 0.0
