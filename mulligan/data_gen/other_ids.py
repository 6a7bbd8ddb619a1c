"""This module finds the ids among a task's values, and makes other ids of the same shape for a renamed copy.

A new id keeps the old one's type, and still fits the schema. A value that may not be an id is left alone, so amounts,
dates, counts and zip codes never change.
"""

import json
import random
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from mulligan.core.records import Json
from mulligan.core.validators import validator_of
from mulligan.data_gen.other_names import words_in_name
from mulligan.data_gen.renaming import TOKEN, replaced, subschemas

Field = tuple[str, Any]
"""A field is a name and the plain value that it holds."""

_ID_WORDS = frozenset({"id", "ids", "uuid", "guid", "ref", "refs"})
_CODE = re.compile(r"[A-Z]{1,3}-?[0-9]{2,}")
_NO_ID = re.compile(r"(?<!\d)(?:19|20)\d\d(?:[01]\d[0-3]\d(?:\d{6})?)?(?!\d)|\.|^[\d-]+-\d+$")
"""This matches values that only look like ids: dates, versions, file names and phone numbers."""
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_AMOUNT = re.compile(r"[$€£¥] ?(\d+)|\b(\d{1,3}(?:,\d{3})+)\b")
_BOUNDS = ("pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SHORTEST_NUMBER = 5
"""A number needs this many digits to be an id. Shorter ones turn up by chance as amounts, counts or years."""
_UNIQUE_NUMBER = 8
"""A number with this many digits is taken to mean the same thing wherever it turns up."""


def _core(value: Any) -> str:
    """Returns a value without its leading `#`, which a user may leave out, or an empty string if it cannot be an id."""
    text = str(value).removeprefix("#") if type(value) in (str, int) else ""
    if len(text) > 64 or not TOKEN.fullmatch(text) or (_NO_ID.search(text) and not _UUID.fullmatch(text)):
        return ""
    is_long = len(text) >= _SHORTEST_NUMBER if text.isdigit() else len(re.findall(r"\d", text)) > 1
    return text if is_long else ""


def _names_id(field: str, core: str) -> bool:
    last = "".join(words_in_name(field)[-1:])
    return last in _ID_WORDS or (last == "token" and not core.isdigit())


def ids_among(sent: Sequence[Field], shown: Sequence[Field], tools: Sequence[Json]) -> set[str]:
    """Returns the ids among the arguments that were `sent` and the results that were `shown`.

    A value is an id if its field's name says so. A value with a letter in it is also an id if its argument's
    description says so, or if it is a code like `F482` that a result shows and a call takes.
    """
    described = {
        name
        for tool in tools
        for schema in subschemas(tool["function"]["parameters"])
        for name, one in schema.get("properties", {}).items()
        if isinstance(one, dict) and re.match(r"(?:\S+ ){0,2}(?:ids?|IDs?)\b", str(one.get("description")))
    }
    cores = [(name, core) for name, value in (*sent, *shown) if (core := _core(value))]
    linked = {_core(value) for _, value in sent} & {_core(value) for _, value in shown}
    ids = {core for name, core in cores if _names_id(name, core) or (name in described and not core.isdigit())}
    ids |= set(filter(_CODE.fullmatch, linked))
    amounts = {core for name, core in cores if core.isdigit() and not _names_id(name, core)}
    return ids - {core for core in amounts if len(core) < _UNIQUE_NUMBER}


def _changing(core: str) -> str:
    """Returns the digits of an id that a copy changes. In a UUID only the first group changes, so its version stays."""
    return re.sub(r"\D", "", core[:8] if _UUID.fullmatch(core) else core)


def _other_digits(numbers: Collection[str], rng: random.Random, first: bool = True) -> dict[str, str]:
    """Maps each string of digits to another of the same length, keeping their order and their common prefixes.

    So the latest order still has the highest id, and an id that lacks its last digit still does.
    """
    rests = defaultdict[str, set[str]](set)
    for number in filter(None, numbers):
        rests[number[0]].add(number[1:])
    if len(numbers) == 1 and not first:
        return {number: "".join(rng.choices("0123456789", k=len(number))) for number in numbers}
    zero = ["0"] if first and "0" in rests else []
    heads = zero + sorted(rng.sample("123456789" if first else "0123456789", len(rests) - len(zero)))
    return {"": ""} | {
        old + rest: new + other
        for old, new in zip(sorted(rests), heads, strict=True)
        for rest, other in _other_digits(rests[old], rng, first=False).items()
    }


def _with_digits(core: str, digits: Iterable[str]) -> str:
    left = iter(digits)
    return re.sub(r"\d", lambda found: next(left, found[0]), core)


def _spelt_otherwise(ids: set[str], tokens: Collection[str], text: str) -> set[str]:
    """Returns the ids that a text refers to by digits alone, as in "order 482" or "the card ending in 3456"."""
    blank = dict.fromkeys(ids, "")
    loose = {run for token in tokens if not token.isalpha() for run in re.findall(r"\d+", replaced(token, {}, blank))}
    loose |= {(sign or commas).replace(",", "") for sign, commas in _AMOUNT.findall(text)}
    return {core for core in ids if not loose.isdisjoint({_changing(core), _changing(core)[-4:]})}


def other_ids(
    ids: set[str], values: Sequence[Any], tools: Sequence[Json], tokens: Collection[str], text: str, rng: random.Random
) -> dict[str, str]:
    """Maps each id that can safely change to a new one. `values`, `tokens` and `text` hold the whole of the task."""
    plain = {value for value in values if type(value) in (str, int)}
    others = {str(value).removeprefix("#") for value in plain} - ids
    mistyped = {core for core in ids if core[:-1] in others} | {other[:-1] for other in others}
    ids = ids - mistyped - _spelt_otherwise(ids, tokens, text)
    digits = _other_digits({_changing(core) for core in ids}, rng)
    new = {core: _with_digits(core, digits[_changing(core)]) for core in sorted(ids)}
    new = {old: other for old, other in new.items() if other not in text}
    schemas = (schema for tool in tools for schema in subschemas(tool["function"]["parameters"]))
    bounds = {json.dumps({key: one[key] for key in _BOUNDS if key in one}) for one in schemas} - {"{}"}
    checks = [validator_of(json.loads(bound)).is_valid for bound in bounds]
    changes = ((value, type(value)(replaced(str(value), {}, new))) for value in (plain if checks else ()))
    unfit = [str(old) for old, other in changes if old != other and any(fits(old) != fits(other) for fits in checks)]
    return {old: other for old, other in new.items() if not any(old in value for value in unfit)}
