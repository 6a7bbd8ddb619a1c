"""Tools: typed Python functions, what they declare about themselves, and the schemas that an agent is shown."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args, get_type_hints

from pydantic import TypeAdapter

from mulligan.core.errors import MulliganError
from mulligan.core.records import Call, Json
from mulligan.world.schemas import function_schema
from mulligan.world.signs import Age, Echo, Sign, Total, Unit
from mulligan.world.state import Refusal, State, domain_code

Writes = Literal["no", "once", "overwrite"]
KEY = "idempotency_key"


@dataclass(frozen=True, eq=False)
class Tool:
    """See `tool` for the fields."""

    name: str
    function: Callable[..., Any]
    inputs: dict[str, Json]
    gives: tuple[str, ...]
    writes: Writes = "no"
    says: str | None = None
    key: bool = False
    probe: "Tool | None" = None
    inverse: "Tool | None" = None
    each: str | None = None
    race: Callable[..., object] | None = None
    signs: tuple[Sign, ...] = ()

    @cached_property
    def parameters(self) -> dict[str, Json]:
        return self.inputs | ({KEY: {"type": "string"}} if self.key else {})

    @cached_property
    def contested(self) -> str | None:
        """The argument that a race makes stale."""
        return list(inspect.signature(self.race).parameters)[1] if self.race else None

    @property
    def helpers(self) -> list["Tool"]:
        return [helper for helper in (self.probe, self.inverse) if helper]

    @property
    def unknowable(self) -> bool:
        """After a timeout, it offers no way to go on without risking a second effect."""
        return self.writes == "once" and not (self.key or self.helpers)

    @cached_property
    def schema(self) -> Json:
        notes = [inspect.getdoc(self.function), f"Returns {', '.join(self.gives)}.", *(s.note for s in self.signs)]
        description = " ".join(filter(None, [*notes, self._on_repeating()]))
        return function_schema(self.name, description, self.parameters, list(self.parameters))

    def _on_repeating(self) -> str:
        if self.writes != "once":
            return "Safe to repeat." if self.writes == "overwrite" else ""
        if self.key:
            return "Repeat only with the same key."
        if self.probe:
            return f"Check with {self.probe.name} before a repeat."
        return f"Undo with {self.inverse.name} before a repeat." if self.inverse else "Never repeat."

    def call(self, values: Json) -> Call:
        """The call with these values. Its key is made of them, so that equal requests get equal keys."""
        arguments = {name: values[name] for name in self.inputs}
        key = {KEY: "-".join(map(str, flattened(arguments)))} if self.key else {}
        return Call(name=self.name, arguments=arguments | key)

    def wrong(self, arguments: Json, known: Json) -> list[str]:
        """The arguments that differ from what is known. A list may be in any order, and a batch any part of it."""
        return [
            name
            for name in self.inputs
            if name in known and name in arguments and not _same(arguments[name], known[name], name == self.each)
        ]

    def made(self, call: Call, known: Json) -> bool:
        """Whether a call that fits its schema is this tool's, and all its arguments are known to be right."""
        return call.name == self.name and self.inputs.keys() <= known.keys() and not self.wrong(call.arguments, known)

    def parts(self, arguments: Json) -> list[Hashable]:
        """A call's sub-writes: the items of a batch, or else one that stands for the whole."""
        return list(arguments[self.each]) if self.each else [None]

    def run(self, state: State, arguments: Json) -> Json:
        # JSON Schema takes 5.0 for an integer, so it must have the effect and get the id that 5 does.
        typed = {name: _CASTS.get(str(s.get("type")), _as_is)(arguments[name]) for name, s in self.inputs.items()}
        if self.each and not typed[self.each]:
            raise Refusal(f"{self.each} is empty")
        with domain_code(f"the tool {self.function.__name__}, called with {arguments},"):
            try:
                value = self.function(state, **typed)
            except (OverflowError, UnicodeEncodeError) as error:  # SQLite cannot hold every JSON value
                raise Refusal(str(error)) from error
        values = value if len(self.gives) > 1 else (value,)
        if not isinstance(values, tuple | list) or len(values) != len(self.gives):
            raise MulliganError(f"the tool {self.function.__name__} must return a value for each of {self.gives}")
        return dict(zip(self.gives, values, strict=True))


_CASTS: dict[str, Callable[[Any], Any]] = {"integer": int, "number": float}


def _as_is(value: Any) -> Any:
    return value


def _same(value: Any, right: Any, part_will_do: bool) -> bool:
    if isinstance(value, list) and isinstance(right, list):
        within = all(item in right for item in value)
        return within and (bool(value) if part_will_do else len(value) == len(right) and all(i in value for i in right))
    return bool(value == right)


def flattened(fields: Json) -> list[Any]:
    return [item for value in fields.values() for item in (value if isinstance(value, list) else [value])]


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
    echo: bool = False,
    max_age: int | None = None,
    unit: tuple[str, str, float] | None = None,
    counted: bool = False,
) -> Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function whose first argument is the `State` and whose others have types.

    `gives` names the fields of its result, separated by spaces: it returns the bare value, or a tuple of several.
    `says` is how a request asks for it, such as "the card of {customer}"; the composer uses only tools that have one.

    A write is `once` if a repeat is a second effect, and `overwrite` if a repeat changes nothing. It may declare:
    `key`, that it takes an idempotency key; `probe`, the read that shows whether it happened; `inverse`, the write
    that takes it back; `each`, its list argument whose items are written one by one; `race`, a function of the state
    and one argument that does what somebody else might do to make the tool refuse that value.

    A read may declare the signs by which a wrong result shows: `echo` repeats its arguments; `max_age` adds its age
    in seconds; `unit` is its unit, a wrong one and the factor to that one; `counted` adds the length of its list.
    """
    signs: list[Sign | None] = [
        Echo() if echo else None,
        Age(max_age) if max_age else None,
        Unit(*unit) if unit else None,
        Total() if counted else None,
    ]

    def make(function: Callable[..., Any]) -> Tool:
        declared = (tuple(gives.split()), writes, says, key, probe, inverse, each, race, tuple(filter(None, signs)))
        made = Tool(function.__name__, function, _inputs(function), *declared)
        if problem := _contradiction(made):
            raise MulliganError(f"tool {made.name}: {problem}")
        return made

    return make


def _inputs(function: Callable[..., Any]) -> dict[str, Json]:
    hints = get_type_hints(function, include_extras=True)
    names = list(inspect.signature(function).parameters)[1:]  # the first is the state
    if untyped := [name for name in names if name not in hints]:
        raise MulliganError(f"tool {function.__name__}: the argument {untyped[0]} has no type")
    return {name: TypeAdapter(hints[name]).json_schema() for name in names}


def _contradiction(tool: Tool) -> str | None:
    probe, inverse, each = tool.probe, tool.inverse, tool.each
    raced = list(inspect.signature(tool.race).parameters)[1:] if tool.race else None
    reserved = {"age", "unit", "total"} if tool.signs else set()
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
        "each must name a list argument": each and tool.inputs.get(each, {}).get("type") != "array",
        "a write with each gives one field: the items that it wrote": each and len(tool.gives) != 1,
        "its probe must be a read without signs that gives the same fields": (
            probe and (probe.writes != "no" or probe.signs or probe.gives != tool.gives)
        ),
        'its inverse must have writes="overwrite"': inverse and inverse.writes != "overwrite",
        "its probe and inverse may take only arguments that it takes, and not its batch": any(
            not helper.inputs.keys() <= tool.inputs.keys() - {each} for helper in tool.helpers
        ),
        "its race takes the state and one of its arguments": (
            raced is not None and (len(raced) != 1 or raced[0] not in tool.inputs)
        ),
    }
    return next((rule for rule, broken in rules.items() if broken), None)


@tool("waited")
def wait(db: State, seconds: int) -> int:
    """Pause."""
    if seconds < 1:
        raise Refusal("seconds must be positive")
    return seconds
