"""Groups the logs that must stay on the same side of the train/test split.

Logs are grouped if they belong to one conversation or task, or if the user opens them with the same words.
"""

import re
from dataclasses import dataclass, field

from mulligan.core.hashing import digest
from mulligan.importers.conversations import Conversation

_INCIDENTAL = re.compile(
    r"\b\d{4}[-/]\d\d[-/]\d\d[t ]\d\d:\d\d[\d:.]*(?:z|[+-]\d\d:?\d\d)?|\b\d\d?:\d\d[\d:.]*(?: ?[ap]m\b)?"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b1[5-9]\d{8}(?:\d{3})?\b|^\W*\d{4}-\d\d-\d\d\b"
)
"""Matches timestamps and request ids, which differ when the same message is sent twice."""


def opening_of(conversation: Conversation) -> str:
    """Returns a hash of what the user said before the first call, ignoring case, punctuation, times and request ids."""
    said = []
    for one in conversation.said:
        if one.exchanges:
            break
        said += [one.text.casefold()] if one.role == "user" else []
    return digest([re.findall(r"\w+", _INCIDENTAL.sub("", text)) for text in said])


@dataclass
class Groups:
    """A union-find structure that merges logs into groups when they share an id or an opening.

    A group is named after the smallest of its ids or, if it has none, the smallest of its openings.
    """

    _parents: dict[tuple[bool, str], tuple[bool, str]] = field(default_factory=dict)
    _by_name: dict[str, tuple[bool, str]] = field(default_factory=dict)

    def add(self, ids: list[str], opening: str | None) -> str:
        """Adds one log's ids and opening, and returns a handle for its group.

        The handle is a hash that shows neither.
        """
        keys = [*((False, one) for one in ids), *([(True, opening)] if opening else [])]
        first, *others = sorted({self._root(key) for key in keys})
        self._parents |= dict.fromkeys(others, first)
        self._by_name[name := digest(first)] = first
        return name

    def _root(self, key: tuple[bool, str]) -> tuple[bool, str]:
        path = []
        while key in self._parents:
            path.append(key)
            key = self._parents[key]
        self._parents |= dict.fromkeys(path, key)
        return key

    def of(self, name: str) -> str:
        """Returns the name of the group for a handle from `add`. Call it only after every log has been added."""
        return self._root(self._by_name[name])[1]
