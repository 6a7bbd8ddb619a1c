"""Converts the parts of a message's content to blocks. A part is recognised by its type, or else by its key."""

import json
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from mulligan.core.records import Json
from mulligan.importers.files import unpacked
from mulligan.importers.forms.blocks import (
    Answer,
    Block,
    NoText,
    Thought,
    TurnBreak,
    details_in,
    first,
    flag_in,
    objects,
    use,
)
from mulligan.importers.forms.mcp import text_of_part

_Reader = Callable[[Json], list[Block]]


def _words(part: Json, *keys: str) -> str:
    value = first(part, *keys)
    if isinstance(value, list):
        return "\n".join(item if isinstance(item, str) else _words(item, "text") for item in value)
    if not isinstance(value, str):
        raise ValueError(f"a part of the type '{part.get('type')}' has no text")
    return value


def _text(part: Json) -> list[Block]:
    return [_words(part, "text", "content", "value", "refusal")]


def _reasoning(part: Json) -> list[Block]:
    keys = ["summary"] if part.get("redacted") else ["thinking", "reasoning", "text", "content", "value", "summary"]
    filled = [key for key in keys if part.get(key)]
    return [Thought(_words(part, *filled))] if filled else [NoText("encrypted reasoning", shown=False)]


def _use(part: Json) -> list[Block]:
    if "name" not in part and isinstance(inner := unpacked(part.get("value")), dict):  # LLaMA-Factory
        part = inner
    id_, name = first(part, "call_id", "toolCallId", "id"), first(part, "name", "toolName")
    called = use(id_, name, first(part, "input", "arguments", "args"))
    if "result" not in part:
        return [called]
    return [called, Answer(id_, name, part.get("error") or part["result"], flag_in(part))]  # a provider ran it


def _result(part: Json) -> list[Block]:
    content = first(part, "content", "response", "result", "output", "value")
    refused = isinstance(content, dict) and str(content.get("type")).endswith("_error")
    id_ = first(part, "tool_use_id", "tool_call_id", "id")
    return [Answer(id_, part.get("name"), content, refused or flag_in(part), details=details_in(part))]


def _vercel_result(part: Json) -> list[Block]:
    output, failed = first(part, "output", "result", "error"), flag_in(part)
    if (
        isinstance(output, dict)
        and output.keys() <= {"type", "value", "reason", "providerOptions"}
        and "output" in part
    ):
        failed = output.get("type") in ("error-text", "error-json", "execution-denied") or failed
        output = first(output, "value", "reason", "type") if output.get("type") != "json" else output.get("value")
    return [Answer(part.get("toolCallId"), part.get("toolName"), output, failed)]


def _vercel_tool(part: Json) -> list[Block]:
    """Converts a tool part of a Vercel UI message, which holds both a call and its outcome."""
    id_, name = part.get("toolCallId"), part.get("toolName") or part["type"].removeprefix("tool-")
    called, state = use(id_, name, first(part, "input", "args", "rawInput")), part.get("state")
    if state in ("output-error", "output-denied"):
        return [called, Answer(id_, name, part.get("errorText") or "Tool call execution denied.", True)]
    finished = state in ("output-available", "result")
    return [called, *([Answer(id_, name, first(part, "output", "result"))] if finished else [])]


def _media(part: Json) -> list[Block]:
    is_mcps = part["type"].startswith("resource") or part.keys() >= {"data", "mimeType"}
    return [NoText(part["type"], label=text_of_part(part) if is_mcps else "")]


def _unshown(part: Json) -> list[Block]:
    return [NoText(part["type"], shown=False)]


def _resource(part: Json) -> list[Block]:
    return [part["resource"]["text"]] if "text" in part["resource"] else _media(part)


_BY_TYPE: list[tuple[str, str, _Reader]] = [
    ("", "text input_text output_text refusal", _text),
    ("", "reasoning reasoning_text redacted_thinking redacted-reasoning", _reasoning),
    ("", "image input_image image_url audio input_audio output_audio audio_url video video_url", _media),
    ("", "file input_file document media blob binary uri image-* audio-url video-url document-url file-*", _media),
    ("", "resource", _resource),
    ("", "resource_link", _media),
    ("anthropic", "thinking", _reasoning),
    ("anthropic", "tool_use mcp_tool_use server_tool_use", _use),
    ("anthropic", "tool_result *_tool_result", _result),
    ("", "tool_call server_tool_call invalid_tool_call function_call", _use),
    ("opentelemetry", "tool_call_response server_tool_call_response tool_response", _result),
    ("vercel", "tool-call", _use),
    ("vercel", "tool-result tool-error", _vercel_result),
    ("vercel", "tool-invocation", lambda part: _vercel_tool(part["toolInvocation"])),
    ("vercel", "source source-* data-* tool-approval-*", _unshown),
    ("vercel", "dynamic-tool tool-*", _vercel_tool),
    ("vercel", "step-start", lambda part: [TurnBreak()]),
]
"""The readers of typed parts. Each row has the format's name (empty if several formats share the types), the types, and
their reader. The first match is used."""


def _bedrock_result(result: Json) -> list[Block]:
    content = [block for part in objects(result.get("content"), "content") for block in blocks_of(part)[1]]
    return [Answer(result.get("toolUseId"), None, tuple(content), flag_in(result))]


def _bedrock_reasoning(held: Json) -> list[Block]:
    return _reasoning(held.get("reasoningText") or {})


def _gemini_result(result: Json) -> list[Block]:
    return [Answer(result.get("id"), result.get("name"), result.get("response"))]


_BY_KEY: dict[str, tuple[str, Callable[[Any], list[Block]]]] = {
    "tooluse": ("bedrock", lambda call: [use(call.get("toolUseId"), call.get("name"), call.get("input"))]),
    "toolresult": ("bedrock", _bedrock_result),
    "reasoningcontent": ("bedrock", _bedrock_reasoning),
    "citationscontent": ("bedrock", lambda held: [_words(held, "content")]),
    "guardcontent": ("bedrock", lambda held: [_words(held["text"], "text")]),
    "json": ("bedrock", lambda value: [json.dumps(value, ensure_ascii=False)]),
    "functioncall": ("gemini", lambda call: [use(call.get("id"), call.get("name"), call.get("args"))]),
    "functionresponse": ("gemini", _gemini_result),
    "executablecode": ("gemini", lambda code: [use(None, "code_execution", {"code": code.get("code")})]),
    "codeexecutionresult": (
        "gemini",
        lambda ran: [Answer(None, "code_execution", ran.get("output"), ran.get("outcome") != "OUTCOME_OK")],
    ),
}
"""The readers of parts that have no type. Keys are in lower case and without underscores, since Gemini's SDK and its
API spell them differently."""
_MEDIA_KEYS = {"image", "document", "video", "audio", "inlinedata", "filedata"}
_MARKS = {"cachepoint", "thoughtsignature"}


def _by_type(kind: str) -> tuple[str, _Reader] | None:
    fitting = (row for row in _BY_TYPE if any(fnmatchcase(kind, one) for one in row[1].split()))
    return next(((form, read) for form, _, read in fitting), None)


def is_typed_part(part: Any) -> bool:
    """Whether a value is a content part, and not data with a `type` of its own, such as a file that a tool lists."""
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("text", "input_text", "output_text"):
        return isinstance(first(part, "text", "value", "content"), str)
    if kind == "resource_link":
        return "uri" in part
    payload = {"source", "data", "image", "image_url", "file_id", "file_data", "resource", "tool_use_id", "input"}
    return isinstance(kind, str) and bool(_by_type(kind)) and not payload.isdisjoint(part)


def blocks_of(part: Any) -> tuple[str, list[Block]]:
    """Returns the name of a part's format, which may be empty, and its blocks.

    Raises ValueError for an unknown part.
    """
    if isinstance(part, Block | None):
        return "", [] if part is None else [part]
    if not isinstance(part, dict):
        raise ValueError("a part of its content is neither text nor an object")
    if isinstance(kind := part.get("type"), str):
        if not (found := _by_type(kind)):
            raise ValueError(f"it has a part of the unknown type '{kind}'")
        return found[0], found[1](part)
    held = {key.replace("_", "").lower(): value for key, value in part.items() if value is not None}
    if key := next((key for key in _BY_KEY if key in held), None):
        return _BY_KEY[key][0], _BY_KEY[key][1](held[key])
    if isinstance(text := held.get("text"), str):
        return "", [Thought(text) if held.get("thought") else text]
    if media := held.keys() & _MEDIA_KEYS:
        return "", [NoText(min(media))]
    if held.keys() <= _MARKS:
        return "", []
    raise ValueError(f"it has a part of an unknown kind, with the keys {', '.join(map(repr, list(part)[:6]))}")
