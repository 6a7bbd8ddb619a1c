"""Finds, by execution, a read that shows whether a write happened, or that recovers a value whose reply was lost."""

from collections.abc import Iterator
from itertools import chain, combinations

from mulligan.core.records import Call
from mulligan.engine.belief import BeliefState, Doubt
from mulligan.engine.lookups import possible_calls
from mulligan.engine.progress import Progress
from mulligan.engine.route import said_by
from mulligan.engine.states import StateNode
from mulligan.engine.values import facts_in, fields, words


def reading_tools(belief: BeliefState) -> list[str]:
    """Returns the offered tools that are not known to write, to wait or to stop."""
    graph, tools = belief.graph, belief.tools
    writing = {tools.stop, *(step.call.name for route in graph.routes for step in route.steps if step.writes)}
    writing |= {tools.hints(name).undo for name in belief.offered}
    return [n for n in belief.offered if n not in writing and not (tools.hints(n).waits or graph.context.may_write(n))]


def visible_calls(belief: BeliefState, names: list[str], about: Call | None = None) -> Iterator[Call]:
    """Yields calls of these tools with values that the agent has seen, was told, or sent in the call `about`."""
    said = said_by(belief.graph.root, belief.turn) | belief.known
    given = (one for step in belief.graph.route.by_turn[belief.turn] for one in fields(step.call.arguments))
    told = [(name, value) for name, value in given if said.issuperset(words(value))]
    own = [*about.arguments.items(), *fields(about.arguments)] if about else []
    return possible_calls(belief.tools, names, [*own, *belief.shown(), *told], about)


def _read_outcomes(belief: BeliefState, call: Call) -> list[StateNode]:
    """Returns the call's node in each possible state, or an empty list if the call is dead or writes in any state."""
    nodes = [] if belief.is_dead(call) else [one.progress.node.after(call) for one in belief.possible]
    return [] if any(node.wrote for node in nodes) else nodes


def _keeps_goal_reachable(belief: BeliefState, read: Call) -> bool:
    """Returns whether the task can still be finished after this read.

    A read may change something that no snapshot shows, such as a working directory.
    """

    def finishes(progress: Progress) -> bool:
        for turn in range(progress.turn, len(progress.graph.task.user)):
            progress = progress.in_turn(turn).completed(progress.graph.route)
        return progress.reached()

    return all(finishes(one.progress.after(read)) or not finishes(one.progress) for one in belief.possible)


def is_probe(belief: BeliefState, doubt: Doubt, call: Call) -> bool:
    """Returns whether this read's reply alone settles how much of the doubtful write has happened."""
    nodes = _read_outcomes(belief, call)
    pairs = combinations(zip(belief.possible, nodes, strict=False), 2)
    differing = [pair for pair in pairs if pair[0][0].committed.get(doubt) != pair[1][0].committed.get(doubt)]
    return (
        any(node.ok for node in nodes)
        and all(belief.tells_apart(doubt, *pair) for pair in differing)
        and _keeps_goal_reachable(belief, call)
    )


def find_probe(belief: BeliefState, doubt: Doubt) -> Call | None:
    """Returns a read that settles the doubt, or None.

    It tries the hinted probe first, then the reads that share most arguments with the write.
    """
    write, tools = doubt.call, belief.tools
    hinted = tools.follow_up(tools.hints(write.name).probe, write)
    own = {name for name, _ in fields(write.arguments)}

    def rank(name: str) -> tuple[bool, int]:
        required = tools.parameters[name]["required"]
        return not own.issuperset(required), -len(own.intersection(required))

    names = sorted((name for name in reading_tools(belief) if name != write.name), key=rank)
    calls = chain([hinted] if hinted and hinted.name in belief.offered else [], visible_calls(belief, names, write))
    return next((call for call in calls if is_probe(belief, doubt, call)), None)


def find_source(belief: BeliefState, wanted: list[str]) -> Call | None:
    """Returns a read that shows one of the `wanted` facts in every possible state, or None."""
    for call in visible_calls(belief, reading_tools(belief)):
        nodes = _read_outcomes(belief, call)
        shows = nodes and all(node.ok and not facts_in(node.result.text).isdisjoint(wanted) for node in nodes)
        if shows and _keeps_goal_reachable(belief, call):
            return call
    return None


def find_spare_read(belief: BeliefState) -> Call | None:
    """Returns a read that succeeds but does not help the task, from a tool that is on no route, or None."""
    used = {step.call.name for route in belief.graph.routes for step in route.steps}
    used |= {str(belief.tools.hints(name).probe) for name in used}
    for call in visible_calls(belief, [name for name in reading_tools(belief) if name not in used]):
        nodes = _read_outcomes(belief, call)
        useless = nodes and nodes[0].ok and belief.likeliest.after(call).done == belief.likeliest.done
        if useless and _keeps_goal_reachable(belief, call):
            return call
    return None
