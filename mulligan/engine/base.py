"""The episode loop's interfaces to a task: `World` knows the truth, and `Solver` only what a teacher may know.

A log offers only these interfaces, since it can be read but not run. An environment offers the richer `ExecutedWorld`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from mulligan.core.history import seen_calls
from mulligan.core.records import Call, Ending, Json, Outcome, Result, Round, UserReply

Rounds = Sequence[Round]
Patience = Literal["none", "usual", "endless"]
"""The scripted user's patience with an agent that speaks while it still has work left."""


@dataclass(frozen=True)
class Move:
    """A scripted turn: the calls that it makes, or its ending.

    A move that gives up also calls the task's stop tool, if it has one.
    """

    calls: tuple[Call, ...] = ()
    ending: Literal["answer", "gave_up"] | None = None
    answer: str = ""
    """The final answer, or the reason for giving up."""
    asks: bool = False
    """True if the answer is a question that asks for a value which only the user can give."""
    words: str = ""
    """The text that accompanies the calls or comes before the answer."""
    dropped: frozenset[str] = frozenset()
    """The steps that the agent has forgotten, and so leaves out of its plan."""


class Solver(ABC):
    """The knowledge of a task that a teacher may use.

    Every answer follows from the visible rounds, and never from a hidden state.
    """

    opening: list[Json]
    """The messages before the first round."""
    schemas: list[Json]

    @property
    def request(self) -> str:
        return str(self.opening[-1]["content"])

    @property
    def history(self) -> int:
        """The number of assistant turns in `opening`."""
        return sum(message["role"] == "assistant" for message in self.opening)

    @abstractmethod
    def move(self, rounds: Rounds) -> Move | None:
        """Returns the reference's next move, or None if it knows no way to continue from here."""

    def believing(self, rounds: Rounds) -> Move | None:
        """Returns the move that the reference would make if it took every well-formed result for true."""
        return self.move(rounds)

    def give_up(self, rounds: Rounds) -> Move:
        """Returns the move that gives the task up, by whatever means the task has for that."""
        return Move(ending="gave_up", answer="Something went wrong.")

    def failed_calls(self, rounds: Rounds) -> list[Call]:
        return [seen.call for seen in seen_calls(rounds[-1:]) if not seen.ok]

    def in_trouble(self, rounds: Rounds) -> bool:
        """Returns whether something went wrong in the last round."""
        return bool(self.failed_calls(rounds)) or any(round_.action.problem for round_ in rounds[-1:])


class World(ABC):
    """The tools, user and hidden state of one episode.

    A world lives as long as its episode, and a fork is independent of it.
    """

    solver: Solver
    user_turns = 1
    questions = 0
    """The number of the agent's questions that the user has answered."""

    def fork(self) -> Self:
        return copy.copy(self)

    @abstractmethod
    def run(self, calls: Sequence[Call]) -> tuple[Result, ...]:
        """Runs the calls of one round in the order given, and returns their results."""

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
        """Returns what follows the last round: the user's reply, the episode's ending, or None if the agent goes on."""

    @abstractmethod
    def judge(self, rounds: Rounds, ending: Ending) -> Outcome:
        """Returns the verdict on an episode that has ended."""

    def tally(self, rounds: Rounds, *, struck: bool = False) -> Json:
        """Returns the fields of an `Outcome` that follow from the rounds.

        `struck` says whether a tool fault has fired.
        """
        return {
            "fired": struck or any(round_.planted for round_ in rounds),
            "rounds": len(rounds),
            "calls": sum(len(round_.action.calls) for round_ in rounds),
            "malformed": sum(round_.action.problem is not None for round_ in rounds),
        }


def efficiency(passed: bool, least: int, used: int) -> float:
    """Returns the least number needed over the number used, or 0 for a failure.

    For rounds this is E5, and for calls it is call efficiency.
    """
    return min(1.0, least / max(used, 1)) if passed else 0.0
