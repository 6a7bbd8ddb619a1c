"""Tool schemas in OpenAI's form, and the check of a call against them."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, cast

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from mulligan.core.records import Call, Json

_OPENERS = ("additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf")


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
    """The first way in which a call does not fit the tools on offer. Of tools that share a name, one must fit."""
    named = [schema["function"] for schema in schemas if schema["function"]["name"] == call.name]
    if not named:
        return Violation("unknown_tool", call.name, f"no tool named {call.name}")
    found = [_against(call.arguments, function["parameters"]) for function in named]
    return found[0] if all(found) else None


def _draft_of(schema: Json) -> Any:
    """The one that it names. TypeScript's tools write draft 7, often unnamed, whose tuples later ones refuse."""
    if isinstance(schema.get("$schema"), str):
        return validator_for(schema, Draft202012Validator)
    later = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema)
    return Draft202012Validator if later else Draft7Validator


@lru_cache(maxsize=1024)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    return _draft_of(schema)(schema, registry=Registry())  # the default registry fetches URLs


def _against(arguments: Json, schema: Json) -> Violation | None:
    """Stricter than JSON Schema in one way: an argument that is not listed is wrong unless the schema allows others."""
    properties, whole = schema.get("properties", {}), _validator(json.dumps(schema))
    is_open = any(schema.get(key) for key in _OPENERS) or schema.get("additionalProperties") == {}
    for name in arguments:
        if name not in properties and not is_open:
            return Violation("unknown_argument", name, f"unexpected argument {name}")
    for name in schema.get("required", ()):
        if name not in arguments:
            return Violation("missing_argument", name, f"missing argument {name}")
    for name, value in arguments.items():
        for error in whole.evolve(schema=properties.get(name, True)).iter_errors(value):
            return _in_argument(name, error)
    for error in whole.iter_errors(arguments) if is_open else ():
        return Violation("bad_value", str(next(iter(error.path), "")), error.message)
    return None


def _in_argument(argument: str, error: ValidationError) -> Violation:
    """Where a field of an object is at fault, the field is named, and not just the argument that holds it."""
    path = [argument, *map(str, error.path)]
    if error.validator in ("required", "additionalProperties") and isinstance(error.schema, dict):
        sent, known = cast(Json, error.instance), error.schema.get("properties", {})
        if error.schema.get("additionalProperties") is False and (unknown := [n for n in sent if n not in known]):
            return Violation("unknown_argument", unknown[0], f"unexpected argument {'.'.join([*path, unknown[0]])}")
        absent = next(name for name in error.schema["required"] if name not in sent)
        return Violation("missing_argument", absent, f"missing argument {'.'.join([*path, absent])}")
    fields = [part for part in error.path if isinstance(part, str)]
    subject, place = (fields[-1], ".".join(path)) if fields else (argument, argument)
    if error.validator == "type":
        return Violation("wrong_type", subject, f"{place} must be of type {error.validator_value}")
    return Violation("bad_value", subject, f"{place}: {error.message}")


def declared_schema(tool: Any) -> Json:
    """A tool as OpenAI, Anthropic or MCP declares it, in OpenAI's form. Raises ValueError."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
        raise ValueError("a tool has no name")
    given: Any = next(filter(None, map(function.get, ("parameters", "input_schema", "inputSchema"))), {})
    try:
        parameters = json.loads(given) if isinstance(given, str) else given
        if not isinstance(parameters, dict):
            raise ValueError("they are not an object")
        _draft_of(parameters).check_schema(parameters)
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(parameters))
        for reference in re.findall(r'"\$(?:dynamicR|r)ef": ("(?:[^"\\]|\\.)*")', json.dumps(parameters)):
            resolver.lookup(json.loads(reference))
    except SchemaError as error:
        raise ValueError(f"the schema of {name} is not valid at {error.json_path}: {error.message}") from error
    except Unresolvable as error:
        raise ValueError(f"the schema of {name} refers to {error.ref}, which is not inside it") from error
    except ValueError as error:
        raise ValueError(f"the parameters of {name} are no JSON Schema: {error}") from error
    schema = function_schema(name, str(function.get("description") or ""), {}, [])
    schema["function"]["parameters"] |= parameters
    return schema


def words_of(name: str) -> list[str]:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name).lower().split("_")
