"""The calls of a visible history, each beside its result."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Episode, Json, Result, Round


@dataclass(frozen=True)
class Seen:
    """A call beside its result, and where in the history it stands."""

    round: int
    position: int
    call: Call
    result: Result

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"


def seen_calls(rounds: Sequence[Round]) -> list[Seen]:
    return [
        Seen(index, position, call, result)
        for index, round_ in enumerate(rounds)
        for position, (call, result) in enumerate(zip(round_.action.calls, round_.results, strict=True))
    ]


def rejected_calls(rounds: Sequence[Round]) -> list[Call]:
    return [seen.call for seen in seen_calls(rounds) if seen.result.status == "rejected"]


def timed_out(rounds: Sequence[Round]) -> list[Call]:
    return [seen.call for seen in seen_calls(rounds) if seen.result.status == "timeout"]


def context(episode: Episode, round_index: int) -> list[Json]:
    """The messages that were visible when a round began."""
    turns = [index for index, message in enumerate(episode.messages) if message["role"] == "assistant"]
    at = episode.history + round_index
    return episode.messages[: turns[at]] if at < len(turns) else episode.messages


def offered(episode: Episode) -> list[Json]:
    """The tools as they go to a chat template: none under `plan`, whose system prompt lists them."""
    return episode.tools if episode.protocol == "tools" else []


def visible_rng(request: str, rounds: Sequence[Round], purpose: str) -> random.Random:
    """Seeded by what the agent has seen, so that no choice made with it betrays a hidden state."""
    return rng_of(purpose, request, [(round_.turn, round_.results) for round_ in rounds])


def user_after(episode: Episode, round_index: int) -> list[Json]:
    """The messages of the user, or of the system, between a round and the next."""
    before = reversed(context(episode, round_index + 1))
    return list(takewhile(lambda message: message["role"] in ("user", "system"), before))[::-1]


CHARACTERS_A_TOKEN = 8
"""About twice what a token holds of natural text. A history with more than so many a token is not tokenized."""


def characters_in(messages: Sequence[Json]) -> int:
    """Of their words, results and arguments. Reasoning is left out, as a template may leave it out."""
    calls = (call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ()))
    return sum(len(message["content"] or "") for message in messages) + sum(len(str(one)) for one in calls)
