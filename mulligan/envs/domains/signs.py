"""Signs are the fields that show whether a result is sane.

Each is in every good reply of its tool, and reveals one silent fault.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from mulligan.core.records import Json
from mulligan.core.taxonomy import FaultType


@dataclass(frozen=True)
class Sign:
    """A field of a tool's reply that reveals a silent fault."""

    fault: FaultType
    fields: Callable[[Json, Json, random.Random], Json]
    """Returns the fields to add to a good reply, given the call's arguments and the tool's output."""
    note: str = ""
    """The sentence in the tool's description that tells an agent how to read the sign."""
    bare_note: str = ""
    """The note that the hard tier uses instead, which leaves the agent to draw the conclusion."""
    hints: Json = field(default_factory=dict)
    """The `Hints` fields for this sign, which the engine cannot find out by execution."""


def _echo(arguments: Json, output: Json, rng: random.Random) -> Json:
    return arguments


def _age(most: int, arguments: Json, output: Json, rng: random.Random) -> Json:
    return {"age": rng.randint(0, most // 2)}


def _unit(unit: str, arguments: Json, output: Json, rng: random.Random) -> Json:
    return {"unit": unit}


def _total(arguments: Json, output: Json, rng: random.Random) -> Json:
    return {"total": next((len(value) for value in output.values() if isinstance(value, list)), 0)}


ECHO = Sign(FaultType.WRONG_ENTITY, _echo)
TOTAL = Sign(FaultType.TRUNCATED_RESULT, _total, "Complete if it lists the total.")


def aged(most: int) -> Sign:
    notes = f"Stale if age is over {most}.", f"Its source is read at least every {most} s."
    hints = {"age": ("age", most)}
    return Sign(FaultType.STALE_RESULT, partial(_age, most), *notes, hints)


def measured(unit: str, other: str, factor: float) -> Sign:
    note = f"The unit is {unit}."
    return Sign(FaultType.WRONG_UNIT, partial(_unit, unit), note, note, {"unit": ("unit", other, factor)})
