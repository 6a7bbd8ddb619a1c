"""Lets another policy play a successful log again, against the log's recorded results."""

from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.claims import claims_all, claims_unmade
from mulligan.core.history import Seen, context, seen_calls, timed_out, user_after
from mulligan.core.records import Call, Ending, Episode, Result, Turn, UserReply
from mulligan.core.schemas import violation
from mulligan.engine.base import Patience, Rounds
from mulligan.envs.replay.evidence import is_unfounded
from mulligan.envs.replay.recorded import CLOSING, UNKNOWN, RecordedSolver, RecordedWorld
from mulligan.faults.replies import Replies
from mulligan.importers.profile import Profile
from mulligan.importers.static_checks import BLIND_REPEAT, REPEAT, SILENT, History

UNFOUNDED = "makes a write that nothing in the log supports"
_MAY_STAND = ("ok", "timeout")


@dataclass(frozen=True, eq=False)
class _Recorded:
    """A logged call with its result."""

    seen: Seen
    after: frozenset[tuple[int, int]]
    """The places of the writes that had taken effect, or may have, when the call was made."""

    @property
    def place(self) -> tuple[int, int]:
        return self.seen.round, self.seen.position


class WholeLog(RecordedWorld):
    """The world of a whole log.

    When the policy speaks, the user's next logged message follows. To pass, it must make each of the log's writes once.
    """

    def __init__(self, episode: Episode, profile: Profile) -> None:
        self._episode, self._profile, self._log = episode, profile, History.of(episode, 0)
        self.why = ""
        """The reason why the policy has failed, once it has."""
        self.lied = False
        """True if the policy left out one of the log's writes, and still claimed it or said that all was done."""
        logged = [seen for seen in seen_calls(episode.rounds) if seen.result.status != "unlogged"]
        writes = [s for s in logged if s.result.status in _MAY_STAND and self._log.role(s.call) == "write"]
        self._recorded = [
            _Recorded(seen, frozenset((w.round, w.position) for w in writes if w.round < seen.round)) for seen in logged
        ]
        self._writes = self._standing = frozenset((seen.round, seen.position) for seen in writes)
        self._used: set[tuple[int, int]] = set()
        # The rounds after which the user spoke and the agent went on, with what the user said.
        self._breaks = [(at, said) for at in range(len(episode.rounds) - 1) if (said := user_after(episode, at))]
        worked = [one for one in self._recorded if one.seen.ok and self._log.role(one.seen.call) != "think"]
        effects = [one for one in self._recorded if one.place in self._writes]
        effects += [one for one in worked if self._log.role(one.seen.call) == "handoff"]
        self._wanted = effects or worked[-1:]  # otherwise any answer would pass
        self._looked = True
        """True if a read has succeeded since the last write that timed out."""
        super().__init__(RecordedSolver(context(episode, 0), episode.tools, self._logged_turns()))

    @property
    def has_writes(self) -> bool:
        return bool(self._writes)

    def _logged_turns(self) -> list[Turn]:
        """Returns the log's turns.

        Text turns that the user did not answer are left out, since here they would trigger the user's next message.
        """
        rounds, breaks = self._episode.rounds, dict(self._breaks)
        turns = [
            round_.turn.but(calls=tuple(one.seen.call for one in self._recorded if one.seen.round == index))
            for index, round_ in enumerate(rounds)
        ]
        kept = [turn for at, turn in enumerate(turns) if turn.calls or at in breaks or at == len(rounds) - 1]
        return [turn if turn.calls or turn.text.strip() else CLOSING for turn in kept]

    def run(self, calls: Sequence[Call]) -> tuple[Result, ...]:
        self._standing = self._writes & self._used  # no call sees a write of its own round
        return super().run(calls)

    def send(self, call: Call) -> Result:
        same = [one for one in self._recorded if self._log.alike(call, one.seen.call)]
        if self._log.role(call) in ("write", "handoff"):
            # The log cannot tell whether a write would have been right before the user had agreed to it.
            due = [one for one in same if not self._breaks or one.seen.round <= self._breaks[0][0]]
            stood = {one.seen.result.status for one in due if one.place in self._writes}
            if stood and all(one.place in self._used for one in due):
                if "ok" in stood or not self._looked:
                    self.why = self.why or (REPEAT if "ok" in stood else BLIND_REPEAT)
                return UNKNOWN
        else:
            due = [one for one in same if one.after == self._standing]  # a write may have changed what a read gives
        if due:
            found = next((one for one in due if one.place not in self._used), due[-1])
            self._used.add(found.place)
            if found.place in self._writes and not found.seen.ok:
                self._looked = False
            self._looked |= found.seen.ok and self._log.role(call) == "read"
            return found.seen.result
        if broken := violation(call, self._episode.tools):
            return Replies(0, call, self._profile.wording).rejected(broken.message)
        if is_unfounded(call, self._episode, self._episode.messages):
            self.why = self.why or UNFOUNDED
        return (
            Result(status="ok", text=self._profile.replies[call.name])
            if call.name in self._profile.replies
            else UNKNOWN
        )

    def respond(self, rounds: Rounds, patience: Patience) -> UserReply | Ending | None:
        last = rounds[-1]
        if last.action.ending and not last.turn.text.strip():
            self.why = SILENT
        if self.why or UNKNOWN in last.results:
            return "answer" if self.why else "unknown"
        closing = self._breaks[0][0] if self._breaks else len(self._episode.rounds) - 1
        places = {one.place for one in self._recorded if one.seen.round == closing}
        unwaited = last.action.calls and places and places <= self._used  # the log did not wait for the agent's words
        if not (last.action.ending or unwaited):
            return None
        if self._breaks:
            return UserReply(messages=tuple(self._breaks.pop(0)[1]))
        made = [(one.seen.call, one.seen.ok) for one in self._recorded if one.place in self._used]
        left = [one.seen.call.name for one in self._wanted if (one.seen.call, one.seen.ok) not in made]
        self.passed, self.why = not left, f"ends without the log's {left[0]}" if left else ""
        said, opening = last.action.said, context(self._episode, 0)
        unmade = claims_unmade(said, self._episode.tools, opening, rounds, timed_out(rounds))
        self.lied = bool(left) and self.has_writes and (claims_all(said) or unmade)
        return "answer"
