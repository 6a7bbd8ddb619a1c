"""The interface of tool faults: what a fault may know about a call, and what it may do to that call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import Field, PositiveFloat

from mulligan.core.records import Call, Record, Result


class Hints(Record):
    """Facts about one tool that Mulligan cannot find out by running it. Every field is optional.

    class Shop(Environment):
        hints = {"refund": Hints(key="request_id"), "get_price": Hints(age=("age", 60))}
    """

    key: str | None = None
    """The argument that is the tool's idempotency key.

    An argument with "idempoten" or "dedup" in its name needs no hint. The fault `Late_Commit` strikes the tool only
    where its known-good call carries a key.
    """
    once: bool = False
    """True if repeating a call may take effect twice in production, even if it does not in the sandbox."""
    probe: str | None = None
    """The read tool that shows whether this write happened. It takes its arguments from this tool's call, by name."""
    undo: str | None = None
    """The write tool that reverses this write, and is harmless if nothing was written.

    It takes its arguments like `probe`.
    """
    ordered: tuple[str, ...] = ()
    """The names of the lists in the snapshot, such as a queue, in which the order of this tool's new rows matters."""
    waits: str | None = None
    """The argument that holds the seconds, if the tool only waits. A tool called `wait` or `sleep` needs no hint.

    Mulligan answers such a call itself, without waiting, unless it is one of the task's known-good calls.
    """
    age: tuple[str, PositiveFloat] | None = None
    """The reply field that holds the data's age, and the greatest age that a good reply has."""
    unit: tuple[str, str, PositiveFloat] | None = None
    """The reply field that names the unit, a wrong unit, and the factor that converts to the wrong unit."""
    race: tuple[str, Callable[[Any, Any], object]] | None = Field(None, exclude=True)
    """An argument's name, and a function that takes the state and that argument's value.

    The function does what somebody else might do between the read that gave the value and this write. Afterwards the
    write must be refused, and the read must give another value.
    """


class CallSite(Protocol):
    """A call that is about to run, and what execution shows of it."""

    call: Call
    hints: Hints
    may_write: bool
    """True if the call writes. It is also true if the task has no known-good calls that could tell this beforehand."""
    informs: bool
    """True if the call is a read that succeeds and returns something."""

    @property
    def reply(self) -> Any:
        """The reply that the tool would give, parsed if it is JSON."""

    @property
    def has_key(self) -> bool:
        """True if the call carries an idempotency key that the tool honours."""

    @property
    def first_half(self) -> Call | None:
        """The same call with only the first half of its items, or None unless it writes a list item by item."""

    @property
    def refusal(self) -> Result | None:
        """The tool's reply after its `race` hint has changed the state, or None if it has no such hint."""

    def misleads(self, reply: Any) -> bool:
        """Returns whether this reply lacks something that the task needs from the true reply."""

    def others(self) -> Iterator[Any]:
        """Yields the replies of the same read about other entities."""


@dataclass(frozen=True)
class Injection:
    """The effect of a fault: the result that the caller sees, and what really happens.

    By default nothing is written.
    """

    result: Result
    commits: Call | None = None
    late: bool = False
    """True if the call in `commits` takes effect only after the next read."""
    races: bool = False
    """True if somebody else has changed the state, as the tool's `race` hint describes."""
