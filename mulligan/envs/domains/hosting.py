"""Hosts a user's domain, whose functions stay in a worker.

A state is a small database, so it is sent along with each call.
"""

import inspect
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from mulligan.core.records import Json
from mulligan.engine.user_code import domain_code, tried_twice, within
from mulligan.engine.worker_messages import Hosted
from mulligan.envs.domains.state import State, changes_to, image_of, overwrite
from mulligan.envs.domains.tools import Tool, answer_of, reworked
from mulligan.envs.domains.workflows import Domain


def hosted(domain: Domain) -> Domain:
    """Returns the form of a domain that a worker sends to its parent, with a stand-in for each function."""
    if domain._is_service:  # its tools and its state are Mulligan's own code, and its hooks are hosted already
        return domain

    def stand_ins(tool: Tool) -> Json:
        function = _StandIn(partial(_run_tool, tool.function, domain.timeout))
        function.__dict__.update(__name__=tool.function.__name__, __doc__=inspect.getdoc(tool.function))
        race = tool.race and _StandIn(partial(_run_race, tool.race, domain.timeout, f"the race of {tool.name}"))
        return {"function": function, "race": race}

    tools = reworked(domain.tools, stand_ins)
    populate = partial(_populate, _StandIn(partial(_run_populate, domain)))
    return Domain(domain.name, populate, [one.with_tools(tools) for one in domain.workflows], domain.timeout)


class _StandIn:
    """Stands in for a function of a state, and runs it on a copy in the worker.

    If the function returns, the state takes on that copy.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._run = Hosted(partial(_on_a_copy, function))

    def __call__(self, state: State, /, *arguments: Any, **named: Any) -> Any:
        sent = image_of(state)
        value, image, changes = tried_twice(lambda: self._run(state._seed, sent, arguments, named))
        if image is not None:
            overwrite(state, image, changes)
        return value


def _on_a_copy(
    function: Callable[..., Any], seed: int, image: bytes, arguments: tuple[Any, ...], named: Json
) -> tuple[Any, bytes | None, int]:
    overwrite(state := State(seed), image, 0)
    value = function(state, *arguments, **named)
    after, changes = image_of(state), changes_to(state)
    return value, after if changes or after != image else None, changes


def _run_tool(function: Callable[..., Any], seconds: float, state: State, /, **arguments: Any) -> Any:
    return answer_of(function, state, arguments, seconds)


def _run_race(race: Callable[..., object], seconds: float, what: str, state: State, value: Any) -> None:
    with domain_code(what):
        within(seconds, what, lambda: race(state, value))


def _run_populate(domain: Domain, state: State, rng: random.Random) -> tuple[Json, random.Random]:
    return domain.fill(state, rng), rng


def _populate(stand_in: _StandIn, state: State, rng: random.Random) -> Json:
    """Runs `populate` in the worker, and copies its generator's state, from which the rest of the task is drawn."""
    values, used = stand_in(state, rng)
    rng.setstate(used.getstate())
    return dict(values)
