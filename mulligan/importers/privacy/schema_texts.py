"""Visits the texts in a tool's schema that could hold a private value."""

from collections.abc import Callable
from typing import Any, Literal

Part = Literal["name", "choice", "example", "words"]
"""The role of a text in a schema: a tool's or argument's name, an allowed value, an example or a description."""
_PARTS: dict[str, Part] = {
    "name": "name",
    **dict.fromkeys(("enum", "const"), "choice"),
    **dict.fromkeys(("default", "example", "examples"), "example"),
    **dict.fromkeys(("description", "title", "$comment"), "words"),
}


def mapped_schema(schema: Any, change: Callable[[Any, Part, str], Any], argument: str = "") -> Any:
    """Returns a copy of a schema with `change(value, part, argument)` applied to each of its texts.

    `argument` is the name of the argument that the text belongs to.
    """
    if isinstance(schema, list):
        return [mapped_schema(item, change, argument) for item in schema]
    if not isinstance(schema, dict):
        return schema
    found: dict[str, Any] = {}
    for key, item in schema.items():
        if key == "properties" and isinstance(item, dict):
            found[key] = {change(name, "name", ""): mapped_schema(own, change, name) for name, own in item.items()}
        elif key in ("$defs", "definitions") and isinstance(item, dict):
            found[key] = {name: mapped_schema(own, change, name) for name, own in item.items()}
        elif key in ("enum", "examples") and isinstance(item, list):
            found[key] = [change(one, _PARTS[key], argument) for one in item]
        else:
            found[key] = change(item, _PARTS[key], argument) if key in _PARTS else mapped_schema(item, change, argument)
    return found
