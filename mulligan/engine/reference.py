"""Chooses the reference's next turn: the known-good calls in parallel waves, and remedies that work for any tool.

The reference skips a call whose effect already stands, repeats a failed call only where that is safe, and uses no value
that it has not been shown. Its turn depends only on a belief, and so only on the visible history and the task.
"""

from collections.abc import Collection
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from mulligan.core.records import Call
from mulligan.engine.belief import BeliefState, Doubt
from mulligan.engine.probes import find_probe, find_source, is_probe
from mulligan.engine.route import Route, Step

_probes: WeakKeyDictionary[BeliefState, dict[Doubt, Call | None]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Outlook:
    """The steps that remain of a user turn on one route."""

    route: Route
    open: list[Step]
    """The steps that can still be done, in order."""
    blocked: list[Step]
    """The steps that a fault has left no safe way to do."""


@dataclass(frozen=True)
class NextStep:
    """The reference's next action. If it has no calls, the reference speaks to the user."""

    calls: tuple[Call, ...] = ()
    stops: bool = False
    """True if everything possible has been done, and the rest is out of reach."""
    asks: bool = False
    """True if a value is missing that only the user can give."""


def repeat_is_harmless(belief: BeliefState, doubt: Doubt) -> bool:
    """Returns whether repeating a doubtful write is safe.

    It is not if only luck makes it harmless, as when a second booking fails for lack of money.
    """
    name, tools = doubt.call.name, belief.tools
    may_double = not tools.carries_key(doubt.call) and (tools.hints(name).once or belief.graph.context.doubles(name))
    return not may_double and not belief.duplicates((doubt.call,))


def probe_for(belief: BeliefState, doubt: Doubt) -> Call | None:
    """Returns the probe for a doubt.

    It searches again only after the agent has learned something, so that a loop stays cheap.
    """
    found = _probes.setdefault(belief, {})
    if doubt not in found:
        since = belief
        while (before := since.previous) and doubt in before.doubts and before.known == belief.known:
            since = before
        probe = find_probe(belief, doubt) if since is belief else probe_for(since, doubt)
        is_good = since is belief or probe is None or is_probe(belief, doubt, probe)
        found[doubt] = probe if is_good else find_probe(belief, doubt)
    return found[doubt]


def remedy(belief: BeliefState, doubt: Doubt) -> Call | None:
    """Returns the call that ends the doubt about a write: a safe repeat, a probe or an undo. It is None if none exists.

    A repeat that the tool would refuse, as in "already cancelled", does no harm but tells less than a probe does.
    """
    write = doubt.call
    is_wanted = len(belief.likeliest.after(write).wrong_writes) <= len(belief.likeliest.wrong_writes)
    repeat = write if is_wanted and repeat_is_harmless(belief, doubt) and not belief.is_dead(write) else None
    if repeat and all(one.progress.node.after(write).ok for one in belief.possible):
        return repeat
    return probe_for(belief, doubt) or repeat or _undo(belief, write)


def _undo(belief: BeliefState, write: Call) -> Call | None:
    undo = belief.tools.undo(write)
    return undo if undo and undo.name in belief.offered and not belief.is_dead(undo) else None


def outlook(belief: BeliefState, dead_tools: Collection[str] = ()) -> Outlook:
    """Returns the outlook of the best route from here.

    It prefers an unblocked route, then the one furthest along, then the usual one.
    """
    unknowable = [doubt for doubt in belief.doubts if not remedy(belief, doubt)]
    risky = any(belief.tools.carries_key(one.call) or not repeat_is_harmless(belief, one) for one in unknowable)
    found = [_outlook_on(route, belief, dead_tools, risky) for route in belief.graph.routes]
    done = belief.likeliest.done

    def rank(one: Outlook) -> tuple[bool, int, int]:
        return bool(one.blocked), sum(s.writes for s in one.blocked), -sum((s, None) in done for s in one.route.steps)

    return min(found, key=rank) if len(found) > 1 else found[0]


def _outlook_on(route: Route, belief: BeliefState, dead_tools: Collection[str], risky: bool) -> Outlook:
    """Returns the outlook on one route.

    With a `risky` doubt, a step that is done in only some of the possible states is blocked.
    """
    found, first = Outlook(route, [], []), belief.likeliest
    for step in belief.pending(route):
        dead = step.call.name in dead_tools or belief.is_dead(first.call_for(step))
        if dead and not belief.graph.is_needed(step, route):
            continue
        unsure = risky and len({frozenset(p for p in one.progress.done if p[0] is step) for one in belief.possible}) > 1
        waiting = bool(found.blocked) and not route.before(step).isdisjoint(found.blocked)
        (found.blocked if dead or unsure or waiting or _has_lost_a_value(belief, step) else found.open).append(step)
    return found


def _lost_values(belief: BeliefState, step: Step) -> list[str]:
    """Returns the facts that the step needs from a call that is done, but whose reply never arrived."""
    done = belief.likeliest.done
    return [fact for fact in belief.lacks(step) if (source := step.needs[fact]) and (source, None) in done]


def _has_lost_a_value(belief: BeliefState, step: Step) -> bool:
    return bool(lost := _lost_values(belief, step)) and not belief.doubts and not find_source(belief, lost)


def must_ask(belief: BeliefState) -> bool:
    """Returns whether a step needs a value that only the task's instruction has, so that the agent must ask."""
    steps = belief.pending(belief.graph.route) if belief.graph.task.instruction else ()
    return any(step.needs[fact] is None for step in steps for fact in belief.lacks(step))


def next_step(belief: BeliefState) -> NextStep | None:
    """Returns the reference's next action, or None if the known-good calls no longer lead to the goal."""
    graph = belief.graph
    if graph.task.calls is None or (all(one.progress.duplicates for one in belief.possible) and not belief.finished):
        return None
    if remedies := [call for doubt in belief.doubts if (call := remedy(belief, doubt))]:
        return _turn_of(belief, remedies)
    view = outlook(belief)
    if not any(one.progress.completed(view.route).reached() for one in belief.possible):
        return NextStep() if belief.finished else None
    if must_ask(belief):
        return NextStep(asks=True)
    ready = view.open[:1]
    if graph.parallel and len(view.open) > 1:
        ready = [step for step in view.open if view.route.before(step).isdisjoint(view.open)]
    if calls := [belief.likeliest.call_for(step) for step in ready if not belief.lacks(step)]:
        return None if belief.doubts and belief.duplicates(tuple(calls)) else _turn_of(belief, calls)
    if ready:
        source = find_source(belief, belief.lacks(ready[0]))
        return _turn_of(belief, [source]) if source else None
    return NextStep(stops=bool(view.blocked) and not belief.finished)


def _turn_of(belief: BeliefState, calls: list[Call]) -> NextStep:
    """Makes a turn of these calls.

    Rate-limited calls are replaced by one wait, which is the longest that any of them asks for.
    """
    calls = [call for at, call in enumerate(calls) if call not in calls[:at]]
    seconds = max(belief.waits.get(call.name, 0) for call in calls)
    if seconds and (tool := belief.wait_tool):
        pause = Call(name=tool, arguments={str(belief.tools.hints(tool).waits): int(-(-seconds // 1))})
        calls = [pause, *(call for call in calls if call.name not in belief.waits)]
    return NextStep(tuple(calls if belief.graph.parallel else calls[:1]))
