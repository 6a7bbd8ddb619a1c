"""This module keeps a sample of a build's decisions for the report, with each candidate's scores and fate."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any

from mulligan.core.excerpts import Excerpt
from mulligan.core.records import Candidate, Record, Score

_ANY, _PAIRED, _A_REASON = 120, 20, 6
OVER_THE_CAP = "over build.max_pairs"


class Fate(Record):
    """A fate records whether a candidate became an SFT row or a side of a pair, and why not."""

    candidate: Candidate
    score: Score
    no_row: str | None
    """This is the reason why the candidate is not an SFT row, or None if it is one."""
    no_pair: str | None
    """This is the reason why the candidate is not the rejected side of a pair. It is None for either side of a pair."""
    chosen: bool


class SampledDecision(Record):
    """This is one decision of the sample, as a line of data/sample.jsonl stores it."""

    id: str
    workflow: str
    faults: str
    after: str
    excerpt: Excerpt
    fates: tuple[Fate, ...]
    item_names: dict[str, str]


class DecisionSampler:
    """Keeps random decisions, a few for each reason to leave a candidate out, and those that gave the best pairs."""

    def __init__(self) -> None:
        self._kept: dict[object, list[tuple[Any, SampledDecision]]] = defaultdict(list)
        self._no_row: dict[str, str] = {}
        self._no_pair: dict[str, str] = {}

    def offer(
        self, name: str, reasons: Collection[str], pairs: dict[str, Any], shown: Callable[[], SampledDecision]
    ) -> None:
        """Considers a decision for the sample, and calls `shown` only if it is kept.

        `name` is a hash, so keeping the lowest names is a random draw. `pairs` has the rank of the decision's best pair
        in each queue.
        """
        once = cache(shown)
        places = [(None, name, _ANY), *((reason, name, _A_REASON) for reason in reasons)]
        for key, rank, room in (*places, *((kind, rank, _PAIRED) for kind, rank in pairs.items())):
            kept = self._kept[key]
            if len(kept) < room or rank < kept[-1][0]:
                insort(kept, (rank, once()), key=lambda entry: entry[0])
                del kept[room:]

    def leave_out_rows(self, candidates: Collection[str], reason: str) -> Counter[str]:
        """Notes targets that were dropped once all were known, and returns their count under the reason."""
        self._no_row |= dict.fromkeys(candidates, reason)
        return Counter({reason: len(candidates)})

    def leave_out_pairs(self, candidates: Collection[str], reason: str) -> Counter[str]:
        """Notes the rejected turns of pairs that were dropped later, and returns their count under the reason."""
        self._no_pair |= dict.fromkeys(candidates, reason)
        return Counter({reason: len(candidates)})

    def decisions(self) -> Iterator[SampledDecision]:
        found = {decision.id: decision for kept in self._kept.values() for _, decision in kept}
        for _, decision in sorted(found.items()):
            fates = [
                fate.but(
                    no_row=fate.no_row or self._no_row.get(fate.candidate.id),
                    no_pair=fate.no_pair or self._no_pair.get(fate.candidate.id),
                )
                for fate in decision.fates
            ]
            paired = any(not (fate.chosen or fate.no_pair) for fate in fates)
            unpaired = {"chosen": False, "no_pair": "there is no pair at its decision"}
            yield decision.but(
                fates=tuple(fate.but(**unpaired) if fate.chosen and not paired else fate for fate in fates)
            )
