"""jsonschema's validators, with ECMAScript's patterns, decimal multiples and OpenAPI's `nullable`."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import regex
import regress
from jsonschema import Draft7Validator, Draft202012Validator, FormatChecker, ValidationError
from jsonschema.validators import extend, validator_for
from referencing import Registry

from mulligan.core.records import Json
from mulligan.core.schema_dialects import with_subschemas

_NOT_LETTERS = re.compile(r"\\[pPAZz]|\[:\w+:\]")
"""Matches syntax that ECMAScript would read as plain letters without its `u` flag."""
_FORMATS = FormatChecker(())


@lru_cache(maxsize=1024)
def _search(pattern: str) -> Callable[[str], object]:
    """Compiles a pattern as ECMAScript or else as Python, since pydantic copies Python patterns into schemas."""
    for flags in ("u",) if _NOT_LETTERS.search(pattern) else ("u", ""):
        with suppress(regress.RegressError):
            return regress.Regex(pattern, flags).find
    search: Callable[[str], object] = regex.compile(pattern).search
    return search


def _matches(pattern: str, text: str) -> bool:
    return _search(pattern)(text.encode(errors="replace").decode()) is not None  # regress refuses a lone surrogate


@_FORMATS.checks("regex", raises=regex.error)
def _is_pattern(value: object) -> bool:
    return not isinstance(value, str) or bool(_search(value))


def listed_names(schema: Json, instance: Json) -> list[str]:
    """Returns the names in an object that its schema lists, either directly or by a pattern."""
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", ())
    return [name for name in instance if name in known or any(_matches(one, name) for one in patterns)]


def _pattern(validator: Any, pattern: str, instance: Any, schema: Json) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _matches(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Json, instance: Any, schema: Json) -> Iterator[ValidationError]:
    for pattern, inner in patterns.items() if isinstance(instance, dict) else ():
        for name in (name for name in instance if _matches(pattern, name)):
            yield from validator.descend(instance[name], inner, path=name, schema_path=pattern)


def _of_other_names(keyword: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a keyword of jsonschema so that it sees the names that match `patternProperties` as ordinary properties."""

    def check(validator: Any, others: Any, instance: Any, schema: Json) -> Any:
        if isinstance(instance, dict) and "patternProperties" in schema:
            schema = schema | {"properties": dict.fromkeys(listed_names(schema, instance), True)}
            del schema["patternProperties"]
        return keyword(validator, others, instance, schema)

    return check


def _multiple_of(validator: Any, step: float, instance: Any, schema: Json) -> Iterator[ValidationError]:
    """Checks `multipleOf` on the decimals as they are written, since in binary 19.99 is not a multiple of 0.01."""
    if validator.is_type(instance, "number") and (
        (isinstance(instance, float) and not math.isfinite(instance)) or Fraction(str(instance)) % Fraction(str(step))
    ):
        yield ValidationError(f"{instance!r} is not a multiple of {step}")


def _or_null(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(validator: Any, value: Any, instance: Any, schema: Json) -> Any:
        return None if instance is None and schema.get("nullable") else keyword(validator, value, instance, schema)

    return check


@cache
def _corrected(draft: Any) -> Any:
    own = {"pattern": _pattern, "patternProperties": _pattern_properties, "multipleOf": _multiple_of}
    own["dependencies"] = Draft7Validator.VALIDATORS["dependencies"]  # later drafts would pass over it
    wrappers = dict.fromkeys(("additionalProperties", "unevaluatedProperties"), _of_other_names)
    wrappers |= dict.fromkeys(("type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"), _or_null)
    known = draft.VALIDATORS
    return extend(draft, own | {name: wrap(known[name]) for name, wrap in wrappers.items() if name in known})


def _draft_of(schema: Json) -> Any:
    """Returns the validator class of the draft that the schema names, or else of draft 2020-12 or 7.

    TypeScript's tools write draft 7, often without naming it, and later drafts refuse its tuples.
    """
    if isinstance(schema.get("$schema"), str):
        return validator_for(schema, Draft202012Validator)
    later = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema)
    return Draft202012Validator if later else Draft7Validator


def _unnamed(schema: Any) -> Any:
    """Removes every `$schema`, since jsonschema would switch back to its own validator on meeting one."""
    if not isinstance(schema, dict):
        return schema
    return with_subschemas({key: held for key, held in schema.items() if key != "$schema"}, _unnamed)


@lru_cache(maxsize=1024)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    return _corrected(_draft_of(schema))(_unnamed(schema), registry=Registry())  # the default registry fetches URLs


def validator_of(schema: Json) -> Any:
    """Returns the validator of a schema. Equal schemas share one validator."""
    return _validator(json.dumps(schema))


def check_schema(schema: Json) -> None:
    """Raises SchemaError unless the schema is valid."""
    draft = _draft_of(schema)
    draft.check_schema(schema, format_checker=_FORMATS)
    if "$defs" in schema:  # draft 7 does not look into them, though a `$ref` may lead there
        draft.check_schema({"definitions": schema["$defs"]}, format_checker=_FORMATS)
