"""Reads one logged conversation, in any known format, as messages in which each call holds its own result.

- Every call later gets a new id, since logs reuse them. A result that answers no call makes the record unreadable.
- A call without a result is kept and counted. Null content is empty text, and an empty result is not an error.
- Arguments that are not a JSON object are kept, as the argument `(not an object)`.
- MCP's and a provider's server-side tool blocks count as calls.
- An image, a sound or a file becomes its type in brackets. Encrypted reasoning is only counted.
"""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from mulligan.core.records import Call, Json
from mulligan.importers.files import unpacked
from mulligan.importers.forms import tags
from mulligan.importers.forms.blocks import (
    Answer,
    Block,
    NoText,
    Thought,
    TurnBreak,
    Use,
    details_in,
    first,
    flag_in,
    objects,
    use,
)
from mulligan.importers.forms.envelope import opened, schemas_in
from mulligan.importers.forms.mcp import text_of_error, with_details
from mulligan.importers.forms.messages import as_openai
from mulligan.importers.forms.parts import blocks_of, is_typed_part
from mulligan.importers.forms.records import FACTS

_ROLES = {"developer": "system", "function": "tool", "ipython": "tool", "observation": "tool", "model": "assistant"}
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId")


@dataclass
class Exchange:
    """A logged call and its result."""

    id: object
    call: Call
    result: str | None = None
    failed: bool | None = None
    """Whether the log itself marks the result as a failure. It is None if the log does not say."""


@dataclass
class Said:
    """One logged message."""

    role: str
    text: str = ""
    reasoning: str = ""
    exchanges: list[Exchange] = field(default_factory=list)
    weight: object = None
    """The training weight that the log gives this turn, if any. A weight of 0 means not to train on the turn."""


@dataclass
class Conversation:
    """One logged conversation, in the same structure whichever format it was read from."""

    format: str = ""
    said: list[Said] = field(default_factory=list)
    tools: list[Any] = field(default_factory=list)
    unreadable: Counter[str] = field(default_factory=Counter)
    """Counts of the parts that are not text, by type. Each one that the model saw is replaced by its type in
    brackets."""
    beside: list[Json] = field(default_factory=list)
    """The record's other fields. They are not kept, but they may show which values are private."""
    facts: Json = field(default_factory=dict)
    """What the format's reader found out about the log, such as whether it passed. See `FACTS`."""

    @property
    def exchanges(self) -> list[Exchange]:
        return [exchange for said in self.said for exchange in said.exchanges]


def read_conversation(record: Any) -> Conversation:
    """Reads one record as a conversation. Raises ValueError with the cause if the record cannot be read."""
    facts = record.get(FACTS, {}) if isinstance(record, dict) else {}
    where = ""
    try:
        log = opened(record)
        reader = _Reader(Conversation(facts.get("form", ""), tools=log.tools or [], beside=log.beside, facts=facts))
        for number, message in enumerate(log.messages, 1):
            where = f"message {number}: "
            reader.add(message)
        where = "its system prompt: "
        reader.open_with(log.system)
    except (AttributeError, KeyError, IndexError, TypeError) as error:
        raise ValueError(f"{where}a field is missing, or is not as its form has it ({error!r})") from error
    except ValueError as error:
        raise ValueError(f"{where}{error}") from error
    found = reader.found
    if not found.said:
        raise ValueError("none of its messages holds anything")
    for exchange in found.exchanges:
        exchange.failed = True if exchange.id in facts.get("failed_calls", ()) else exchange.failed
    found.format = found.format or "openai"
    return found


def _listed_calls(message: Json) -> list[Use]:
    more = message.get("additional_kwargs") or {}
    listed = objects(unpacked(first(message, "tool_calls", "toolCalls")), "tool_calls")
    listed = listed or objects(more.get("tool_calls"), "tool_calls")
    legacy = unpacked(message.get("function_call") or more.get("function_call"))
    calls = []
    for call in listed or ([{"function": legacy}] if legacy else []):
        function = next((call[key] for key in ("function", "custom") if isinstance(call.get(key), dict)), call)
        name = function.get("name") or call.get("function")  # in Inspect's logs, `function` is just the name
        calls.append(
            use(first(call, "id", *_CALL_IDS), name, first(function, "arguments", "args", "input", "parameters"))
        )
    return calls


def _weight(message: Json) -> object:
    """Returns a message's training weight. If it has several, one that says not to train on the turn wins."""
    marks = [message[name] for name in ("weight", "loss_weight", "loss") if message.get(name) is not None]
    return min(marks, key=lambda mark: str(mark).lower() not in ("0", "0.0", "false"), default=None)


class _Reader:
    def __init__(self, found: Conversation) -> None:
        self.found, self._instructions, self._closed = found, None, False
        self._waiting: list[list[Exchange]] = []
        """The calls that still have no result, grouped by the turn that made them."""

    def add(self, logged: Any) -> None:
        form, messages = as_openai(logged)
        self.found.format = self.found.format or form
        for message in messages:
            self._instructions = self._instructions or (message.get("instructions") if len(message) == 1 else None)
            self.found.tools += [one for tool in message.get("declares") or () for one in schemas_in(tool)]
            if "role" in message:
                self._add(message)

    def open_with(self, system: Any) -> None:
        """Puts a system prompt that is stored outside the messages first, unless the messages already have it."""
        system = system or self._instructions
        parts = system["parts"] if isinstance(system, dict) and "parts" in system else system
        text = self._without_tools(self._text(self._blocks(parts)))
        if text and not any(said.role == "system" and said.text == text for said in self.found.said):
            self.found.said.insert(0, Said("system", text))

    def _without_tools(self, prompt: str) -> str:
        prompt, tools = tags.in_system_prompt(prompt)
        self.found.tools = self.found.tools or tools
        return prompt

    def _blocks(self, content: Any) -> list[Block]:
        if isinstance(held := unpacked(content), list) and held and all(map(is_typed_part, held)):
            content = held
        blocks = []
        for part in content if isinstance(content, list) else [content]:
            form, own = blocks_of(str(part) if isinstance(part, int | float) else part)
            self.found.format = self.found.format or form
            blocks += own
        return blocks

    def _text(self, blocks: list[Block]) -> str:
        texts = []
        for block in blocks:
            if isinstance(block, NoText):
                self.found.unreadable[block.kind] += 1
                block = block.label or f"[{block.kind}]" * block.shown
            if not isinstance(block, str):
                raise ValueError("it has a call, a result or reasoning where only text can be")
            texts.append(block)
        return "\n".join(filter(None, texts))

    def _add(self, message: Json) -> None:
        if not isinstance(message["role"], str):
            raise ValueError("its role is not text")
        role = _ROLES.get(role := message["role"].strip().lower(), role)
        if role == "tool":
            self._results(message)
        elif role == "assistant":
            self._turns(message)
        elif role in ("system", "user"):
            self._spoken(role, message)
        else:
            raise ValueError(f"the role '{message['role']}' is not system, developer, user, assistant or tool")

    def _spoken(self, role: str, message: Json) -> None:
        blocks = [one for block in self._blocks(message.get("content")) for one in self._untagged(block)]
        if _listed_calls(message) or any(isinstance(block, Use) for block in blocks):
            raise ValueError(f"a {role} message holds a tool call")
        self.found.beside += [{"name": message["name"]}] if role == "user" and message.get("name") else []
        answers = [block for block in blocks if isinstance(block, Answer)]
        for answer in answers:
            self._answer(answer)
        text = self._text([block for block in blocks if not isinstance(block, Answer | TurnBreak)])
        kept = self._without_tools(text) if role == "system" else text
        if kept or not (answers or text):
            self.found.said.append(Said(role, kept))

    def _untagged(self, block: Block) -> list[Block]:
        tagged = isinstance(block, str) and block.lstrip().startswith("<tool_response>") and self._waiting
        return tags.in_reply(str(block)) if tagged else [block]

    def _turns(self, message: Json) -> None:
        """Adds an assistant message, which may hold several turns, each with its results."""
        if "content" not in message and (stray := message.keys() & {"text", "message", "value", "body"}):
            raise ValueError(f"it has its words under '{min(stray)}', and not under 'content'")
        blocks, listed = self._blocks(message.get("content")), _listed_calls(message)
        ids = [block.id for block in blocks if isinstance(block, Use)]
        blocks += [message["refusal"]] if message.get("refusal") else []
        blocks += [one for one in listed if one.id is None or one.id not in ids]  # LangChain lists each call twice
        thought = first(message, "reasoning_content", "reasoning") or (message.get("additional_kwargs") or {}).get(
            "reasoning_content"
        )
        last = self.found.said[-1] if self.found.said else None
        joins = message.get("joins") and last and last.role == "assistant" and not self._closed
        self._closed = bool(message.get("closes"))
        said, stepped = last if joins else None, any(isinstance(block, TurnBreak) for block in blocks)
        has_calls = bool(ids or listed)
        blocks = [
            one for block in blocks for one in (tags.in_turn(block, has_calls) if isinstance(block, str) else [block])
        ]
        thought = [Thought(thought)] if isinstance(thought, str) and thought and Thought(thought) not in blocks else []
        for block in [*thought, *blocks] or [""]:
            if isinstance(block, Answer):
                self._answer(block)
                continue
            answered = said and any(one.result is not None for one in said.exchanges)
            if isinstance(block, TurnBreak) or (answered and not (stepped and isinstance(block, Use))):
                said = None
            if isinstance(block, TurnBreak) or (
                isinstance(block, NoText) and not block.shown and not self._text([block])
            ):
                continue
            if said is None:
                self.found.said.append(said := Said("assistant"))
            said.weight = said.weight if _weight(message) is None else _weight(message)
            self._extend(said, block)

    def _extend(self, said: Said, block: Block) -> None:
        if isinstance(block, Thought):
            said.reasoning = "\n".join(filter(None, [said.reasoning, block.text]))
        elif isinstance(block, Use):
            if all(one.result is not None for one in said.exchanges):
                self._waiting.append([])
            said.exchanges.append(exchange := Exchange(block.id, block.call))
            self._waiting[-1].append(exchange)
        else:
            said.text = "\n".join(filter(None, [said.text, self._text([block])]))

    def _results(self, message: Json) -> None:
        content, failed = message.get("content"), flag_in(message)
        own = (
            [part for part in content if isinstance(part, Answer) or _is_result(part)]
            if isinstance(content, list)
            else []
        )
        blocks = self._blocks(content) if own else self._untagged(content) if isinstance(content, str) else []
        answers = [block for block in blocks if isinstance(block, Answer)]
        if answers and self._text([block for block in blocks if not isinstance(block, Answer)]):
            raise ValueError("it has text beside its results")
        if "content" not in message and not message.get("error") and message.keys() & {"result", "output", "response"}:
            content = first(message, "result", "output", "response")
        if not content and isinstance(error := message.get("error"), dict | str):
            content = text_of_error(error) if isinstance(error, dict) and error.get("message") else error
        others = [value for key, value in message.items() if key.lower().endswith(("id", "ids"))]
        ids = tuple(one for value in others for one in (value if isinstance(value, list) else [value]))
        name = first(message, "name", "function", "tool_name")
        whole = Answer(first(message, *_CALL_IDS), name, content, failed, ids, details_in(message))
        waiting = len(self._waiting[-1]) if self._waiting else 0
        if message.get("may_hold_several") and isinstance(held := unpacked(content), list) and len(held) == waiting > 1:
            answers = [replace(whole, content=one) for one in held]
        for answer in answers or ([] if own else [whole]):
            self._answer(answer)

    def _answer(self, answer: Answer) -> None:
        """Attaches a result to its call.

        Logs reuse call ids, so the result goes to the latest turn that still has a matching call without a result.
        """
        if answer.id and self._waiting and all(one.id != answer.id for one in self._waiting[-1]):
            # Some tracing libraries log a call under its Responses API item id, but its result under the call id.
            answer = (
                replace(answer, id=None) if all(str(one.id).startswith("fc_") for one in self._waiting[-1]) else answer
            )
        for at in reversed(range(len(self._waiting))):
            turn = self._waiting[at]
            fitting = [one for one in turn if not (answer.id and one.id) or one.id == answer.id]
            fitting = [one for one in fitting if one.id is not None and one.id in answer.other_ids] or fitting
            if found := [one for one in fitting if one.call.name == answer.name] or fitting:
                content = None if answer.details and answer.content == [] else answer.content
                found[0].result = with_details(self._result_text(content), answer.details)
                found[0].failed = answer.failed
                turn[:] = [one for one in turn if one is not found[0]]
                if not turn:
                    del self._waiting[at]
                return
        raise ValueError(
            f"a tool result answers no call{f' with the id {answer.id!r}' if answer.id else ''} that lacks one"
        )

    def _result_text(self, content: Any) -> str:
        if isinstance(content, tuple):
            return self._text(list(content))
        if isinstance(content, list) and content and all(map(is_typed_part, content)):
            return self._text(self._blocks(content))
        return (
            content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)
        )


def _is_result(part: Any) -> bool:
    kinds = ("tool-result", "tool-error", "tool-approval-response", "tool_result", "tool_call_response")
    keys = {"toolResult", "functionResponse", "function_response"}
    return isinstance(part, dict) and (part.get("type") in kinds or any(part.get(key) for key in keys))
