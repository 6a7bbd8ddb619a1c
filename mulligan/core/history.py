"""Reads an episode's visible history: its calls with their results, and the messages before each round."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Episode, Json, Result, Round


@dataclass(frozen=True)
class Seen:
    """A call with its result, and its place in the history."""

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
    """Returns the messages that the agent could see when this round began."""
    turns = [index for index, message in enumerate(episode.messages) if message["role"] == "assistant"]
    at = episode.history + round_index
    return episode.messages[: turns[at]] if at < len(turns) else episode.messages


def offered(episode: Episode) -> list[Json]:
    """Returns the tools to pass to a chat template.

    The `plan` protocol passes none, as its system prompt lists them.
    """
    return episode.tools if episode.protocol == "tools" else []


def visible_rng(request: str, rounds: Sequence[Round], purpose: str) -> random.Random:
    """Returns a random generator seeded only by what the agent has seen, so that it cannot leak a hidden state."""
    return rng_of(purpose, request, [(round_.turn, round_.results) for round_ in rounds])


def user_after(episode: Episode, round_index: int) -> list[Json]:
    """Returns the user and system messages between this round and the next."""
    before = reversed(context(episode, round_index + 1))
    return list(takewhile(lambda message: message["role"] in ("user", "system"), before))[::-1]


CHARACTERS_A_TOKEN = 8
"""A generous bound on characters per token, about twice that of natural text.

A history with more than this many characters for each allowed token counts as too long without being tokenized.
"""


def characters_in(messages: Sequence[Json]) -> int:
    """Counts the characters in the messages' text, results and arguments.

    Reasoning is not counted, as a template may drop it.
    """
    calls = (call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ()))
    return sum(len(message["content"] or "") for message in messages) + sum(len(str(one)) for one in calls)
