"""The text of injected errors. The wording depends only on the task and the tool, so it never leaks a hidden state."""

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
_DENIALS = (
    "permission denied, and trying again will not change that",
    "this account is not allowed to use this tool; do not retry",
    "access to this tool has been revoked for good",
)
_EMPTY = ("{}", "null", "[]")


class Replies:
    """Builds the error replies that can be given to one call."""

    def __init__(self, seed: int, call: Call, wording: Wording, seconds: int = 0) -> None:
        """`seconds` is the time that remains of a rate limit."""
        self._seed, self._call, self._wording, self._seconds = seed, call, wording, seconds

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
        """Returns a rejection.

        A bad call and a refusal by the state share their codes, so only the message and the history tell them apart.
        """
        return self._error("rejected", [400, 409, 422], ["ValueError", "ApiError", "BadRequest"], [message])

    def timed_out(self) -> Result:
        return self._error("timeout", [408, 504], ["TimeoutError", "ReadTimeout", "ApiError"], list(_TIMEOUTS))

    def limited(self) -> Result:
        messages = [text.format(self._seconds) for text in _LIMITS]
        return self._error("limited", [429, 503], ["RateLimitError", "ApiError"], messages)

    def denied(self) -> Result:
        return self._error("rejected", [403], ["PermissionError", "Forbidden"], list(_DENIALS))

    def empty(self) -> Result:
        return Result(status="empty", text=rng_of(self._seed, self._call.name).choice(_EMPTY))


def is_denial(result: Result) -> bool:
    """Returns whether a reply is an injected refusal of permission."""
    return any(text in result.text for text in _DENIALS)


def read_alike(one: Result, other: Result) -> bool:
    """Returns whether two replies tell an agent the same thing, ignoring the wording of an injected error."""
    if one.status in ("ok", "rejected"):
        return one == other or (is_denial(one) and is_denial(other))
    return one.status == other.status


def delay_in(result: Result) -> int:
    """Returns the seconds that a rate limit's reply says to wait, or 0 if it names none, as a real tool's may not."""
    return int([0, *DELAY.findall(result.text)][-1])
