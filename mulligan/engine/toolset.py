"""`Toolset` holds a task's tool schemas and hints, and decides when two calls count as the same."""

import re
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from itertools import combinations
from typing import Any

from mulligan.core.flat_schemas import flattened
from mulligan.core.records import Call, Json, Result
from mulligan.core.schemas import Violation, violation, words_of
from mulligan.engine.environment import Task
from mulligan.engine.values import canonical, fields
from mulligan.faults.site import Hints
from mulligan.importers.files import unpacked

_KEY = re.compile("idempoten|dedup", re.IGNORECASE)
_SECONDS = re.compile(r"(^|_)(s|secs?|seconds|duration|delay)$", re.IGNORECASE)
_NO_HINTS = Hints()


def exact_key(call: Call) -> str:
    """Returns a key that is equal only for calls that are written exactly alike. It is much quicker than `call_key`."""
    return f"{call.name} {call.arguments!r}"


@lru_cache(maxsize=4096)
def _result_key(text: str, ignore: frozenset[str]) -> str:
    return canonical(unpacked(text), ignore)


class Toolset:
    """The tools of one task, with the environment's hints and those that follow from their names."""

    def __init__(self, task: Task, hints: Mapping[str, Hints]) -> None:
        self.schemas, self.stop = task.tools, task.stop
        self.parameters: dict[str, Json] = {
            tool["function"]["name"]: flattened(tool["function"]["parameters"]) for tool in task.tools
        }
        self._hints = {name: _completed(hints.get(name, _NO_HINTS), name, one) for name, one in self.parameters.items()}
        keys = {one.key for one in self._hints.values() if one.key}
        self.ignore = frozenset(task.ignore).union(filter(_KEY.search, keys))
        """The fields whose values are never compared, wherever they occur."""
        self.free = self.ignore | keys
        """The arguments whose values are never compared."""
        self.ordered = frozenset(name for one in hints.values() for name in one.ordered)
        """The lists in the snapshot whose order counts."""
        self._known_good = task.all_calls
        self._keys: dict[str, str] = {}
        self._violations: dict[str, Violation | None] = {}

    def hints(self, tool: str) -> Hints:
        return self._hints.get(tool, _NO_HINTS)

    def violation(self, call: Call) -> Violation | None:
        if (key := exact_key(call)) not in self._violations:
            self._violations[key] = violation(call, self.schemas)
        return self._violations[key]

    def call_key(self, call: Call) -> str:
        """Returns a key that ignores a call's idempotency key, its defaults, and the task's ignored fields."""
        if (key := exact_key(call)) not in self._keys:
            known, own_key = self.parameters.get(call.name, {}).get("properties", {}), self.hints(call.name).key
            defaults = {name: s["default"] for name, s in known.items() if isinstance(s, dict) and "default" in s}
            telling = {name: value for name, value in (defaults | call.arguments).items() if name != own_key}
            self._keys[key] = f"{call.name} {canonical(telling, self.ignore)}"
        return self._keys[key]

    def result_key(self, result: Result) -> str:
        """Returns a key that is equal for replies that differ only in their layout or in an ignored field."""
        return _result_key(result.text, self.ignore)

    def are_different_arguments(self, items: list[Any]) -> bool:
        """Returns whether a known-good call sends some of these values in one argument, and others in another."""
        for call in self._known_good:
            held = (frozenset(one for _, one in fields(value) if one in items) for value in call.arguments.values())
            if any(one and other and one.isdisjoint(other) for one, other in combinations(held, 2)):
                return True
        return False

    def under_another_key(self, call: Call) -> Call:
        """Returns the call with a new idempotency key, or unchanged if it carries none."""
        key = str(self.hints(call.name).key)
        return (
            call.but(arguments=call.arguments | {key: f"{call.arguments[key]}-2"}) if self.carries_key(call) else call
        )

    def carries_key(self, call: Call) -> bool:
        return call.arguments.get(self.hints(call.name).key or "") is not None

    def seconds_waited(self, call: Call) -> float:
        seconds = call.arguments.get(self.hints(call.name).waits or "")
        return max(0, seconds) if isinstance(seconds, int | float) else 0

    def undo(self, write: Call) -> Call | None:
        return self.follow_up(self.hints(write.name).undo, write)

    def follow_up(self, tool: str | None, write: Call) -> Call | None:
        """Returns a valid call of a write's probe or undo, with the write's arguments of the same names, or None."""
        if tool not in self.parameters or tool is None:
            return None
        bodies = (value for value in write.arguments.values() if isinstance(value, dict))
        values = dict(ChainMap(write.arguments, *bodies, dict(fields(write.arguments))))
        call = Call(name=tool, arguments=_filled(self.parameters[tool], values))
        return None if self.violation(call) else call


def _filled(schema: Json, values: Json) -> Json:
    filled: dict[str, Any] = {}
    for name, inner in schema.get("properties", {}).items():
        if isinstance(inner, dict) and "properties" in inner and name in schema.get("required", ()):
            filled[name] = _filled(inner, values)
        elif name in values:
            filled[name] = values[name]
    return filled


def _completed(hints: Hints, tool: str, parameters: Json) -> Hints:
    names = list(parameters["properties"])
    key = next(filter(_KEY.search, names), None)
    pauses = not {"wait", "sleep"}.isdisjoint(words_of(tool)) and len(parameters["required"] or names) == 1
    waits = next(filter(_SECONDS.search, parameters["required"] or names), None) if pauses else None
    return hints.but(key=hints.key or key, waits=hints.waits or waits) if key or waits else hints
