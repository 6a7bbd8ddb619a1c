"""Formats tools and messages for a judge, one on each line.

Nothing is left out, yet it takes far fewer tokens than JSON.
"""

import json
from typing import Any

from mulligan.core.records import Json
from mulligan.models.messages import for_template


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _one_line(text: str) -> str:
    """Escapes line breaks, so that text inside a message cannot pose as another message."""
    return "\\n".join(text.splitlines())


def _fields(schema: Json) -> str:
    required, fields = schema.get("required", ()), schema["properties"].items()
    return ", ".join(f"{name}{'?' * (name not in required)}: {_type(one)}" for name, one in fields)


def _rest(schema: Json, *shown: str) -> list[str]:
    rest = {key: value for key, value in schema.items() if key not in shown}
    return [_json(rest)] if rest else []


def _type(schema: Any) -> str:
    """Formats a schema as a short type. Any keyword other than the commonest ones follows as JSON."""
    if not (isinstance(schema, dict) and isinstance(kind := schema.get("type"), str)):
        return _json(schema)
    shown = ["type", "description"]
    if kind == "object" and "properties" in schema:
        kind, shown = f"{{{_fields(schema)}}}", [*shown, "properties", "required"]
    elif kind == "array" and "items" in schema:
        kind, shown = f"[{_type(schema['items'])}]", [*shown, "items"]
    return " ".join(
        [kind, *_rest(schema, *shown), *([f"({schema['description']})"] if "description" in schema else [])]
    )


def tool_line(tool: Json) -> str:
    """Formats a tool as its signature followed by its description."""
    function, parameters = tool["function"], tool["function"]["parameters"]
    rest = _rest(parameters, "type", "properties", "required")
    return _one_line(" ".join([f"{function['name']}({_fields(parameters)})", *rest, function["description"]]).strip())


def message_line(message: Json) -> str:
    """Formats a message.

    Call ids are left out, since each result names its tool and results follow the calls' order.
    """
    if message["role"] == "tool":
        return _one_line(f"result of {message['name']}: {message['content']}")
    thought = [f"thinks {_json(message['reasoning_content'])}"] if message.get("reasoning_content") else []
    said = [_json(message["content"])] if message["content"] or "tool_calls" not in message else []
    calls = [call["function"] for call in for_template(message).get("tool_calls", ())]
    parts = [*thought, *said, *(f"calls {call['name']}({_json(call['arguments'])})" for call in calls)]
    return _one_line(f"{message['role']}: {' '.join(parts)}")
