"""Comparing states, replies and calls, and finding which values a text holds."""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from mulligan.core.mentions import WORD
from mulligan.importers.files import unpacked


def as_json(value: Any, **options: Any) -> str:
    """Raises ValueError or TypeError for what JSON cannot hold."""

    def plain(other: Any) -> Any:
        return sorted(other, key=repr) if isinstance(other, set | frozenset) else to_jsonable_python(other)

    return json.dumps(value, default=plain, ensure_ascii=False, **options)


def _number(text: str) -> float | int:
    """5.0 is 5, and two sums of the same amounts in another order are equal."""
    value = float(f"{float(text):.13g}")
    return int(value) if value.is_integer() else value


def comparable(value: Any, ignore: Collection[str]) -> Any:
    """Plain JSON without the ignored fields, in which equal things are written alike."""
    hook = (lambda fields: {name: item for name, item in fields.items() if name not in ignore}) if ignore else None
    return json.loads(as_json(value), parse_float=_number, object_hook=hook)


def canonical(value: Any, ignore: Collection[str]) -> str:
    return as_json(comparable(value, ignore), sort_keys=True)


def in_any_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: in_any_order(item) for name, item in value.items()}
    if isinstance(value, list):
        return sorted(map(in_any_order, value), key=lambda item: as_json(item, sort_keys=True))
    return value


def first_difference(one: Any, other: Any, path: str = "") -> str | None:
    """Where two comparable values differ, and how."""
    if isinstance(one, dict) and isinstance(other, dict):
        parts = [(f"{path}.{name}".lstrip("."), one.get(name), other.get(name)) for name in one | other]
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        parts = [(f"{path}[{index}]", *pair) for index, pair in enumerate(zip(one, other, strict=True))]
    else:
        return None if one == other else f"{path or 'it'} was {as_json(one)[:80]}, then {as_json(other)[:80]}"
    return next(filter(None, (first_difference(a, b, where) for where, a, b in parts)), None)


def fields(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value, with the name of the field or list that it is in. A key that is an id is a value too."""
    if isinstance(value, dict):
        for key, item in value.items():
            if any(map(str.isdigit, key)) and isinstance(item, dict | list):
                yield name, key
            yield from fields(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, name)
    elif value is not None:
        yield name, value


def words(value: Any) -> list[str]:
    """The words, numbers and ids in a text, or in the values of some JSON."""
    found = (word for _, item in fields(comparable(value, ())) for word in WORD.findall(str(item)))
    return [re.sub(r"^(\d+)\.0+$", r"\1", word) for word in found]


@lru_cache(maxsize=8192)
def words_in(text: str) -> frozenset[str]:
    return frozenset(words(unpacked(text)))
