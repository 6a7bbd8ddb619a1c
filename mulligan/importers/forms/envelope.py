"""Finds where a record keeps its messages, the reply to them, its system prompt and its tools."""

from dataclasses import dataclass
from typing import Any

from mulligan.core.records import Json
from mulligan.importers.files import unpacked
from mulligan.importers.forms.blocks import first, objects
from mulligan.importers.forms.messages import is_message

_MESSAGES = ("messages", "traj", "conversations", "conversation", "contents", "all_messages", "history", "items")
_SYSTEM = ("system", "system_prompt", "systemInstruction", "system_instruction", "instructions")
_SETTINGS = ("model_parameters", "modelParameters", "optional_params", "config", "toolConfig")
_REPLIES = ("response", "output", "outputs", "choices", "candidates")
READ = (*_MESSAGES, *_SYSTEM, *_SETTINGS, *_REPLIES, "request", "input", "inputs", "tools", "functions")
"""The fields of a record that are searched for the parts of a log."""


@dataclass(frozen=True)
class Envelope:
    """The parts of one log."""

    messages: list[Any]
    system: Any
    tools: list[Any] | None
    beside: list[Json]
    """The record's other fields."""


def opened(record: Any) -> Envelope:
    """Splits a record into the parts of a log, or raises ValueError if it is not a log.

    The record may be a list of messages, a request with or without its reply, or a request and a response side by side.
    """
    record = {"messages": record} if isinstance(record, list) else record
    if not isinstance(record, dict):
        raise ValueError("not a log, a BFCL task or a ParaRecover row: it is no object")
    holders = (unpacked(record.get(key)) for key in ("request", "inputs", "input"))
    request = next((one for one in holders if isinstance(one, dict) and _key_in(one)), record)
    if not (key := _key_in(request)):
        if is_message(record):
            raise ValueError('this is one message; put each conversation on a line, as {"messages": [...]}')
        has = f", only {', '.join(map(repr, list(record)[:6]))}" if record else ""
        raise ValueError(f"not a log, a BFCL task or a ParaRecover row: it has no 'messages'{has}")
    messages = unpacked(request[key])
    messages = [{"role": "user", "content": messages}] if key == "input" and isinstance(messages, str) else messages
    if not isinstance(messages, list) or not messages:
        raise ValueError(f"'{key}' is not a list of one or more messages{_hint(messages)}")
    messages = list(map(unpacked, messages[0] if len(messages) == 1 and isinstance(messages[0], list) else messages))
    given = record | request
    for settings in (unpacked(given.get(name)) for name in _SETTINGS):
        given = {**settings, **given} if isinstance(settings, dict) else given
    paired = key == "input" or request is not record
    beside = [{name: value for name, value in part.items() if name not in READ} for part in (record, request)]
    whole = _with_reply(messages, unpacked(first(record, "response", *["output", "outputs"] * paired)), record)
    return Envelope(
        whole, unpacked(first(given, *_SYSTEM)), _tools(unpacked(first(given, "tools", "functions"))), beside
    )


def _hint(messages: Any) -> str:
    if isinstance(messages, str) and messages.lstrip().startswith("["):
        return ", but text that is cut short or is no JSON; a spreadsheet cuts a cell at 32,767 characters"
    return '; from pandas, save with orient="records"' * isinstance(messages, dict)


def _key_in(holder: Json) -> str | None:
    """Returns the key under which an object holds its messages, or None.

    `input` and all but the first three of `_MESSAGES` are common words, so they count only if their value holds
    messages.
    """
    for key in (*_MESSAGES, "input"):
        value = unpacked(holder.get(key))
        answered = (
            key == "input"
            and isinstance(value, str)
            and isinstance(holder.get("output", holder.get("model")), list | str)
        )
        listed = isinstance(value, list) and any(is_message(unpacked(item)) for item in value[:1])
        if listed or answered or (key in holder and key in _MESSAGES[:3]):
            return key
    return None


def _with_reply(messages: list[Any], response: Any, record: Json) -> list[Any]:
    answered = isinstance(messages[-1], dict) and messages[-1].get("role") == "assistant"
    if response is None:  # a reply's own fields may stand beside the request's
        response = {key: record[key] for key in ("choices", "candidates") if key in record}
        bedrocks = isinstance(record.get("output"), dict) and "message" in record["output"]
        response = record["output"] if bedrocks and not answered else response
    if isinstance(response, str):
        return messages if answered or not response else [*messages, {"role": "assistant", "content": response}]
    if isinstance(response, dict) and isinstance(
        state := response.get("messages"), list
    ):  # it is a graph's whole state
        return state if len(state) > len(messages) else [*messages, *state] if state != messages else messages
    return [*messages, *_reply(response)]


def _reply(response: Any) -> list[Any]:
    response = unpacked(response.get("body", response)) if isinstance(response, dict) else response
    if not response or (isinstance(response, dict) and response.get("error")):
        return []
    if isinstance(response, list) and all(map(is_message, response)):
        return response
    if isinstance(response, dict):
        if choices := objects(unpacked(response.get("choices")), "choices"):
            return [choices[0].get("message")]
        if candidates := objects(response.get("candidates"), "candidates"):
            return (
                [{"role": "model"} | candidates[0]["content"]] if candidates[0].get("content", {}).get("parts") else []
            )
        if generations := response.get("generations"):
            return [(generations[0][0] if isinstance(generations[0], list) else generations[0])["message"]]
        if is_message(response):
            return [response]
        if isinstance(inner := first(response, "output", "message"), dict | list):
            return _reply(inner)
        if response.keys() & {"tool_calls", "content"}:
            return [{"role": "assistant"} | response]
    raise ValueError("its 'response' is no chat completion or message; a stream must be joined first")


def _tools(tools: Any) -> list[Any] | None:
    if isinstance(tools, dict) and first(tools, "functionDeclarations", "function_declarations"):
        tools = [tools]
    if isinstance(tools, dict) and all(isinstance(tool, dict) for tool in tools.values()):  # Vercel maps names to tools
        tools = [{"name": name} | tool for name, tool in tools.items()]
    if tools and not isinstance(tools, list):
        raise ValueError("'tools' is not a list")
    return [one for tool in tools for one in schemas_in(unpacked(tool))] if tools else None


def schemas_in(tool: Any) -> list[Any]:
    """Returns the schemas in one entry of a list of tools, in a format that `declared_schema` reads."""
    if not isinstance(tool, dict):
        return [tool]
    if spec := tool.get("toolSpec"):
        return [spec | {"inputSchema": spec["inputSchema"].get("json")}]
    if declared := first(tool, "functionDeclarations", "function_declarations"):
        return objects(declared, "functionDeclarations")
    # Gemini's built-in tools, such as {"googleSearch": {}}, have no schema and are left out.
    settings = tool and all(value is None or isinstance(value, dict) for value in tool.values())
    return [] if settings and not tool.keys() & {"name", "function", "type"} else [tool]
