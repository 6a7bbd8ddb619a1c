"""A move: what an agent means to say and do in one turn, before a protocol gives it a form."""

from dataclasses import dataclass, field
from typing import Literal

from mulligan.core.records import Call


@dataclass(frozen=True)
class Words:
    """A turn's prose, a sentence to each purpose, so that a degradation can spoil exactly one."""

    check: str = ""
    diagnosis: str = ""
    risk: str = ""
    status: str = ""
    impact: str = ""
    intent: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, vars(self).values()))


@dataclass(frozen=True)
class Move:
    words: Words = field(default_factory=Words)
    calls: tuple[Call, ...] = ()
    ending: Literal["answer", "gave_up"] | None = None
    answer: str = ""
    """The final answer, or the reason for giving up."""
    dropped: frozenset[str] = frozenset()
    """Steps that the agent has forgotten, and so leaves out of a plan."""
