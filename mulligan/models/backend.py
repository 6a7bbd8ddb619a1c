"""What every chat back end takes and gives."""

from dataclasses import dataclass, field
from typing import Protocol

from mulligan.core.records import Json, Turn


@dataclass(frozen=True)
class Request:
    messages: list[Json]
    max_tokens: int
    tools: list[Json] = field(default_factory=list)
    temperature: float = 0.0
    seed: int = 0
    schema: Json | None = None
    """A JSON schema for the reply. A back end may ignore it, so callers check the reply themselves."""


@dataclass
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Backend(Protocol):
    usage: Usage

    async def complete(self, request: Request) -> Turn: ...

    async def close(self) -> None: ...
