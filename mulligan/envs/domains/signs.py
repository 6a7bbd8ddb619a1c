"""What a sane result looks like. Each sign is on every good reply of its tool, and gives one silent fault away."""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from mulligan.core.records import Json
from mulligan.core.taxonomy import FaultType


class Sign(ABC):
    """A field of a tool's reply by which a silent fault shows."""

    fault: ClassVar[FaultType]

    def note(self, *, bare: bool) -> str:
        """What an agent is told in order to read the sign. A `bare` note leaves it to work out what follows."""
        return ""

    @property
    def hints(self) -> Json:
        """What the engine cannot find out about it by execution."""
        return {}

    @abstractmethod
    def fields(self, arguments: Json, output: Json, rng: random.Random) -> Json:
        """What it adds to a good reply."""


class Echo(Sign):
    """The reply repeats the arguments, so one about another entity shows."""

    fault = FaultType.WRONG_ENTITY

    def fields(self, arguments: Json, output: Json, rng: random.Random) -> Json:
        return arguments


@dataclass(frozen=True)
class Age(Sign):
    """The reply has its age in seconds, so a stale one shows."""

    fault = FaultType.STALE_RESULT
    most: int

    def note(self, *, bare: bool) -> str:
        return f"Its source is read at least every {self.most} s." if bare else f"Stale if age is over {self.most}."

    @property
    def hints(self) -> Json:
        return {"age": ("age", self.most)}

    def fields(self, arguments: Json, output: Json, rng: random.Random) -> Json:
        return {"age": rng.randint(0, self.most // 2)}


@dataclass(frozen=True)
class Unit(Sign):
    """The reply names its unit, so one in another shows."""

    fault = FaultType.WRONG_UNIT
    name: str
    other: str
    factor: float

    def note(self, *, bare: bool) -> str:
        return f"The unit is {self.name}."

    @property
    def hints(self) -> Json:
        return {"unit": ("unit", self.other, self.factor)}

    def fields(self, arguments: Json, output: Json, rng: random.Random) -> Json:
        return {"unit": self.name}


class Total(Sign):
    """The reply has the length of its list, so one that is cut short shows."""

    fault = FaultType.TRUNCATED_RESULT

    def note(self, *, bare: bool) -> str:
        return "" if bare else "Complete if it lists the total."

    def fields(self, arguments: Json, output: Json, rng: random.Random) -> Json:
        return {"total": next((len(value) for value in output.values() if isinstance(value, list)), 0)}
