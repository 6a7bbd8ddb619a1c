"""Which of a tool's results are errors, and of what kind."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.recipe import DELAY
from mulligan.core.records import Failure, Status
from mulligan.importers.conversations import Exchange
from mulligan.importers.files import unpacked

_ERROR = re.compile(
    r"\s*(?:(?:\[|<\w*?)?(?:[\w.]*(?:Error|Exception)|(?i:(?:tool |mcp |api )?error))"
    r"(?:[]>:]|\s*$| (?:-|\d|executing|calling|while))|Traceback \(most recent|HTTP [45]\d\d\b"
    r"|\{'error': ['\"{])"
)
_TIMEOUT = re.compile(
    r"timed? ?out(?! must| should|_)|deadline exceeded|(?:HTTP|status|code)\W{1,4}(?:408|504)\b", re.IGNORECASE
)
_LIMITED = re.compile(
    r"(?<![a-z])rate.?limit|too many requests|throttl|(?:HTTP|status|code)\W{1,4}429\b", re.IGNORECASE
)
NO_SUCH_TOOL = re.compile(
    r"(?:unknown|no such|not a valid|invalid) (?:tool|function)\b(?! (?:call|arg|input|param))|no tool named"
    r"|\b(?:tool|function) \S+ (?:not found|does not exist)",
    re.IGNORECASE,
)
_PREFIX = re.compile(r"\s*(?:\[\w+\]|[A-Za-z][\w.]*(?: [A-Za-z]+| \d{3})?:) ?")


@dataclass(frozen=True)
class ErrorMarks:
    """The rule by which a logged result counts as an error."""

    patterns: Sequence[re.Pattern[str]]
    """If there are any, they take the place of the usual marks in a result's text."""

    def status(self, exchange: Exchange) -> Status:
        text = exchange.result
        if text is None:
            return "unlogged"
        marked = any(pattern.search(text) for pattern in self.patterns) if self.patterns else looks_failed(text)
        return failure_of(text) if marked or exchange.flagged else "ok"


def compiled(patterns: Sequence[str], option: str) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        raise MulliganError(f"{option}: '{error.pattern!s}' is no regular expression ({error.msg})") from error


def looks_failed(text: str) -> bool:
    # Most results are good and long, so JSON is parsed only if it has one of the words.
    if not re.search(r'"(?:error|errors|is_error|isError|success|ok)"', text):
        return bool(_ERROR.match(text))
    if not isinstance(value := unpacked(text), dict):
        return bool(_ERROR.match(text))
    said = any(value.get(key) for key in ("error", "is_error", "isError")) or value.get("status") == "error"
    said = said or bool(
        value.get("errors") and isinstance(value["errors"], list) and value.keys() <= {"errors", "data"}
    )
    return said or any(value.get(key) is False for key in ("success", "ok"))


def failure_of(text: str) -> Failure:
    return "limited" if _LIMITED.search(text) else "timeout" if _TIMEOUT.search(text) else "rejected"


def _strings(value: Any) -> Iterator[str]:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from [item] if isinstance(item, str) else _strings(item)


def envelope(text: str) -> str | None:
    """An error's text with `{message}` in the place of what is particular to it, as `world.wording` takes it."""
    if isinstance(value := unpacked(text), dict):
        message = json.dumps(max(_strings(value), key=len, default=""), ensure_ascii=False)
        form = json.dumps(value, ensure_ascii=False).replace(message, '"{message}"', 1)
    else:
        form = f"{prefix[0]}{{message}}" if (prefix := _PREFIX.match(text)) else "{message}"
    return form if form.count("{message}") == 1 and len(form) < 300 and not DELAY.search(form) else None
