"""Converts the dialects in which tools describe their arguments to JSON Schema. A standard schema is left as it is.

These variations are read:

- The parameters may be called `input_schema`, `inputSchema`, `parametersJsonSchema`, `args_schema`,
  `parameter_definitions` or `inputs`.
- The arguments may be a bare map, a list of named arguments, or behind a `$ref` or `allOf`.
- `required` may stand beside the parameters, or on each property.

OpenAPI's `nullable` is kept too, and the validator honours it. Gemma's and gpt-oss's chat templates understand
`nullable`, whereas they drop the enum or the items of a property that has a list of types.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from pydantic.alias_generators import to_snake

from mulligan.core.python_types import is_optional, schema_of_type
from mulligan.core.records import Json

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_HOLD_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions", "defs")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_OF_OBJECTS = ("additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else")
_HOLD = (*_COMBINERS, *_OF_OBJECTS, "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_COUNTS = tuple(end + what for end in ("min", "max") for what in ("Items", "Length", "Properties"))
_RENAMED = {to_snake(key): key for key in (*_HOLD, *_COUNTS)} | {"type_": "type"}  # as Gemini's SDK spells them
_RENAMED |= {"x-nullable": "nullable", "divisibleBy": "multipleOf"}  # Swagger's, and draft 3's
_NOTES = ("title", "description", "default")
_MAY_BE_NULL = ("default", "const")
_ARGUMENTS_UNDER = re.compile(
    r"(?:param(?:eter)?s?|arg(?:ument)?s|inputs?)(?:(?:_json)?_schema|_definitions)?|(?:json_)?schema"
)


def with_subschemas(schema: Json, change: Callable[[Any], Any]) -> Json:
    """Returns the schema with `change` applied to each direct subschema. Values, such as a default, are left alone."""

    def changed(key: str, held: Any) -> Any:
        if key in _HOLD_BY_NAME and isinstance(held, dict):
            return {name: change(one) for name, one in held.items()}
        if key in _HOLD:
            return list(map(change, held)) if isinstance(held, list) else change(held)
        return held

    return {key: changed(key, held) for key, held in schema.items()}


def parameters_of(function: Json) -> Json:
    """Returns the JSON Schema of a declared tool's arguments, or raises ValueError."""
    keys = [key for key, held in function.items() if held and _ARGUMENTS_UNDER.fullmatch(to_snake(key))]
    if not keys and (unread := [key for key, held in function.items() if held and "parameters" in key.lower()]):
        raise ValueError(f"they stand under '{unread[0]}', which is no known form; put them under 'parameters'")
    given = function[min(keys, key=lambda key: to_snake(key) not in ("parameters", "input_schema"))] if keys else {}
    given = json.loads(given) if isinstance(given, str) else given
    if isinstance(given, list) and all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in given):
        given = {one["name"]: {key: held for key, held in one.items() if key != "name"} for one in given}
    if not isinstance(given, dict):
        raise ValueError("they are not an object")
    if len(given) == 1 and isinstance(inner := given.get("json", given.get("jsonSchema")), dict) and _lists(inner):
        given = inner  # as Bedrock and Vercel wrap it
    if isinstance(beside := function.get("required"), list):  # as in LLaMA-Factory's data
        given = _requiring(_with_properties(given, says_required=True), beside)
    return {**_standard(_with_properties(given, says_required=False)), "type": "object"}


def _requiring(schema: Json, names: list[Any]) -> Json:
    own = schema.get("required") or []
    more = [name for name in names if name not in own] if isinstance(own, list) else []
    return schema | {"required": [*own, *more]} if more else schema


def _is_object(schema: Json) -> bool:
    kind = schema.get("type", schema.get("type_"))
    return any(str(one).lower() in ("object", "dict") for one in (kind if isinstance(kind, list) else [kind]))


def _lists(schema: Json) -> bool:
    """Returns whether the schema lists its properties, as opposed to having an argument that is called `properties`."""
    held = schema.get("properties")
    return isinstance(held, dict) and (_is_object(schema) or not isinstance(held.get("type"), str))


def _with_properties(given: Json, says_required: bool) -> Json:
    """Wraps a bare mapping of argument names in an object schema, under `properties`."""
    if _lists(given) or any(isinstance(given.get(key), str | list) for key in ("$ref", *_COMBINERS)):
        return given
    if given.get("type") in _TYPES and not _is_object(given) and given.keys() <= {"type", "items", "enum", *_NOTES}:
        raise ValueError(f"their type is {given['type']}, and a tool's arguments are an object")
    arguments = {name: held for name, held in given.items() if _is_argument(name, held, _is_object(given))}
    if all(name in _NOTES and isinstance(held, str) and not schema_of_type(held) for name, held in arguments.items()):
        return given
    if odd := [name for name, held in arguments.items() if not isinstance(held, dict | str)]:
        raise ValueError(f"they have no 'properties', and '{odd[0]}' is not given a schema or a type")
    properties = {name: _argument(held) for name, held in arguments.items()}
    schema = {"type": "object", "properties": properties} | {k: v for k, v in given.items() if k not in arguments}
    says_required |= "required" in schema or any(isinstance(one.get("required"), bool) for one in properties.values())
    return schema if says_required else _requiring(schema, _needed(properties))


def _is_argument(name: str, held: Any, beside_type: bool) -> bool:
    """Returns whether an entry of a schema without `properties` is an argument, which may have a keyword's name."""
    if held is None or name.startswith(("$", "x-")) or name in ("additionalProperties", "patternProperties"):
        return False
    if beside_type and isinstance(held, str):
        return name not in ("type", "type_", "id", *_NOTES) and schema_of_type(held) is not None
    if beside_type:
        return isinstance(held, dict) and name not in (*_OF_OBJECTS, *_HOLD_BY_NAME, "dependentRequired", "default")
    return isinstance(held, dict | str) or name not in ("required", "optional", "examples", "strict", *_COUNTS)


def _argument(held: Any) -> Any:
    """Returns the schema of an argument, which may be given as only a type or only a description."""
    if not isinstance(held, str):
        return held
    return {"description": held} if schema_of_type(held) is None else {"type": held}


def _needed(properties: Json) -> list[str]:
    """Returns the required arguments: as in a Python signature, those that are not marked optional.

    If every type is a JSON Schema name and nothing is marked, JSON Schema's rule applies and no argument is required.
    """
    written = {name: one["type"] for name, one in properties.items() if isinstance(one.get("type"), str)}
    marked = {name for name, one in properties.items() if one.get("optional") is True or one.get("nullable") is True}
    if not marked and all(kind.lower() in _TYPES for kind in written.values()):
        return []
    return [n for n, kind in written.items() if not (is_optional(kind) or n in marked or "default" in properties[n])]


def _standard(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    given = {key: held for key, held in given.items() if held is not None or key in _MAY_BE_NULL}
    schema: Json = {_RENAMED.get(key) or key: held for key, held in given.items()}
    if re.search(r"draft-0[34]", str(schema.get("$schema"))):  # what is particular to these is rewritten here
        del schema["$schema"]
    if str(schema.get("ref")).startswith("#/"):
        schema["$ref"] = schema.pop("ref")
    if isinstance(schema.get("required"), bool):  # the enclosing object has already added it to its own `required` list
        del schema["required"]
    if isinstance(properties := schema.get("properties"), dict):
        # A columnar file such as Parquet gives each schema the properties of all the others, as nulls.
        properties = {name: _argument(one) for name, one in properties.items() if one is not None}
        marked = [name for name, one in properties.items() if isinstance(one, dict) and one.get("required") is True]
        schema = _requiring(schema | {"properties": properties}, marked)
    if isinstance(schema.get("items"), str):
        schema["items"] = {"type": schema["items"]}
    return _with_json_types(_with_bounds(with_subschemas(schema, _standard)))


def _with_bounds(schema: Json) -> Json:
    """Converts the exclusive-bound flags of draft 4 and OpenAPI 3.0, and counts that Gemini writes as text."""
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema | {key: int(schema[key]) for key in _COUNTS if str(schema.get(key)).isdecimal()}


def _with_json_types(schema: Json) -> Json:
    """Converts type names to JSON Schema's. An unknown name is left in place, so that the schema check refuses it."""
    written = schema.get("type")
    names: list[Any] = written if isinstance(written, list) else [written]
    if all(name in _TYPES for name in names) or not all(isinstance(name, str) for name in names):
        return schema
    if (read := schema_of_type(" | ".join(names))) is None:
        return schema
    if str(written).isupper():  # Gemini's SDK writes an unset default as null, and every enum as texts
        schema = {key: held for key, held in schema.items() if (key, held) != ("default", None)}
        if written in ("INTEGER", "NUMBER") and isinstance(schema.get("enum"), list):
            schema["enum"] = [json.loads(one) if isinstance(one, str) else one for one in schema["enum"]]
    elif is_optional(str(written)) and (read | schema).get("default", "") is None:
        read["nullable"] = True
    typed = schema | {key: held for key, held in read.items() if key == "type" or key not in schema}
    if "type" not in read:
        del typed["type"]
    return typed
