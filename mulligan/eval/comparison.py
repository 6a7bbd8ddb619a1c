"""Compares two policies on the same trials: what differs, where, how certain that is, and the gate's verdict.

Holm's correction is applied separately to each family in `_APART`, to all other measures, to Pass@1 in the groups, and
to the two efficiencies where both policies pass. Pass@1 over all trials, and over those that need a repair, is not
corrected.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mulligan.core.errors import MulliganError
from mulligan.core.records import Json
from mulligan.eval.contrasts import Contrast, Pair, holm
from mulligan.eval.gate import MARGINS, NO_BASIS, Coverage, Margins, improvement, margin_of, no_loss, verdict_of
from mulligan.eval.intervals import Method, Sample
from mulligan.eval.measures import measure
from mulligan.eval.results import NO_PLANTED, Results

EQUIVALENT_WITHIN = 0.10
LEAST_IN_COMMON = 0.10
_ALPHA = 0.05
_HARMS = ("wrong_writes", "clean_harm", "false_success", "silence")
"""The measures other than duplicates that must not rise."""
_APART = (("wrong_writes", "clean_harm", "silence", "far_floor", "slow", "trapped"), ("missed_stops",))
"""Each of these families has its p-values corrected separately: how episodes and drills went wrong, and the stops."""
OTHER_DEFINITION = "different versions of Mulligan judged them by different rules; evaluate the older one again"


def why_unlike(a: Results, b: Results) -> str | None:
    """Returns the reason why two policies' results cannot be compared, or None if they can."""
    a, b = a.against(b), b.against(a)
    if a.from_counts != b.from_counts:
        return "one is trials and the other per-task counts"
    if a.definition != b.definition:
        return OTHER_DEFINITION
    for one, other in ((a, b), (b, a)):
        for key in sorted(one.reached & one.limits.keys() & other.limits.keys()):
            if one.limits[key] < other.limits[key]:
                return (
                    f"{one.name} was stopped at agent.{key}={one.limits[key]}, and {other.name} had {other.limits[key]}"
                )
    only_a, only_b = sorted({*a.keys} - {*b.keys}), sorted({*b.keys} - {*a.keys})
    if a.from_counts:
        return f"only {a.name if only_a else b.name} has {(only_a or only_b)[0]}" if only_a or only_b else None
    if len(only_a) <= b.unanswered and len(only_b) <= a.unanswered and len(only_a) < len(a.keys):
        return None
    return (
        f"{len(only_a)} trials are only in {a.name} and {len(only_b)} only in {b.name}; evaluate both with the same "
        "world, agent and eval keys"
    )


def _coverage(a: Results, b: Results) -> Coverage:
    """Counts the trials on which each policy could be judged.

    A trial does not count for a policy that passed it without meeting its fault, unless the fault was placed by a
    guess. Nor does it count if the candidate ran out of context: that does no harm, but the candidate would have been
    given more room before it shipped. For the baseline, it does not count if there was no room for even one turn.
    """
    cut_short = {key for key, cut in zip(b.keys, b.samples["too_long"].totals, strict=True) if cut}
    seen_a, seen_b = {*a.keys} - a.unplayed - (a.evaded - a.unplaced), {*b.keys} - cut_short - (b.evaded - b.unplaced)
    drawn = max(len(side.keys) + side.unanswered for side in (a, b))
    return Coverage(drawn, len(seen_a), len(seen_b), len(seen_a & seen_b))


def _judged(family: Sequence[tuple[str, Contrast]], primary: int | None = None) -> list[Json]:
    """Returns each contrast with its p-value after Holm's correction over the family, and a verdict such as "better".

    The contrast at index `primary` is the question that every comparison asks first, so its p-value is not corrected.
    """
    corrected = holm([None if index == primary else contrast.p for index, (_, contrast) in enumerate(family)])
    found = []
    for index, (name, contrast) in enumerate(family):
        adjusted = contrast.p if index == primary else corrected[index]
        known, equivalent, verdict = measure(name), None, "unclear"
        if known.share and contrast.low_90 is not None and contrast.high_90 is not None:
            equivalent = contrast.low_90 >= -EQUIVALENT_WITHIN and contrast.high_90 <= EQUIVALENT_WITHIN
        if contrast.value and contrast.p is not None and adjusted is not None and contrast.p < _ALPHA:
            words = ("better", "worse") if known.better else ("higher", "lower")
            verdict = "perhaps " * (adjusted >= _ALPHA) + words[contrast.value * (known.better or 1) < 0]
        elif equivalent:
            verdict = "equivalent"
        found.append(contrast.model_dump() | {"p_holm": adjusted, "equivalent": equivalent, "verdict": verdict})
    return found


class _Sides:
    """The results of the baseline and the candidate, paired row by row."""

    def __init__(self, a: Results, b: Results, method: Method) -> None:
        self._a, self._b, self._method = a, b, method
        self.names = [name for name in a.samples if name in b.samples]

    def pair(self, name: str, rows: NDArray[np.bool_] | None = None) -> Pair:
        a, b = (side.samples[name] if rows is None else side.samples[name].where(rows) for side in (self._a, self._b))
        return Pair(a, b, matched=not self._a.from_counts)

    def contrast(self, name: str, rows: NDArray[np.bool_] | None = None) -> Contrast:
        pair = self.pair(name, rows)
        return pair.bootstrapped() if self._method == "percentile" else pair.difference(share=measure(name).share)

    def both_pass(self, name: str) -> NDArray[np.bool_]:
        return np.logical_and(self._a.samples[name].totals, self._b.samples[name].totals)

    def cost(self, name: str) -> Contrast:
        """Returns the candidate's growth in calls or tokens, over the faulted episodes and twins that both pass.

        Failed episodes are left out, since failing early is cheap.
        """
        faulted, clean = self.pair(name), self.pair(f"clean_{name}")
        kept = [
            self.both_pass(passed) & (pair.baseline.counts * pair.candidate.counts > 0)
            for passed, pair in (("pass_at_1", faulted), ("control", clean))
        ]

        def side(one: Sample, two: Sample) -> Sample:
            return Sample(one.workflows, one.totals * kept[0] + two.totals * kept[1], 1.0 * kept[0] + kept[1])

        found = Pair(side(faulted.baseline, clean.baseline), side(faulted.candidate, clean.candidate)).growth()
        # With too few passes in common, either the baseline passes too little to set a cost, or another check fails.
        return found if found.low is not None and found.n >= LEAST_IN_COMMON * 2 * len(kept[0]) else Contrast(n=found.n)


def comparison(a: Results, b: Results, method: Method = "clustered", margins: Margins = MARGINS) -> Json:
    """Compares the candidate `b` with the baseline `a`, and returns the differences and the gate's verdict.

    The gate always uses clustered intervals, whatever the `method`.
    """
    if why := why_unlike(a, b):
        raise MulliganError(f"{a.name} and {b.name} did not meet the same trials: {why}")
    if a.training or b.training:
        raise MulliganError("no verdict is given on training tasks; evaluate with eval.split=validation or test")
    drawn, a, b = len(a.keys) + len(b.keys), a.against(b), b.against(a)
    left_out = drawn - len(a.keys) - len(b.keys)
    coverage = None if a.from_counts else _coverage(a, b)
    if a.keys != b.keys:
        a, b = a.only({*b.keys}), b.only({*a.keys})
    sides = _Sides(a, b, method)
    overall: Json = {}
    for members in ({*sides.names}.difference(*_APART), *_APART):
        measured = [name for name in sides.names if name in members]
        primary = measured.index("pass_at_1") if "pass_at_1" in measured else None
        overall |= zip(measured, _judged([(name, sides.contrast(name)) for name in measured], primary), strict=True)
    found: Json = {
        "baseline": a.name,
        "candidate": b.name,
        "workflows": len(a.groups["workflow"]),
        "method": method,
        **a.marks,
        **(
            {"notes": [f"{len(a.keys):,} of {len(a.keys) + left_out:,} trials count. {NO_PLANTED}"]} if left_out else {}
        ),
        "gate": verdict_of(_checks(a, b, sides, margins, coverage)),
        "measures": {name: overall[name] for name in sides.names},
    }
    if not a.from_counts:
        # Two policies may meet different faults first, so a trial counts for a group only if it is in it for both.
        shared = {
            (split, label): both
            for split, groups in a.groups.items()
            for label, rows in groups.items()
            if split != "workflow" and (both := rows & b.groups[split].get(label, False)).any()
        }
        places, family = list(shared), [("pass_at_1", sides.contrast("pass_at_1", rows)) for rows in shared.values()]
        primary = places.index(("need", "repair")) if ("need", "repair") in places else None
        for (split, label), own in zip(places, _judged(family, primary), strict=True):
            found.setdefault(f"by_{split}", {})[label] = own
            if own["verdict"] == "worse":
                found["gate"].setdefault("worse", []).append({"split": split, "group": label, "value": own["value"]})
        names = ("e5", "call_efficiency")
        family = [(name, sides.contrast(name, sides.both_pass("pass_at_1"))) for name in names]
        found["both_pass"] = dict(zip(names, _judged(family), strict=True))
    return found


def _checks(a: Results, b: Results, sides: _Sides, margins: Margins, coverage: Coverage | None) -> list[Json]:
    """Returns the gate's checks.

    Per-task counts have no `coverage`, and cannot show harm. A user who switches `duplicates` off to gate on counts has
    accepted that.
    """
    control = no_loss("control", sides.pair("control").difference(), margins["control"], 1)
    if coverage is None:
        recovery = improvement("recovery", sides.pair("pass_at_1").difference(), margins)
        duplicates = no_loss("duplicates", Contrast(), margins["duplicates"], -1)
        return [recovery, control, duplicates, no_loss("calls", Contrast(), margins["cost"], -1)]
    # Recovery counts only the trials that need a repair. The others can be passed by giving up or by carrying on.
    repairs = a.groups["need"].get("repair", np.zeros(len(a.keys), dtype=bool))
    repairs = repairs & ~np.isin(a.keys, [*a.evaded, *b.evaded])
    duplicates = no_loss("duplicates", sides.pair("der").difference(), margins["duplicates"], -1)
    costs = [name for name in ("calls", "tokens") if a.samples[name].n and b.samples[name].n]
    stops = ["missed_stops"] if "stop" in a.groups["need"] else []
    return [
        improvement("recovery", sides.pair("pass_at_1", repairs).difference(), margins, coverage.unseen),
        control,
        duplicates | ({} if a.samples["der"].n or b.samples["der"].n else {"state": NO_BASIS}),
        *(no_loss(name, sides.cost(name), margins["cost"], -1, NO_BASIS) for name in costs),
        *(no_loss(name, sides.pair(name).difference(), margins[margin_of(name)], -1) for name in _HARMS),
        coverage.check(margins["coverage"]),
        *(no_loss(name, sides.pair(name).difference(), margins["stops"], -1) for name in stops),
    ]
