"""The text of a tool's replies. Wording depends on the task and the tool alone, so it never betrays a hidden state."""

import json
from collections.abc import Callable

from mulligan.core.hashing import rng_of
from mulligan.core.recipe import DELAY
from mulligan.core.records import Call, Failure, Result, Wording

_DIALECTS: tuple[Callable[[int, str, str], str], ...] = (
    lambda code, exception, message: f"Error: {message}",
    lambda code, exception, message: json.dumps({"status": code, "detail": message}),
    lambda code, exception, message: f"HTTP {code}: {message}",
    lambda code, exception, message: f"{exception}: {message}",
)
_TIMEOUTS = (
    "timed out after 30 s",
    "gateway timeout",
    "the request timed out",
    "deadline exceeded",
    "no reply in time",
)
_LIMITS = ("rate limit hit, retry after {} s", "too many requests, try again in {} seconds", "throttled for {} s")
_EMPTY = ("{}", "null", "[]")


class Replies:
    """What one call is told."""

    def __init__(self, seed: int, call: Call, wording: Wording) -> None:
        self._seed, self._call, self._wording = seed, call, wording

    def _error(self, status: Failure, codes: list[int], exceptions: list[str], messages: list[str]) -> Result:
        rng = rng_of(self._seed, self._call.name)
        if own := self._wording.get(status):
            form, message = rng.choice(own), rng.choice(messages)
            inside_json = form.startswith("{") and not form.startswith("{message}")
            quoted = json.dumps(message, ensure_ascii=False)[1:-1] if inside_json else message
            return Result(status=status, text=form.replace("{message}", quoted))
        dialect = rng.choice(_DIALECTS)
        return Result(status=status, text=dialect(rng.choice(codes), rng.choice(exceptions), rng.choice(messages)))

    def rejected(self, message: str) -> Result:
        """A bad call and a refusal by state share their codes: only the message and the history tell them apart."""
        return self._error("rejected", [400, 409, 422], ["ValueError", "ApiError", "BadRequest"], [message])

    def timed_out(self) -> Result:
        return self._error("timeout", [408, 504], ["TimeoutError", "ReadTimeout", "ApiError"], list(_TIMEOUTS))

    def limited(self, seconds: int) -> Result:
        return self._error("limited", [429, 503], ["RateLimitError", "ApiError"], [t.format(seconds) for t in _LIMITS])

    def empty(self) -> Result:
        return Result(status="empty", text=rng_of(self._seed, self._call.name).choice(_EMPTY))


def delay_in(result: Result) -> int:
    """The seconds that a rate limit's reply says to wait. A real tool's may name none."""
    return int([0, *DELAY.findall(result.text)][-1])
