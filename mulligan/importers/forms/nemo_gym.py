"""Reads NeMo Gym's rollouts. Each has a Responses API request, a response with the whole episode, and a reward."""

from typing import Any

from mulligan.core.records import Json
from mulligan.importers.files import unpacked
from mulligan.importers.forms.blocks import objects
from mulligan.importers.forms.envelope import READ

REQUEST = "responses_create_params"


def _said(item: Json) -> list[Any]:
    """Returns an item's content for comparison, without the id and status that only one copy of the item may have."""
    content = item.get("content")
    text = [part.get("text") for part in content] if isinstance(content, list) else [content]
    return [item.get("role"), text, *map(item.get, ("call_id", "name", "arguments", "output"))]


def _items(output: Any) -> list[Json]:
    """Returns the items of a response. If the agent lists its whole history after each step, the last list is used."""
    if output and all(isinstance(step, list) and step == output[-1][: len(step)] for step in output):
        output = output[-1]
    return list(objects(output, "response.output"))


def log_of(rollout: Json) -> Json:
    """Converts a rollout to a log.

    A verifier's own fields are kept for `--outcome` and `--group-by`, but are never read as part of the log.
    """
    request, response = unpacked(rollout[REQUEST]), unpacked(rollout.get("response")) or {"output": []}
    asked = unpacked(request["input"])
    opening = objects(asked, "input") if isinstance(asked, list) else [{"role": "user", "content": request["input"]}]
    played = _items(unpacked(response["output"]))
    if list(map(_said, played[: len(opening)])) == list(map(_said, opening)):  # the agent returned its whole history
        opening = []
    if response.get("incomplete_details") and played and played[-1].get("role") == "assistant":
        played[-1] = played[-1] | {"weight": 0}  # it was cut off
    offered = {key: request.get(key) or response.get(key) for key in ("instructions", "tools")}
    whole = {key: value for key, value in request.items() if key not in READ} | offered
    own = {key: value for key, value in rollout.items() if key not in (REQUEST, *READ)}
    return own | {"request": whole | {"messages": [*opening, *played]}}


def facts(rollout: Json) -> Json:
    """Returns whether a rollout passed, and which task it belongs to.

    Each verifier has its own scale, so only a reward of 1 is a success, and only 0 or less is a failure.
    """
    reward, task = unpacked(rollout.get("reward")), rollout.get("_ng_task_index")
    try:
        reward = float(reward) if isinstance(reward, str) and reward.strip() else reward
    except ValueError:
        raise ValueError("its 'reward' is not a number") from None
    passed = (True if reward == 1 else False if reward <= 0 else None) if isinstance(reward, int | float) else None
    agent = (unpacked(rollout.get("agent_ref")) or {}).get("name", "")
    return {"passed": passed, "conversation": None if task in (None, "") else f"{agent} task {task}"}
