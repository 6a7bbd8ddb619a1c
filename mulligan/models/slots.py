"""The order in which a model's waiting requests go out."""

import asyncio
import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

_tickets = count()
_place: ContextVar[int | None] = ContextVar("place", default=None)


@contextmanager
def keeping_place() -> Iterator[None]:
    """Requests that are made within this block wait as if all of them had been made at its start.

    Those that share the start of their prompts then go out together, while a prefix cache still holds it.
    """
    before = _place.set(next(_tickets))
    try:
        yield
    finally:
        _place.reset(before)


class Slots:
    """A semaphore that lets in the waiting requests by their places."""

    def __init__(self, free: int) -> None:
        self._free = free
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []

    async def __aenter__(self) -> None:
        if self._free:
            self._free -= 1
            return
        ticket, place, turn = next(_tickets), _place.get(), asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (ticket if place is None else place, ticket, turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the slot had just been handed to it
                self.release()
            raise

    async def __aexit__(self, *error: object) -> None:
        self.release()

    def release(self) -> None:
        while self._waiting:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._free += 1
