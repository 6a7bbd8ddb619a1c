"""Converts MCP results and errors to what a text-only model is shown, whether they come from a server or a log."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.records import Json
from mulligan.importers.files import literal


def text_of_part(part: Json) -> str:
    """Returns the text of one part. Media and links are named in brackets, with a hash that tells their bytes apart."""
    held = part.get("resource", part)
    if held.get("text") is not None:
        return str(held["text"])
    data = held.get("data") or held.get("blob")
    known = [*map(held.get, ("name", "uri", "mimeType", "description")), data and f"#{digest(data)}"]
    return f"[{' '.join([part['type'], *map(str, filter(None, known))])}]"


def value_of_result(texts: list[str], structured: Any) -> Any:
    """Combines a result's text parts and its `structuredContent` into one JSON value.

    Any text that `structuredContent` does not already hold is added beside its fields, under the key `text`.
    """
    if structured is None:
        return _one_value(texts)
    value, read = _unwrapped(structured), list(map(_read, texts))
    if value in (texts, read) or [value] == read:  # the usual case, which skips a search that is slow on long lists
        return value
    held = list(_nested(structured))
    if not (more := [text for text in texts if text.strip() and text not in held and _read(text) not in held]):
        return value
    fields, key = value if isinstance(value, dict) else {"result": value}, "text"
    while key in fields:
        key = f"_{key}"
    return fields | {key: _one_value(more)}


def with_details(text: str, details: Any) -> str:
    """Returns a text with its `structuredContent` or `data` on the next line, unless that only repeats the text."""
    if details in (None, "", {}, []) or any(one in (text, _read(text)) for one in (details, _unwrapped(details))):
        return text
    shown = details if isinstance(details, str) else json.dumps(details, ensure_ascii=False)
    return f"{text}\n{shown}" if text else shown


def text_of_error(error: Json) -> str:
    """Returns a JSON-RPC error as text, with its code and its `data`."""
    code = f"(code {error['code']})" if error.get("code") else ""
    return with_details(f"{error['message']} {code}".strip(), error.get("data"))


def _unwrapped(structured: Any) -> Any:
    """Removes the `{"result": ...}` wrapper that MCP's Python SDK puts around a value that is not an object."""
    return structured["result"] if isinstance(structured, dict) and structured.keys() == {"result"} else structured


def _read(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return literal(text)


def _one_value(texts: list[str]) -> Any:
    """Combines text parts into one value. Several parts become a list, since that is how the Python SDK sends one."""
    values: list[Any] = list(texts)
    for at, text in enumerate(texts):
        with suppress(ValueError):
            values[at] = value if isinstance(value := json.loads(text), dict | list) else text
    return values if len(values) > 1 else next(iter(values), None)


def _nested(value: Any) -> Iterator[Any]:
    """A value, and every value inside it."""
    yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _nested(inner)
