"""Compares states, replies and calls, and finds the values that a text holds."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from mulligan.core.mentions import WORD, lone_letters, pieces
from mulligan.importers.files import unpacked

_WHOLE = re.compile(r"^(\d+)\.0+$")
_BARE = frozenset({"true", "false", "none"})


def as_json(value: Any, **options: Any) -> str:
    """Serializes a value as JSON. Raises ValueError or TypeError for a value that JSON cannot hold."""

    def plain(other: Any) -> Any:
        return sorted(other, key=repr) if isinstance(other, set | frozenset) else to_jsonable_python(other)

    return json.dumps(value, default=plain, ensure_ascii=False, **options)


def _number(text: str | float) -> float | int:
    """Rounds a number for comparison, so that 5.0 equals 5 and the order of a sum does not matter."""
    value = float(f"{float(text):.13g}")
    return int(value) if value.is_integer() else value


def comparable(value: Any, ignore: Collection[str]) -> Any:
    """Returns the value as plain JSON data without the ignored fields, in which equal values are written alike."""
    hook = (lambda fields: {name: item for name, item in fields.items() if name not in ignore}) if ignore else None
    return json.loads(as_json(value), parse_float=_number, object_hook=hook)


def canonical(value: Any, ignore: Collection[str] = ()) -> str:
    return as_json(comparable(value, ignore), sort_keys=True)


def in_any_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: in_any_order(item) for name, item in value.items()}
    if isinstance(value, list):
        return sorted(map(in_any_order, value), key=lambda item: as_json(item, sort_keys=True))
    return value


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def is_options(value: Any) -> bool:
    """Returns whether the value maps several options to an amount each, so that a later call takes one of its keys."""
    return isinstance(value, dict) and len(value) > 1 and all(type(item) in (int, float) for item in value.values())


def fields(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each leaf value with the name of its field or list. A key that is an id counts as a value too."""
    if isinstance(value, dict):
        options = name and is_options(value)
        for key, item in value.items():
            if options or (has_digit(key) and (not key.isidentifier() or isinstance(item, dict | list))):
                yield name, key
            yield from fields(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, name)
    elif value is not None:
        yield name, value


@lru_cache(maxsize=2**16, typed=True)
def words_of_value(value: str | float) -> tuple[str, ...]:
    """Returns the words, numbers and ids in one leaf value, in lower case."""
    text = str(_number(value) if isinstance(value, float) else value).casefold()
    if text.isascii():
        return tuple(_WHOLE.sub(r"\1", word) for word in WORD.findall(text))
    found = WORD.findall(unicodedata.normalize("NFKC", text.replace("i\u0307", "i")))
    return tuple(_WHOLE.sub(r"\1", piece) for word in found for piece in pieces(word))


def words(value: Any) -> list[str]:
    """Returns the words, numbers and ids in a text, or in the values of a JSON document."""
    return [word for _, item in fields(value) for word in words_of_value(item)]


def is_small_number(word: str) -> bool:
    """Returns whether the word is a number of up to three digits, which turns up in many places by chance."""
    return len(word) <= 3 and word.isdigit()


@lru_cache(maxsize=8192)
def fields_in(text: str) -> tuple[tuple[str, Any], ...]:
    return tuple(fields(unpacked(text)))


@lru_cache(maxsize=8192)
def words_in(text: str) -> frozenset[str]:
    found = frozenset(word for _, value in fields_in(text) for word in words_of_value(value))
    return found if all(map(str.isascii, found)) else found | lone_letters(found)


@lru_cache(maxsize=8192)
def facts_in(text: str) -> frozenset[str]:
    """Returns a reply's facts: its words, and each small number also with its field, as in `amount=45`."""
    named = ((name, word) for name, value in fields_in(text) for word in words_of_value(value))
    return words_in(text) | {f"{name}={word}" for name, word in named if is_small_number(word)}


def word_of(fact: str) -> str:
    return fact.rpartition("=")[2]


def says_something(text: str) -> bool:
    """Returns whether a reply has any content beyond `true`, `false` or `none`, which any tool could give."""
    return not words_in(text) <= _BARE


def counterparts(old: Any, new: Any) -> dict[str, Any]:
    """Maps the canonical form of each part of `old` to what `new` has in its place, where the two differ."""
    found = {} if old == new else {canonical(old): new}
    if is_options(old) and is_options(new):
        found[canonical(max(old, key=old.get))] = max(new, key=new.get)
    if found and isinstance(old, dict) and isinstance(new, dict):
        found |= {k: v for name in old if name in new for k, v in counterparts(old[name], new[name]).items()}
    elif found and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        found |= {k: v for pair in zip(old, new, strict=True) for k, v in counterparts(*pair).items()}
    return found


def substituted(value: Any, counterpart: dict[str, Any], only: Collection[str]) -> Any:
    """Returns a call's arguments with each value that holds a word of `only` replaced by its counterpart."""
    if canonical(value) in counterpart and any(word in only for word in words(value)):
        return counterpart[canonical(value)]
    if isinstance(value, dict):
        return {name: substituted(item, counterpart, only) for name, item in value.items()}
    return [substituted(item, counterpart, only) for item in value] if isinstance(value, list) else value
