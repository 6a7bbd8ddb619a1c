"""Converts each framework's messages to OpenAI's format.

A converted message that has `joins` belongs to the same turn as the assistant message before it.
"""

from collections.abc import Callable
from typing import Any

from mulligan.core.records import Json
from mulligan.importers.files import unpacked
from mulligan.importers.forms import tags
from mulligan.importers.forms.blocks import Answer, Block, NoText, first, flag_in, objects, use

_LANGCHAIN = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}
_SHAREGPT = {"human": "user", "gpt": "assistant", "function_call": "tool_call", "observation": "tool"}
_FAILED_OUTCOMES = ("failed", "denied", "interrupted", "retried")


def _item_type(message: Json) -> str:
    """Returns a message's type if it is an item of the Responses API, and otherwise an empty text."""
    kind = str(message.get("type"))
    known = kind in ("message", "reasoning", "mcp_list_tools") or kind.endswith(
        ("_call", "_call_output", "_call_result")
    )
    return kind if known and ("role" in message) == (kind == "message") else ""


def _responses(item: Json) -> list[Json]:
    kind, id_ = item["type"], first(item, "call_id", "callId", "id")
    if kind == "mcp_list_tools":
        return [{"declares": item.get("tools")}]
    if kind == "reasoning":
        return [{"role": "assistant", "content": [item], "joins": True}]
    if not kind.endswith("_call"):
        output = item.get("output")
        output = [output] if isinstance(output, dict) and output.get("type") == "text" else output
        return [{"role": "tool", "content": [Answer(id_, item.get("name"), output, flag_in(item))]}]
    name = item.get("name") or kind.removesuffix("_call")
    own = {key: item[key] for key in ("input", "queries", "code", "operation") if item.get(key) is not None}
    blocks: list[Block] = [use(id_, name, first(item, "arguments", "action") or own)]
    if (result := first(item, "error", "output", "results", "outputs")) is not None:  # the provider ran it
        blocks.append(Answer(id_, name, result, flag_in(item)))
    # What the model says after a provider's own tool is a turn of its own, even if the result is not in the log.
    return [
        {
            "role": "assistant",
            "content": blocks,
            "joins": True,
            "closes": not first(item, "call_id", "callId") and kind != "function_call",
        }
    ]


def _langchain_role(message: Json) -> str | None:
    kind = message["id"][-1] if message.get("lc") else message.get("type")
    return _LANGCHAIN.get(str(kind).lower().removesuffix("chunk").removesuffix("message"))


def _langchain(message: Json) -> list[Json]:
    held = first(message, "kwargs", "data") or message
    calls = [*objects(held.get("tool_calls"), "tool_calls"), *objects(held.get("invalid_tool_calls"), "tool_calls")]
    return [held | {"role": _langchain_role(message), "tool_calls": calls}]


def _pydantic_part(part: Json) -> Json:
    kind, content = part["part_kind"].removeprefix("builtin-"), part.get("content")
    id_, name = part.get("tool_call_id"), part.get("tool_name")
    if kind == "tool-call":
        return {"role": "assistant", "content": [use(id_, name, part.get("args"))], "joins": True}
    if kind == "tool-return" or (kind == "retry-prompt" and name):
        failed = kind == "retry-prompt" or part.get("outcome") in _FAILED_OUTCOMES
        return {"role": "tool", "content": [Answer(id_, name, content, failed or None)]}
    if kind in ("text", "thinking", "file"):
        blocks = (
            [NoText(kind)] if kind == "file" else [{"type": kind.replace("thinking", "reasoning"), "content": content}]
        )
        return {"role": "assistant", "content": blocks, "joins": True}
    if kind not in ("system-prompt", "user-prompt", "retry-prompt"):
        raise ValueError(f"it has a part of the unknown kind '{kind}'")
    items = content if isinstance(content, list) and kind == "user-prompt" else [str(content)]
    shown = [item if isinstance(item, str) else {"type": item.get("kind")} for item in items]
    return {"role": "system" if kind == "system-prompt" else "user", "content": shown}


def _pydantic_ai(message: Json) -> list[Json]:
    """Converts a pydantic-ai message. Every request repeats the instructions, which are kept once, at the start."""
    parts = [_pydantic_part(part) for part in objects(message["parts"], "parts")]
    return [{"instructions": message.get("instructions")}, *parts]


def _sharegpt(message: Json) -> list[Json]:
    role = _SHAREGPT.get(message["from"], message["from"])
    own = {"role": role, "content": message.get("value"), "may_hold_several": role == "tool"}
    return _swift(message | own) if role == "tool_call" else [message | own]


def _swift(message: Json) -> list[Json]:
    if message["role"] == "tool_response":
        return [message | {"role": "tool"}]
    content = message["content"]
    tagged = isinstance(content, str) and ("<tool_call>" in content or "</think>" in content)
    blocks = tags.in_turn(content, has_calls=False) if tagged else [content]
    calls = [one for block in blocks if block for one in (tags.calls_in(str(block)) if _is_json(block) else [block])]
    return [message | {"role": "assistant", "content": calls, "joins": True}]


def _is_json(block: Any) -> bool:
    return isinstance(block, str) and block.lstrip()[:1] in "[{"


def _with_parts(message: Json) -> list[Json]:
    return [message | {"role": message.get("role") or "user", "content": unpacked(message["parts"])}]


def _old_vercel(message: Json) -> list[Json]:
    calls = [{"type": "tool-invocation", "toolInvocation": one} for one in message["toolInvocations"]]
    return [message | {"content": [*calls, {"type": "step-start"}, message.get("content")]}]


def _tau2(message: Json) -> list[Json]:
    """Converts a tau2 message, leaving out the user's own tool calls and their results, which the agent never sees."""
    if "tool_messages" in message:
        return [one for one in message["tool_messages"] if one.get("requestor") != "user"]
    return (
        [{"role": "user", "content": message["content"]}]
        if message["role"] == "user" and message.get("content")
        else []
    )


def _is_tau2s(message: Json) -> bool:
    calls = message.get("tool_calls") if isinstance(message.get("tool_calls"), list) else None
    by_user = any(isinstance(one, dict) and one.get("requestor") == "user" for one in [message, *(calls or ())])
    return by_user or "tool_messages" in message


def _is_schema(message: Json) -> bool:
    """Whether a tool message is really a schema. Langfuse's LangChain handler logs each tool on offer as a message."""
    held = message.get("content") if message.get("role") == "tool" and not message.get("tool_call_id") else None
    function = held.get("function", held) if isinstance(held, dict) else None
    return isinstance(function, dict) and "name" in function and bool(function.keys() & {"parameters", "input_schema"})


DIALECTS: list[tuple[str, Callable[[Json], object], Callable[[Json], list[Json]]]] = [
    ("", lambda m: _item_type(m) == "message", lambda m: [m | {"joins": True}]),
    ("responses", _item_type, _responses),
    ("langchain", lambda m: "role" not in m and _langchain_role(m), _langchain),
    ("pydantic-ai", lambda m: m.get("kind") in ("request", "response") and "parts" in m, _pydantic_ai),
    ("sharegpt", lambda m: "from" in m and "value" in m, _sharegpt),
    ("ms-swift", lambda m: m.get("role") in ("tool_call", "tool_response", "function_call"), _swift),
    ("", lambda m: m.get("parts") is not None, _with_parts),
    ("vercel", lambda m: m.get("toolInvocations"), _old_vercel),
    ("tau2", _is_tau2s, _tau2),
    ("langfuse", _is_schema, lambda m: [{"declares": [m["content"]]}]),
    ("mini-swe-agent", lambda m: m.get("role") == "exit", lambda m: []),
]
"""The known formats of messages. Each has a name, a test for a message in it, and a reader. The first match is used."""


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or any(fits(value) for _, fits, _ in DIALECTS))


def as_openai(message: Any) -> tuple[str, list[Json]]:
    """Returns the name of a message's format, which may be empty, and the OpenAI-style messages that it converts to."""
    if not is_message(message):
        keys = f", but with {', '.join(map(repr, list(message)[:6]))}" if isinstance(message, dict) and message else ""
        kind = f" (its type is {message['type']!r})" if keys and "type" in message else ""
        raise ValueError(f"it is not an object with a 'role'{keys}{kind}")
    return next(((name, read(message)) for name, fits, read in DIALECTS if fits(message)), ("", [message]))
