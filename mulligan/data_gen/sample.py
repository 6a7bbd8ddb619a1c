"""A sample of a build's decisions for the report: every candidate, its scores, and what became of it."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any

from mulligan.core.excerpts import Excerpt
from mulligan.core.records import Candidate, Record, Score

_ANY, _PAIRED, _A_REASON = 120, 60, 6
OVER_THE_CAP = "over build.max_pairs"


class Fate(Record):
    """What became of a candidate."""

    candidate: Candidate
    score: Score
    no_row: str | None
    """Why it is no SFT row. With None it is one."""
    no_pair: str | None
    """Why it is not the rejected side of a pair. With None it is, unless it is `chosen`."""
    chosen: bool


class SampledDecision(Record):
    """A line of data/sample.jsonl."""

    id: str
    workflow: str
    faults: str
    after: str
    excerpt: Excerpt
    fates: tuple[Fate, ...]
    item_names: dict[str, str]


class DecisionSampler:
    """Keeps some decisions by chance, a few for each reason to leave a candidate out, and those of the first pairs."""

    def __init__(self) -> None:
        self._kept: dict[object, list[tuple[Any, SampledDecision]]] = defaultdict(list)

    def offer(
        self, name: str, reasons: Collection[str], pairs: dict[bool, Any], shown: Callable[[], SampledDecision]
    ) -> None:
        """`name` is a hash, and so as good as a draw. `pairs` has the rank of its best pair of each kind."""
        once = cache(shown)
        places = [(None, name, _ANY), *((reason, name, _A_REASON) for reason in reasons)]
        for key, rank, room in (*places, *((kind, rank, _PAIRED) for kind, rank in pairs.items())):
            kept = self._kept[key]
            if len(kept) < room or rank < kept[-1][0]:
                insort(kept, (rank, once()), key=lambda entry: entry[0])
                del kept[room:]

    def decisions(self, rejected: Collection[str]) -> Iterator[SampledDecision]:
        """`rejected` are the candidates that are so in a pair which the cap has kept."""
        found = {decision.id: decision for kept in self._kept.values() for _, decision in kept}
        for _, decision in sorted(found.items()):
            paired = any(fate.candidate.id in rejected for fate in decision.fates)
            fates = [
                fate.but(chosen=paired, no_pair=None if paired else "there is no pair at its decision")
                if fate.chosen
                else fate.but(no_pair=None if fate.candidate.id in rejected else fate.no_pair or OVER_THE_CAP)
                for fate in decision.fates
            ]
            yield decision.but(fates=tuple(fates))
