"""The `rules` judge on logs. There is no ground truth, so it has only the items that the history itself decides."""

from mulligan.core.records import Turn
from mulligan.importers.static_checks import INVALID, History
from mulligan.rubric.rules import share

STRUCTURE_ONLY = "rules:structure-only"
ITEMS = ("S3", "S4")


def structure_scores(history: History, turn: Turn) -> dict[str, float]:
    if not turn.calls:
        return dict.fromkeys(ITEMS, 0.0 if history.flaws(turn) else 1.0)
    flaws = [set(history.call_flaws(call, turn.calls[:place])) for place, call in enumerate(turn.calls)]
    misjudged = sum(bool(found.difference(INVALID)) for found in flaws)
    return {"S3": share(found.isdisjoint(INVALID) for found in flaws), "S4": max(0.0, 1 - misjudged / 2)}
