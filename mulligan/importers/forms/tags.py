"""Reads the calls, results, schemas and reasoning that a log keeps as tags in its text, as Hermes and Qwen do."""

import json
import re
from contextlib import suppress
from typing import Any

from mulligan.importers.files import literal
from mulligan.importers.forms.blocks import Answer, Block, Thought, Use, first, use
from mulligan.models.messages import split_reasoning

_TOOLS = re.compile(r"<tools>\s*([\[{].*?)\s*</tools>", re.DOTALL)
_QWENS_SECTION = re.compile(r"# Tools\n\nYou may call one or more functions.*</tool_call>", re.DOTALL)
_OTHER_CALLS = re.compile(
    r"^\s*(```mswea_bash_command|<function=|<function_calls>|<functioncall>"
    r"|\[TOOL_CALLS\]|<\|python_tag\|>|Action Input:)",
    re.MULTILINE,
)


def calls_in(text: str) -> list[Use]:
    """Returns the calls in a text that is a JSON object with a name and arguments, or a list of such objects."""
    value = literal(text.strip())
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(call, dict) for call in listed):
        raise ValueError("a tool call in its text is not a JSON object with a name")
    return [use(call.get("id"), call.get("name"), first(call, "arguments", "parameters", "args")) for call in listed]


def in_turn(text: str, has_calls: bool) -> list[Block]:
    """Splits an assistant's text into blocks. If the message `has_calls` of its own, call tags stay plain text."""
    reasoning, rest = split_reasoning(text)
    blocks: list[Block] = [Thought(reasoning)] if reasoning else []
    if has_calls or not re.search(r"<tool_call>\s*[{<\[]", rest):
        if not has_calls and (other := _OTHER_CALLS.search(rest)):
            raise ValueError(f"its calls are text in a form that is not known, which opens with {other[1]}")
        return [*blocks, rest if rest == text else rest.strip()]
    for index, piece in enumerate(re.split(r"<tool_call>(.*?)(?:</tool_call>|\Z)", rest, flags=re.DOTALL)):
        blocks += calls_in(piece) if index % 2 else [piece.strip()]
    return blocks


def in_reply(text: str) -> list[Block]:
    """Splits a user's or a tool's text that starts with `<tool_response>` into blocks."""
    blocks: list[Block] = []
    for index, piece in enumerate(re.split(r"<tool_response>(.*?)</tool_response>", text, flags=re.DOTALL)):
        held = literal(piece.strip()) if index % 2 else None
        if isinstance(held, dict) and held.keys() == {"name", "content"}:
            blocks.append(Answer(None, held["name"], held["content"]))
        elif index % 2 or piece.strip():
            blocks.append(Answer(None, None, piece.strip()) if index % 2 else piece.strip())
    return blocks


def in_system_prompt(text: str) -> tuple[str, list[Any]]:
    """Splits a system prompt into its text and its list of tools, which a chat template will write again."""
    if not (found := _TOOLS.search(text)):
        return text, []
    tools = literal(found[1])
    if isinstance(tools, str):
        with suppress(json.JSONDecodeError):
            tools = [json.loads(line) for line in found[1].split("\n") if line.strip()]
    if isinstance(tools, str):
        raise ValueError("the list in its <tools> is not JSON")
    section = _QWENS_SECTION.search(text) or found
    return (text[: section.start()] + text[section.end() :]).strip(), tools if isinstance(tools, list) else [tools]
