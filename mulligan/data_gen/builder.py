"""Turns decisions into SFT rows and DPO pairs, and chooses which of them the balance and `build.max_pairs` keep."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from os import SEEK_END
from typing import IO, NamedTuple, TypeVar

from mulligan.core.hashing import digest
from mulligan.core.recipe import Recipe
from mulligan.core.records import Cost
from mulligan.data_gen.balance import NO_TRAP, OVER_ITS_SHARE, PARALLEL, other_pairs_kept, shares_kept, trees_to_copy
from mulligan.data_gen.candidates import SKIP
from mulligan.data_gen.rows import DpoRow, Row, SftRow
from mulligan.data_gen.sample import OVER_THE_CAP, DecisionSampler
from mulligan.data_gen.scored_decision import ScoredDecision
from mulligan.data_gen.selection import Scored, Selection
from mulligan.data_gen.student import UNAIDED
from mulligan.data_gen.tally import Tally, against_itself
from mulligan.data_gen.traces import trace_of

_T = TypeVar("_T")
_SAME_ROW = "another episode has the same decision"
_TIMING, _OTHER = "timing", "other"
"""The queues of the pairs that reject no trap. Each situation has a queue of its own for those that do."""


def _in_turns(*queues: Sequence[_T]) -> list[_T]:
    return [item for items in zip_longest(*queues) for item in items if item is not None]


class _Waiting(NamedTuple):
    """A row or a pair in the spill file."""

    rank: tuple[object, ...]
    """Those of a lower rank are kept first."""
    offset: int
    candidate: str | None
    """The target, or the rejected side. A renamed copy has none, since its original answers for that candidate."""
    balanced: bool
    """Whether the balance may drop it. The rows of logs stay, since the recipe says how many of each kind they give."""


class Builder:
    """Makes the rows and pairs of a whole run, and counts what it leaves out."""

    def __init__(self, recipe: Recipe, spill: IO[bytes]) -> None:
        """Rows and pairs wait in `spill` until all are known, since the best of the whole run are kept."""
        self._settings, self._spill = recipe.build, spill
        self._rows: dict[str, list[_Waiting]] = defaultdict(list)
        """The waiting rows, by their situation."""
        self._pairs: dict[str, list[_Waiting]] = defaultdict(list)
        """The waiting pairs, by their queue."""
        self._seen: set[str] = set()
        self._trees: dict[str, Counter[str]] = defaultdict(Counter)
        """For each situation, the trees that have it and may be renamed, with how many such rows."""
        self.tally, self.sample = Tally(), DecisionSampler()

    def target(self, decision: ScoredDecision, selection: Selection, copy: int = 0) -> SftRow | None:
        row = None
        for one in decision.candidates:
            if reason := selection.why_no_target(one) or decision.why_unfit(self._settings.max_length, one):
                decision.no_row[one.candidate.id] = reason
            else:
                trace = trace_of(decision.episode, completion=one) | {"copy": copy}
                row = SftRow(completion=decision.side(one), trace=trace, **decision.columns)
        return row

    def add(self, decision: ScoredDecision, selection: Selection, copy: int = 0) -> None:
        """Adds a decision's row and pairs. `copy` numbers a renamed copy, whose decisions are not counted again."""
        row, setup = self.target(decision, selection, copy), decision.episode.setup
        balanced = self._settings.balance and setup is not None
        best: dict[str, tuple[object, ...]] = {}
        if row and balanced and not self._is_new(decision.columns):  # the episodes of a tree share their first rounds
            decision.no_row[row.trace["completion"]] = _SAME_ROW
            decision.no_pair = {one.candidate.id: _SAME_ROW for one in decision.candidates if one != selection.target}
        else:
            best = self._add_pairs(decision, selection, copy, balanced)
            if row:
                self._add_row(row, balanced, renamable=setup is not None and not (setup.vary_names or copy))
        if not copy:
            first, reasons = decision.candidates[0], {*decision.no_row.values(), *decision.no_pair.values()}
            self.tally.add_decision(
                trace_of(decision.episode, first=first), bool(row), Counter(decision.no_row.values())
            )
            self.tally.no_pair.update(decision.no_pair.values())
            shown = partial(decision.shown, selection.target, selection.rubric)
            self.sample.offer(first.candidate.decision, reasons, best, shown)

    def _add_row(self, row: SftRow, balanced: bool, *, renamable: bool) -> None:
        """Queues a row. Rows with parallel calls are rare, so they are kept first, and copied first."""
        trace, calls = row.trace, len(row.completion[0].get("tool_calls", ()))
        rank = "calls" if calls else "words", calls < 2, digest(trace)
        candidate = None if trace["copy"] else trace["completion"]
        self._rows[trace["situation"]].append(_Waiting(rank, self._spilled(row), candidate, balanced))
        if renamable:
            self._trees[PARALLEL if calls > 1 else trace["situation"]][trace["tree"]] += 1

    def _is_new(self, *content: object) -> bool:
        new = (key := digest(*content)) not in self._seen
        self._seen.add(key)
        return new

    def _spilled(self, row: Row) -> int:
        offset = self._spill.seek(0, SEEK_END)
        self._spill.write(row.model_dump_json().encode() + b"\n")
        return offset

    def _line(self, waiting: _Waiting) -> bytes:
        self._spill.seek(waiting.offset)
        return self._spill.readline()

    def _add_pairs(
        self, decision: ScoredDecision, selection: Selection, copy: int, balanced: bool
    ) -> dict[str, tuple[object, ...]]:
        """Returns the rank of the decision's best pair in each queue."""
        kept, no_pair, chosen = 0, decision.no_pair, selection.target
        best: dict[str, tuple[object, ...]] = {}

        def order(one: Scored) -> tuple[bool, bool, bool, bool, bool, str]:
            """Wrong actions come before weak words, and the student's unaided turns first, for a cap to keep."""
            sound, source = self._settings.use_veto and one.candidate.cost == Cost(), one.candidate.source
            return sound, one.candidate.degraded, not one.own, source != UNAIDED, source == SKIP, one.candidate.id

        others = [one for one in sorted(decision.candidates, key=order) if one != chosen]
        mistimed = [one for one in others if decision.mistimed(one)]
        others = _in_turns([one for one in others if one not in mistimed], mistimed)
        own = [one for one in others if one.own and one.candidate.cost > Cost()][:1]
        trap = [one for one in others if one.candidate.trapped and one not in own][:1]
        first = own + trap * (not any(one.candidate.trapped for one in own)) if self._settings.use_veto else []
        for rejected in (*first, *(one for one in others if one not in first)):
            if (reason := selection.why_no_pair(rejected)) or not chosen or kept == self._settings.pairs_per_decision:
                no_pair[rejected.candidate.id] = reason or "over build.pairs_per_decision"
            elif reason := decision.why_unfit(self._settings.max_length, chosen, rejected):
                no_pair[rejected.candidate.id] = reason
            elif (better := decision.target(chosen)) == (worse := decision.target(rejected)):
                no_pair[rejected.candidate.id] = "both sides render alike"
            elif not self._is_new(decision.columns, better, worse):
                no_pair[rejected.candidate.id] = "the same as another pair"
            else:
                lengths = {"chosen_tokens": len(better), "rejected_tokens": len(worse)}
                trace = trace_of(decision.episode, chosen=chosen, rejected=rejected) | lengths | {"copy": copy}
                row = DpoRow(
                    chosen=decision.side(chosen), rejected=decision.side(rejected), trace=trace, **decision.columns
                )
                queue = str(trace["situation"]) if trace["trap"] else _TIMING if rejected in mistimed else _OTHER
                timing = queue == _TIMING  # these go by episode alone, so that a cap keeps each with its mirror
                harmless = not (timing or rejected.candidate.veto)
                rank = copy, timing or not against_itself(trace), 0 if timing else kept, harmless, decision.episode.id
                candidate = None if copy else rejected.candidate.id
                self._pairs[queue].append(_Waiting(rank, self._spilled(row), candidate, balanced))
                best.setdefault(queue, rank)
                kept += 1
        return best

    def copies_wanted(self) -> Counter[str]:
        """Returns how many renamed copies to make of each tree, once all the originals have been added."""
        share, waiting = self._settings.renamed_share, [one for rows in self._rows.values() for one in rows]
        with_calls = sum(one.rank[0] == "calls" for one in waiting)
        return trees_to_copy(self._trees, self._row_counts.total() * share / (1 - share), with_calls)

    @property
    def _row_counts(self) -> Counter[str]:
        """How many rows of each situation the balance would keep of those so far."""
        found = {name: sum(one.balanced for one in rows) for name, rows in self._rows.items()}
        exempt = Counter({name: len(self._rows[name]) - count for name, count in found.items()})
        return shares_kept(+Counter(found)) + exempt

    def rows(self) -> Iterator[SftRow]:
        """Returns the rows that the balance keeps, in the order in which they came."""
        kept: list[_Waiting] = []
        for name, count in self._row_counts.items():
            # Answers take turns with calls, since a model that is shown too few of them never stops calling.
            own = sorted(self._rows[name], key=lambda one: one.rank)
            calls, answers = ([one for one in own if one.rank[0] == kind] for kind in ("calls", "words"))
            ranked = sorted(_in_turns(calls, answers), key=lambda one: one.balanced)
            kept += ranked[:count]
            self.tally.no_target += self.sample.leave_out_rows(_candidates(ranked[count:]), OVER_ITS_SHARE)
        return (SftRow.model_validate_json(self._line(one)) for one in sorted(kept, key=lambda one: one.offset))

    def pairs(self) -> Iterator[DpoRow]:
        """Returns the pairs that are kept, in the order in which a cap keeps them.

        Every second pair rejects a trap, and the situations take turns in that. Of the others, every second rejects a
        repeated or a skipped call. In each queue, pairs of two of the student's own turns come first, and every
        decision's first pair comes before any second.
        """
        queues = {name: sorted(own, key=lambda one: one[:2]) for name, own in sorted(self._pairs.items())}
        others = _in_turns(queues.pop(_OTHER, []), queues.pop(_TIMING, []))
        traps, balanced = _in_turns(*queues.values()), [one for one in others if one.balanced]
        too_many = set(balanced[other_pairs_kept(len(traps), len(balanced)) :])
        pairs = _in_turns(traps, [one for one in others if one not in too_many])
        kept = pairs[: self._settings.max_pairs]
        self.tally.no_pair += self.sample.leave_out_pairs(_candidates(too_many), NO_TRAP)
        self.tally.no_pair += self.sample.leave_out_pairs(_candidates(pairs[len(kept) :]), OVER_THE_CAP)
        return (DpoRow.model_validate_json(self._line(one)) for one in kept)


def _candidates(waiting: Iterable[_Waiting]) -> list[str]:
    return [one.candidate for one in waiting if one.candidate]
