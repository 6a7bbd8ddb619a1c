"""Rounds, messages and turns in the one form that the page draws."""

import json
from collections.abc import Sequence

from mulligan.core.excerpts import Excerpt
from mulligan.core.records import Json, Round, Turn
from mulligan.importers.error_detection import looks_failed


def _call(name: str, arguments: object, status: str = "ok", result: str = "") -> list[str]:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return [name, text, status, result]


def of_turn(turn: Turn) -> Json:
    """One that has no results."""
    calls = [_call(call.name, call.arguments) for call in turn.calls]
    return {"reasoning": turn.reasoning, "text": turn.text, "problem": turn.malformed, "calls": calls}


def of_round(round_: Round, *, given: bool) -> Json:
    """A `given` one was played before the policy took over."""
    action = round_.action
    return {
        "by": "planted" if round_.planted else "given" if given else "",
        "reasoning": round_.turn.reasoning,
        "text": round_.turn.text if action.problem else action.said,
        "problem": action.problem,
        "calls": [
            _call(call.name, call.arguments, result.status, result.text)
            for call, result in zip(action.calls, round_.results, strict=True)
        ],
        "user": round_.user and round_.user.text,
    }


def of_messages(messages: Sequence[Json]) -> list[Json]:
    """A user's message that follows no turn is a round with nothing else."""
    rounds: list[Json] = []
    waiting: list[list[str]] = []
    for message in messages:
        text = message.get("content") or ""
        if message["role"] == "assistant":
            waiting = [
                _call(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or ()
            ]
            rounds.append({"reasoning": message.get("reasoning_content"), "text": text, "calls": [*waiting]})
        elif message["role"] == "tool" and waiting:
            waiting.pop(0)[2:] = "rejected" if looks_failed(text) else "ok", text
        elif message["role"] != "system":
            rounds.append({"calls": [], "user": text})
    return rounds


def of_excerpt(excerpt: Excerpt) -> Json:
    before, own = excerpt.messages[: excerpt.start], excerpt.messages[excerpt.start :]
    return {"opening": of_messages(before), "omitted": excerpt.omitted, "rounds": of_messages(own)}
