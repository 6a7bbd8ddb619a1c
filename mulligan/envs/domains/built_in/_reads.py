"""The reads that every domain has many of: each looks its arguments up in one table.

A signature such as `get_card(customer) -> card` gives the tool's name, its arguments, which are texts, and its field.
A source is a table, or `TABLE.COLUMN` where the column has another name than that field.
"""

import re
from collections.abc import Callable
from typing import Any

from mulligan.core.records import Json
from mulligan.envs.domains.built_in._tables import group, options
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State
from mulligan.envs.domains.tools import Tool


def _reads(find: Callable[[State, str, str, Json], object]) -> Callable[..., Tool]:
    def make(signature: str, source: str, description: str, **declared: Any) -> Tool:
        name, *arguments, field = re.findall(r"\w+", signature)
        table, _, column = source.partition(".")

        def read(db: State, **where: str) -> object:
            return find(db, table, column or field, where)

        read.__name__, read.__doc__ = name, description
        vars(read)["schemas"] = {argument: {"type": "string"} for argument in arguments}
        return tool(field, **declared)(read)

    return make


lookup = _reads(lambda db, table, column, where: db.read(table, column, **where))
latest = _reads(lambda db, table, column, where: db.latest(table, column, **where))
items = _reads(lambda db, table, column, where: group(db, table, *where.values()))
choices = _reads(lambda db, table, column, where: options(db, table, *where.values()))
