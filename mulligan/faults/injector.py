"""The fault injector. It stands between a caller and any tool, and decides what the caller is told."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

from mulligan.core.hashing import rng_of
from mulligan.core.records import Fault, Result
from mulligan.core.taxonomy import FaultType
from mulligan.faults.replies import Replies

INJECTED = (FaultType.NULL_ERROR, FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY, FaultType.RATE_LIMIT)
"""The faults that need to know nothing of a tool."""


class Injector:
    """One episode's tool faults. Each waits at a place, and binds to the first tool that is called there."""

    def __init__(self, faults: Sequence[Fault] = (), seed: int = 0, delays: Sequence[int] = (1,)) -> None:
        """A rate limit lasts for one of the `delays`, in seconds."""
        self.faults = {fault.step: fault for fault in faults if not fault.type.planted}
        self.fired: dict[str, tuple[str, int]] = {}
        """For each place whose fault has fired, the tool that it bound to, and when."""
        self.clock = 0
        """Seconds. They pass only when the world says so."""
        self._seed, self._delays = seed, delays

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.fired = dict(self.fired)
        return twin

    @property
    def struck(self) -> list[Fault]:
        return [self.faults[place] for place in self.fired]

    def lasting(self, tool: str) -> str | None:
        """The place of an outage or a rate limit that still holds a tool."""
        for place, (bound, since) in self.fired.items():
            fault = self.faults[place]
            if bound == tool and (fault.permanent or (fault.type == FaultType.RATE_LIMIT and self._left(place, since))):
                return place
        return None

    def strike(
        self, place: str, tool: str, replies: Replies, act: Callable[[FaultType], Result | None]
    ) -> Result | None:
        """What the caller is told in place of the tool's reply, or None if the call is to go ahead.

        `act` does what only the world can: it commits a write whose reply is lost, and gives the result of any fault
        that is not one of `INJECTED`.
        """
        fault, first = self.faults.get(place), place not in self.fired
        bound, since = self.fired.get(place, (tool, self.clock))
        if fault is None or bound != tool:
            return None
        if fault.type == FaultType.RATE_LIMIT:
            result = replies.limited(left) if (left := self._left(place, since)) else None
        elif not (first or fault.permanent):
            return None
        elif fault.type == FaultType.NULL_ERROR:
            result = replies.empty()
        elif fault.type.times_out:
            if fault.type != FaultType.TIMEOUT_ERROR:
                act(fault.type)
            result = replies.timed_out()
        else:
            result = act(fault.type)
        if result:
            self.fired[place] = bound, since
        return result

    def _left(self, place: str, since: int) -> int:
        return max(0, since + rng_of(self._seed, place).choice(self._delays) - self.clock)


def durations(kind: FaultType, step: str = "") -> list[Fault]:
    """A type's transient fault, and its permanent one if it has one."""
    return [Fault(type=kind, step=step, permanent=p) for p in ((False, True) if kind.can_last else (False,))]


def reading_alike(kind: FaultType) -> list[FaultType]:
    """The types whose first reply is the same as this one's, itself included."""
    return [other for other in FaultType if other.times_out] if kind.times_out else [kind]
