"""Flattens a tool's schema, so that it can be read without following `$ref`, `allOf`, `anyOf` or `oneOf`."""

import json
from functools import lru_cache, reduce
from typing import Any

from referencing import Registry
from referencing.jsonschema import DRAFT202012

from mulligan.core.records import Json

JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
"""The JSON Schema type name for each Python type that JSON has, except None."""
_DEPTH = 3
"""The number of levels of properties that are flattened. The limit is needed because a schema may refer to itself."""


def referred_to(reference: str, root: Json) -> Any:
    """Returns the part of the schema `root` that a `$ref` points to, or raises Unresolvable."""
    return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents


def flattened(parameters: Json) -> Json:
    """Returns a tool's parameters with the `type`, `enum`, `default` and `properties` of each property stated directly.

    The result is only for Mulligan's own lookups, not for validation or for a model: null is moved from `type` to
    `nullable`, and a union of objects gets the properties of all of them. Equal schemas share one cached result, so
    callers must not change it.
    """
    return _flattened(json.dumps(parameters))


def types_of(flat: Json) -> list[str]:
    """Returns the types that a flattened schema allows, including "null". The list is empty if it names no type."""
    kinds = [flat["type"]] if isinstance(flat.get("type"), str) else flat.get("type", [])
    return [*kinds, "null"] if flat.get("nullable") else list(kinds)


@lru_cache(maxsize=1024)
def _flattened(text: str) -> Json:
    root = json.loads(text)
    return {"properties": {}, "required": []} | _flat(root, root, _DEPTH)


def _flat(schema: Any, root: Json, depth: int) -> Json:
    flat = _gathered(schema, root, ())
    kinds = flat.pop("type", [])
    if others := [kind for kind in kinds if kind != "null"]:
        flat["type"] = others[0] if len(others) == 1 else others
    if "null" in kinds:
        flat["nullable"] = True
    if depth and "properties" in flat:
        flat["properties"] = {name: _flat(one, root, depth - 1) for name, one in flat["properties"].items()}
    if depth and isinstance(flat.get("additionalProperties"), dict):
        flat["additionalProperties"] = _flat(flat["additionalProperties"], root, depth - 1)
    return flat


def _gathered(schema: Any, root: Json, inside: tuple[str, ...]) -> Json:
    """Merges the references and combinations at the top level of a schema. The result's `type` is always a list."""
    if not isinstance(schema, dict):
        return {}
    own = {key: held for key, held in schema.items() if key not in ("$ref", "allOf")}
    if "const" in own:
        own["enum"] = [own["const"]]
    if isinstance(own.get("type"), str):
        own["type"] = [own["type"]]
    elif "enum" in own and "type" not in own:
        own["type"] = list(dict.fromkeys(JSON_TYPES.get(type(one), "null") for one in own["enum"]))
    parts = [own, *(_gathered(one, root, inside) for one in schema.get("allOf", ()))]
    if (reference := schema.get("$ref")) and reference not in inside:
        parts.append(_gathered(referred_to(reference, root), root, (*inside, reference)))
    parts += [_either([_gathered(one, root, inside) for one in own[key]]) for key in ("anyOf", "oneOf") if key in own]
    return reduce(_both, parts)


def _both(near: Json, far: Json) -> Json:
    """Merges two schemas that both apply. Where they conflict, as with two defaults, `near` wins."""
    joined = near | {key: held for key, held in far.items() if key not in near}
    for key in near.keys() & far.keys() & {"type", "enum"}:
        joined[key] = [one for one in near[key] if one in far[key]] or near[key]
    if "required" in near and "required" in far:
        joined["required"] = list(dict.fromkeys([*near["required"], *far["required"]]))
    if "properties" in near and "properties" in far:
        joined["properties"] = _properties([near, far], "allOf")
    return joined


def _either(choices: list[Json]) -> Json:
    filled = [one for one in choices if one.get("type") != ["null"]]
    joined = dict(filled[0]) if len(filled) == 1 else {}
    if all("type" in one for one in choices):
        joined["type"] = list(dict.fromkeys(kind for one in choices for kind in one["type"]))
    if any(one.get("nullable") for one in choices):
        joined["nullable"] = True
    if filled and all("enum" in one for one in filled):
        joined["enum"] = [value for one in filled for value in one["enum"]]
    if any("properties" in one for one in filled):
        joined["properties"] = _properties(filled, "anyOf")
    return joined


def _properties(schemas: list[Json], combiner: str) -> Json:
    found: dict[str, list[Any]] = {}
    for schema in schemas:
        for name, one in schema.get("properties", {}).items():
            found.setdefault(name, []).append(one)
    return {name: held[0] if len(held) == 1 else {combiner: held} for name, held in found.items()}
