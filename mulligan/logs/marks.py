"""Reading off a log what it does not say outright: which results are errors, and what each tool does."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.recipe import DELAY
from mulligan.core.records import Failure, Json, Role, Status
from mulligan.logs.conversations import Exchange
from mulligan.logs.files import unpacked
from mulligan.world.naming import words_of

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
_READS = {
    *("get", "list", "search", "find", "read", "lookup", "look", "fetch", "query", "show", "view", "describe"),
    *("retrieve", "browse", "count", "grep", "glob"),
}
_WRITES = {
    "and",
    "or",
    "cancel",
    "create",
    "add",
    "update",
    "set",
    "delete",
    "remove",
    "send",
    "mark",
    "save",
    "write",
    "replace",
    "edit",
}
_THINKS = {"think", "thinking", "scratchpad", "calculate", "calculator"}
_HANDS_OFF = re.compile(r"hand_?(?:off|over)|escalate|transfer_to_(?:human|agent|live)")


@dataclass(frozen=True)
class ErrorMarks:
    patterns: Sequence[re.Pattern[str]]
    """If there are any, they take the place of the usual marks in a result's text."""

    def status(self, exchange: Exchange) -> Status:
        text = exchange.result
        if text is None:
            return "unlogged"
        marked = any(pattern.search(text) for pattern in self.patterns) if self.patterns else _looks_failed(text)
        return _failure(text) if marked or exchange.flagged else "ok"


def compiled(patterns: Sequence[str], option: str) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        raise MulliganError(f"{option}: '{error.pattern!s}' is no regular expression ({error.msg})") from error


def _looks_failed(text: str) -> bool:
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


def _failure(text: str) -> Failure:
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


class Roles:
    """A tool's role is what the options say, or else the tools file, or else a guess from its name."""

    def __init__(self, options: dict[Role, Sequence[str]], filed: dict[str, Json]) -> None:
        self._options, self._filed = options, filed

    def given(self, name: str) -> Role | None:
        for role, patterns in self._options.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                return role
        tool = self._filed.get(name, {})
        if "role" in tool:
            return _role(tool["role"], name)
        hint = tool["annotations"].get("readOnlyHint") if isinstance(tool.get("annotations"), dict) else None
        return None if hint is None else "read" if hint else "write"

    def of(self, name: str) -> Role:
        if role := self.given(name):
            return role
        words = words_of(re.sub(r"\W", "_", name))
        if not self._options["think"] and words[-1] in _THINKS:
            return "think"
        if not self._options["handoff"] and _HANDS_OFF.search("_".join(words)):
            return "handoff"
        # To take a write for a read would let a repeat through, so an unclear name is a write.
        verb = words_of(re.split(r"__|[./]", name)[-1].replace("-", "_"))[0]
        reads = (verb in _READS or words[-1] in ("get", "list", "search")) and _WRITES.isdisjoint(words)
        return "read" if reads or self._options["write"] else "write"

    def check_all_used(self, names: Sequence[str]) -> None:
        for role, patterns in self._options.items():
            for pattern in patterns:
                if not any(fnmatchcase(name, pattern) for name in names):
                    raise MulliganError(f"'{pattern}' is given as a {role} tool, but the tools are {', '.join(names)}")


def _role(value: object, name: str) -> Role:
    known: tuple[Role, ...] = ("read", "write", "think", "handoff")
    if value not in known:
        raise MulliganError(f"the role of {name} in the tools file must be one of {', '.join(known)}")
    return known[known.index(value)]
