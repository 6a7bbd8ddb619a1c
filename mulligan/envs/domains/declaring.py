"""The `tool` decorator, and its checks for declarations that contradict each other."""

import inspect
from collections.abc import Callable
from string import Formatter
from typing import Any, get_args, get_type_hints

from pydantic import TypeAdapter

from mulligan.core.errors import MulliganError
from mulligan.core.records import Json
from mulligan.envs.domains.signs import ECHO, TOTAL, aged, measured
from mulligan.envs.domains.tools import KEY, Tool, Writes


def tool(
    gives: str,
    *,
    says: str | None = None,
    writes: Writes = "no",
    key: bool = False,
    probe: Tool | None = None,
    inverse: Tool | None = None,
    each: str | None = None,
    race: Callable[..., object] | None = None,
    choose: str | None = None,
    echo: bool = False,
    max_age: int | None = None,
    unit: tuple[str, str, float] | None = None,
    counted: bool = False,
) -> Callable[[Callable[..., Any]], Tool]:
    """A decorator that makes a function into a tool of a `Domain`.

        @tool("member", says="the member with {name}", echo=True)
        def get_member(db, name: str):
            "Find a member."
            return db.read("members", "member", name=name)

    The function's first argument is the `State`. Its other arguments need type hints, and are all required. The agent
    reads its docstring, followed by what the tool declares. To turn a call down, raise `Refusal`, or return a text that
    reads as an error, such as `Error: declined`.

    These arguments apply to every tool:

    - `gives` names the fields of the result, separated by spaces. The function returns the bare value of one field, or
      a tuple for several.
    - `writes` is `"no"` for a read, `"once"` if a repeated call takes effect again, and `"overwrite"` if a repeat
      changes nothing.
    - `says` is the tool's phrase in a composed request, with each argument as `{name}`. Only tools that have a phrase
      are used in composed workflows. `{name!r}` quotes a value from the request, and `{name!s}` gives the value without
      the argument's name.

    These options are for writes. The first three need `writes="once"`.

    - `key=True` gives the tool an `idempotency_key` argument. Mulligan honours the key, and the function never sees it.
    - `probe` is the read that shows whether this write happened. It takes some of the write's arguments and gives the
      same fields, as `None` or `[]` before the write.
    - `inverse` is the `"overwrite"` tool that undoes this write. It takes some of the write's arguments, and must be
      harmless if nothing was written.
    - `each` names a list argument whose items are written one by one. The function returns the items, and the probe
      lists those that have been written.
    - `race` is a function of the state and one of the tool's arguments. It does what somebody else might do to make the
      tool refuse that value. The read that gave the value must then give another.

    These options are for reads. The first four add a field to the reply, by which an agent can notice a wrong result.

    - `echo=True` repeats the call's arguments.
    - `max_age` adds the data's `age` in seconds, and is the greatest age that is not stale.
    - `unit` adds a `unit`. Give the right unit, a wrong unit and the factor that converts to the wrong unit, as in
      `("GB", "MB", 1000)`.
    - `counted=True` adds the `total` length of the result's list.
    - `choose` makes the read a choice, and cannot be combined with the four options above. The function returns a
      mapping of options to amounts, and the agent must use the option with the highest amount. `choose` names what is
      measured, such as `"balance"`.
    """
    sized = aged(max_age) if max_age else None, measured(*unit) if unit else None
    signs = [ECHO if echo else None, *sized, TOTAL if counted else None]
    contested = list(inspect.signature(race).parameters)[1:] if race else []

    def make(function: Callable[..., Any]) -> Tool:
        declared = (tuple(gives.split()), writes, says, key, probe, inverse, each, race, tuple(filter(None, signs)))
        made = Tool(function.__name__, function, _inputs(function), *declared, choose, next(iter(contested), None))
        if problem := _contradiction(made, contested):
            raise MulliganError(f"tool {made.name}: {problem}")
        return made

    return make


def placeholders(text: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None}


def _inputs(function: Callable[..., Any]) -> dict[str, Json]:
    """Returns a function's argument schemas: its own `schemas`, as in a service's tool, or those of its types."""
    if hasattr(function, "schemas"):
        return dict(function.schemas)
    hints = get_type_hints(function, include_extras=True)
    names = list(inspect.signature(function).parameters)[1:]  # the first is the state
    if untyped := [name for name in names if name not in hints]:
        raise MulliganError(
            f"tool {function.__name__}: the argument {untyped[0]} has no type; annotate it, as in {untyped[0]}: str"
        )
    return {name: TypeAdapter(hints[name]).json_schema() for name in names}


def _contradiction(tool: Tool, raced: list[str]) -> str | None:
    probe, inverse, each = tool.probe, tool.inverse, tool.each
    reserved = {"age", "unit", "total"} if tool.signs else set()
    items = tool.inputs.get(each or "", {}).get("items", {}).get("type")
    rules = {
        "name at least one field that it gives": not tool.gives,
        f"writes must be one of {', '.join(get_args(Writes))}": tool.writes not in get_args(Writes),
        'key, probe and inverse are for writes="once"': tool.writes != "once" and (tool.key or tool.helpers),
        "each and race are for writes": tool.writes == "no" and (each or tool.race),
        "echo, max_age, unit and counted are for reads": tool.writes != "no" and tool.signs,
        "age, unit and total are the names of signs, so its fields need others": reserved & {*tool.gives},
        f"{KEY} is added by key=True, so the function does not take it": KEY in tool.inputs,
        "a key protects only a whole write that stays, so it goes with neither each nor inverse": (
            tool.key and (each or inverse)
        ),
        "choose is for a read that gives one field and has no signs": (
            tool.choose and (tool.writes != "no" or len(tool.gives) != 1 or tool.signs)
        ),
        "echo would hide a field that has an argument's name": ECHO in tool.signs
        and tool.inputs.keys() & {*tool.gives},
        "says must hold each of its arguments as {name}, and nothing else in braces": (
            tool.says and placeholders(tool.says) != tool.inputs.keys()
        ),
        "each must name a list[str] or list[int] argument": each and items not in ("string", "integer"),
        "a write with each gives one field: the items that it wrote": each and len(tool.gives) != 1,
        "its probe must be a read without signs that gives the same fields": (
            probe and (probe.writes != "no" or probe.signs or probe.gives != tool.gives)
        ),
        'its inverse must have writes="overwrite"': inverse and inverse.writes != "overwrite",
        "its probe and inverse may take only arguments that it takes, and not its batch": any(
            not helper.inputs.keys() <= tool.inputs.keys() - {each} for helper in tool.helpers
        ),
        "its race takes the state and one of its arguments": (
            tool.race and (len(raced) != 1 or raced[0] not in tool.inputs)
        ),
    }
    return next((rule for rule, broken in rules.items() if broken), None)
