"""Builds the simple tools that every domain has many of.

Each looks its arguments up in one table, and reads or removes the rows.

A signature such as `get_card(customer) -> card` gives the tool's name, its string arguments and its result field. A
source is a table, or `TABLE.COLUMN` if the column's name differs from that field's.
"""

import re
from collections.abc import Callable
from typing import Any

from mulligan.core.records import Json
from mulligan.envs.domains.built_in._tables import group, options
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State
from mulligan.envs.domains.tools import Tool, Writes


def _shape(act: Callable[[State, str, str, Json], object], writes: Writes = "no") -> Callable[..., Tool]:
    def make(signature: str, source: str, description: str, **declared: Any) -> Tool:
        name, *arguments, field = re.findall(r"\w+", signature)
        table, _, column = source.partition(".")

        def run(db: State, **where: str) -> object:
            return act(db, table, column or field, where)

        run.__name__, run.__doc__ = name, description
        vars(run)["schemas"] = {argument: {"type": "string"} for argument in arguments}
        return tool(field, writes=writes, **declared)(run)

    return make


lookup = _shape(lambda db, table, column, where: db.read(table, column, **where))
latest = _shape(lambda db, table, column, where: db.latest(table, column, **where))
every = _shape(lambda db, table, column, where: db.column(table, column, **where))
items = _shape(lambda db, table, column, where: group(db, table, *where.values()))
choices = _shape(lambda db, table, column, where: options(db, table, *where.values()))
remover = _shape(lambda db, table, column, where: db.delete(table, **where), "overwrite")
