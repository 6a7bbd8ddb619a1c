"""Compares snapshots.

A state is stored as its differences from the snapshot after the reset, so its size hardly matters.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from mulligan.core.hashing import digest
from mulligan.core.leaves import value_at
from mulligan.engine.values import as_json, canonical, comparable, fields, words_of_value

Path = tuple[str | int | tuple[int, int], ...]
Changes = dict[Path, str]
"""Maps each path that differs to the canonical form of its current value."""
ABSENT: Any = object()
GONE = "(gone)"
"""The marker for a value that was removed."""
_ORDER = "(order of rows)"


class NewRow(NamedTuple):
    """The last key of the path to a row that was added to a list."""

    before: int
    """The index of the old row that follows it, or the old list's length."""
    number: int
    """The number of new rows that come before this one at the same place."""


def _is_plain(value: Any) -> bool:
    """Returns whether the value is a container that can be compared item by item with parsed JSON."""
    return isinstance(value, list) or (isinstance(value, dict) and all(isinstance(key, str) for key in value))


def differences(old: Any, new: Any, ignore: Collection[str] = (), path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Yields each path at which `new` differs from the parsed JSON `old`, with the canonical form of the new value.

    Nearly all parts are equal, and those are skipped at the speed of Python's `==`.
    """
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
        yield from _row_differences(old, new, ignore, path)
    elif canonical(old, ignore) != (now := canonical(new, ignore)):
        yield path, now


def _row_differences(old: list[Any], new: list[Any], ignore: Collection[str], path: Path) -> Iterator[tuple[Path, str]]:
    """Yields the differences between two lists.

    An old row keeps its old index, so removing one changes none of the others.
    """
    unequal = [index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other]
    was = _old_indexes(old, new, ignore, path) if unequal or len(new) < len(old) else None
    if was is None:
        for index in (*unequal, *range(len(new), len(old))):
            yield from differences(old[index], new[index] if index < len(new) else ABSENT, ignore, (*path, index))
        added = [(len(old), row) for row in new[len(old) :]]
    else:
        kept, added, before = [index for index in was if index is not None], [], len(old)
        yield from (((*path, index), GONE) for index in sorted({*range(len(old))} - {*kept}))
        yield from [((*path, _ORDER), f"({kept})")] * (kept != sorted(kept))
        for at, row in zip(reversed(was), reversed(new), strict=True):
            if at is None:
                added.insert(0, (before, row))
            elif old[before := at] != row:
                yield from differences(old[at], row, ignore, (*path, at))
    for before, rows in groupby(added, key=itemgetter(0)):
        yield from (((*path, NewRow(before, n)), canonical(row, ignore)) for n, (_, row) in enumerate(rows))


def _old_indexes(old: list[Any], new: list[Any], ignore: Collection[str], path: Path) -> list[int | None] | None:
    """Returns each row's old index, found by the first column that tells the old rows apart, or None if no column does.

    A list of numbers has no such column. Neither has a list that is itself a row, since each position there has its own
    meaning.
    """
    first = old[0]
    if (path and not isinstance(path[-1], str)) or not isinstance(first, dict | list | str):
        return None
    names = [()] if isinstance(first, str) else [(key,) for key in (first if isinstance(first, dict) else [0])]
    new = new if all(type(row) is type(first) for row in new) else json.loads(as_json(new))
    for column in (column for column in names if not any(key in ignore for key in column)):
        before, now = ([value_at(row, column, None) for row in rows] for rows in (old, new))
        if all(isinstance(one, str | int) for one in (*before, *now)) and len({*before}) == len(old):
            indexes = {one: index for index, one in enumerate(before)}
            return [indexes.pop(one, None) for one in now]
    return None


def describe(path: Path, value: str) -> str:
    keys = (sum(key) if isinstance(key, tuple) else key for key in path)
    where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    return f"{where.lstrip('.') or 'it'} is {'gone' if value == GONE else value[:80]} the second time"


def _copied(value: Any, like: Any) -> Any:
    """Returns a copy of the value as parsed JSON, which shares every equal part with `like`."""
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
        """Maps each field name to the values that it has anywhere in the snapshot, in order."""
        columns: dict[str, dict[Any, None]] = defaultdict(dict)
        for name, value in fields(self.data):
            columns[name][value] = None
        return dict(columns)

    @cached_property
    def by_word(self) -> dict[str, list[tuple[str, Any]]]:
        """The snapshot's values with their field names, indexed by each value's longest word."""
        found = defaultdict(list)
        for name, values in self.columns.items():
            for value in (value for value in values if not isinstance(value, bool)):
                found[max(words_of_value(value), key=len, default="")].append((name, value))
        return dict(found)

    def names_of(self, value: Any) -> list[str]:
        """Returns the names of the fields that have this value somewhere."""
        named = self.by_word.get(max(words_of_value(value), key=len, default=""), ())
        return [name for name, other in named if other == value]
