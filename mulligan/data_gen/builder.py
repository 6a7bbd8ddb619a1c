"""From one decision after another to SFT rows and DPO pairs, and which of the pairs a cap keeps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import IO, TypeVar

from mulligan.core.hashing import digest
from mulligan.core.recipe import Recipe
from mulligan.core.records import Cost
from mulligan.data_gen.candidates import SKIP
from mulligan.data_gen.rows import DpoRow, SftRow
from mulligan.data_gen.sample import OVER_THE_CAP, DecisionSampler
from mulligan.data_gen.scored_decision import ScoredDecision
from mulligan.data_gen.selection import Scored, Selection
from mulligan.data_gen.student import UNAIDED
from mulligan.data_gen.tally import Tally, against_itself
from mulligan.data_gen.traces import trace_of

_T = TypeVar("_T")


def _in_turns(*queues: Sequence[_T]) -> list[_T]:
    return [item for items in zip_longest(*queues) for item in items if item is not None]


class Builder:
    """Makes the rows and pairs of a whole run, and counts what it leaves out."""

    def __init__(self, recipe: Recipe, spill: IO[bytes]) -> None:
        """Pairs wait in `spill` until all are known, since the cap keeps the best of the whole run."""
        self._settings, self._spill = recipe.build, spill
        self._pairs: dict[bool, list[tuple[bool, int, bool, str, int]]] = {False: [], True: []}
        """By whether `rejected` is mistimed: each pair's rank, and its place in `spill`."""
        self._seen: set[str] = set()
        self.tally, self.sample = Tally(), DecisionSampler()

    def targets(self, decision: ScoredDecision, selection: Selection) -> list[SftRow]:
        rows = []
        for one in decision.candidates:
            if reason := selection.why_no_target(one) or decision.why_unfit(self._settings.max_length, one):
                decision.no_row[one.candidate.id] = reason
            else:
                trace = trace_of(decision.episode, completion=one)
                rows.append(SftRow(completion=decision.side(one), trace=trace, **decision.columns))
        if not decision.episode.control:
            self.tally.add_decision(decision.after, bool(rows), Counter(decision.no_row.values()))
        return rows

    def add_pairs(self, decision: ScoredDecision, selection: Selection) -> None:
        kept, no_pair, chosen = 0, decision.no_pair, selection.target
        best: dict[bool, tuple[bool, int, bool, str]] = {}

        def order(one: Scored) -> tuple[bool, bool, bool, bool, bool, str]:
            """Wrong actions come before weak words, and the student's unaided turns first, for a cap to keep."""
            sound, source = self._settings.use_veto and one.candidate.cost == Cost(), one.candidate.source
            return sound, one.candidate.degraded, not one.own, source != UNAIDED, source == SKIP, one.candidate.id

        others = [one for one in sorted(decision.candidates, key=order) if one != chosen]
        mistimed = [one for one in others if decision.mistimed(one)]
        for rejected in _in_turns([one for one in others if one not in mistimed], mistimed):
            if (reason := selection.why_no_pair(rejected)) or not chosen or kept == self._settings.pairs_per_decision:
                no_pair[rejected.candidate.id] = reason or "over build.pairs_per_decision"
            elif reason := decision.why_unfit(self._settings.max_length, chosen, rejected):
                no_pair[rejected.candidate.id] = reason
            elif (better := decision.target(chosen)) == (worse := decision.target(rejected)):
                no_pair[rejected.candidate.id] = "both sides render alike"
            elif (content := digest(decision.columns, better, worse)) in self._seen:
                no_pair[rejected.candidate.id] = "the same as another pair"
            else:
                lengths = {"chosen_tokens": len(better), "rejected_tokens": len(worse)}
                trace = trace_of(decision.episode, chosen=chosen, rejected=rejected) | lengths
                row = DpoRow(
                    chosen=decision.side(chosen), rejected=decision.side(rejected), trace=trace, **decision.columns
                )
                self._seen.add(content)
                timing = rejected in mistimed  # these go by episode alone, so that a cap keeps each with its mirror
                harmless = not (timing or rejected.candidate.veto)
                rank = timing or not against_itself(trace), 0 if timing else kept, harmless, decision.episode.id
                self._pairs[timing].append((*rank, self._spill.tell()))
                self._spill.write(row.model_dump_json().encode() + b"\n")
                best.setdefault(timing, rank)
                kept += 1
        self.tally.no_pair.update(no_pair.values())
        reasons, name = {*decision.no_row.values(), *no_pair.values()}, decision.candidates[0].candidate.decision
        self.sample.offer(name, reasons, best, lambda: decision.shown(chosen, selection.rubric))

    def capped_pairs(self) -> Iterator[DpoRow]:
        """Pairs that reject a repeated or a skipped call take turns with the others.

        Of those others the student against itself comes first, and every decision's first pair before any second.
        """
        pairs = _in_turns(*map(sorted, self._pairs.values()))
        kept = pairs[: self._settings.max_pairs]
        self.tally.no_pair += Counter({OVER_THE_CAP: len(pairs) - len(kept)})
        for *_, offset in kept:
            self._spill.seek(offset)
            yield DpoRow.model_validate_json(self._spill.readline())
