"""Excerpts of conversations.

They are stored with a result so that a report can show it without the logs or the tools.
"""

from collections.abc import Sequence

from mulligan.core.records import Json, Record

_MOST_EARLIER = 12
_LONGEST_TEXT = 3000


class Excerpt(Record):
    """The last part of a conversation."""

    messages: list[Json]
    """The messages, with very long texts shortened."""
    start: int
    """The index of the first message that the excerpt is about. Earlier messages are context."""
    omitted: int
    """The number of earlier messages that were left out, not counting the system prompt."""

    @classmethod
    def of(cls, messages: Sequence[Json], start: int) -> "Excerpt":
        before = [message for message in messages[:start] if message["role"] != "system"]
        first = max(0, len(before) - _MOST_EARLIER)
        while first and before[first]["role"] == "tool":  # a result stays with its call
            first -= 1
        kept = [*before[first:], *messages[start:]]
        return cls(messages=list(map(_shortened, kept)), start=len(before) - first, omitted=first)


def _shortened(message: Json) -> Json:
    text = message.get("content") or ""
    more = len(text) - _LONGEST_TEXT
    return message | {"content": f"{text[:_LONGEST_TEXT]} [and {more:,} more characters]"} if more > 0 else message
