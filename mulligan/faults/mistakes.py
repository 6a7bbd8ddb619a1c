"""The planter: the mistakes that need only a good call, and so can be made in any task, log or benchmark."""

import random
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

from mulligan.core.records import Call, Json
from mulligan.core.schemas import Violation, violation, words_of
from mulligan.core.taxonomy import FaultType


def swapped(call: Call, target: str, changed: Json) -> Call:
    """The call with other arguments in the place of one."""
    parts = [changed if name == target else {name: value} for name, value in call.arguments.items()]
    return call.but(arguments={name: value for part in parts for name, value in part.items()})


def _renamed(rng: random.Random, name: str, value: Any) -> Json:
    return {rng.choice([f"{name}_id", f"{name}_name", f"{name}s", "id", "value"]): value}


def _retyped(rng: random.Random, name: str, value: Any) -> Json:
    if isinstance(value, list):
        return {name: ", ".join(map(str, value))}
    return {name: rng.choice([[value], {"id": value}]) if isinstance(value, str) else str(value)}


def _wrong_value(rng: random.Random, value: Any) -> Any:
    if isinstance(value, list):
        return [*value[:-1], *(_wrong_value(rng, item) for item in value[-1:])]
    if isinstance(value, dict):
        return value | {name: _wrong_value(rng, value[name]) for name in list(value)[:1]}
    if isinstance(value, str):
        return rng.choice([value[:-1], value[1:], f"{value}0"])
    return -value if isinstance(value, int | float) else None


def _misnamed(rng: random.Random, call: Call, real: Container[str]) -> Call:
    first, *rest = words_of(call.name)
    near = ["_".join([*rest, first]), "_".join([first, *rest]), first + "".join(map(str.title, rest))]
    names = [name for name in (*near, f"{call.name}s", "_".join(["do", *rest])) if name not in real]
    return call.but(name=rng.choice(names or [f"{call.name}_tool"]))


_IN_AN_ARGUMENT: dict[FaultType, Callable[[random.Random, str, Any], Json]] = {
    FaultType.PARAMETER_ERROR: _renamed,
    FaultType.TYPE_ERROR: _retyped,
    FaultType.PARAMETER_MISSING: lambda rng, name, value: {},
    FaultType.PARAMETER_INVALID: lambda rng, name, value: {name: _wrong_value(rng, value)},
}
IN_ONE_CALL = (FaultType.TOOL_NAME_ERROR, *_IN_AN_ARGUMENT)


def spoilt(kind: FaultType, call: Call, rng: random.Random, tools: Container[str], among: Sequence[str]) -> Call | None:
    """The call with a mistake in its name, or in one of the arguments that are `among` these. None if it has none."""
    if kind == FaultType.TOOL_NAME_ERROR:
        return _misnamed(rng, call, tools)
    return _changed(kind, call, rng, rng.choice(among)) if among else None


def _changed(kind: FaultType, call: Call, rng: random.Random, name: str) -> Call:
    return swapped(call, name, _IN_AN_ARGUMENT[kind](rng, name, call.arguments[name]))


@dataclass(frozen=True)
class Caught:
    """A call with a mistake that its schema catches."""

    type: FaultType
    call: Call
    broken: Violation


def caught_by_schema(call: Call, tools: list[Json], rng: random.Random) -> Caught:
    """For a call that cannot be run: a mistake to which the tool's reply is known anyway. A wrong name always is."""
    tries = {FaultType.TOOL_NAME_ERROR: [_misnamed(rng, call, [tool["function"]["name"] for tool in tools])]}
    for kind in (kind for kind in _IN_AN_ARGUMENT if kind != FaultType.PARAMETER_INVALID):
        tries[kind] = [_changed(kind, call, rng, name) for name in call.arguments]
    caught = [[Caught(kind, one, b) for one in calls if (b := violation(one, tools))] for kind, calls in tries.items()]
    return rng.choice(rng.choice([found for found in caught if found]))
