"""Describes a write's effect so that the same effect is recognised through any tool and in any order.

A number is known by how much it moved, and a new row by its columns other than those that a counter fills, such as
its id. Which columns those are is found by running the write once more in another state.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from math import isclose
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mulligan.core.leaves import name_of, value_at
from mulligan.core.schemas import words_of
from mulligan.engine.snapshots import ABSENT, GONE, Path
from mulligan.engine.state_changes import Change
from mulligan.engine.states import StateNode
from mulligan.engine.values import as_json, fields, words_of_value

Column = tuple[object, str | int]
"""A column of the snapshot: a table, and a field name or position in its rows."""
_KEY = "(key)"
"""The column of a row that holds the key under which the row is stored."""
_counted: WeakKeyDictionary[StateNode, frozenset[Column]] = WeakKeyDictionary()


class _Row(NamedTuple):
    """A record that the episode has added to a list, or under a new key."""

    table: object
    place: Path
    cells: dict[str | int, Any]

    def without(self, counted: Collection[Column]) -> dict[str, Any]:
        return {str(name): cell for name, cell in self.cells.items() if (self.table, name) not in counted}


def _row(change: Change, node: StateNode) -> _Row | None:
    path = change.path
    is_new = change.in_list or (_old(node, path) is ABSENT and _number(change.value) is None)
    if not is_new or change.value.startswith("("):  # a bracket marks a removal, or a new order of old rows
        return None
    value = json.loads(change.value)
    cells = dict(value) if isinstance(value, dict) else dict(enumerate(value if isinstance(value, list) else [value]))
    table = path[0] if len(path) > 1 else ""
    return _Row(table, path, cells) if change.in_list else _Row(table, path[:-1], cells | {_KEY: path[-1]})


def _old(node: StateNode, path: Path) -> Any:
    return value_at(node.start.baseline.data, path, ABSENT)


def _number(text: str) -> float | None:
    return float(text) if text[-1].isdigit() and text[0] in "-0123456789" else None


def _new_rows(node: StateNode) -> list[_Row]:
    return [row for change in node.gained if (row := _row(change, node))]


def _columns(rows: Iterable[_Row]) -> dict[Column, Counter[str]]:
    found: dict[Column, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for name, cell in row.cells.items():
            found[row.table, name][as_json(cell)] += 1
    return found


def _counted_columns(node: StateNode) -> frozenset[Column]:
    """Returns the columns that a counter fills.

    They are those that differ when the write is repeated or, if that is refused, made earlier.
    """
    if node not in _counted:
        rows, _counted[node] = _new_rows(node), frozenset()
        call = node.start.tools.under_another_key(node.call)
        earlier = [one.parent for one in node.path[:-1] if one.wrote and one.parent and rows]
        for state in (node, *earlier[:1]) if rows else ():
            if len(again := _new_rows(state.after(call))) == len(rows):
                first, second = _columns(rows), _columns(again)
                _counted[node] = frozenset(column for column in first if first[column] != second[column])
                break
    return _counted[node]


@dataclass(frozen=True)
class Footprint:
    """The effect of one write, or the sum of several."""

    marks: Counter[tuple[Path, str]] = field(default_factory=Counter)
    """The rows that the write added or removed, and the values other than numbers that it set."""
    moves: dict[Path, float] = field(default_factory=dict)
    """The amount that the write added to each number."""

    @classmethod
    def of(cls, node: StateNode, counted: Collection[Column] = ()) -> "Footprint":
        marks, moves = Counter[tuple[Path, str]](), dict[Path, float]()
        before = {change.path: change.value for change in node.lost if not change.in_list}
        now = {change.path: change for change in node.gained if not change.in_list}
        for path in before | now:
            old = _old(node, path)
            start = 0 if old is ABSENT else old if type(old) in (int, float) else None
            first = _number(before[path]) if path in before else start
            last = _number(now[path].value) if path in now else start
            if first is not None and last is not None and first != last:
                moves[path] = last - first
            elif path in now and (row := _row(now[path], node)):
                marks[row.place, as_json(row.without(counted))] += 1
            else:
                marks[path, now[path].value if path in now else GONE] += 1
        for sign, changes in (("", node.gained), (GONE, node.lost)):
            rows = (row for change in changes if change.in_list and (row := _row(change, node)))
            marks.update((row.place[:-1], sign + as_json(row.without(counted))) for row in rows)
        return cls(marks, moves)

    def __add__(self, other: "Footprint") -> "Footprint":
        moves = {path: self.moves.get(path, 0) + other.moves.get(path, 0) for path in self.moves | other.moves}
        return Footprint(self.marks + other.marks, moves)

    def equals(self, other: "Footprint") -> bool:
        return self.marks == other.marks and self.moves.keys() == other.moves.keys() and self._moves_within(other)

    def is_within(self, other: "Footprint") -> bool:
        """Returns whether the other write may include this one's effect.

        Numbers are ignored if this write has any marks.
        """
        return self.marks <= other.marks if self.marks else self._moves_within(other)

    def _moves_within(self, other: "Footprint") -> bool:
        return all(isclose(amount, other.moves.get(path, 0), abs_tol=1e-9) for path, amount in self.moves.items())


def footprints(*nodes: StateNode) -> list[Footprint]:
    """Returns the footprints of several writes, in a form in which they can be compared with each other."""
    counted = frozenset().union(*map(_counted_columns, nodes))
    return [Footprint.of(node, counted) for node in nodes]


def same_state(node: StateNode, goal: StateNode) -> bool:
    """Returns whether two states are equal apart from the ids of new rows, as when rows come in another order."""
    if node.state == goal.state:
        return True
    if len(node.state) != len(goal.state) or _vocabulary(node) != _vocabulary(goal):
        return False
    counted = frozenset().union(*(_counted_columns(one) for one in goal.path if one.wrote))
    counted = frozenset(one for one in counted if node.start.tools.ordered.isdisjoint(one))
    return bool(counted) and _without_ids(node, counted) == _without_ids(goal, counted)


def _vocabulary(node: StateNode) -> set[str]:
    return {word for change in node.state for word in words_of_value(f"{change.path} {change.value}")}


def _without_ids(node: StateNode, counted: frozenset[Column]) -> Counter[str]:
    """Returns the state's changes, with every reference to a new row's id replaced by that row's other columns."""
    rows, ids = {change: _row(change, node) for change in node.state}, _Ids(node)
    for new in filter(None, rows.values()):
        ids.add(new, counted)
    found = Counter[str]()
    for change, row in rows.items():
        value = row.without(counted) if row else change.value if change.value[0] == "(" else json.loads(change.value)
        found[
            as_json([ids.resolved(row.place if row else change.path), ids.resolved(value, name_of(change.path))])
        ] += 1
    return found


class _Ids:
    """The ids that an episode's new rows have got, and what each stands for."""

    def __init__(self, node: StateNode) -> None:
        self._rows: dict[str, list[tuple[set[str], str]]] = defaultdict(list)
        self._sent = [pair for one in node.path if one.wrote for pair in fields(one.call.arguments)]

    def add(self, row: _Row, counted: frozenset[Column]) -> None:
        for name, cell in row.cells.items():
            if (row.table, name) in counted:
                self._rows[str(cell)].append((_stems(f"{row.table}_{name}"), as_json(row.without(counted))))

    def resolved(self, value: Any, name: str = "") -> Any:
        """Returns the value with each new id replaced by its row.

        A number counts as an id only in a field that is named like the id's table. If the row has no field names, a
        call must have sent the number in an argument with such a name.
        """
        if isinstance(value, dict):
            return {key: self.resolved(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.resolved(item, name) for item in value]
        names = "_".join(argument for argument, one in self._sent if one == value) if name.isdigit() else name
        rows = self._rows.get(str(value), [])
        named = [row for stems, row in rows if stems & _stems(names)]
        return sorted(named or [row for _, row in rows if not str(value).isdigit()]) or value


def _stems(name: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(name)} - {"id", "key"}
