"""Gemini signs the thought behind its calls, and thinks better where a history brings the signature back."""

from collections import OrderedDict

from mulligan.core.hashing import digest
from mulligan.core.records import Json, Turn
from mulligan.models.messages import assistant_message

_KEPT = 4096


def _key(before: list[Json], message: Json) -> str:
    return digest(len(before), before[-1:], [call["function"] for call in message["tool_calls"]])


class Signatures:
    """Those of a model's latest turns. They are not stored, since any history may go without."""

    def __init__(self) -> None:
        self._known: OrderedDict[str, Json] = OrderedDict()

    def keep(self, before: list[Json], turn: Turn, signature: Json) -> None:
        self._known[_key(before, assistant_message(turn, 0))] = signature
        if len(self._known) > _KEPT:
            self._known.popitem(last=False)

    def put_into(self, messages: list[Json]) -> list[Json]:
        signed = list(messages)
        for place, message in enumerate(messages if self._known else ()):
            if message.get("tool_calls") and (signature := self._known.get(_key(messages[:place], message))):
                first, *others = message["tool_calls"]
                signed[place] = message | {"tool_calls": [first | {"extra_content": signature}, *others]}
        return signed
