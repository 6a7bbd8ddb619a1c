"""Writes a state as a set of changes, so that two states are equal if the user's program would see no difference.

The rows that an episode has added to a list compare in any order, unless a hint says that the list is ordered.
"""

import json
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from mulligan.engine.snapshots import Changes, NewRow, Path
from mulligan.engine.toolset import Toolset
from mulligan.engine.values import as_json


class Change(NamedTuple):
    """One place in which a snapshot differs from the one after the reset."""

    path: Path
    value: str
    """The canonical form of the current value."""
    twins: int = 0
    """The number of equal rows that were added to the same list before this one."""

    @property
    def in_list(self) -> bool:
        return bool(self.path) and isinstance(self.path[-1], NewRow)


def state_of(changes: Changes, tools: Toolset) -> frozenset[Change]:
    found: list[Change] = []
    added: dict[tuple[Path, int], list[str]] = defaultdict(list)
    for path, text in changes.items():
        if not tools.ordered.isdisjoint(path):
            found.append(Change(path, text))
        elif path and isinstance(path[-1], NewRow):
            added[path[:-1], path[-1].before].append(_loosened(text, tools))
        elif text[0] == "[" and not (path and isinstance(path[-1], int)) and _is_rows(rows := json.loads(text), tools):
            added[path, 0] += (_loosened(as_json(row), tools) for row in rows)
        else:
            found.append(Change(path, _loosened(text, tools)))
    for (path, before), texts in added.items():
        if len(texts) > 1 and texts[0][0] not in "[{" and tools.are_different_arguments([*map(json.loads, texts)]):
            found += (Change((*path, NewRow(before, number)), text) for number, text in enumerate(texts))
        else:
            counts = Counter(texts).items()
            found += (Change((*path, NewRow(before, 0)), text, n) for text, count in counts for n in range(count))
    return frozenset(found)


def _is_rows(items: list[Any], tools: Toolset) -> bool:
    """Returns whether a list's order can be ignored.

    It cannot if each position has a meaning, as in coordinates or `[sender, receiver]`.
    """
    kinds = {*map(type, items)}
    return kinds in ({dict}, {list}) or (kinds in ({str}, {int}) and not tools.are_different_arguments(items))


def _loosened(text: str, tools: Toolset) -> str:
    """Returns a new value with the rows of each unordered list in its fields sorted."""

    def sorted_rows(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name: sorted(item, key=as_json)
            if isinstance(item, list) and name not in tools.ordered and _is_rows(item, tools)
            else item
            for name, item in fields.items()
        }

    return as_json(json.loads(text, object_hook=sorted_rows)) if text[0] in "[{" and '": [' in text else text
