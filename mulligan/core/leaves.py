"""Reads and replaces the leaf values of a JSON document by their paths."""

from collections.abc import Iterator
from typing import Any

KeyPath = tuple[Any, ...]
"""The keys and indexes that lead to a value."""


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the path and value of every leaf, which is any value other than an object or a list."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def value_at(value: Any, path: KeyPath, default: Any = None) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return default
    return value


def with_value(value: Any, path: KeyPath, new: Any) -> Any:
    """Returns a copy of the document that has `new` at this path."""
    if not path:
        return new
    changed = value.copy()
    changed[path[0]] = with_value(value[path[0]], path[1:], new)
    return changed


def name_of(path: KeyPath) -> str:
    """Returns the last field name in a path. For an item of a list, that is the name of the list."""
    return next((key for key in reversed(path) if isinstance(key, str)), "")
