"""The `rules` judge for turns that cannot be run.

It scores only the items that the history or a stored playout decides.
"""

from mulligan.core.records import Action, Candidate, Json, Turn
from mulligan.core.schemas import violation
from mulligan.importers.static_checks import INVALID, History
from mulligan.rollout.playout import REPEATS
from mulligan.rubric.rules import share

STRUCTURE_ONLY = "rules:structure-only"
BY_EXECUTION = "rules:execution"


def structure_scores(history: History, turn: Turn) -> dict[str, float]:
    """Scores call legality (S3) and statuses (S4) from a logged history alone."""
    if not turn.calls:
        return dict.fromkeys(("S3", "S4"), 0.0 if history.flaws(turn) else 1.0)
    flaws = [set(history.call_flaws(call, turn.calls[:place])) for place, call in enumerate(turn.calls)]
    misjudged = sum(bool(found.difference(INVALID)) for found in flaws)
    return {"S3": share(found.isdisjoint(INVALID) for found in flaws), "S4": max(0.0, 1 - misjudged / 2)}


def execution_scores(candidate: Candidate, action: Action, tools: list[Json]) -> dict[str, float]:
    """Scores a turn from its stored playouts. A turn that was not played out gets only call legality (S3)."""
    readable = action.problem is None
    later = [node.name for node in action.plan if node.status == "pending" and node.id not in action.node_ids]
    known = [name in [tool["function"]["name"] for tool in tools] for name in later if name]
    legality = {"S3": share([*known, *(violation(call, tools) is None for call in action.calls)]) * readable}
    if not (candidate.playouts or candidate.veto):
        return legality
    sound = readable and not candidate.veto
    misjudges = candidate.veto == REPEATS or (candidate.veto and action.ending == "answer")
    return legality | {
        "S4": float(readable and not misjudges),
        "E1": float(sound and not candidate.regret),
        "E3": float(sound),
    }
