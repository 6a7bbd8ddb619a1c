"""A state is known by how its snapshot differs from the one after the reset, so its size hardly matters."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.leaves import KeyPath
from mulligan.engine.values import as_json, canonical, comparable, fields, words_of_value

Changes = dict[KeyPath, str]
"""For each place that differs, the canonical form of what is there now."""
ABSENT: Any = object()
GONE, APPENDED = "(gone)", None
"""`GONE` stands for a value that was removed. In a path, `APPENDED` comes before the index of a new row."""


def _is_plain(value: Any) -> bool:
    """Whether it can be compared part by part with parsed JSON."""
    return isinstance(value, list) or (isinstance(value, dict) and all(isinstance(key, str) for key in value))


def differences(old: Any, new: Any, ignore: Collection[str] = (), path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """`old` is parsed JSON. Equal parts, which are nearly all, are passed over at the speed of Python's `==`."""
    if old is ABSENT or new is ABSENT:
        yield from [(path, GONE if new is ABSENT else canonical(new, ignore))] * (old is not new)
        return
    if old == new:
        return
    new = new if _is_plain(new) else json.loads(as_json(new))
    if isinstance(old, dict) and isinstance(new, dict):
        unequal = [key for key, item in dict.items(new) if old.get(key, ABSENT) != item]
        for key in (*unequal, *(old.keys() - new.keys())):
            if key not in ignore:
                yield from differences(old.get(key, ABSENT), dict.get(new, key, ABSENT), ignore, (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, item in enumerate(old):
            if index >= len(new) or item != new[index]:
                yield from differences(item, new[index] if index < len(new) else ABSENT, ignore, (*path, index))
        for index in range(len(old), len(new)):
            yield (*path, APPENDED, index), canonical(new[index], ignore)
    elif canonical(old, ignore) != (now := canonical(new, ignore)):
        yield path, now


def describe(path: KeyPath, value: str) -> str:
    where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path if key is not APPENDED)
    return f"{where.lstrip('.') or 'it'} is {'gone' if value == GONE else value[:80]} the second time"


def _copied(value: Any, like: Any) -> Any:
    """A copy as parsed JSON, which shares with `like` every part that is equal there."""
    if value == like:
        return like
    if isinstance(like, dict) and isinstance(value, dict) and _is_plain(value):
        return {key: _copied(item, like.get(key, ABSENT)) for key, item in dict.items(value)}
    return json.loads(as_json(value))


class Baseline:
    """The snapshot after a reset. Tasks that start from the same data share one."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self._digests: dict[frozenset[str], str] = {}

    def of(self, snapshot: Any) -> "Baseline":
        data = _copied(snapshot, self.data)
        return self if data is self.data else Baseline(data)

    def digest(self, ignore: frozenset[str]) -> str:
        if ignore not in self._digests:
            self._digests[ignore] = digest(comparable(self.data, ignore))
        return self._digests[ignore]

    @cached_property
    def columns(self) -> dict[str, dict[Any, None]]:
        """For each field's name, the values that it has anywhere, in order."""
        columns: dict[str, dict[Any, None]] = defaultdict(dict)
        for name, value in fields(self.data):
            columns[name][value] = None
        return dict(columns)

    @cached_property
    def by_word(self) -> dict[str, list[tuple[str, Any]]]:
        """The named values, each under its longest word."""
        found = defaultdict(list)
        for name, values in self.columns.items():
            for value in (value for value in values if not isinstance(value, bool)):
                found[max(words_of_value(value), key=len, default="")].append((name, value))
        return dict(found)

    def names_of(self, value: Any) -> list[str]:
        """The fields that have this value somewhere."""
        named = self.by_word.get(max(words_of_value(value), key=len, default=""), ())
        return [name for name, other in named if other == value]
