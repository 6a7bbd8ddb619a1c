"""A move: what an agent means to say and do in one turn, before a protocol gives it a form."""

from dataclasses import dataclass
from typing import Literal

from mulligan.core.records import Call


@dataclass(frozen=True)
class Move:
    """A script's turn: its calls or its ending. A move that gives up has a call too, if the task has a stop tool."""

    calls: tuple[Call, ...] = ()
    ending: Literal["answer", "gave_up"] | None = None
    answer: str = ""
    """The final answer, or the reason for giving up."""
    asks: bool = False
    """The answer is a question, for a value that only the user can give."""
    words: str = ""
    """What is said beside the calls or before the answer."""
    dropped: frozenset[str] = frozenset()
    """Steps that the agent has forgotten, and so leaves out of a plan."""
