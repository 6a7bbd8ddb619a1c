"""Which logs must stay on one side of the split: those of one conversation or task, and those that open alike."""

import re
from dataclasses import dataclass, field

from mulligan.core.hashing import digest
from mulligan.importers.conversations import Conversation

_INCIDENTAL = re.compile(
    r"\b\d{4}[-/]\d\d[-/]\d\d[t ]\d\d:\d\d[\d:.]*(?:z|[+-]\d\d:?\d\d)?|\b\d\d?:\d\d[\d:.]*(?: ?[ap]m\b)?"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b1[5-9]\d{8}(?:\d{3})?\b|^\W*\d{4}-\d\d-\d\d\b"
)
"""Times and the ids of requests, by which two sendings of the same words differ."""


def opening_of(conversation: Conversation) -> str:
    """A hash of what the user said before the first call, without its case, its punctuation and such times."""
    said = []
    for one in conversation.said:
        if one.exchanges:
            break
        said += [one.text.casefold()] if one.role == "user" else []
    return digest([re.findall(r"\w+", _INCIDENTAL.sub("", text)) for text in said])


@dataclass
class Groups:
    """Keys that have been seen in one log are joined. A group goes by the least of its ids, or else of its openings."""

    _parents: dict[tuple[bool, str], tuple[bool, str]] = field(default_factory=dict)
    _by_name: dict[str, tuple[bool, str]] = field(default_factory=dict)

    def add(self, ids: list[str], opening: str | None) -> str:
        """Returns a name for this log's group that shows nothing of it."""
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
        """Once every log has been added."""
        return self._root(self._by_name[name])[1]
