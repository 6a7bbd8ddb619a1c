"""Time limits on the user's code in a worker. The worker sets each limit, and its parent enforces it."""

import mmap
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from time import monotonic

_LAYOUT = struct.Struct("dd496s")


@dataclass
class Limit:
    """A time limit: what is running, how many seconds it was given, and when they run out."""

    what: str
    seconds: float = inf
    deadline: float = inf
    longest_part: float = 0


class SharedLimit:
    """A limit in memory that two processes share, so that setting it costs no message."""

    SIZE = _LAYOUT.size

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, self.SIZE)

    def set(self, limit: Limit) -> None:
        self._memory[:] = _LAYOUT.pack(limit.deadline, limit.seconds, limit.what.encode(errors="replace"))

    def get(self) -> Limit:
        deadline, seconds, what = _LAYOUT.unpack(self._memory[:])
        return Limit(what.rstrip(b"\0").decode(errors="ignore"), seconds, deadline)


_shared: SharedLimit | None = None
_open: list[Limit] = []


def report_limits_to(shared: SharedLimit) -> None:
    """Turns time limits on. A worker calls this once, and no other process has limits."""
    global _shared
    _shared = shared
    _open.append(shared.get())


@contextmanager
def limited(seconds: float, what: str) -> Iterator[None]:
    """Has the parent stop this worker if the block takes longer than `seconds`.

    A nested block, such as a hook's call of a tool, has its own limit. The longest nested block does not count against
    the outer one, since it may have had to start a server.
    """
    started = monotonic()
    if not _shared or threading.current_thread() is not threading.main_thread() or started > _open[-1].deadline:
        yield  # the limit that is already set stands
        return
    outer = _open[-1]
    _open.append(Limit(what, seconds, started + seconds))
    _shared.set(_open[-1])
    try:
        yield
    finally:
        _open.pop()
        more = max(0, monotonic() - started - outer.longest_part)
        outer.longest_part, outer.deadline = outer.longest_part + more, outer.deadline + more
        _shared.set(outer)
