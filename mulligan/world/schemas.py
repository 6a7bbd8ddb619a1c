"""Tool schemas in OpenAI's form, and the check of a call against them."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from jsonschema import Draft202012Validator

from mulligan.core.records import Call, Json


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


@lru_cache(maxsize=1024)
def _validator(schema: str) -> Draft202012Validator:
    return Draft202012Validator(json.loads(schema))


def _against(arguments: Json, schema: Json) -> Violation | None:
    properties = schema["properties"]
    for name in arguments:
        if name not in properties:
            return Violation("unknown_argument", name, f"unexpected argument {name}")
    for name in schema["required"]:
        if name not in arguments:
            return Violation("missing_argument", name, f"missing argument {name}")
    for name, value in arguments.items():
        for error in _validator(json.dumps(properties[name])).iter_errors(value):
            if error.validator == "type":
                return Violation("wrong_type", name, f"{name} must be of type {error.validator_value}")
            return Violation("bad_value", name, f"{name}: {error.message}")
    return None
