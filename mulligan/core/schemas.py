"""Tool schemas in OpenAI's form, and the check of a call against them."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal, cast

from jsonschema import SchemaError, ValidationError
from referencing.exceptions import Unresolvable

from mulligan.core.flat_schemas import flattened, referred_to
from mulligan.core.records import Call, Json
from mulligan.core.schema_dialects import parameters_of
from mulligan.core.validators import check_schema, listed_names, validator_of

_OPENERS = ("additionalProperties", "unevaluatedProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf")
_CHECKED_ABOVE = {"type", "properties", "required", "additionalProperties", "title", "description", "$defs", "$schema"}


def function_schema(name: str, description: str, properties: Json, required: list[str]) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


@dataclass(frozen=True)
class Violation:
    """A way in which a call does not fit its schema."""

    kind: Literal["unknown_tool", "unknown_argument", "missing_argument", "wrong_type", "bad_value"]
    subject: str
    message: str


def violation(call: Call, schemas: list[Json]) -> Violation | None:
    """Returns the first way in which a call breaks its tool's schema, or None.

    If tools share a name, any one may fit.
    """
    named = [schema["function"] for schema in schemas if schema["function"]["name"] == call.name]
    if not named:
        return Violation("unknown_tool", call.name, f"no tool named {call.name}")
    found = [_against(call.arguments, function["parameters"]) for function in named]
    return found[0] if all(found) else None


def _against(arguments: Json, schema: Json) -> Violation | None:
    """Validates arguments.

    Unlike JSON Schema, it refuses an unlisted argument unless the schema expressly allows others.
    """
    whole = validator_of(schema)
    properties = whole.schema.get("properties", {})
    is_open = any(schema.get(key) for key in _OPENERS) or schema.get("additionalProperties") == {}
    for name in arguments:
        if name not in properties and name not in schema.get("required", ()) and not is_open:
            return Violation("unknown_argument", name, f"unexpected argument {name}")
    for name in schema.get("required", ()):
        if name not in arguments:
            return Violation("missing_argument", name, f"missing argument {name}")
    for name, value in arguments.items():
        for error in whole.evolve(schema=properties.get(name, True)).iter_errors(value):
            return _in_argument(name, error)
    for error in whole.iter_errors(arguments) if is_open or not schema.keys() <= _CHECKED_ABOVE else ():
        return Violation("bad_value", str(next(iter(error.path), "")), error.message)
    return None


def _in_argument(argument: str, error: ValidationError) -> Violation:
    """Converts a validation error to a `Violation` that names the nested field at fault, and not just its argument."""
    choices = cast(list[Any], error.validator_value) if error.validator in ("anyOf", "oneOf") else []
    if len(choices) == 2 and {"type": "null"} in choices:  # an optional value, which is not null
        own = (one for one in error.context if one.schema_path[0] != choices.index({"type": "null"}))
        if inner := next(own, None):
            return _in_argument(argument, inner)
    path = [argument, *map(str, error.absolute_path)]
    if error.validator in ("required", "additionalProperties") and isinstance(error.schema, dict):
        known = listed_names(error.schema, sent := cast(Json, error.instance))
        if error.schema.get("additionalProperties") is False and (unknown := [n for n in sent if n not in known]):
            return Violation("unknown_argument", unknown[0], f"unexpected argument {'.'.join([*path, unknown[0]])}")
        absent = next(name for name in error.schema["required"] if name not in sent)
        return Violation("missing_argument", absent, f"missing argument {'.'.join([*path, absent])}")
    fields = [part for part in error.absolute_path if isinstance(part, str)]
    subject, place = (fields[-1], ".".join(path)) if fields else (argument, argument)
    if error.validator == "type":
        return Violation("wrong_type", subject, f"{place} must be of type {error.validator_value}")
    return Violation("bad_value", subject, f"{place}: {error.message}")


def declared_schema(tool: Any) -> Json:
    """Converts a tool as a provider, MCP or a data set declares it to OpenAI's form, or raises ValueError."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
        raise ValueError("a tool has no name")
    try:
        check_schema(parameters := parameters_of(function))
        for reference in re.findall(r'"\$(?:dynamicR|r)ef": ("(?:[^"\\]|\\.)*")', json.dumps(parameters)):
            referred_to(json.loads(reference), parameters)
    except SchemaError as error:
        raise ValueError(f"the schema of {name} is not valid at {error.json_path}: {error.message}") from error
    except Unresolvable as error:
        raise ValueError(f"the schema of {name} refers to {error.ref}, which is not inside it") from error
    except ValueError as error:
        raise ValueError(f"the parameters of {name} are no JSON Schema: {error}") from error
    schema = function_schema(name, str(function.get("description") or ""), {}, [])
    schema["function"]["parameters"] |= _with_arguments_on_top(parameters)
    return schema


def _with_arguments_on_top(parameters: Json) -> Json:
    """Copies arguments from behind a `$ref` or an `allOf` to the top level, where chat templates look for them."""
    if not parameters.keys() & {"$ref", "allOf"}:
        return parameters
    parts = [parameters]
    for part in parts:
        inner = [*part.get("allOf", ()), *([referred_to(part["$ref"], parameters)] if "$ref" in part else [])]
        parts += [one for one in inner if isinstance(one, dict) and one not in parts]
    properties = {name: one for part in parts for name, one in part.get("properties", {}).items()}
    required = list(flattened(parameters)["required"])
    on_top = {"properties": properties | parameters.get("properties", {}), "required": required}
    if "$ref" in parameters and len(parts) == 2:
        return {key: held for key, held in (parts[1] | parameters | on_top).items() if key != "$ref"}
    return parameters | on_top


def words_of(name: str) -> list[str]:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name).lower().split("_")
