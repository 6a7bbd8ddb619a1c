"""One logged conversation, in OpenAI's or Anthropic's form, as turns whose calls each hold their own result."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from mulligan.core.records import Call, Json
from mulligan.importers.files import parsed, unpacked

NOT_AN_OBJECT = "(not an object)"
"""The name under which a call keeps arguments that are no JSON object."""
_MESSAGES = ("messages", "traj")
_READ = (*_MESSAGES, "request", "response", "choices", "tools", "functions", "system")
_BLOCKS = ("text", "image", "document", "tool_use", "tool_result", "thinking")
_ROLES = {"developer": "system", "function": "tool"}


@dataclass
class Exchange:
    """A logged call and its result."""

    id: object
    call: Call
    result: str | None = None
    flagged: bool = False
    """The log itself marks the result as an error."""


@dataclass
class Said:
    """One logged message."""

    role: str
    text: str = ""
    reasoning: str = ""
    exchanges: list[Exchange] = field(default_factory=list)


@dataclass
class Conversation:
    """One log, in whichever form it came."""

    format: str = "openai"
    said: list[Said] = field(default_factory=list)
    tools: list[Any] | None = None
    unreadable: Counter[str] = field(default_factory=Counter)
    """Parts that are not text, by their type. Each is replaced by its type in brackets."""
    beside: list[Json] = field(default_factory=list)
    """The record's other fields. They are not kept, but may say which values are private."""

    @property
    def exchanges(self) -> list[Exchange]:
        return [exchange for said in self.said for exchange in said.exchanges]


def read_conversation(record: Any) -> Conversation:
    """A list of messages, a request with or without its reply, or both under `request` and `response`.

    Raises ValueError.
    """
    record = {"messages": record} if isinstance(record, list) else record
    request = unpacked(record.get("request", record)) if isinstance(record, dict) else None
    key = next((key for key in _MESSAGES if isinstance(request, dict) and key in request), None)
    if key is None or request is None:
        if isinstance(record, dict) and "role" in record:
            raise ValueError('this is one message; put each conversation on a line, as {"messages": [...]}')
        has = f", only {', '.join(map(repr, list(record)[:6]))}" if isinstance(record, dict) and record else ""
        raise ValueError(f"not a log, a BFCL task or a ParaRecover row: it has no 'messages'{has}")
    given = record | request
    messages, tools = unpacked(given[key]), unpacked(given.get("tools") or given.get("functions") or None)
    if not isinstance(messages, list) or not messages:
        columns = '; from pandas, save with orient="records"' * isinstance(messages, dict)
        raise ValueError(f"'{key}' is not a list of one or more messages{columns}")
    if not isinstance(tools, list | None):
        raise ValueError("'tools' is not a list")
    reader = _Reader(Conversation(tools=tools))
    reader.found.beside += [{k: v for k, v in part.items() if k not in _READ} for part in (record, request)]
    if given.get("system"):
        reader.add({"role": "system", "content": given["system"]})
        reader.found.format = "anthropic"
    for number, message in enumerate([*messages, *_reply(record, unpacked(messages[-1]))], 1):
        try:
            reader.add(unpacked(message))
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from error
    if key == "traj":
        reader.found.format = "tau-bench"
    return reader.found


def _reply(record: Json, last: Any) -> list[Any]:
    """The message that answers a request, where the record has one beside it."""
    response = unpacked(record.get("response", record))
    if isinstance(response, str):
        answered = isinstance(last, dict) and last.get("role") == "assistant"
        return [{"role": "assistant", "content": response}] if response and not answered else []
    response = unpacked(response.get("body", response)) if isinstance(response, dict) else response
    if isinstance(response, dict):
        if choices := _objects(unpacked(response.get("choices")), "choices"):
            return [choices[0].get("message")]
        message = response["message"] if isinstance(response.get("message"), dict) else response
        if message.get("role") == "assistant":
            return [message]
    if not response or "response" not in record or (isinstance(response, dict) and response.get("error")):
        return []
    raise ValueError("its 'response' is no chat completion or message; a stream must be joined first")


def _objects(value: Any, name: str) -> list[Json]:
    if value and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise ValueError(f"'{name}' is not a list of objects")
    return value or []


def _call(name: Any, arguments: Any) -> Call:
    if not isinstance(name, str) or not name:
        raise ValueError("a tool call has no name")
    try:
        value = parsed(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except json.JSONDecodeError:
        value = arguments
    return Call(
        name=name, arguments={} if value is None else value if isinstance(value, dict) else {NOT_AN_OBJECT: value}
    )


def _is_parts(content: Any) -> bool:
    """A tool or a user may send a list of objects with a `type` of their own, which are no parts of a message."""
    kinds = (
        [part.get("type") if isinstance(part, dict) else None for part in content] if isinstance(content, list) else []
    )
    return bool(kinds) and all(kind in _BLOCKS for kind in kinds)


class _Reader:
    def __init__(self, found: Conversation) -> None:
        self.found = found
        self._waiting: list[list[Exchange]] = []
        """For each turn that has any, its calls without a result."""

    def add(self, message: Any) -> None:
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ValueError("it is not an object with a 'role'")
        role, content = message["role"].strip().lower(), message.get("content")
        role = _ROLES.get(role, role)
        if role == "tool":
            self._answer(message.get("tool_call_id"), message.get("name"), content, _flagged(message))
            return
        if role not in ("system", "user", "assistant"):
            raise ValueError(f"the role '{message['role']}' is not system, developer, user, assistant or tool")
        thought = message.get("reasoning_content") or message.get("reasoning")
        said, texts, answers = Said(role, reasoning=thought if isinstance(thought, str) else ""), [], False
        content = unpacked(content) if _is_parts(unpacked(content)) else content
        self.found.beside += [{"name": message["name"]}] if role == "user" and "name" in message else []
        parts: list[Any] = content if isinstance(content, list) else [content]
        for part in parts:
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "tool_use":
                said.exchanges.append(Exchange(part.get("id"), _call(part.get("name"), part.get("input"))))
            elif kind == "tool_result":
                self._answer(part.get("tool_use_id"), None, part.get("content"), _flagged(part))
                answers = True
            elif kind == "thinking":
                said.reasoning += str(part.get("thinking") or "")
            else:
                texts.append(self._text(part))
            if kind in ("tool_use", "tool_result", "thinking"):
                self.found.format = "anthropic"
        legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
        for call in _objects(unpacked(message.get("tool_calls")), "tool_calls") + legacy:
            function = call["function"] if isinstance(call.get("function"), dict) else call
            arguments = function.get("arguments", function.get("args"))
            said.exchanges.append(Exchange(call.get("id"), _call(function.get("name"), arguments)))
        if said.exchanges and role != "assistant":
            raise ValueError(f"a {role} message holds a tool call")
        said.text = "\n".join(filter(None, [*texts, self._text(message.get("refusal"))]))
        if said.text or not answers or said.exchanges:
            self.found.said.append(said)
        if said.exchanges:
            self._waiting.append(list(said.exchanges))

    def _text(self, part: Any) -> str:
        if isinstance(part, dict) and isinstance(kind := part.get("type"), str):
            if isinstance(text := part.get("refusal" if kind == "refusal" else "text"), str):
                return text
            self.found.unreadable[kind] += 1
            return f"[{kind}]"
        if isinstance(part, dict) and part.keys() & {"toolUse", "toolResult", "functionCall", "functionResponse"}:
            raise ValueError("its tool calls are not in OpenAI's or Anthropic's form")
        return part if isinstance(part, str) else "" if part is None else json.dumps(part, ensure_ascii=False)

    def _answer(self, id_: object, name: object, content: Any, flagged: bool) -> None:
        """Logs use an id more than once, so a result goes to the latest turn that still waits for one like it."""
        for turn in reversed(self._waiting):
            fitting = [one for one in turn if not (id_ and one.id) or one.id == id_]
            if found := [one for one in fitting if one.call.name == name] or fitting:
                plain = content if isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)
                found[0].result = "\n".join(map(self._text, content)) if _is_parts(content) else plain or ""
                found[0].flagged = flagged
                turn[:] = [one for one in turn if one is not found[0]]
                self._waiting = [turn for turn in self._waiting if turn]
                return
        raise ValueError(f"a tool result answers no call{f' with the id {id_!r}' if id_ else ''} that lacks one")


def _flagged(result: Json) -> bool:
    return result.get("is_error") is True or result.get("isError") is True or result.get("status") == "error"
