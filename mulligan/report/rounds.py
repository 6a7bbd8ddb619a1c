"""This module puts rounds, messages and turns into the one form that the page draws."""

import json
import re
from collections.abc import Sequence

from mulligan.core.excerpts import Excerpt
from mulligan.core.records import Json, Round, Turn
from mulligan.engine.world import GO_AHEAD
from mulligan.importers.error_detection import looks_failed
from mulligan.models.messages import NOT_RUN

_USER = "User"
_NOT_RUN = re.compile("(.*)".join(map(re.escape, NOT_RUN.split("{}"))), re.DOTALL)
_PLAN_RESULTS = '{"results": ['
_LONGEST_GIST = 60


def _call(name: str, arguments: object, status: str = "ok", result: str = "") -> list[str]:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return [name, text, status, result]


def _in_the_users_role(text: str, *, logged: bool = False) -> Json:
    """Mulligan sends some messages of its own in the user's role, and the page says which."""
    if not logged and text.startswith(_PLAN_RESULTS):
        return {"user": text, "speaker": "The tools' results"}
    scripted = not logged and text.rpartition("\n")[2] == GO_AHEAD
    return {"user": text, "speaker": "Mulligan, playing the user" if scripted else _USER}


def of_turn(turn: Turn) -> Json:
    """Returns a turn as a round that has no results."""
    calls = [_call(call.name, call.arguments) for call in turn.calls]
    return {"reasoning": turn.reasoning, "text": turn.text, "problem": turn.malformed, "calls": calls}


def of_round(round_: Round, *, given: bool) -> Json:
    """Returns a round with its results. A `given` round was played before the policy took over."""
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
    } | (_in_the_users_role(round_.user.text) if round_.user else {"user": None})


def of_messages(messages: Sequence[Json], *, logged: bool = False) -> list[Json]:
    """Groups messages into rounds. A user's message becomes a round that has nothing else."""
    rounds: list[Json] = []
    waiting: list[list[str]] = []
    for message in messages:
        text = message.get("content") or ""
        if message["role"] == "assistant":
            waiting = [
                _call(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or ()
            ]
            rounds.append({"reasoning": message.get("reasoning_content"), "text": text, "calls": [*waiting]})
        elif rounds and (unread := _NOT_RUN.fullmatch(text)):
            rounds[-1]["problem"] = unread[1]
        elif message["role"] == "tool" and waiting:
            waiting.pop(0)[2:] = "rejected" if looks_failed(text) else "ok", text
        elif message["role"] != "system":
            rounds.append({"calls": []} | _in_the_users_role(text, logged=logged))
    return rounds


def of_excerpt(excerpt: Excerpt, *, logged: bool) -> Json:
    """Returns the rounds that an excerpt is about, and the `opening` that leads up to them."""
    before, own = (
        of_messages(part, logged=logged)
        for part in (excerpt.messages[: excerpt.start], excerpt.messages[excerpt.start :])
    )
    return {"opening": before, "omitted": excerpt.omitted, "rounds": own}


def gist(rounds: Sequence[Json]) -> str:
    """Says in a line where a conversation stands: the user's last words, and the error that it has just met, if any."""
    asked = [round_["user"] for round_ in rounds if round_.get("speaker") == _USER][-1:]
    errors = [f"{name}: {result}" for one in rounds[-1:] for name, _, status, result in one["calls"] if status != "ok"]
    lines = (" ".join(text.split()) for text in (*errors[:1], *asked))
    return " · ".join(line if len(line) <= _LONGEST_GIST else f"{line[:_LONGEST_GIST]}…" for line in lines)
