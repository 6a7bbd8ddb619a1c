"""Sharing requests among a model's servers, and deciding when and where to try one again."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.progress import say

R = TypeVar("R")

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0
_RETRIES_BEFORE_CONTACT = 2  # a mistyped URL should not take minutes to show


@dataclass
class RetryableError(Exception):
    """A request's failure that may pass: a timeout, a rate limit, or a server that is down or erring."""

    message: str
    kind: Literal["unreachable", "limited", "failed"] = "failed"
    retry_after: float | None = None


class Endpoints:
    """The servers of one model. A request goes to the least busy, and is retried with backoff."""

    def __init__(self, urls: Sequence[str], retries: int) -> None:
        self._retries = retries + len(urls) - 1
        self._busy = dict.fromkeys(urls, 0)
        self._paused_until = dict.fromkeys(urls, 0.0)
        self._answered, self._reached = 0, False

    async def send(self, request: Callable[[str], Awaitable[R]]) -> R:
        avoided: dict[str, float] = {}
        failures, answered = 0, self._answered
        while True:
            url = await self._least_busy(avoided)
            self._busy[url] += 1
            try:
                reply = await request(url)
            except RetryableError as error:
                self._reached |= error.kind != "unreachable"
                # While others get through, a rate limit only means that it was not this one's turn.
                failures = 0 if error.kind == "limited" and answered != self._answered else failures + 1
                answered = self._answered
                if not self._reached and failures > min(self._retries, _RETRIES_BEFORE_CONTACT * len(self._busy)):
                    raise MulliganError(error.message) from error
                avoided[url] = self._back_off(url, error, failures)
                if failures > self._retries:
                    raise BackendError(error.message) from error
            else:
                self._answered, self._reached = self._answered + 1, True
                return reply
            finally:
                self._busy[url] -= 1

    def _back_off(self, url: str, error: RetryableError, failures: int) -> float:
        """When this request may go there again. Unless the trouble may be its own, all the others wait as well."""
        now, seconds = time.monotonic(), error.retry_after
        if seconds is None:
            seconds = min(_LONGEST_WAIT, _FIRST_WAIT * 2 ** min(max(failures - 1, 0), 16)) * random.uniform(0.75, 1)
        if seconds > _LONGEST_WAIT and self._paused_until[url] < now:
            say(f"note: the server at {url} asks for a pause of {seconds:.0f} s")
        if error.retry_after is not None or error.kind != "failed":
            self._paused_until[url] = max(self._paused_until[url], now + seconds)
        return now + seconds

    async def _least_busy(self, avoided: dict[str, float]) -> str:
        while True:
            now = time.monotonic()
            waits = {url: max(0, until - now, avoided.get(url, 0) - now) for url, until in self._paused_until.items()}
            url = min(waits, key=lambda url: (waits[url], url in avoided, self._busy[url]))
            if not waits[url]:
                return url
            await asyncio.sleep(waits[url])
