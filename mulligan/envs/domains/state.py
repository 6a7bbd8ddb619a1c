"""The state behind the tools: an in-memory SQLite database."""

import sqlite3
from contextlib import closing
from typing import Any, Protocol

from mulligan.core.hashing import seed_of
from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal

Value = str | int | float | None
_MOST_CONNECTIONS = 64
_connections: dict["State", sqlite3.Connection] = {}


class NoSuchRow(Refusal):
    """Raised when a lookup finds no row. `answer_of` rewords it to name the agent's argument that was at fault."""

    def __init__(self, where: dict[str, Value]) -> None:
        super().__init__("unknown " + ", ".join(f"{name} {value!r}" for name, value in where.items()))
        self.where = where


class Outside(Protocol):
    """One state of an outside service. It is immutable, so forks share it."""

    def run(self, use: Any, arguments: Json) -> tuple[list[Any], "Outside"]:
        """Runs a tool, and returns the values of its fields and the state after the call. Raises Refusal."""

    def contents(self) -> Any: ...

    def is_sound(self) -> bool: ...


class State:
    """A domain's data, in an in-memory SQLite database. Every tool of a `Domain` takes it as its first argument.

        db.tables(loans="loan member copy")
        loan = db.create("loans", "L", member="M31", copy="C58")
        db.read("loans", "copy", loan=loan)  # "C58"

    Table and column names must come from the domain's code. Values may come from a model, and are always bound as
    parameters.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._outside: Outside | None = None
        self._image = b""
        """The serialized database, for when the state has no connection.

        Thousands of states are cached, and a connection takes 200 kB.
        """
        self._changes = 0
        """The number of rows that other processes have written in this state."""

    @property
    def _db(self) -> sqlite3.Connection:
        if self not in _connections:
            if len(_connections) >= _MOST_CONNECTIONS:
                with closing(_connections.pop(oldest := next(iter(_connections)))) as db:
                    oldest._image = db.serialize()
            # In a notebook each stage runs in a thread of its own, one after another.
            db = _connections[self] = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            db.row_factory = sqlite3.Row
            if self._image:
                db.deserialize(self._image)
            else:  # small pages keep an image small, and a database cannot be saved before its first write
                db.executescript("PRAGMA page_size = 512; PRAGMA user_version = 1")
        return _connections[self]

    def sql(self, statement: str, *values: Value) -> list[Json]:
        """Runs any SQL statement, with `?` for each value, and returns its rows as dicts."""
        return [dict(row) for row in self._db.execute(statement, values)]

    def tables(self, **columns: str) -> None:
        """Creates a table for each keyword. The keyword's value names the columns, separated by spaces."""
        for table, names in columns.items():
            self.sql(f"CREATE TABLE [{table}] ({', '.join(f'[{name}]' for name in names.split())})")

    def add(self, table: str, /, *values: Value) -> None:
        """Inserts a row with these values, in the order of the table's columns."""
        self.sql(f"INSERT INTO [{table}] VALUES ({', '.join('?' * len(values))})", *values)

    def column(self, table: str, column: str, /, **where: Value) -> list[Any]:
        """Returns this column's value in each row that matches `where`, oldest first."""
        statement = f"SELECT [{column}] FROM [{table}] WHERE {_equal(where, ' AND ') or 1}"
        return [row[0] for row in self._db.execute(statement, tuple(where.values()))]

    def read(self, table: str, column: str, /, **where: Value) -> Value:
        """Returns this column's value in the first row that matches `where`. Refuses the call if none does."""
        if found := self.column(table, column, **where):
            value: Value = found[0]
            return value
        raise NoSuchRow(where)

    def require(self, table: str, /, **where: Value) -> None:
        """Refuses the call unless a row matches `where`."""
        self.read(table, next(iter(where)), **where)

    def latest(self, table: str, column: str, /, **where: Value) -> Value:
        """Returns this column's value in the newest row that matches `where`, or None."""
        return next(reversed(self.column(table, column, **where)), None)

    def create(self, table: str, prefix: str, /, **values: Value) -> str:
        """Inserts a row under a new id that starts with `prefix`, and returns the id.

        The id goes in the first column, and does not depend on the order of calls. Give `values` in the order of the
        other columns.
        """
        made = self._id(prefix, table, values, len(self.column(table, "rowid", **values)))
        self.add(table, made, *values.values())
        return made

    def update(self, table: str, where: dict[str, Value], /, **values: Value) -> str:
        """Overwrites columns of the rows that match `where`, and returns a revision id.

        A repeat returns the same id. The call is refused if no row matches.
        """
        self.require(table, **where)
        statement = f"UPDATE [{table}] SET {_equal(values, ', ')} WHERE {_equal(where, ' AND ')}"
        self.sql(statement, *values.values(), *where.values())
        return self._id("R", table, where, values)

    def delete(self, table: str, /, **where: Value) -> int:
        """Removes the rows that match `where`, and returns how many there were."""
        return self._db.execute(f"DELETE FROM [{table}] WHERE {_equal(where, ' AND ')}", tuple(where.values())).rowcount

    def _id(self, prefix: str, *content: object) -> str:
        return f"{prefix}{100 + seed_of(self._seed, content) % 900}"


def _equal(columns: dict[str, Value], joiner: str) -> str:
    return joiner.join(f"[{name}] = ?" for name in columns)


# Only Mulligan itself uses the rest. They are functions, so that all of State's methods are for a domain's author.


def forked(state: State) -> State:
    twin = State(state._seed)
    twin._outside, twin._image = state._outside, image_of(state)
    return twin


def image_of(state: State) -> bytes:
    return state._db.serialize() if state in _connections else state._image


def overwrite(state: State, image: bytes, changes: int) -> None:
    """Replaces the state's database with an image in which another process has written `changes` rows."""
    state._image, state._changes = image, changes_to(state) + changes
    if db := _connections.pop(state, None):
        db.close()


def changes_to(state: State) -> int:
    """Returns a running count of the rows written in the state. Only its difference over one call means anything."""
    return state._changes + (state._db.total_changes if state in _connections else 0)


def contents(state: State) -> Any:
    """Returns every table's rows, in an order that does not depend on when they were written."""
    if state._outside:
        return state._outside.contents()
    tables = state.column("sqlite_master", "name", type="table")
    return {table: sorted(state.sql(f"SELECT * FROM [{table}]"), key=repr) for table in tables}


def is_sound(state: State) -> bool:
    """Returns False if a service's check hook objects to the state."""
    return not state._outside or state._outside.is_sound()
