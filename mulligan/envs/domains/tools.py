"""Tools: typed Python functions, what they declare about themselves, and the schemas that an agent is shown."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any, Literal

from mulligan.core.errors import MulliganError
from mulligan.core.records import Call, Json, Tier
from mulligan.core.schemas import function_schema
from mulligan.engine.user_code import Refusal, domain_code, within
from mulligan.envs.domains.signs import Sign
from mulligan.envs.domains.state import NoSuchRow, State
from mulligan.importers.error_detection import looks_failed

Writes = Literal["no", "once", "overwrite"]
KEY = "idempotency_key"
_ON_THE_KEY = "Any text. Requests that carry the same one count as one."


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool of a `Domain`, as the `tool` decorator makes it. That decorator's docstring explains the fields."""

    name: str
    function: Callable[..., Any]
    inputs: dict[str, Json]
    gives: tuple[str, ...]
    writes: Writes = "no"
    says: str | None = None
    key: bool = False
    probe: "Tool | None" = None
    inverse: "Tool | None" = None
    each: str | None = None
    race: Callable[..., object] | None = None
    signs: tuple[Sign, ...] = ()
    choose: str | None = None
    contested: str | None = None
    """The argument that a race makes stale."""
    tier: Tier = "plain"
    body: str | None = None
    """The name of the object argument that holds all the inputs, like a request's body, if they are nested."""

    @cached_property
    def parameters(self) -> dict[str, Json]:
        key = {KEY: {"type": "string"} | ({} if self.tier == "plain" else {"description": _ON_THE_KEY})}
        body = {"type": "object", "properties": self.inputs, "required": [*self.inputs], "additionalProperties": False}
        return ({self.body: body} if self.body else self.inputs) | (key if self.key else {})

    def values(self, arguments: Json) -> Json:
        """Returns a call's arguments as one flat mapping, whether or not they were sent in a body."""
        inner = arguments.get(self.body or "")
        return inner | {k: v for k, v in arguments.items() if k != self.body} if isinstance(inner, dict) else arguments

    @property
    def helpers(self) -> list["Tool"]:
        return [helper for helper in (self.probe, self.inverse) if helper]

    @cached_property
    def schema(self) -> Json:
        signs = (sign.bare_note if self.tier == "hard" else sign.note for sign in self.signs)
        notes = [inspect.getdoc(self.function), self._on_result(), *signs, self.repeat_rule]
        description = " ".join(filter(None, notes))
        return function_schema(self.name, description, self.parameters, list(self.parameters))

    def _on_result(self) -> str:
        if self.choose:
            return f"Returns the {self.choose} of each {self.gives[0]}. Use the one with the most."
        return f"Returns {', '.join(self.gives)}."

    @property
    def repeat_rule(self) -> str:
        if self.tier == "hard":  # what the tool does, and not what to do about it
            return "Each request takes effect anew." if self.writes == "once" else ""
        if self.writes != "once":
            return "Safe to repeat." if self.writes == "overwrite" else ""
        if self.key:
            return "Repeat only with the same key."
        if self.probe:
            return f"Check with {self.probe.name} before a repeat."
        return f"Undo with {self.inverse.name} before a repeat." if self.inverse else "Never repeat."

    def call(self, values: Json) -> Call:
        """Returns the call with these values.

        Its idempotency key is made from them, so that equal requests get equal keys.
        """
        arguments = {name: values[name] for name in self.inputs}
        key = {KEY: "-".join(map(str, flattened(arguments)))} if self.key else {}
        return Call(name=self.name, arguments=({self.body: arguments} if self.body else arguments) | key)

    def run(self, state: State, arguments: Json) -> Json:
        arguments = self.values(arguments)
        typed = {name: _cast(arguments[name], schema.get("type")) for name, schema in self.inputs.items()}
        if self.each and not typed[self.each]:
            raise Refusal(f"{self.each} is empty")
        value = answer_of(self.function, state, typed)
        if isinstance(value, str) and looks_failed(value):
            raise Refusal(value)
        if self.choose:
            if not (value and isinstance(value, dict) and all(isinstance(n, int | float) for n in value.values())):
                raise MulliganError(f"the tool {self.function.__name__} must return a number for each of its options")
            return {self.choose: value}
        values = value if len(self.gives) > 1 else [value]
        if not isinstance(values, list) or len(values) != len(self.gives):
            raise MulliganError(f"the tool {self.function.__name__} must return a value for each of {self.gives}")
        return dict(zip(self.gives, values, strict=True))

    def output(self, reply: Json) -> Json:
        """Returns what later steps take from a reply: the fields that the tool gives, or the option to choose."""
        if self.choose:
            return {self.gives[0]: max(reply[self.choose], key=reply[self.choose].get)}
        return {name: reply[name] for name in self.gives}


def answer_of(function: Callable[..., Any], state: State, arguments: Json, seconds: float = inf) -> Any:
    """Calls a tool's function, and returns its value as an agent would get it, after a round trip through JSON."""
    what = f"the tool {function.__name__}, called with {arguments},"
    with domain_code(what, may_refuse=True):
        try:
            return json.loads(json.dumps(within(seconds, what, lambda: function(state, **arguments))))
        except NoSuchRow as absent:  # name the tool's arguments, since an agent has never seen the table
            sent = [(name, item) for name, value in arguments.items() for item in flattened({name: value})]
            named = [(name, item) for name, item in sent if (name, item) in absent.where.items()]
            blamed = [f"{name} {item!r}" for name, item in named or sent if item in absent.where.values()]
            raise Refusal(f"unknown {', '.join(blamed)}" if blamed else "nothing matches") from absent
        except (OverflowError, UnicodeEncodeError) as error:  # SQLite cannot hold every JSON value
            raise Refusal(str(error)) from error


def _cast(value: Any, kind: object) -> Any:
    """Casts a number to its schema's type.

    JSON Schema accepts 5.0 as an integer, so it must have the same effect and id as 5.
    """
    return int(value) if kind == "integer" else float(value) if kind == "number" else value


def reworked(tools: Sequence[Tool], changes: Callable[[Tool], Json]) -> dict[Tool, Tool]:
    """Maps each tool to a copy with some fields changed.

    Its probe and inverse are replaced too, since its description names them.
    """
    done: dict[Tool, Tool] = {}
    for tool in sorted(tools, key=lambda tool: bool(tool.helpers)):
        probe, inverse = tool.probe and done[tool.probe], tool.inverse and done[tool.inverse]
        done[tool] = replace(tool, probe=probe, inverse=inverse, **changes(tool))
    return {tool: done[tool] for tool in tools}


def flattened(fields: Json) -> list[Any]:
    return [item for value in fields.values() for item in (value if isinstance(value, list) else [value])]


def _wait(db: State, seconds: int) -> int:
    """Pause."""
    if seconds < 1:
        raise Refusal("seconds must be positive")
    return seconds


wait = Tool("wait", _wait, {"seconds": {"type": "integer"}}, ("waited",))
"""The tool for waiting.

Whether a task offers it does not depend on the task's faults, so its presence does not announce a rate limit.
"""
