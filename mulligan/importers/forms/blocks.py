"""The blocks that make up a message's content, whichever format the message came in."""

import json
from dataclasses import dataclass
from typing import Any

from mulligan.core.records import Call, Json
from mulligan.importers.files import parsed

NOT_AN_OBJECT = "(not an object)"
"""The argument name under which a call keeps its arguments when they are not a JSON object."""


@dataclass(frozen=True)
class Thought:
    """The model's reasoning, which the user did not see."""

    text: str


@dataclass(frozen=True)
class Use:
    """A call of a tool."""

    id: object
    call: Call


@dataclass(frozen=True)
class Answer:
    """A tool's result."""

    id: object
    name: object
    content: Any
    """The result's content: text, any JSON value, or a tuple of blocks."""
    failed: bool | None = None
    """Whether the log marks the result as a failure. It is None if the log does not say."""
    other_ids: tuple[object, ...] = ()
    """Values that may be the id of the result's call, found under keys that no known format uses for that id."""
    details: Any = None
    """The `structuredContent` that MCP sends beside the content."""


@dataclass(frozen=True)
class NoText:
    """A part that is not text, such as an image.

    `shown` is false for a part that the model did not see as content, such as encrypted reasoning.
    """

    kind: str
    shown: bool = True
    label: str = ""
    """The text that replaces the part. If it is empty, the part's kind in brackets is used."""


class TurnBreak:
    """The end of one of the model's turns, inside a message that holds several."""


Block = str | Thought | Use | Answer | NoText | TurnBreak


def use(id_: object, name: Any, arguments: Any) -> Use:
    """Builds the block for a logged call, whose arguments may be JSON text. Raises ValueError if it has no name."""
    if not isinstance(name, str) or not name:
        raise ValueError("a tool call has no name")
    try:
        value = parsed(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except json.JSONDecodeError:
        value = arguments
    given = {} if value is None else value if isinstance(value, dict) else {NOT_AN_OBJECT: value}
    return Use(id_, Call(name=name, arguments=given))


def first(holder: Json, *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def objects(value: Any, name: str) -> list[Json]:
    """Returns a field's list of objects, which is empty for an empty value. Raises ValueError for anything else."""
    if value and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise ValueError(f"'{name}' is not a list of objects")
    return value or []


def details_in(result: Json) -> Any:
    return first(result, "structuredContent", "structured_content")


def flag_in(result: Json) -> bool | None:
    """Returns True if a result is marked as a failure, False if it is marked as a success, and otherwise None."""
    if isinstance(flag := first(result, "is_error", "isError"), bool):
        return flag
    if result.get("error") or result.get("error") is False:
        return bool(result["error"])
    status = result.get("status")
    return {"error": True, "failed": True, "success": False}.get(status.lower()) if isinstance(status, str) else None
