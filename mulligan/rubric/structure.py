"""The `rules` judge where a turn cannot be run. It has only the items that the history or stored playouts decide."""

from mulligan.core.records import Candidate, Json, Turn
from mulligan.core.schemas import violation
from mulligan.importers.static_checks import INVALID, History
from mulligan.rollout.playout import REPEATS
from mulligan.rubric.rules import share

STRUCTURE_ONLY = "rules:structure-only"
BY_EXECUTION = "rules:execution"


def structure_scores(history: History, turn: Turn) -> dict[str, float]:
    if not turn.calls:
        return dict.fromkeys(("S3", "S4"), 0.0 if history.flaws(turn) else 1.0)
    flaws = [set(history.call_flaws(call, turn.calls[:place])) for place, call in enumerate(turn.calls)]
    misjudged = sum(bool(found.difference(INVALID)) for found in flaws)
    return {"S3": share(found.isdisjoint(INVALID) for found in flaws), "S4": max(0.0, 1 - misjudged / 2)}


def execution_scores(candidate: Candidate, tools: list[Json]) -> dict[str, float]:
    """Beyond legality, these are known only of a turn that was played out."""
    readable = not candidate.turn.malformed
    legality = {"S3": share(violation(call, tools) is None for call in candidate.turn.calls) * readable}
    if not (candidate.playouts or candidate.veto):
        return legality
    sound = readable and not candidate.veto
    repeats = candidate.veto == REPEATS
    return legality | {
        "S4": float(readable and not repeats),
        "E1": float(sound and not candidate.regret),
        "E3": float(sound),
    }
