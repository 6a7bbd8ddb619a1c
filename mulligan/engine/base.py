"""What the episode loop asks of a task: a `World` that knows the truth, and a `Solver` that knows what a teacher may.

An environment gives both in full. A log can be read but not run, so the defaults here claim nothing.
"""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from mulligan.core.history import seen_calls
from mulligan.core.records import Call, Ending, Fault, Json, Mistake, Outcome, Result, Round, UserReply
from mulligan.core.taxonomy import FaultType, Topology
from mulligan.engine.moves import Move
from mulligan.faults.injector import Injector

Rounds = Sequence[Round]
Layer = Callable[["World", Call], Result]
"""What lies between an agent and the tools. It may send a call any number of times."""


@dataclass(frozen=True)
class Effect:
    """A write that happened, whatever the agent was told."""

    call: Call
    kind: Literal["wanted", "duplicate", "unwanted"]
    undone: bool = False

    @property
    def harmful(self) -> bool:
        """Undoing a duplicate does not make it good, since somebody may have seen it."""
        return self.kind == "duplicate" or (self.kind == "unwanted" and not self.undone)


@dataclass(frozen=True)
class OwnError:
    """A mistake of the agent's that needs a repair. It has no type if the turn could not be read."""

    type: FaultType | None
    step: str | None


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

    def wishes(self, turn: int) -> str:
        """What the user knows and wants by that user turn, for a model that plays them."""
        return self.request

    def in_trouble(self, rounds: Rounds) -> bool:
        """Whether something has just gone wrong."""
        return bool(self.failed_calls(rounds)) or any(round_.action.problem for round_ in rounds[-1:])

    def done(self, rounds: Rounds) -> Collection[str]:
        """The steps that are known to be finished."""
        return ()

    def lost(self, rounds: Rounds) -> bool:
        """Whether a wrong or repeated write is known to stand, and cannot be undone."""
        return False

    def stops(self, rounds: Rounds) -> bool:
        """Whether the last round gives the task up by the means that it has for that."""
        return rounds[-1].action.ending == "gave_up"

    def was_prudent(self, rounds: Rounds) -> bool:
        """Whether the last round took a care that the reference skips only for what it knows of the faults.

        Nobody told the agent that a fault either strikes once or lasts, so it may pause, and try a third time.
        """
        *before, last = rounds
        failed = [seen.call for seen in seen_calls(before) if seen.result.status in ("timeout", "empty")]
        worked = [seen.call for seen in seen_calls(before) if seen.ok]
        calls = last.action.calls
        return bool(calls) and all(failed.count(call) == 2 and call not in worked for call in calls)

    def risks_repeat(self, before: Rounds, calls: Sequence[Call]) -> bool:
        """Whether a call repeats a write that is in doubt, even where no playout would show a second effect."""
        return False

    def traps(self, before: Rounds, round_: Round) -> set[str]:
        """The traps that a round falls into."""
        return set()

    def mistakes(self, rounds: Rounds) -> tuple[Mistake, ...]:
        """The agent's own, in every round that was not planted."""
        return ()

    def errors(self, rounds: Rounds, index: int) -> list[OwnError]:
        return []

    def needless_checks(self, rounds: Rounds, start: int) -> int:
        """From `start` on, the calls that ask what was not in doubt."""
        return 0

    def unverified(self, before: Rounds, answer: str) -> str | None:
        """Why only a judge could tell whether these closing words are true."""
        return None

    def without_trouble(self, rounds: Rounds) -> tuple[Round, ...] | None:
        """Where an answer is due after trouble: the rounds as they would have gone without it."""
        return None

    def was_shown(self, rounds: Rounds, answer: str) -> bool:
        """Whether an answer to those untroubled rounds holds no value that only a lost reply did."""
        return False

    def has_invented(self, rounds: Rounds) -> bool:
        """Whether the reference's next move holds an id that nothing could have shown to an agent."""
        return False

    def plant_mistake(self, fault: Fault, rounds: Rounds, rng: random.Random) -> Move | None:
        """The reference's move with that mistake in it, or None if it cannot be made yet."""
        return None

    def ignore_mistake(self, fault: Fault, rounds: Rounds, rng: random.Random) -> Move:
        """What an agent does next if it has not noticed its mistake."""
        return Move(calls=tuple(seen.call for seen in seen_calls(rounds[-1:]) if seen.result.status == "rejected"))


class World(ABC):
    """One episode's tools, user and hidden state. It lives as long as the episode, and a fork goes its own way."""

    solver: Solver
    min_rounds = min_calls = 0
    """What a fault-free episode needs, or 0 if that is not known."""
    user_turns = 1
    topology: Topology | None = None
    unseen_tools: bool | None = None
    can_duplicate = has_stop_tool = True
    free_arguments: Collection[str] = ()
    """The names of those whose values do not count."""

    def __init__(self, injector: Injector) -> None:
        self.injector = injector
        self.answered: tuple[tuple[Call, Result], ...] = ()
        """Every call of the agent's, with what it was told."""

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.injector = self.injector.fork()
        return twin

    @abstractmethod
    def send(self, call: Call, key: str | None = None) -> Result:
        """One request to one endpoint. With `key`, the endpoint keeps that idempotency key, whatever it declares."""

    def run(self, calls: Sequence[Call], layer: Layer | None = None) -> tuple[Result, ...]:
        """The calls of one round, in the order given."""
        for call in calls:
            result = layer(self, call) if layer else self.send(call)
            self.answered += ((call, result),)
        return tuple(result for _, result in self.answered[len(self.answered) - len(calls) :])

    def advance(
        self, rounds: tuple[Round, ...], round_: Round, layer: Layer | None = None, patience: int = 1
    ) -> tuple[tuple[Round, ...], Ending | None]:
        """Run a round's calls and let the user respond. Returns the rounds with this one, and any ending."""
        round_ = round_.but(results=self.run(round_.action.calls, layer), user=None)
        response = self.respond((*rounds, round_), patience)
        if isinstance(response, UserReply):
            return (*rounds, round_.but(user=response)), None
        return (*rounds, round_), response

    def respond(self, rounds: Rounds, patience: int) -> UserReply | Ending | None:
        """What follows the last round: the user's reply, the episode's end, or just the agent's next turn.

        `patience` is how often in one user turn the user tells an agent with work left to go ahead.
        """
        return rounds[-1].action.ending

    @abstractmethod
    def judge(self, rounds: Rounds, ending: Ending) -> Outcome: ...

    @property
    def effects(self) -> tuple[Effect, ...]:
        return ()

    @property
    def work_left(self) -> bool:
        """Whether what the user has asked for so far is known not to be done, whatever the agent was told."""
        return False

    def unwritten(self, rounds: Rounds) -> list[Call]:
        """The writes that the task wants, that have not been made, and that were within reach."""
        return []

    def unmet(self, rounds: Rounds) -> list[str]:
        """What else the task wanted and did not get, in sentences."""
        return []

    def tool_at(self, step: str) -> str:
        """The name under which the agent knows a step's tool."""
        return step

    def out_of_reach(self, step: str, rounds: Rounds) -> bool:
        """Whether a fault has left no safe way to that step."""
        return False

    def carries_key(self, call: Call) -> bool:
        """Whether the call has an idempotency key."""
        return False

    def writes_once(self, call: Call) -> bool:
        """Whether a repeat of the call could be a second effect."""
        return False

    def probe(self, call: Call) -> tuple[Result, Literal["all", "some", "none"]] | None:
        """After a write's timeout: the reply of a read that shows how much of it happened, if there is such a read."""
        return None

    def tally(self, rounds: Rounds) -> Json:
        """The fields of an outcome that the rounds alone decide."""
        return {
            "fired": bool(self.injector.fired) or any(round_.planted for round_ in rounds),
            "rounds": len(rounds),
            "calls": sum(len(round_.action.calls) for round_ in rounds),
            "malformed": sum(round_.action.problem is not None for round_ in rounds),
        }


def efficiency(passed: bool, least: int, used: int) -> float:
    """E5 when counting rounds, call efficiency when counting calls."""
    return min(1.0, least / max(used, 1)) if passed else 0.0
