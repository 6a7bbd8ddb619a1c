"""A conversation with every shape of turn that an episode has, on which a chat template is tried."""

from typing import Protocol

from mulligan.core.errors import MulliganError
from mulligan.core.records import Call, Json, Turn
from mulligan.core.schemas import function_schema
from mulligan.models.messages import assistant_message, tool_messages

_PROPERTIES = {
    "key": {"type": "string", "description": "A key."},
    "count": {"type": "integer"},
    "exact": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "place": {"type": "object", "properties": {"zip": {"type": "string"}}},
}
TOOLS = [function_schema("look_up", "Described here.", _PROPERTIES, ["key"])]
ASK = [{"role": "system", "content": "Help out."}, {"role": "user", "content": "Look both up."}]


def _call(key: str, **more: object) -> Call:
    return Call(name="look_up", arguments={"key": key, **more})


PARALLEL = Turn(text="Said beside.", calls=(_call("kiwi"), _call("plum")))
_ROUNDS = (
    (PARALLEL, None),
    (Turn(calls=(_call("40417", count=7, exact=True, tags=["é", "b c"], place={"zip": "007"}),)), None),
    (Turn(text="Both are there."), "And the fig?"),
    (Turn(calls=(_call("date"),)), "Said in between."),
    (Turn(), "Still there?"),
    (Turn(text="So it is."), "Thanks."),
)
"""Each turn, and what the user says after it."""


def _conversation() -> list[Json]:
    messages = list(ASK)
    for index, (turn, said) in enumerate(_ROUNDS):
        results = tool_messages(turn, index, [f"Result {index}-{place}." for place in range(len(turn.calls))])
        messages += [assistant_message(turn, index), *results, *([{"role": "user", "content": said}] if said else [])]
    return messages


CONVERSATION = _conversation()
_TURNS = [place for place, message in enumerate(CONVERSATION) if message["role"] == "assistant"]


class Chat(Protocol):
    """What is tried: a `ChatFormat`."""

    def prompt_text(self, messages: list[Json], tools: list[Json]) -> str: ...
    def prompt_ids(self, messages: list[Json], tools: list[Json]) -> list[int]: ...
    def target_ids(self, messages: list[Json], reply: Json, tools: list[Json]) -> list[int]: ...
    def parse(self, ids: list[int], prompt: list[int], tools: list[Json]) -> Turn: ...
    def as_written(self, turn: Turn) -> Turn: ...


def renders(chat: Chat) -> bool:
    """Whether the tools and all of the history reach each prompt, with words before their calls' results."""
    for done, place in enumerate(_TURNS):
        try:
            text = chat.prompt_text(CONVERSATION[:place], TOOLS)
        except MulliganError:
            return False
        turns = [turn for turn, _ in _ROUNDS[:done]]
        wanted = ["Described here.", *(one["content"] for one in CONVERSATION[:place] if one["role"] != "assistant")]
        wanted += [chat.as_written(turn).text for turn in turns]
        wanted += [call.arguments["key"] for turn in turns for call in turn.calls]
        if not all(part in text for part in wanted) or text.find(PARALLEL.text) > text.find("Result 0-0."):
            return False
    return True


def reads_back(chat: Chat) -> bool:
    """Whether each turn's tokens, as they would be trained, parse into that turn."""
    for (turn, _), place in zip(_ROUNDS, _TURNS, strict=True):
        try:
            target = chat.target_ids(CONVERSATION[:place], CONVERSATION[place], TOOLS)
        except MulliganError:
            return False
        if chat.parse(target, chat.prompt_ids(CONVERSATION[:place], TOOLS), TOOLS) != chat.as_written(turn):
            return False
    return True
