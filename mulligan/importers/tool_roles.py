"""Decides the role of a logged tool: whether it reads, writes, only thinks, or hands off to a person."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import cast, get_args

from mulligan.core.errors import MulliganError
from mulligan.core.records import Json, Role
from mulligan.core.schemas import words_of

_READS = {
    *("get", "list", "search", "find", "read", "lookup", "look", "fetch", "query", "show", "view", "describe"),
    *("retrieve", "browse", "count", "grep", "glob", "poll", "inspect", "watch"),
}
_WRITES = {
    *("and", "or", "cancel", "create", "add", "update", "set", "delete", "remove", "send", "mark", "save", "write"),
    *("replace", "edit"),
}
_THINKS = {"think", "thinking", "scratchpad", "calculate", "calculator"}
_HANDS_OFF = re.compile(r"hand_?(?:off|over)|escalate|transfer_to_(?:human|agent|live)")


_POLLS = re.compile(
    r"(\w+_)?check_(?!in|out)\w+|(\w+_)?((job|task|run|build|order|payment|export)_|^)(status|progress)"
)
_COMMANDS = re.compile(
    r"(^|_)(bash|shell|sh|terminal|powershell|python|ipython|pytest|sleep|wait|click|scroll|screenshot|computer|code_execution)(_|$)"
    r"|(^|_)(run|exec|execute)(_(command|cmd|code|cell|script|tests?|build|linter)(_|$)|$)"
)
_OVERWRITES = {"set", "update", "edit", "editor", "write", "switch", "select", "cd", "navigate", "goto"}


def _words(name: str) -> list[str]:
    return words_of(re.sub(r"\W", "_", name))


def runs_commands(name: str) -> bool:
    """Whether a tool's name says that it runs commands, as a shell does.

    A call of such a tool may read or write, so a repeat of the call cannot be judged.
    """
    return bool(_COMMANDS.search("_".join(_words(name))))


def overwrites(name: str) -> bool:
    """Whether a tool's name says that it sets a value, so that a later call replaces the effect of an earlier one."""
    return not _OVERWRITES.isdisjoint(_words(name))


class Roles:
    """Finds each tool's role: from the import's options, or else the tools file, or else a guess from its name."""

    def __init__(self, options: dict[Role, Sequence[str]], filed: dict[str, Json]) -> None:
        self._options, self._filed = options, filed

    def given(self, name: str) -> Role | None:
        """Returns the role that the options or the tools file give a tool, or None if they give none."""
        for role, patterns in self._options.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                return role
        tool = self._filed.get(name, {})
        if "role" in tool:
            if tool["role"] not in (known := get_args(Role)):
                raise MulliganError(f"the role of {name} in the tools file must be one of {', '.join(known)}")
            return cast(Role, tool["role"])
        hint = tool["annotations"].get("readOnlyHint") if isinstance(tool.get("annotations"), dict) else None
        return None if hint is None else "read" if hint else "write"

    def of(self, name: str) -> Role:
        """Returns a tool's role, which is guessed from its name if none is given."""
        if role := self.given(name):
            return role
        words = _words(name)
        if not self._options["think"] and words[-1] in _THINKS:
            return "think"
        if not self._options["handoff"] and _HANDS_OFF.search("_".join(words)):
            return "handoff"
        # An unclear name counts as a write, since a write that is taken for a read could be repeated unnoticed.
        verb = words_of(re.split(r"__|[./]", name)[-1].replace("-", "_"))[0]
        asks = verb in _READS or words[-1] in ("get", "list", "search") or _POLLS.fullmatch("_".join(words))
        reads = asks and _WRITES.isdisjoint(words)
        return "read" if reads or self._options["write"] else "write"

    def check_all_used(self, names: Sequence[str]) -> None:
        """Raises an error if a name or a pattern in the options matches none of these tools."""
        for role, patterns in self._options.items():
            for pattern in patterns:
                if not any(fnmatchcase(name, pattern) for name in names):
                    raise MulliganError(f"'{pattern}' is given as a {role} tool, but the tools are {', '.join(names)}")
