"""Where providers part from OpenAI's first API: what each refusal says, and how a request is changed to meet it.

A server is known by what it refuses and not by its address, so this also serves gateways and models yet to come.

These refusals have been reported:

- Tools on chat completions: OpenAI's models from GPT-5.4 on.
- `max_tokens`: OpenAI's reasoning models. `temperature`: those, and newer Claude models.
- `seed`: Gemini and Mistral. `chat_template_kwargs`: OpenAI. `n`: DeepSeek, Claude and Groq.
- `json_schema`: DeepSeek and Groq.
- A turn without `reasoning_content`: DeepSeek. A turn with it: Groq.
- A call without a thought signature: Gemini.
- A tool's name with a dot, or of over 64 characters: OpenAI and Claude.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mulligan.core.hashing import digest
from mulligan.core.records import Json
from mulligan.models.backend import Reply

UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini documents for a call that it did not make itself."""
TEMPLATE_FIELD = "chat_template_kwargs"
NO_THINKING = {"enable_thinking": False}
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Concession:
    """`field` is the field of the request that it changes. One that a source's `options` set is left alone."""

    field: str
    refusal: str
    change: Callable[[Json], Json]
    note: str = ""
    """For the user, where it changes the replies."""


def _dropping(field: str) -> Callable[[Json], Json]:
    return lambda held: {name: value for name, value in held.items() if name != field}


def _without(field: str, refusal: str, note: str = "") -> Concession:
    return Concession(field, refusal, _dropping(field), note)


def _in_turns(refusal: str, change: Callable[[Json], Json], role: str = "assistant") -> Concession:
    def changed(body: Json) -> Json:
        return body | {"messages": [change(one) if one["role"] == role else one for one in body["messages"]]}

    return Concession("messages", refusal, changed)


def _signed(message: Json) -> Json:
    """Of parallel calls, the first has the signature."""
    first, *others = message.get("tool_calls") or [None]
    return message | {"tool_calls": [{"extra_content": UNSIGNED} | first, *others]} if first else message


def plain_name(name: str) -> str:
    """A tool's name in the signs that OpenAI allows. MCP also allows dots, and twice the length."""
    if re.fullmatch(rf"[A-Za-z0-9_-]{{1,{_LONGEST_NAME}}}", name):
        return name
    return f"{re.sub('[^A-Za-z0-9_-]', '_', name)[: _LONGEST_NAME - 5]}_{digest(name)[:4]}"


def _with_plain_names(body: Json) -> Json:
    def renamed(held: Iterable[Json]) -> list[Json]:
        return [one | {"function": one["function"] | {"name": plain_name(one["function"]["name"])}} for one in held]

    def message(one: Json) -> Json:
        named = {"name": plain_name(one["name"])} if one["role"] == "tool" and "name" in one else {}
        return one | named | ({"tool_calls": renamed(one["tool_calls"])} if one.get("tool_calls") else {})

    tools = {"tools": renamed(body["tools"])} if "tools" in body else {}
    return body | tools | {"messages": list(map(message, body["messages"]))}


def with_own_names(reply: Reply, tools: list[Json]) -> Reply:
    """The reply to a request whose tools were sent under plain names, with their own names again."""
    names = {plain_name(tool["function"]["name"]): tool["function"]["name"] for tool in tools}
    turns = (
        turn.but(calls=tuple(call.but(name=names.get(call.name, call.name)) for call in turn.calls))
        for turn in reply.turns
    )
    return reply.but(turns=tuple(turns))


def _renaming(old: str, new: str) -> Callable[[Json], Json]:
    return lambda body: {new if name == old else name: value for name, value in body.items()}


def _any_json(body: Json) -> Json:
    return body | {"response_format": {"type": "json_object"}} if "response_format" in body else body


PLAIN_NAMES = Concession("tools", r"name.{0,40}match (the )?pattern|invalid function name", _with_plain_names)
RESPONSES = Concession("", r"(use|only supported in) /?v1/responses", dict)
"""The request goes to the Responses API, which the back end sees to after all other changes."""
_FORMAT = "response.format|json_schema"
CONCESSIONS = (
    RESPONSES,
    Concession("max_tokens", "max_completion_tokens", _renaming("max_tokens", "max_completion_tokens")),
    _without("seed", r"\bseed\b"),
    _without(TEMPLATE_FIELD, TEMPLATE_FIELD),
    _without("n", r"""['"`]n['"`]|\bn( value| must| =|:)|candidate_?count|multiple candidates"""),
    Concession("response_format", _FORMAT, _any_json),
    _without("response_format", _FORMAT),
    _in_turns(
        "reasoning_content.{0,60}passed back|missing.{0,3}reasoning_content|reasoning_content.{0,6}missing",
        lambda message: {"reasoning_content": " "} | message,
    ),
    _in_turns("reasoning_content", _dropping("reasoning_content")),
    _in_turns("thought_signature", _signed),
    PLAIN_NAMES,
    _in_turns(r"messages.{0,80}\bname\b", _dropping("name"), "tool"),
    _without("temperature", "temperature", "takes no temperature, so it samples even where Mulligan would not"),
)
"""The first that fits a refusal, and changes the request, is made."""


def conceded(body: Json, made: Iterable[Concession]) -> Json:
    for concession in sorted(made, key=CONCESSIONS.index):
        body = concession.change(body)
    return body


def concession_to(refusal: str, sent: Json, options: Json) -> Concession | None:
    """A student's options also tell it not to think, which a provider without that field need not be told."""
    fixed = options.keys() - ({TEMPLATE_FIELD} if options.get(TEMPLATE_FIELD) == NO_THINKING else set())
    fitting = (one for one in CONCESSIONS if one.field not in fixed and re.search(one.refusal, refusal, re.I))
    return next((one for one in fitting if one is RESPONSES or one.change(sent) != sent), None)
