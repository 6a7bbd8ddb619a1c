"""The state behind the tools: an in-memory SQLite database with a logical clock."""

import sqlite3

from mulligan.core.hashing import seed_of
from mulligan.core.records import Json

Value = str | int | None


class Refusal(Exception):
    """A tool turns a call down. Whatever the call had changed is rolled back."""


class State:
    """Table and column names come from a domain's code. Values, which may come from a model, are always bound."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.clock = 0
        self._db = sqlite3.connect(":memory:", isolation_level=None)
        self._db.row_factory = sqlite3.Row

    def __del__(self) -> None:
        self._db.close()

    def fork(self) -> "State":
        twin = State(self.seed)
        twin.clock = self.clock
        twin._db.deserialize(self._db.serialize())
        return twin

    def sql(self, statement: str, *values: Value) -> list[Json]:
        return [dict(row) for row in self._db.execute(statement, values)]

    def dump(self) -> list[str]:
        return list(self._db.iterdump())

    def tables(self, **columns: str) -> None:
        for table, names in columns.items():
            self.sql(f"CREATE TABLE {table} ({', '.join(f'[{name}]' for name in names.split())})")

    def add(self, table: str, *values: Value) -> None:
        self.sql(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", *values)

    def find(self, table: str, **where: Value) -> list[Json]:
        return self.sql(f"SELECT * FROM {table} WHERE {_equal(where, ' AND ')}", *where.values())

    def read(self, table: str, column: str, /, **where: Value) -> Value:
        """One value of the matching row. Without such a row, the call is refused."""
        rows = self.find(table, **where)
        if not rows:
            raise Refusal("unknown " + ", ".join(f"{name} {value!r}" for name, value in where.items()))
        value: Value = rows[0][column]
        return value

    def latest(self, table: str, column: str, **where: Value) -> Value:
        rows = self.find(table, **where)
        return rows[-1][column] if rows else None

    def create(self, table: str, prefix: str, **values: Value) -> str:
        """Insert a row under a new id. The id depends on the row and not on the order of calls."""
        made = self._id(prefix, table, values, len(self.find(table, **values)))
        self.add(table, made, *values.values())
        return made

    def update(self, table: str, where: dict[str, Value], **values: Value) -> str:
        """Overwrite columns of one row, and return a revision id that a repeat would return too."""
        self.read(table, next(iter(where)), **where)
        statement = f"UPDATE {table} SET {_equal(values, ', ')} WHERE {_equal(where, ' AND ')}"
        self.sql(statement, *values.values(), *where.values())
        return self._id("R", table, where, values)

    def _id(self, prefix: str, *content: object) -> str:
        return f"{prefix}{100 + seed_of(self.seed, content) % 900}"


def _equal(columns: dict[str, Value], joiner: str) -> str:
    return joiner.join(f"[{name}] = ?" for name in columns)
