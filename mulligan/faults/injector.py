"""The fault injector. It stands between a caller and any tool, and decides what the caller is told."""

import copy
from collections.abc import Sequence
from typing import Self

from mulligan.core.hashing import rng_of
from mulligan.core.records import Fault, Wording
from mulligan.core.taxonomy import FaultType
from mulligan.faults.replies import Replies
from mulligan.faults.site import CallSite, Injection
from mulligan.faults.table import FAULTS


class Injector:
    """Injects one episode's tool faults.

    Each fault waits at a place, which is its `step`. It fires on the first suitable call there, and from then on
    belongs to that call's tool.
    """

    def __init__(
        self, faults: Sequence[Fault] = (), seed: int = 0, wording: Wording | None = None, delays: Sequence[int] = (1,)
    ) -> None:
        """The length of each rate limit is drawn from `delays`, in seconds."""
        self.faults = {fault.step: fault for fault in faults if not fault.type.planted}
        self.fired: dict[str, tuple[str, float]] = {}
        """For each place whose fault has fired, the name of the tool and the time on `clock`."""
        self.clock = 0.0
        """The simulated time in seconds. It passes only when the world advances it."""
        self._seed, self._wording, self._delays = seed, wording or {}, delays

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.fired = dict(self.fired)
        return twin

    @property
    def struck(self) -> list[Fault]:
        return [self.faults[place] for place in self.fired]

    @property
    def dead_tools(self) -> frozenset[str]:
        """The tools on which a permanent fault has fired."""
        return frozenset(tool for place, (tool, _) in self.fired.items() if self.faults[place].permanent)

    def strike(self, places: Sequence[str], site: CallSite) -> Injection | None:
        """Returns the injection that replaces a call at one of these places, or None if the call runs normally."""
        tool = site.call.name
        bound = [place for place, (name, _) in self.fired.items() if name == tool]
        holding = [place for place in bound if self.faults[place].permanent or self._seconds_left(place)]
        for place in (*holding, *(place for place in places if place in self.faults and place not in self.fired)):
            replies = Replies(self._seed, site.call, self._wording, self._seconds_left(place))
            if injection := FAULTS[self.faults[place].type].inject(site, replies):
                self.fired.setdefault(place, (tool, self.clock))
                return injection
        return None

    def _seconds_left(self, place: str) -> int:
        if self.faults[place].type != FaultType.RATE_LIMIT:
            return 0
        waited = self.clock - self.fired[place][1] if place in self.fired else 0
        return max(0, rng_of(self._seed, place).choice(self._delays) - int(waited))
