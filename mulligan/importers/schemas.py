"""Reads tool schemas that are declared in any common format, and infers missing schemas from logged calls."""

import json
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.flat_schemas import JSON_TYPES
from mulligan.core.records import Call, Json
from mulligan.core.schemas import declared_schema, function_schema
from mulligan.importers.files import entries, unpacked
from mulligan.importers.forms.blocks import NOT_AN_OBJECT
from mulligan.importers.forms.envelope import schemas_in


@lru_cache(maxsize=4096)
def _declared(text: str) -> Json:
    return declared_schema(json.loads(text))


def declared(tool: Any) -> Json:
    """Returns a tool's schema in OpenAI's format, or raises ValueError if the schema is invalid.

    The result is cached, because checking a schema is slow and every log holds the same ones.
    """
    return _declared(json.dumps(unpacked(tool)))


def read_tools(path: Path) -> list[Json]:
    """Returns the tools in a file, each as it is written there. The file holds a list, or an object with `tools`."""
    found = []
    for entry in entries(path):
        try:
            if entry.problem:
                raise ValueError(entry.problem)
            listed = entry.value.get("tools", entry.value) if isinstance(entry.value, dict) else entry.value
            for tool in (
                one for held in (listed if isinstance(listed, list) else [listed]) for one in schemas_in(held)
            ):
                declared(tool)
                found.append(unpacked(tool))
        except ValueError as error:
            raise MulliganError(f"{entry.where}: {error}") from error
    return found


class _Usage:
    def __init__(self) -> None:
        self.calls = 0
        self.given: Counter[str] = Counter()
        self.types: dict[str, set[str]] = defaultdict(set)

    def add(self, arguments: Json) -> None:
        self.calls += 1
        self.given.update(arguments.keys())
        for name, value in arguments.items():
            self.types[name].add(JSON_TYPES.get(type(value), "null"))


class Inference:
    """Infers each tool's schema from its logged calls.

    Only the calls that worked show what a tool takes. A tool whose calls never worked is assumed to accept anything.
    """

    def __init__(self) -> None:
        self._worked: dict[str, _Usage] = defaultdict(_Usage)
        self._tried: dict[str, _Usage] = defaultdict(_Usage)

    def add(self, call: Call, worked: bool) -> None:
        arguments = {name: value for name, value in call.arguments.items() if name != NOT_AN_OBJECT}
        (self._worked if worked else self._tried)[call.name].add(arguments)

    def schemas(self) -> dict[str, Json]:
        found = {}
        for name, usage in sorted((self._tried | self._worked).items()):
            worked = name in self._worked
            properties = {key: _typed(types) if worked else {} for key, types in usage.types.items()}
            required = [key for key, times in usage.given.items() if worked and times == usage.calls]
            found[name] = function_schema(name, "", properties, required)
            if not worked:
                found[name]["function"]["parameters"]["additionalProperties"] = True
        return found


def _typed(types: set[str]) -> Json:
    kinds = sorted(types - {"integer"} if "number" in types else types)
    return {"type": kinds[0] if len(kinds) == 1 else kinds}
