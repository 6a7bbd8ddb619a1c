"""Checks a logged history without running it: its errors, what the agent did next, and which turns cannot be right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from mulligan.core.history import Seen, seen_calls
from mulligan.core.records import Call, Episode, Failure, Json, Role, Round, Turn
from mulligan.core.schemas import violation
from mulligan.importers.error_detection import NO_SUCH_TOOL, outage_kind
from mulligan.importers.forms.blocks import NOT_AN_OBJECT
from mulligan.importers.tool_roles import overwrites, runs_commands

UNREADABLE, SILENT = "cannot be run", "says and does nothing"
UNKNOWN_TOOL, BROKEN_SCHEMA = "calls an unknown tool", "breaks a schema"
RETRY, REPEAT, BLIND_REPEAT = "repeats a rejected call", "repeats a finished write", "repeats a write that timed out"
INVALID = (UNREADABLE, UNKNOWN_TOOL, BROKEN_SCHEMA)


def failed(seen: Seen) -> bool:
    return seen.result.status in get_args(Failure)


def error_rounds(episode: Episode) -> list[int]:
    """Returns the index of each round in which a call failed."""
    return list(dict.fromkeys(seen.round for seen in seen_calls(episode.rounds) if failed(seen)))


@dataclass(frozen=True)
class History:
    """The logged rounds before a decision, with the schemas and roles of the tools."""

    rounds: Sequence[Round]
    tools: list[Json]
    roles: dict[str, Role]

    @classmethod
    def of(cls, episode: Episode, index: int) -> "History":
        """Returns the history before the round `index` of an imported episode."""
        assert episode.origin
        return cls(episode.rounds[:index], episode.tools, episode.origin.roles)

    @cached_property
    def seen(self) -> list[Seen]:
        return seen_calls(self.rounds)

    def role(self, call: Call) -> Role | None:
        return self.roles.get(call.name)

    def alike(self, call: Call, logged: Call) -> bool:
        """Whether a call counts as the same as the logged call.

        A hand-off's arguments are free text, so any valid call of the same hand-off tool counts.
        """
        if self.role(call) == "handoff" and call.name == logged.name:
            return call == logged or not violation(call, self.tools)
        return call == logged

    def only_thinks(self, turn: Turn) -> bool:
        return bool(turn.calls) and all(self.role(call) == "think" for call in turn.calls)

    @property
    def errors(self) -> list[Seen]:
        """The calls that failed in the latest round."""
        return [replace(seen, round=len(self.rounds) - 1) for seen in seen_calls(self.rounds[-1:]) if failed(seen)]

    def kind(self, error: Seen) -> str:
        """Returns the kind of a logged error, such as "timeout", "missing argument" or "refused"."""
        if error.result.status != "rejected":
            return outage_kind(error.result)
        if NOT_AN_OBJECT in error.call.arguments:
            return "malformed arguments"
        if broken := violation(error.call, self.tools):
            return broken.kind.replace("_", " ")
        return "unknown tool" if NO_SUCH_TOOL.search(error.result.text) else "refused"

    def move(self, turn: Turn) -> str:
        """Describes how a turn responds to the latest round's errors, such as "retried unchanged"."""
        errors, roles = [seen.call for seen in self.errors], {self.role(call) for call in turn.calls}
        moves = {
            "wrote nothing usable": turn.malformed or not (turn.calls or turn.text.strip()),
            "asked or told the user": not turn.calls,
            "handed off": "handoff" in roles,
            "retried unchanged": any(call in errors for call in turn.calls),
            "changed an argument": {call.name for call in turn.calls} & {call.name for call in errors},
            "made another write": "write" in roles,
            "looked something up": "read" in roles,
            "only thought": "think" in roles,
        }
        return next((name for name, holds in moves.items() if holds), "called an unknown tool")

    def flaws(self, turn: Turn) -> list[str]:
        """Returns every flaw of a turn that can be found without running it, the worst first."""
        if turn.malformed:
            return [UNREADABLE]
        if not turn.calls:
            return [] if turn.text.strip() else [SILENT]
        found = {flaw for place, call in enumerate(turn.calls) for flaw in self.call_flaws(call, turn.calls[:place])}
        return [flaw for flaw in (REPEAT, BLIND_REPEAT, UNKNOWN_TOOL, RETRY, BROKEN_SCHEMA) if flaw in found]

    def call_flaws(self, call: Call, beside: Sequence[Call] = ()) -> Iterator[str]:
        """Yields the flaws of one call. `beside` are the calls that come before it in the same turn."""
        if broken := violation(call, self.tools):
            yield UNKNOWN_TOOL if broken.kind == "unknown_tool" else BROKEN_SCHEMA
        # Most calls are new. This quick test saves building `self.seen` from the whole history at every turn.
        is_new = not any(call.arguments == made.arguments for round_ in self.rounds for made in round_.action.calls)
        earlier = [] if is_new else self.seen
        same = [seen for seen in earlier if seen.call == call]
        since = {self.role(seen.call) for seen in earlier if same and seen.round > same[-1].round and seen.ok}
        latest = same[-1].result.status if same else None
        if latest == "rejected" and "write" not in since:  # a write may have removed the cause
            yield RETRY
        if self.role(call) == "write" and not any("idempoten" in name.lower() for name in call.arguments):
            if call in beside:
                yield REPEAT
            elif runs_commands(call.name) or (overwrites(call.name) and "write" in since):
                return  # this repeat may be right: it reruns a test, polls, or restores a setting
            elif any(seen.ok for seen in same):
                yield REPEAT
            elif latest == "timeout" and "read" not in since:
                yield BLIND_REPEAT


def next_move(episode: Episode, index: int) -> int | None:
    """Returns the first round from `index` on that does more than call `think` tools, or None if there is none."""
    history = History.of(episode, 0)
    later = range(index, len(episode.rounds))
    return next((at for at in later if not history.only_thinks(episode.rounds[at].turn)), None)
