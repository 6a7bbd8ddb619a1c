"""Tools: typed Python functions, the schemas derived from them, and the check of a call against a schema."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints

from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

from mulligan.core.records import Call, Json

Writes = Literal["no", "once", "overwrite"]
"""`once`: a repeat is a second effect, such as a second refund. `overwrite`: a repeat changes nothing."""


@dataclass(frozen=True, eq=False)
class Tool:
    function: Callable[..., Any]
    gives: tuple[str, ...]
    """The fields of its result. A function with one field returns the bare value; with more, a tuple."""
    writes: Writes
    probe: "Tool | None"
    """The read that shows whether this write happened. It takes some of the write's arguments."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def parameters(self) -> dict[str, Json]:
        hints = get_type_hints(self.function, include_extras=True)
        names = list(inspect.signature(self.function).parameters)[1:]  # the first is the state
        return {name: TypeAdapter(hints[name]).json_schema() for name in names}

    @cached_property
    def schema(self) -> Json:
        notes = [inspect.getdoc(self.function), f"Returns {', '.join(self.gives)}."]
        if self.writes == "overwrite":
            notes.append("Safe to repeat.")
        if self.writes == "once":
            notes.append(f"Check with {self.probe.name} before a repeat." if self.probe else "Never repeat.")
        return function_schema(self.name, " ".join(filter(None, notes)), self.parameters, list(self.parameters))


def tool(gives: str, *, writes: Writes = "no", probe: Tool | None = None) -> Callable[[Callable[..., Any]], Tool]:
    return lambda function: Tool(function, tuple(gives.split()), writes, probe)


def function_schema(name: str, description: str, properties: Json, required: list[str]) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


@dataclass(frozen=True)
class Violation:
    kind: Literal["unknown_tool", "unknown_argument", "missing_argument", "wrong_type", "bad_value"]
    subject: str
    message: str


def violation(call: Call, schemas: list[Json]) -> Violation | None:
    """The first way in which a call does not fit the tools on offer. Of tools that share a name, one must fit."""
    named = [schema["function"] for schema in schemas if schema["function"]["name"] == call.name]
    if not named:
        return Violation("unknown_tool", call.name, f"no tool named {call.name}")
    found = [_against(call.arguments, function["parameters"]) for function in named]
    return found[0] if all(found) else None


def _against(arguments: Json, schema: Json) -> Violation | None:
    properties = schema["properties"]
    for name in arguments:
        if name not in properties:
            return Violation("unknown_argument", name, f"unexpected argument {name}")
    for name in schema["required"]:
        if name not in arguments:
            return Violation("missing_argument", name, f"missing argument {name}")
    for name, value in arguments.items():
        for error in Draft202012Validator(properties[name]).iter_errors(value):
            if error.validator == "type":
                return Violation("wrong_type", name, f"{name} must be of type {error.validator_value}")
            return Violation("bad_value", name, f"{name}: {error.message}")
    return None
