"""Fills and changes the kinds of table that several built-in domains share."""

import random

from mulligan.envs.domains.built_in._values import ids, numbers
from mulligan.envs.domains.state import State, Value


def fill(db: State, table: str, /, **columns: list[str] | list[int]) -> None:
    """Create a table from its columns of values."""
    db.tables(**{table: " ".join(columns)})
    for row in zip(*columns.values(), strict=True):
        db.add(table, *row)


def fill_groups(db: State, rng: random.Random, table: str, prefix: str, owners: list[str]) -> None:
    """Create a table that gives each owner two to four items."""
    owned = [owner for owner in owners for _ in range(rng.randint(2, 4))]
    fill(db, table, owner=owned, item=ids(rng, prefix, len(owned)))


def group(db: State, table: str, owner: Value) -> list[str]:
    db.require(table, owner=owner)
    return db.column(table, "item", owner=owner)


def add_items(db: State, table: str, owner: Value, items: list[str], among: str) -> list[str]:
    """Insert a row for each item, and refuse an item that is not in the table `among`."""
    for item in items:
        db.add(table, owner, db.read(among, "item", item=item))
    return items


def fill_options(db: State, rng: random.Random, table: str, prefix: str, owners: list[str]) -> None:
    """Create a table that gives each owner three options, of which one has anything left."""
    left = [amount for number in numbers(rng, len(owners)) for amount in rng.sample([number + 100, 0, 0], 3)]
    fill(db, table, owner=[owner for owner in owners for _ in range(3)], item=ids(rng, prefix, len(left)), left=left)


def options(db: State, table: str, owner: str) -> dict[str, int]:
    return dict(zip(group(db, table, owner), db.column(table, "left", owner=owner), strict=True))


def use_up(db: State, table: str, item: str) -> None:
    """Empty an option, and give its amount to another option of the same owner."""
    other = next(other for other in group(db, table, db.read(table, "owner", item=item)) if other != item)
    db.update(table, {"item": other}, left=db.read(table, "left", item=item))
    db.update(table, {"item": item}, left=0)
