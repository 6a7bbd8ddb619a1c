"""Computes the audit's figures. Each is a pure function of scores."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, pvariance

from mulligan.core.records import Json
from mulligan.eval.intervals import Sample, clustered

ItemScores = Mapping[str, float | None]

AT_CHANCE, ABOVE_CHANCE, RELIABLE, TOO_FEW = "at chance", "above chance", "reliable", "too few pairs"
_ALPHA, _RELIABLE_SHARE = 0.05, 0.8
_FEWEST = 5  # with fewer pairs, even a perfect judge fails the sign test
_ROUNDING = 1e-9


def comparison(differences: Iterable[float | None]) -> Json:
    """Counts how often one turn scored higher than another, the same, or lower. None stands for a missing verdict."""
    found = list(differences)
    known = [difference for difference in found if difference is not None]
    higher, lower = sum(d > _ROUNDING for d in known), sum(d < -_ROUNDING for d in known)
    counts = {"higher": higher, "same": len(known) - higher - lower, "lower": lower}
    return {"n": len(found), **counts, "unscored": len(found) - len(known)}


def ranking(leads: Sequence[tuple[str, float | None]]) -> Json:
    """Returns how well a judge ranks sound turns above degraded ones, with a sign test against chance.

    `leads` has each pair's workflow and the sound turn's lead. A pair without a verdict counts as a miss.

    The verdict is "too few pairs" with fewer than 5 pairs, and "at chance" if the one-sided test gives p above 0.05.
    Otherwise it is "reliable" if the sound turn wins at least 80% of the pairs, and else "above chance".
    """
    from scipy.stats import binomtest

    found = comparison(lead for _, lead in leads)
    share = clustered(Sample.of((workflow, (lead or 0) > _ROUNDING) for workflow, lead in leads))
    decided = found["higher"] + found["lower"]
    p = float(binomtest(found["higher"], decided, alternative="greater").pvalue) if decided else 1.0
    if found["n"] < _FEWEST:
        verdict = TOO_FEW
    elif p > _ALPHA:
        verdict = AT_CHANCE
    else:
        verdict = RELIABLE if found["higher"] >= _RELIABLE_SHARE * found["n"] else ABOVE_CHANCE
    return found | {"share": share.model_dump(), "p": p, "verdict": verdict}


def agreement(sheets: Iterable[tuple[ItemScores, ItemScores]], items: Sequence[str]) -> Json | None:
    """Returns how well two scorers agree on the items that both scored. `kappa` is Cohen's, with quadratic weights."""
    pairs = [
        (a, b) for one, two in sheets for i in items if (a := one.get(i)) is not None and (b := two.get(i)) is not None
    ]
    if not pairs:
        return None
    ones, twos = zip(*pairs, strict=True)
    by_chance = pvariance(ones) + pvariance(twos) + (fmean(ones) - fmean(twos)) ** 2
    return {
        "n": len(pairs),
        "exact": fmean(abs(a - b) < _ROUNDING for a, b in pairs),
        "mae": fmean(abs(a - b) for a, b in pairs),
        "kappa": 1 - fmean((a - b) ** 2 for a, b in pairs) / by_chance if by_chance > _ROUNDING else None,
    }
