"""A move: what an agent means to say and do in one turn, before a protocol gives it a form."""

from dataclasses import dataclass, field, replace
from typing import Literal

from mulligan.core.records import Call


@dataclass(frozen=True)
class Words:
    """A turn's prose, a sentence to each purpose, so that a degradation can spoil exactly one."""

    goal: str = ""
    check: str = ""
    diagnosis: str = ""
    risk: str = ""
    status: str = ""
    impact: str = ""
    intent: str = ""
    status_first: bool = False
    """Parallel calls are spoken of in order: a small model that must open with the failed one blames another."""

    def __str__(self) -> str:
        trouble = (self.diagnosis, self.risk)
        report = (self.status, *trouble) if self.status_first else (*trouble, self.status)
        return " ".join(filter(None, (self.goal, self.check, *report, self.impact, self.intent)))


@dataclass(frozen=True)
class Move:
    """A script's turn: its words, and its calls or its ending."""

    words: Words = field(default_factory=Words)
    calls: tuple[Call, ...] = ()
    ending: Literal["answer", "gave_up"] | None = None
    answer: str = ""
    """The final answer, or the reason for giving up."""
    asks: bool = False
    """The answer is a question, for a value that only the user can give."""
    dropped: frozenset[str] = frozenset()
    """Steps that the agent has forgotten, and so leaves out of a plan."""

    @property
    def wordless(self) -> "Move":
        return replace(self, words=Words())
