"""What building rows needs to know of a model's chat format, and what stands in where there is no tokenizer."""

import json
from array import array
from dataclasses import dataclass
from typing import Protocol

from mulligan.core.records import Json, Turn

BYTES_A_TOKEN = 4
"""On 58 rows of the `quickstart` recipe, this gave 0.86 to 1.10 times granite-4.0-350m's count, with a median of
0.97."""


class RowFormat(Protocol):
    """Gives a row's tokens, and tells what a chat template cannot write. `ChatFormat` is the real one."""

    @property
    def thinking(self) -> bool: ...

    def prompt_ids(self, messages: list[Json], tools: list[Json]) -> list[int]: ...

    def target_ids(self, messages: list[Json], reply: Json, tools: list[Json]) -> list[int]: ...

    def as_written(self, turn: Turn) -> Turn: ...

    def garbles(self, reply: Json, target: list[int], tools: list[Json]) -> bool: ...

    def has_control_token(self, messages: list[Json]) -> bool: ...


def _pieces(value: object) -> list[int]:
    """A number for every four bytes of a value's JSON, so that only equal values have equal numbers."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    return array("i", text + bytes(-len(text) % BYTES_A_TOKEN)).tolist()


@dataclass(frozen=True)
class UnknownFormat:
    """The format of a model whose tokenizer is elsewhere. Lengths are estimates, and every turn is taken to fit."""

    thinking: bool

    def prompt_ids(self, messages: list[Json], tools: list[Json]) -> list[int]:
        return _pieces([tools, messages])

    def target_ids(self, messages: list[Json], reply: Json, tools: list[Json]) -> list[int]:
        return _pieces(reply)

    def as_written(self, turn: Turn) -> Turn:
        return turn

    def garbles(self, reply: Json, target: list[int], tools: list[Json]) -> bool:
        return False

    def has_control_token(self, messages: list[Json]) -> bool:
        return False
