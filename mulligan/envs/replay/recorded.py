"""Worlds in which no tool runs. They answer from a record: a log, or a benchmark's accepted answer."""

from collections.abc import Sequence

from mulligan.core.history import context
from mulligan.core.records import Call, Ending, Episode, Json, Outcome, Result, Turn, UserReply
from mulligan.engine.base import Move, Patience, Rounds, Solver, World
from mulligan.importers.static_checks import History

CLOSING = Turn(text="That is all I can do.")
"""The turn that `reference` takes where the record has no words."""
UNKNOWN = Result(status="unlogged", text="")


class RecordedSolver(Solver):
    """A solver whose reference takes the recorded turns, one after another."""

    def __init__(self, opening: list[Json], tools: list[Json], turns: Sequence[Turn], failed: Sequence[Call] = ()):
        """`failed` are the calls that got an error at the end of the opening."""
        self.opening, self.schemas, self._turns, self._failed = opening, tools, turns, list(failed)

    def move(self, rounds: Rounds) -> Move:
        turn = next(iter(self._turns[len(rounds) :]), CLOSING)
        return Move(calls=turn.calls, ending=None if turn.calls else "answer", answer=turn.text)

    def failed_calls(self, rounds: Rounds) -> list[Call]:
        return super().failed_calls(rounds) if rounds else self._failed


class RecordedWorld(World):
    """A world in which nothing runs.

    Unless a subclass knows more, the episode ends after one turn with an unknown outcome.
    """

    def __init__(self, solver: RecordedSolver) -> None:
        self.solver, self.passed = solver, False

    def run(self, calls: Sequence[Call]) -> tuple[Result, ...]:
        return tuple(map(self.send, calls))

    def send(self, call: Call) -> Result:
        return UNKNOWN

    def respond(self, rounds: Rounds, patience: Patience) -> UserReply | Ending | None:
        return "unknown"

    def judge(self, rounds: Rounds, ending: Ending) -> Outcome:
        return Outcome(ending=ending, passed=self.passed, duplicates=0, missing=0, unwanted=0, **self.tally(rounds))


class NextMove(RecordedWorld):
    """The world at one place in a log.

    The agent may call thinking tools, whose replies are known, until it makes a real move.
    """

    def __init__(self, log: Episode, index: int, turns: Sequence[Turn], thoughts: dict[str, str]) -> None:
        """`thoughts` has the one reply of each tool that only thinks."""
        self.history, self._logged, self._thoughts = History.of(log, index), list(log.rounds[index:]), thoughts
        super().__init__(RecordedSolver(context(log, index), log.tools, turns, [e.call for e in self.history.errors]))

    def run(self, calls: Sequence[Call]) -> tuple[Result, ...]:
        logged = self._logged.pop(0) if self._logged else None
        return logged.results if logged and logged.turn.calls == tuple(calls) else super().run(calls)

    def send(self, call: Call) -> Result:
        return Result(status="ok", text=self._thoughts[call.name]) if call.name in self._thoughts else UNKNOWN

    def respond(self, rounds: Rounds, patience: Patience) -> UserReply | Ending | None:
        last = rounds[-1]
        thinks = self.history.only_thinks(last.turn) and not self.history.flaws(last.turn)
        return None if thinks and UNKNOWN not in last.results else "unknown"
