"""A planted mistake is a wrong turn that Mulligan puts into the history, as if the agent had made it.

Such a turn is context and never a training target, and it never commits a wrong write. A value that the agent has not
seen yet is made up, as `<card>` or `unknown`. Calls run in the order given, so where only the order of two calls
matters, `Serial_Error` puts the dependent call first. A mistake within one call needs only a correct call, so it can be
planted in a log too.
"""

import random
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from mulligan.core.leaves import KeyPath, name_of, value_at, with_value
from mulligan.core.records import Call, Json
from mulligan.core.schemas import Violation, violation, words_of
from mulligan.core.taxonomy import FaultType


def _swapped(call: Call, target: str, changed: Json) -> Call:
    """Returns the call with the argument `target` replaced by the arguments in `changed`."""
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


def _changed(kind: FaultType, call: Call, rng: random.Random, name: str) -> Call:
    return _swapped(call, name, _IN_AN_ARGUMENT[kind](rng, name, call.arguments[name]))


@dataclass(frozen=True)
class Caught:
    """A call with a mistake that its schema catches."""

    type: FaultType
    call: Call
    broken: Violation


def caught_by_schema(call: Call, tools: list[Json], rng: random.Random) -> Caught:
    """Returns the call with a random mistake that its schema catches, so that the reply is known without running it.

    There is always such a mistake, because a wrong tool name is always caught.
    """
    tries = {FaultType.TOOL_NAME_ERROR: [_misnamed(rng, call, [tool["function"]["name"] for tool in tools])]}
    for kind in (kind for kind in _IN_AN_ARGUMENT if kind != FaultType.PARAMETER_INVALID):
        tries[kind] = [_changed(kind, call, rng, name) for name in call.arguments]
    caught = [[Caught(kind, one, b) for one in calls if (b := violation(one, tools))] for kind, calls in tries.items()]
    return rng.choice(rng.choice([found for found in caught if found]))


@dataclass(frozen=True)
class TurnSite:
    """The place where a mistake can be planted: one step of a task, at one turn of the agent."""

    call: Call
    """The step's known-good call."""
    due: list[Call]
    """The calls that the correct turn would make."""
    awaited: list[Call]
    """The calls that the step still waits for."""
    fed: dict[KeyPath, bool]
    """The paths of the argument values that come from a reply, each with whether the agent has seen it yet."""
    is_last: bool
    """True if no other step depends on this one."""
    parallel: bool
    tools: Container[str]
    free: Container[str]
    """The arguments whose values do not affect the verdict."""
    shown: Callable[[], list[tuple[str, Any]]]
    """Returns the values that replies have shown, each with its field name."""
    spare_read: Callable[[], Call | None]
    """Returns a working read of a tool that the task does not need, if there is one."""
    repeated_read: Call | None
    """A read that is already done or is due now, and so can be repeated needlessly."""

    def instead(self, *calls: Call | None) -> list[Call] | None:
        """Returns the correct turn with `calls` in place of the step's, or None if it is not due or one is None."""
        if self.call not in self.due or None in calls:
            return None
        return [new for old in self.due for new in (calls if old == self.call else [old]) if new]

    def guessed(self, rng: random.Random) -> Call:
        """Returns the step's call with a made-up value for each value that the agent has not seen yet.

        An idempotency key that contains such a value is changed to match.
        """
        arguments = self.call.arguments
        for path in (path for path, seen in self.fed.items() if not seen):
            text = rng.choice([f"<{name_of(path)}>", "unknown", "X1"])
            guess = text if isinstance(true := value_at(self.call.arguments, path), str) else 0
            keys = {name: key for name, key in arguments.items() if name in self.free and isinstance(key, str)}
            arguments = arguments | {name: key.replace(str(true), str(guess)) for name, key in keys.items()}
            in_a_list = isinstance(path[-1], int)  # the agent cannot know the list's length either
            arguments = with_value(arguments, path[:-1] if in_a_list else path, [guess] if in_a_list else guess)
        return self.call.but(arguments=arguments)


def in_the_call(kind: FaultType) -> Callable[[TurnSite, random.Random], list[Call] | None]:
    """Returns a planter of a mistake in a call's name or in one argument.

    If a single object holds all the arguments, the mistake goes into one of its fields.
    """

    def plant(site: TurnSite, rng: random.Random) -> list[Call] | None:
        if kind == FaultType.TOOL_NAME_ERROR:
            return site.instead(_misnamed(rng, site.call, site.tools))
        arguments = site.call.arguments
        names = [name for name in arguments if name not in site.free]
        if len(names) == 1 and isinstance(body := arguments[names[0]], dict) and body:
            inner = _changed(kind, site.call.but(arguments=body), rng, rng.choice(list(body)))
            return site.instead(_swapped(site.call, names[0], {names[0]: inner.arguments}))
        return site.instead(_changed(kind, site.call, rng, rng.choice(names))) if names else None

    return plant


def forgotten(site: TurnSite, rng: random.Random) -> list[Call] | None:
    """Leaves a final step out of the turn, provided that the turn has other calls."""
    return (site.instead() or None) if site.is_last else None


def held_back(site: TurnSite, rng: random.Random) -> list[Call] | None:
    """Leaves out a step that later steps wait for, which only wastes a round.

    Leaving out a final step needs a repair, and is `forgotten`.
    """
    return None if site.is_last else site.instead() or None


def unsuitable(site: TurnSite, rng: random.Random) -> list[Call] | None:
    """Replaces the step's call with a read of a tool that the task does not need."""
    return site.instead(site.spare_read()) if site.call in site.due else None


def redundant(site: TurnSite, rng: random.Random) -> list[Call] | None:
    """Adds a needless read to the turn or, where calls cannot be parallel, makes that read instead."""
    if site.call not in site.due:
        return None
    if site.parallel:
        return site.instead(site.call, site.spare_read() or site.repeated_read)
    return None if site.repeated_read in site.due else site.instead(site.repeated_read)


def miswired(site: TurnSite, rng: random.Random) -> list[Call] | None:
    """Gives an argument a value of the same type from the wrong field of a reply.

    An id is replaced by an id if possible.
    """
    if site.call not in site.due or not site.fed:
        return None
    path = rng.choice(list(site.fed))
    right, own = value_at(site.call.arguments, path), [value_at(site.call.arguments, one) for one in site.fed]
    others = [v for name, v in site.shown() if type(v) is type(right) and v not in own and name != name_of(path)]
    alike = [v for v in others if any(map(str.isdigit, str(v))) == any(map(str.isdigit, str(right)))] or others
    alike = sorted(alike, key=lambda value: abs(len(str(value)) - len(str(right))))[:3]
    wrong = with_value(site.call.arguments, path, rng.choice(alike)) if alike else None
    return site.instead(site.call.but(arguments=wrong)) if wrong else None


def _next_in_line(site: TurnSite) -> bool:
    return bool(site.awaited) and all(call in site.due for call in site.awaited)


def beside_prerequisite(site: TurnSite, rng: random.Random) -> list[Call] | None:
    """Makes the step's call in the same turn as the calls that it waits for.

    If it needs no value from them and only the order matters, it is put first, since calls run in the order given.
    """
    if not _next_in_line(site):
        return None
    guess = site.guessed(rng)
    return [guess, *site.due] if guess == site.call else [*site.due, guess]


def without_prerequisite(site: TurnSite, rng: random.Random) -> list[Call] | None:
    """Makes the step's call, with guessed values, in place of the calls that it waits for."""
    others = [call for call in site.due if call not in site.awaited]
    return [*others, site.guessed(rng)] if _next_in_line(site) else None
