"""Turns to chat messages, and reply text to turns. Nothing here depends on a tokenizer."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from mulligan.core.records import Call, Json, Round, Turn

NOT_RUN = "Error: {}. Nothing was run."
"""Mulligan's reply to a turn that it cannot read."""
CUT_OFF = "the reply was cut off at the token limit"
_BLOCK = re.compile(r"\s*<tool_call>\s*")
_BLOCK_END = re.compile(r"\s*</tool_call>")


def call_id(round_index: int, position: int) -> str:
    return f"call{round_index:02d}{position:03d}"  # nine letters and digits, as Mistral's template demands


def assistant_message(turn: Turn, round_index: int) -> Json:
    """A turn in OpenAI chat form."""
    message: Json = {"role": "assistant", "content": turn.text}
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    if turn.calls:
        message["tool_calls"] = [
            {
                "id": call_id(round_index, position),
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for position, call in enumerate(turn.calls)
        ]
    return message


def for_template(message: Json) -> Json:
    """Chat templates and TRL want arguments as objects: given OpenAI's strings, most encode them a second time."""
    if not message.get("tool_calls"):
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = call["function"]["arguments"]
        decoded = json.loads(arguments) if isinstance(arguments, str) else arguments
        calls.append(call | {"function": call["function"] | {"arguments": decoded}})
    return message | {"content": message.get("content") or "", "tool_calls": calls}


def hermes_block(name: str, arguments: str) -> str:
    return f'<tool_call>\n{{"name": {json.dumps(name)}, "arguments": {arguments}}}\n</tool_call>'


def read_call(name: object, arguments: object) -> Call:
    """Raises ValueError unless this is a name with a JSON object of arguments."""
    if isinstance(arguments, str):
        arguments = json.loads(arguments or "{}")
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise ValueError('a call needs a "name" and an object of "arguments"')
    require_storable([name, arguments])
    return Call(name=name, arguments=arguments)


def require_storable(value: object) -> None:
    """Python's JSON reader admits NaN and half a surrogate pair, which no JSON file can hold. Raises ValueError."""
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the rest. A template may have opened the block itself, so the closing tag is enough."""
    calls = [] if text.lstrip().startswith("<think>") else list(_call_spans(text))
    for tag in re.finditer("</think>", text):
        if not any(tag.start() in span for span in calls):  # there it is part of an argument
            return text[: tag.start()].strip().removeprefix("<think>").strip(), text[tag.end() :]
    return "", text


def _call_spans(text: str) -> Iterator[range]:
    for opening in _BLOCK.finditer(text):
        with suppress(json.JSONDecodeError):  # a draft need not be whole
            yield range(opening.end(), json.JSONDecoder().raw_decode(text, opening.end())[1])


def parse_reply(text: str, *, cut_off: bool = False) -> Turn:
    """Read a reply whose calls are Hermes blocks. One bad block makes the whole turn malformed, and none runs."""
    reasoning, body = split_reasoning(text)
    try:
        if cut_off:
            raise ValueError(CUT_OFF)
        prose, calls = _split_blocks(body)
    except ValueError as error:
        return Turn(text=body.strip(), reasoning=reasoning, malformed=str(error))
    return Turn(text=prose, reasoning=reasoning, calls=tuple(calls))


def _split_blocks(body: str) -> tuple[str, list[Call]]:
    prose, calls, position = [], [], 0
    while opening := _BLOCK.search(body, position):
        prose.append(body[position : opening.start()].strip())
        try:
            value, end = json.JSONDecoder().raw_decode(body, opening.end())
        except json.JSONDecodeError as error:
            raise ValueError("a tool call is not valid JSON") from error
        closing = _BLOCK_END.match(body, end)
        if not closing or not isinstance(value, dict):
            raise ValueError("a tool call must be one JSON object, closed with </tool_call>")
        calls.append(read_call(value.get("name"), value.get("arguments")))
        position = closing.end()
    text = "\n".join(filter(None, [*prose, body[position:].strip()]))
    if "</tool_call>" in text or re.match(r'(```\w*\s*)?\[?\s*\{\s*"name"\s*:', text):
        raise ValueError("a tool call must open with <tool_call>")
    return text, calls


def json_object(text: str) -> Json:
    """The JSON object in a reply, which may be fenced or follow a preamble. Raises ValueError."""
    if "{" not in text:
        raise ValueError("the reply holds no JSON object")
    try:
        value: Json = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except json.JSONDecodeError as error:
        raise ValueError(f"the reply is not valid JSON ({error.msg})") from error
    require_storable(value)
    return value


def tool_messages(turn: Turn, index: int, texts: Sequence[str]) -> list[Json]:
    return [
        {"role": "tool", "tool_call_id": call_id(index, position), "name": call.name, "content": text}
        for position, (call, text) in enumerate(zip(turn.calls, texts, strict=True))
    ]


def _results(round_: Round, index: int) -> list[Json]:
    return tool_messages(round_.turn, index, [result.text for result in round_.results])


def round_messages(
    rounds: Sequence[Round], first: int = 0, results: Callable[[Round, int], list[Json]] = _results
) -> list[Json]:
    """The messages of some rounds. `first` is the number of the first one's turn, from which call ids are made."""
    messages = []
    for index, round_ in enumerate(rounds, first):
        messages.append(assistant_message(round_.turn, index))
        if round_.action.problem:
            error = NOT_RUN.format(round_.action.problem)
            replies = tool_messages(round_.turn, index, [error] * len(round_.turn.calls))
            messages += replies or [{"role": "user", "content": error}]
        elif not round_.action.ending:
            messages += results(round_, index)
        messages += round_.user.messages if round_.user else ()
    return messages
