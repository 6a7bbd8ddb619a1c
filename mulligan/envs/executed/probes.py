"""Finding by execution the read that shows whether a write happened, or that gives a value whose reply was lost."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, product
from typing import Any

from mulligan.core.records import Call, Json
from mulligan.core.schemas import violation, words_of
from mulligan.envs.executed.states import Point
from mulligan.envs.executed.tracking import Position
from mulligan.envs.executed.values import fields, words, words_in
from mulligan.importers.files import unpacked

_VALUES_AN_ARGUMENT, _CALLS_A_TOOL = 4, 8


def _shown(position: Position, about: Call | None) -> list[tuple[str, Any]]:
    """The named values that the agent has seen or been told: those of the write in question, then the latest first."""
    start, task = position.solution.goals[position.turn], position.solution.task
    calls = [*(p.call for p in start.path), *(seen.call for seen in position.seen if seen.ok), *filter(None, [about])]
    texts = [*(p.result.text for p in start.path), *(seen.result.text for seen in position.seen if seen.ok)]
    given = [step.call for step in position.solution.of([position.turn]) if not position.lacks(step)]
    said = words_in(" ".join([task.system or "", *task.user[: position.turn + 1]])) | position.known
    found = [item for call in reversed(calls) for item in (*call.arguments.items(), *fields(call.arguments))]
    found += [item for text in reversed(texts) for item in fields(unpacked(text))]
    return found + [item for call in given for item in call.arguments.items() if said.issuperset(words(item[1]))]


def _values(name: str, schema: Json, shown: list[tuple[str, Any]], own: list[Any]) -> list[Any]:
    """For an argument: the values of its name, then those of the write in question, then those of a name like it."""
    stem = set(words_of(name)) - {"id", "name"}
    alike = [value for field, value in shown if field == "id" or stem & {w.rstrip("s") for w in words_of(field)}]
    found = [*(value for field, value in shown if field == name), *schema.get("enum", ()), *own, *alike]
    tool = [
        {
            "function": {
                "name": "",
                "parameters": {"properties": {name: {"type": schema["type"]} if "type" in schema else {}}},
            }
        }
    ]
    fitting = (value for value in found if not violation(Call(name="", arguments={name: value}), tool))
    return list(islice({repr(value): value for value in islice(fitting, 50)}.values(), _VALUES_AN_ARGUMENT))


def _reads(position: Position, about: Call | None) -> Iterator[tuple[Call, list[Point]]]:
    """Calls with visible arguments that change nothing in any possible state, each with where it leads in those."""
    solution, shown = position.solution, _shown(position, about)
    writes = {solution.task.stop, about and about.name, *(step.call.name for step in solution.steps if step.writes)}
    own = [value for _, value in fields(about.arguments)] if about else []
    for function in (tool["function"] for tool in position.schemas if tool["function"]["name"] not in writes):
        properties, required = function["parameters"]["properties"], function["parameters"]["required"]
        guesses = own if len(required) == 1 else [value for value in own if isinstance(value, str)]
        options = [_values(name, properties.get(name) or {}, shown, guesses) for name in required]
        named = {name: value for name, value in (about.arguments if about else {}).items() if name in properties}
        for values in islice(product(*options), _CALLS_A_TOOL):
            least = dict(zip(required, values, strict=True))
            for arguments in (least, named | least)[: 1 + (not named.keys() <= least.keys())]:
                call = Call(name=function["name"], arguments=arguments)
                if not (violation(call, position.schemas) or position.is_dead(call)):
                    points = [one.point.after(call) for one in position.possible]
                    if not any(point.wrote for point in points):
                        yield call, points


def _leads_on(position: Position, points: list[Point]) -> bool:
    """A read may still move something that no snapshot shows, such as a working directory."""
    solution, turn = position.solution, position.turn
    later = solution.of(range(turn + 1, len(solution.task.user)))
    last = len(solution.task.user) - 1
    return all(
        solution.completes(point, steps, last) or not solution.completes(one.point, steps, last)
        for one, point in zip(position.possible, points, strict=True)
        for steps in [[*position.left(one), *later]]
    )


def find_probe(position: Position, doubt: int) -> Call | None:
    """The read whose reply best tells the states in which that write happened from those in which it did not.

    A number that differs tells an agent nothing, unless it has made that read before or sent the new number.
    """
    write = position.seen[doubt].call
    sent, found = set(words(write.arguments)), []
    stood = [doubt in one.stood for one in position.possible]
    earlier = {point.call_key for one in position.possible for point in one.point.path}
    for call, points in _reads(position, write):
        with_it, without = ([p for p, s in zip(points, stood, strict=True) if s == side] for side in (True, False))
        if not any(p.ok for p in points) or {p.result_key for p in with_it} & {p.result_key for p in without}:
            continue
        a, b = (Counter(words(unpacked(side[0].result.text))) for side in (with_it, without))
        differing = (a - b) + (b - a)
        in_words = any(not word.replace(".", "").isdigit() for word in differing)
        if sent & differing.keys() or in_words or a.total() != b.total() or without[0].call_key in earlier:
            rank = not all(p.ok for p in points), -len(sent & differing.keys()), a.total() + b.total()
            found.append((rank, call, points))
    found.sort(key=lambda one: one[0])
    return next((call for _, call, points in found if _leads_on(position, points)), None)


def find_source(position: Position, wanted: frozenset[str]) -> Call | None:
    """A read that shows one of these values in every possible state."""
    for call, points in _reads(position, None):
        if all(point.ok and wanted & words_in(point.result.text) for point in points) and _leads_on(position, points):
            return call
    return None
