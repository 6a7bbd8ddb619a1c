"""Finds where a mistake can be planted in a task's graph, and what an agent does that has not noticed it."""

import random

from mulligan.core.leaves import leaves
from mulligan.core.records import Call
from mulligan.engine.belief import BeliefState
from mulligan.engine.probes import find_spare_read
from mulligan.engine.route import Step
from mulligan.faults.mistakes import TurnSite


def turn_site(belief: BeliefState, due: tuple[Call, ...], step: Step) -> TurnSite:
    """Returns the site for planting a mistake at this step. `due` holds the calls of the reference's turn."""
    route, tools = belief.graph.route, belief.tools
    pending, steps = belief.pending(route), route.by_turn[belief.turn]
    counting = [(path, value) for path, value in leaves(step.call.arguments) if tools.free.isdisjoint(path)]
    fed = {path: route.fed_by_a_reply(step, value) for path, value in counting}
    done_reads = [one.call for one in steps if not one.writes and one.node.ok and (one, None) in belief.likeliest.done]
    return TurnSite(
        call=step.call,
        due=list(due),
        awaited=[one.call for one in pending if one in route.before(step)] if step in pending else [],
        fed={path: belief.known.issuperset(facts) for path, facts in fed.items() if facts},
        is_last=not any(step in route.before(other) for other in steps),
        parallel=belief.graph.parallel,
        tools=belief.offered,
        free=tools.free,
        shown=belief.shown,
        spare_read=lambda: find_spare_read(belief),
        repeated_read=next(reversed(done_reads), None if step.writes else step.call),
    )


def guess_downstream(belief: BeliefState, due: tuple[Call, ...], step: Step, rng: random.Random) -> Call | None:
    """Returns the next call that needs a value from this unfinished step, with that value made up."""
    route = belief.graph.route
    pending = belief.pending(route)
    waiting = [one for one in route.users_of(step) if one in pending and belief.lacks(one)] if step in pending else []
    return turn_site(belief, due, waiting[0]).guessed(rng) if waiting else None
