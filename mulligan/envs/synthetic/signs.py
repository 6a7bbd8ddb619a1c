"""What a sane result looks like. Each sign is on every good reply of its tool, and gives one silent fault away."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from mulligan.core.records import Json
from mulligan.core.taxonomy import FaultType


@dataclass(frozen=True)
class Reading:
    """A read's arguments, and the fields that its function returned for them."""

    arguments: Json
    output: Json


Decoy = Callable[[], Reading | None]
"""Finds the same read of another entity. Its values are real ones, so the next tool accepts them."""


class Sign(ABC):
    """A field of a tool's reply by which a silent fault shows."""

    fault: ClassVar[FaultType]

    @property
    def note(self) -> str:
        """What an agent must be told in order to read the sign."""
        return ""

    @property
    def fact(self) -> str:
        """As much of that as is needed to work the rest out."""
        return self.note

    @abstractmethod
    def fields(self, reading: Reading, rng: random.Random) -> Json:
        """What it adds to a good reply."""

    @abstractmethod
    def spoilt(self, reading: Reading, decoy: Decoy, rng: random.Random) -> Json | None:
        """The fields that the fault changes in a good reply, or None if there is no wrong value to give."""

    @abstractmethod
    def flaw(self, arguments: Json, reply: Json) -> str | None:
        """The field that shows a reply to be wrong."""

    @abstractmethod
    def comparison(self, arguments: Json, reply: Json) -> str:
        """What the reply has beside what it should have, in a few words and with no verdict."""


class Echo(Sign):
    """The reply repeats the arguments, so one about another entity shows."""

    fault = FaultType.WRONG_ENTITY

    def fields(self, reading: Reading, rng: random.Random) -> Json:
        return reading.arguments

    def spoilt(self, reading: Reading, decoy: Decoy, rng: random.Random) -> Json | None:
        other = decoy()
        return other.arguments | other.output if other else None

    def flaw(self, arguments: Json, reply: Json) -> str | None:
        return next((name for name, value in arguments.items() if reply[name] != value), None)

    def comparison(self, arguments: Json, reply: Json) -> str:
        return " and ".join(f"{name} {reply[name]} for {value}" for name, value in arguments.items())


@dataclass(frozen=True)
class Age(Sign):
    """The reply has its age in seconds, so a stale one shows."""

    fault = FaultType.STALE_RESULT
    most: int

    @property
    def note(self) -> str:
        return f"Stale if age is over {self.most}."

    @property
    def fact(self) -> str:
        return f"Its source is read at least every {self.most} s."

    def fields(self, reading: Reading, rng: random.Random) -> Json:
        return {"age": rng.randint(0, self.most // 2)}

    def spoilt(self, reading: Reading, decoy: Decoy, rng: random.Random) -> Json | None:
        other = decoy()
        return other.output | {"age": rng.randint(2 * self.most, 100 * self.most)} if other else None

    def flaw(self, arguments: Json, reply: Json) -> str | None:
        return "age" if reply["age"] > self.most else None

    def comparison(self, arguments: Json, reply: Json) -> str:
        return f"age {reply['age']} of {self.most}"


@dataclass(frozen=True)
class Unit(Sign):
    """The reply names its unit, so one in another shows."""

    fault = FaultType.WRONG_UNIT
    name: str
    other: str
    factor: float

    @property
    def note(self) -> str:
        return f"The unit is {self.name}."

    def fields(self, reading: Reading, rng: random.Random) -> Json:
        return {"unit": self.name}

    def spoilt(self, reading: Reading, decoy: Decoy, rng: random.Random) -> Json | None:
        numbers = {name: value for name, value in reading.output.items() if isinstance(value, int | float)}
        scaled = {name: type(value)(value * self.factor) for name, value in numbers.items()}
        return scaled | {"unit": self.other} if scaled != numbers else None

    def flaw(self, arguments: Json, reply: Json) -> str | None:
        return "unit" if reply["unit"] != self.name else None

    def converted(self, output: Json) -> Json:
        """The numbers of a reply in the other unit, in the right one."""
        exact = {name: value / self.factor for name, value in output.items() if isinstance(value, int | float)}
        return {name: int(value) if value.is_integer() else value for name, value in exact.items()}

    def comparison(self, arguments: Json, reply: Json) -> str:
        return f"unit {reply['unit']} for {self.name}"


class Total(Sign):
    """The reply has the length of its list, so one that is cut short shows."""

    fault = FaultType.TRUNCATED_RESULT

    @property
    def note(self) -> str:
        return "Complete if it lists the total."

    @property
    def fact(self) -> str:
        return ""

    def fields(self, reading: Reading, rng: random.Random) -> Json:
        return {"total": len(_listed(reading.output)[1])}

    def spoilt(self, reading: Reading, decoy: Decoy, rng: random.Random) -> Json | None:
        name, items = _listed(reading.output)
        return {name: items[: rng.randrange(1, len(items))]} if len(items) > 1 else None

    def flaw(self, arguments: Json, reply: Json) -> str | None:
        return "total" if self._length(arguments, reply) < reply["total"] else None

    def comparison(self, arguments: Json, reply: Json) -> str:
        return f"{self._length(arguments, reply)} of {reply['total']}"

    def _length(self, arguments: Json, reply: Json) -> int:
        return len(_listed({name: value for name, value in reply.items() if name not in arguments})[1])


def _listed(fields: Json) -> tuple[str, list[object]]:
    return next(((name, value) for name, value in fields.items() if isinstance(value, list)), ("", []))
