"""What every chat back end takes and gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from mulligan.core.errors import TooLongError
from mulligan.core.records import Json, Record, Turn, optional


@dataclass(frozen=True)
class Request:
    """One call to a chat model: the messages, the tools on offer and how to sample."""

    messages: list[Json]
    max_tokens: int
    tools: list[Json] = field(default_factory=list)
    temperature: float = 0.0
    seed: int = 0
    schema: Json | None = None
    """A JSON schema for the reply. A back end may ignore it, so callers check the reply themselves."""
    samples: int = 1
    typical: Callable[[], Turn] = Turn
    """Makes a reply of the usual kind and length, with which a dry run goes on."""
    may_think: bool = False
    """The limit is meant for the answer. If a served model spends it on thinking, it is asked again with more."""
    lost: Callable[["Usage"], Awaitable[None]] | None = None
    """To be told of an attempt that gave no reply and may be billed all the same, with its tokens if they are known."""

    def room(self, prompt_tokens: int, context: int | None) -> int:
        """How many tokens a reply may have."""
        if context and prompt_tokens >= context:
            raise TooLongError(f"a prompt of {prompt_tokens} tokens exceeds the model's context of {context}")
        return min(self.max_tokens, context - prompt_tokens) if context else self.max_tokens


class Usage(Record):
    """The requests, tokens and money that one reply took, or the sum over many."""

    requests: int = 0
    prompt_tokens: int = 0
    reused_prompt_tokens: int = 0
    """Those of the prompt's tokens that the server's or vLLM's prefix cache held."""
    cache_write_tokens: int = optional(0)
    """Those of the prompt's tokens that a provider wrote to its cache, for which it charges more."""
    completion_tokens: int = 0
    cached_replies: int = 0
    """Requests that never went out, since the same one had."""
    cost: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value + getattr(other, name) for name, value in self})


class Served(Record):
    """What a server says of the model behind a name. A part is empty where it says nothing."""

    weights: str = optional("")
    """From its list of models, such as the folder that vLLM has loaded."""
    model: str = optional("")
    """The name in its replies, such as the dated snapshot behind one of OpenAI's aliases."""

    def __or__(self, other: "Served") -> "Served":
        """This, with what only the other says."""
        return Served(weights=self.weights or other.weights, model=self.model or other.model)

    def contradicts(self, other: "Served") -> bool:
        return self | other != other | self

    def __str__(self) -> str:
        return f"{self.model} ({self.weights})" if self.model and self.weights else self.model or self.weights


class Reply(Record):
    """A model's answer to a request: a turn for each sample, and what they took."""

    turns: tuple[Turn, ...]
    """At least one. A server may send fewer than were asked for."""
    usage: Usage
    served: Served = optional(Served())


class Backend(Protocol):
    """A way to run a chat model: transformers or vLLM in process, or a server."""

    async def complete(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...
