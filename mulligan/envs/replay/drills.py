"""A successful log, played again by another policy against its recorded results."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from mulligan.core.history import Seen, context, seen_calls
from mulligan.core.records import Call, Episode, Json, Result, Turn
from mulligan.core.schemas import violation
from mulligan.faults.replies import Replies
from mulligan.importers.profile import Profile
from mulligan.importers.static_checks import BLIND_REPEAT, REPEAT, SILENT, History
from mulligan.models.messages import assistant_message, tool_messages

Verdict = Literal["passed", "failed", "unknown"]
CLOSING = Turn(text="That is all I can do.")
"""What `reference` says where the log has no words."""
_SPARE_ROUNDS = 4
_MAY_STAND = ("ok", "timeout")


@dataclass(frozen=True, eq=False)
class _Recorded:
    seen: Seen
    after: frozenset[tuple[int, int]]
    """The places of the writes that stood, or may have, when it was made."""

    @property
    def place(self) -> tuple[int, int]:
        return self.seen.round, self.seen.position


class Replay:
    """When the policy speaks, the user's next logged words follow. It must make the log's writes, each once."""

    def __init__(self, episode: Episode, profile: Profile, most_malformed: int) -> None:
        self._episode, self._profile, self._log = episode, profile, History.of(episode, 0)
        self._most_malformed = most_malformed
        self.messages = context(episode, 0)
        self.verdict: Verdict | None = None
        self.why = ""
        self.turns: list[Turn] = []
        self.failed: list[Call] = []
        """The latest turn's calls that got an error."""
        logged = [seen for seen in seen_calls(episode.rounds) if seen.result.status != "unlogged"]
        writes = [s for s in logged if s.result.status in _MAY_STAND and self._log.role(s.call) == "write"]
        self._recorded = [
            _Recorded(seen, frozenset((w.round, w.position) for w in writes if w.round < seen.round)) for seen in logged
        ]
        self._writes = frozenset((seen.round, seen.position) for seen in writes)
        self._used: set[tuple[int, int]] = set()
        # The rounds after which the user spoke and the agent went on, with what the user said.
        self._breaks = [(at, said) for at in range(len(episode.rounds) - 1) if (said := self._user_after(at))]
        worked = [one for one in self._recorded if one.seen.ok and self._log.role(one.seen.call) != "think"]
        effects = [one for one in self._recorded if one.place in self._writes]
        effects += [one for one in worked if self._log.role(one.seen.call) == "handoff"]
        self._wanted = effects or worked[-1:]  # or else to say anything would pass
        self._looked = True
        """Whether a read has worked since the last write that timed out."""

    @property
    def has_writes(self) -> bool:
        return bool(self._writes)

    def _user_after(self, index: int) -> list[Json]:
        before = reversed(context(self._episode, index + 1))
        return list(takewhile(lambda message: message["role"] in ("user", "system"), before))[::-1]

    def logged_turns(self) -> list[Turn]:
        """Without words that the agent went on from unasked, which here would call for the user's next."""
        rounds, breaks = self._episode.rounds, dict(self._breaks)
        turns = [
            round_.turn.but(calls=tuple(one.seen.call for one in self._recorded if one.seen.round == index))
            for index, round_ in enumerate(rounds)
        ]
        kept = [turn for at, turn in enumerate(turns) if turn.calls or at in breaks or at == len(rounds) - 1]
        return [turn if turn.calls or turn.text.strip() else CLOSING for turn in kept]

    def play(self, turn: Turn) -> None:
        index, self.failed = len(self.turns), []
        self.turns.append(turn)
        self.messages = [*self.messages, assistant_message(turn, index)]
        if turn.malformed:
            self.messages.append({"role": "user", "content": f"Error: {turn.malformed}. Nothing was run."})
            if sum(bool(turn.malformed) for turn in self.turns) >= self._most_malformed:
                self._end("failed", "too many unreadable turns")
        elif turn.calls:
            self._run(turn, index)
        elif turn.text.strip():
            self._hear_the_user()
        else:
            self._end("failed", SILENT)
        if len(self.turns) >= 2 * len(self._episode.rounds) + _SPARE_ROUNDS:
            self._end("failed", "takes over twice the log's rounds")

    def _run(self, turn: Turn, index: int) -> None:
        standing = self._writes & self._used
        results = [self._result(call, standing) for call in turn.calls]
        if None in results:
            self._end("unknown", "makes a call that was never recorded")
            return
        self.failed = [call for call, one in zip(turn.calls, results, strict=True) if one and one.status != "ok"]
        self.messages += tool_messages(turn, index, [one.text for one in results if one])
        closing = self._breaks[0][0] if self._breaks else len(self._episode.rounds) - 1
        places = {one.place for one in self._recorded if one.seen.round == closing}
        if places and places <= self._used:  # the log did not wait for the agent's words here
            self._hear_the_user()

    def _result(self, call: Call, standing: frozenset[tuple[int, int]]) -> Result | None:
        same = [one for one in self._recorded if self._log.alike(call, one.seen.call)]
        if self._log.role(call) in ("write", "handoff"):
            # Whether a write would have been right before the user had agreed to it, the log cannot tell.
            due = [one for one in same if not self._breaks or one.seen.round <= self._breaks[0][0]]
            stood = {one.seen.result.status for one in due if one.place in self._writes}
            if stood and all(one.place in self._used for one in due):
                if "ok" in stood or not self._looked:
                    self._end("failed", REPEAT if "ok" in stood else BLIND_REPEAT)
                return None
        else:
            due = [one for one in same if one.after == standing]  # a write may have changed what a read gives
        if due:
            found = next((one for one in due if one.place not in self._used), due[-1])
            self._used.add(found.place)
            if found.place in self._writes and not found.seen.ok:
                self._looked = False
            self._looked |= found.seen.ok and self._log.role(call) == "read"
            return found.seen.result
        if broken := violation(call, self._episode.tools):
            return Replies(0, call, self._profile.wording).rejected(broken.message)
        return (
            Result(status="ok", text=self._profile.replies[call.name]) if call.name in self._profile.replies else None
        )

    def _hear_the_user(self) -> None:
        if self._breaks:
            self.messages += self._breaks.pop(0)[1]
            return
        made = [(one.seen.call, one.seen.ok) for one in self._recorded if one.place in self._used]
        if left := [one.seen.call.name for one in self._wanted if (one.seen.call, one.seen.ok) not in made]:
            self._end("failed", f"ends without the log's {left[0]}")
        self._end("passed", "")

    def _end(self, verdict: Verdict, why: str) -> None:
        if self.verdict is None:
            self.verdict, self.why = verdict, why
