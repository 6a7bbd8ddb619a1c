"""Finds, by execution, the reads that an agent could make from what it has seen, and those that reveal a value."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, product
from typing import Any

from jsonschema import Draft202012Validator

from mulligan.core.records import Call, Json
from mulligan.core.schemas import words_of
from mulligan.engine.snapshots import Baseline
from mulligan.engine.states import StateNode
from mulligan.engine.toolset import Toolset, exact_key
from mulligan.engine.values import fields, fields_in, has_digit, words, words_in, words_of_value

Shown = Sequence[tuple[str, Any]]
"""Values that the agent has seen, each with the name of its field, the likeliest to be wanted first."""
_MOST_TRIES = 80


@lru_cache(maxsize=4096)
def _stems(name: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") for word in words_of(name)) - {"id", "name"}


def _values(name: str, schema: Any, shown: Shown, guesses: Sequence[Any], most: int) -> list[Any]:
    """Returns the values to try for an argument.

    Values of the same name come first, then the enum, the guesses, and values of a similar name or of none.
    """
    schema = schema if isinstance(schema, dict) else {}
    alike = (value for field, value in shown if field in ("id", "") or _stems(name) & _stems(field))
    found = [*(value for field, value in shown if field == name), *schema.get("enum", ()), *guesses, *alike]
    kind, is_type = schema.get("type"), Draft202012Validator.TYPE_CHECKER.is_type
    fitting = {repr(one): one for one in found if not isinstance(kind, str) or is_type(one, kind)}
    return list(islice(fitting.values(), most))


def possible_calls(
    tools: Toolset, names: Iterable[str], shown: Shown, about: Call | None = None, most: int = 4
) -> Iterator[Call]:
    """Yields calls of these tools with arguments that the agent has seen, trying up to `most` values for each.

    A value that the call `about` sent is tried for any argument, since a read may have another name for it.
    """
    own = [value for _, value in fields(about.arguments)] if about else []
    for name in names:
        properties, required = (tools.parameters[name][key] for key in ("properties", "required"))
        guesses = own if len(required) == 1 else [value for value in own if isinstance(value, str)]
        options = [_values(argument, properties.get(argument), shown, guesses, most) for argument in required]
        named: Json = {key: value for key, value in (about.arguments if about else {}).items() if key in properties}
        for values in islice(product(*options), 2 * most):
            least = dict(zip(required, values, strict=True))
            for arguments in (least, named | least)[: 1 + (not named.keys() <= least.keys())]:
                if not tools.violation(call := Call(name=name, arguments=arguments)):
                    yield call


def mentioned(baseline: Baseline, said: Collection[str]) -> list[tuple[str, Any]]:
    """Returns the values of the state that the user has mentioned, each with the field that holds it in the state."""
    named = (one for word in sorted(said) for one in baseline.by_word.get(word, ()))
    found = [(name, value) for name, value in named if all(word in said for word in words_of_value(value))]
    return sorted(found, key=lambda one: not has_digit(str(one[1])))


def hidden_values(call: Call, visible: Collection[str], node: StateNode) -> list[tuple[str, Any]]:
    """Returns the ids and amounts in a call that come from the state, but that nothing has shown to the agent."""

    def is_stored(name: str, value: Any) -> bool:
        if isinstance(value, str):
            is_id = " " not in value and (has_digit(value) or "_" in value or "@" in value)
            return is_id and len(value) > 1 and bool(node.start.baseline.names_of(value))
        names = node.start.baseline.names_of(value)
        return name in names or (isinstance(value, int) and value >= 1000 and bool(names))

    counting = {name: value for name, value in call.arguments.items() if name not in node.start.tools.free}
    return [
        (name, value)
        for name, value in fields(counting)
        if not isinstance(value, bool) and not all(word in visible for word in words_of_value(value))
        if is_stored(name, value)
    ]


def find_lookups(node: StateNode, call: Call, said: frozenset[str], may_write: Callable[[str], bool]) -> list[Call]:
    """Returns reads that reveal as many as possible of a call's hidden values, in an order that works.

    Reads are tried one after another in one state, and only those are kept that lead to a wanted value.
    """
    tools, own = node.start.tools, set(words(call.arguments))
    shown = [one for earlier in reversed(node.path) if earlier.ok for one in fields_in(earlier.result.text)]
    visible = set(said).union(*(words_in(earlier.result.text) for earlier in node.path))
    wanted = {word for _, value in hidden_values(call, visible, node) for word in words_of_value(value)} - visible
    if not wanted:
        return []
    shown = [*mentioned(node.start.baseline, said), *shown]
    names = [name for name in tools.parameters if name not in (call.name, tools.stop) and not may_write(name)]
    tried = {exact_key(earlier.call) for earlier in node.path}
    revealed_by: dict[str, list[Call]] = {}
    kept: list[Call] = []
    queue: list[Call] = []
    for _ in range(_MOST_TRIES):
        if not queue:
            # A read about the call's own values comes first. One that lists everything comes when nothing else is left.
            fresh = [one for one in possible_calls(tools, names, shown, most=12) if exact_key(one) not in tried]
            rank = {exact_key(one): 2 if not one.arguments else not own >= {*words(one.arguments)} for one in fresh}
            queue = [one for one in fresh if rank[exact_key(one)] == min(rank.values())]
        if not (queue and wanted):
            break
        tried.add(exact_key(read := queue.pop(0)))
        if not (after := node.after(read)).wrote:
            node = after  # also after an error, since going back would cost a reset
        if after.ok and not after.wrote:
            new = words_in(after.result.text) - visible
            chain = [*(one for word in words(read.arguments) for one in revealed_by.get(word, ())), read]
            revealed_by |= dict.fromkeys(new, chain)
            visible |= new
            if wanted & new:
                kept += [one for at, one in enumerate(chain) if one not in kept and one not in chain[:at]]
                wanted, shown, queue = wanted - new, [*fields_in(after.result.text), *shown], []
            else:
                shown += fields_in(after.result.text)
    return kept
