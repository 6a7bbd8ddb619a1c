"""Decides whether one read is fair evidence of a write, for an agent that sees only the reply and its history."""

from typing import Any

from mulligan.core.leaves import leaves, name_of, value_at
from mulligan.core.records import Call
from mulligan.engine.states import StateNode
from mulligan.engine.values import as_json, facts_in, fields, has_digit, words, words_in
from mulligan.importers.files import unpacked


def _is_word(value: Any) -> bool:
    return isinstance(value, bool | str) and not has_digit(str(value))


def settles(write: Call, written: StateNode, unwritten: StateNode, known: frozenset[str], asked_before: bool) -> bool:
    """Returns whether a read's reply shows how much of a write has happened, given the read's result in both states.

    It does if the read fails in one state only, holds a value that the write sent, has a status in words, is empty
    without the write, or differs from what the same call gave before. `known` is what the agent has been shown. A list
    of ids that the agent has never seen shows nothing, and neither does a number that it has nothing to compare with.
    """
    tools, read = written.start.tools, written.call
    if written.result_key == unwritten.result_key:
        return False
    sent = list(fields({name: value for name, value in write.arguments.items() if name not in tools.free}))
    differing = words_in(written.result.text) ^ words_in(unwritten.result.text)
    if written.ok != unwritten.ok or tools.hints(write.name).probe == read.name:
        return True
    if not differing.isdisjoint(words([value for _, value in sent])):
        return True
    texts = [value for _, value in sent if isinstance(value, str)]
    about_it = any(one in sent or one[1] in texts for one in fields(read.arguments))
    if read.arguments and not (about_it or asked_before):
        return False
    new, old = unpacked(written.result.text), unpacked(unwritten.result.text)
    if isinstance(new, str) and any(map(_is_word, differing)):
        return True
    for path, value in leaves(new):
        if tools.ignore.isdisjoint(path) and value != (before := value_at(old, path)):
            is_status = _is_word(value) and _is_word(before) and not isinstance(path[-1], int)
            while path and value_at(old, path, ...) is ...:  # a new row is compared with the list that it joins
                before = value_at(old, path := path[:-1])
            was_seen = asked_before and facts_in(as_json({name_of(path): before})) <= known
            if is_status or was_seen or (about_it and value and not before):
                return True
    return False
