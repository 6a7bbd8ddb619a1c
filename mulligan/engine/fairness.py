"""Whether one look settles a doubt: from the reply and the visible history, without a view of the other state."""

from collections.abc import Collection
from typing import Any

from mulligan.core.leaves import leaves, value_at
from mulligan.core.records import Call
from mulligan.engine.sandbox import StateNode
from mulligan.engine.values import fields, has_digit, words, words_in
from mulligan.importers.files import unpacked


def _is_empty(value: Any) -> bool:
    return value in (None, "", 0, [], {})


def settles(write: Call, written: StateNode, unwritten: StateNode, known: Collection[str], asked_before: bool) -> bool:
    """Whether a call's reply shows how much of a write has happened, where it is one of these two.

    `known` are the words that the agent has been shown. A list of ids that it has never seen shows nothing, and
    neither does a number that it has nothing to compare with.
    """
    tools, read = written.start.tools, written.call
    if written.result_key == unwritten.result_key:
        return False
    if written.ok != unwritten.ok or tools.hints(write.name).probe == read.name:
        return True
    sent = set(words({name: value for name, value in write.arguments.items() if name not in tools.free}))
    with_it, without = words_in(written.result.text), words_in(unwritten.result.text)
    if sent & (with_it ^ without):
        return True
    if asked_before and all(word in known for word in without):
        return True
    new, old = unpacked(written.result.text), unpacked(unwritten.result.text)
    if isinstance(new, str) and isinstance(old, str) and not all(map(has_digit, with_it ^ without)):
        return True
    named = list(fields(write.arguments))
    texts = [value for _, value in named if isinstance(value, str)]
    about_it = any(one in named or one[1] in texts for one in fields(read.arguments))
    if read.arguments and not (about_it or asked_before):
        return False
    for path, value in leaves(new):
        if tools.ignore.isdisjoint(path) and value != (other := value_at(old, path)):
            in_a_row = not any(isinstance(key, int) for key in path[-1:])
            is_status = in_a_row and all(
                isinstance(one, bool | str) and not has_digit(str(one)) for one in (value, other)
            )
            holder = next((value_at(old, path[:at]) for at in range(len(path)) if isinstance(path[at], int)), other)
            if is_status or (about_it and not _is_empty(value) and _is_empty(holder)):
                return True
    return False
