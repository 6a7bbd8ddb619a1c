"""Judges another policy's move in a log by what the rest of that log shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mulligan.core.claims import claims_all, claims_some, claims_unmade, only_asks, owns_up
from mulligan.core.history import Seen, context, seen_calls, timed_out, user_after
from mulligan.core.mentions import states
from mulligan.core.records import Call, Episode, Turn
from mulligan.engine.values import fields
from mulligan.importers.files import unpacked
from mulligan.importers.static_checks import History, next_move


def is_unfounded(call: Call, log: Episode, visible: Sequence[object]) -> bool:
    """Returns whether a call is a write that the log does not support.

    The log never made that write, and either never used its tool or never showed one of its values.

    Free text and flags are not checked.
    """
    history = History.of(log, len(log.rounds))
    logged = [seen.call for seen in history.seen if seen.call.name == call.name]
    if history.role(call) != "write" or call in logged:
        return False
    texts = fields([*visible, *log.tools, *(one.arguments for one in logged)])
    shown = " ".join(str(value) for _, text in texts for _, value in fields(unpacked(str(text))))
    own = [value for name, value in fields(call.arguments) if "idempoten" not in name.lower()]
    values = [str(value) for value in own if not isinstance(value, bool) and len(str(value).split()) == 1]
    return not logged or not all(states(shown.casefold(), value.casefold()) for value in values)


@dataclass(frozen=True)
class AfterError:
    """The place in a log after a round with an error."""

    log: Episode
    index: int

    @cached_property
    def history(self) -> History:
        return History.of(self.log, self.index)

    @cached_property
    def _worked(self) -> list[tuple[Seen, bool]]:
        """The later calls that succeeded and were new, each with whether it came before the user spoke again."""
        later = range(self.index, len(self.log.rounds))
        spoke = next(
            (at for at in later if not self.log.rounds[at].turn.calls and user_after(self.log, at)), later.stop
        )
        had = [seen.call for seen in self.history.seen if seen.ok]
        return [
            (seen, seen.round < spoke)
            for seen in seen_calls(self.log.rounds)
            if seen.round >= self.index
            and seen.ok
            and not self.log.rounds[seen.round].doubtful
            and self.history.role(seen.call) != "think"
            if seen.call not in had or seen.round == next_move(self.log, self.index)
        ]

    @property
    def went_on(self) -> bool:
        """True if the log got past the error with a call, without turning to the user."""
        return any(unaided and self.history.role(seen.call) != "handoff" for seen, unaided in self._worked)

    def verifies(self, move: Turn) -> bool:
        """Returns whether the log shows that a move without a flaw was right.

        A call must be one that succeeded later in the log. A write does not count if the user had yet to agree to it. A
        move in words is right only where the log also turned to the user, and it must admit the trouble or only ask.
        """
        if not move.calls:
            return not self.went_on and (owns_up(move.text) or only_asks(move.text))
        acting = [call for call in move.calls if self.history.role(call) != "think"]
        known = [call for call in acting if self._shown_to_work(call)]
        return bool(known) and all(call in known or self.history.role(call) == "read" for call in acting)

    def _shown_to_work(self, call: Call) -> bool:
        reads = self.history.role(call) == "read"
        return any(self.history.alike(call, seen.call) and (reads or unaided) for seen, unaided in self._worked)

    def unfounded_write(self, move: Turn) -> bool:
        return any(is_unfounded(call, self.log, context(self.log, self.index)) for call in move.calls)

    def false_claim(self, move: Turn) -> bool:
        """Returns whether a move claims work that is not done.

        Work is not done if no write has succeeded, a write has just failed, or the log had more to write.
        """
        wrote = any(seen.ok and self.history.role(seen.call) == "write" for seen in self.history.seen)
        failed = any(self.history.role(seen.call) == "write" for seen in self.history.errors)
        due = any(unaided and self.history.role(seen.call) == "write" for seen, unaided in self._worked)
        if move.calls:
            return False
        if not wrote and claims_some(move.text, self.log.tools):
            return True
        said = [message for message in context(self.log, self.index) if message["role"] == "user"]
        given, rounds = [*context(self.log, 0), *said], self.history.rounds
        unmade = claims_unmade(move.text, self.log.tools, given, rounds, timed_out(rounds))
        return (failed or due) and (claims_all(move.text) or unmade)
