"""Computes paired differences between two policies on the same workflows, and Holm's correction for many tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt

import numpy as np
from pydantic import Field

from mulligan.eval.intervals import Estimate, Sample, quantile

_ENDS = ("low", "high", "low_90", "high_90")
_DOUBTED_PAIRS = 10
"""The number of same-workflow pairs of trials at which their measured correlation gets half of its full weight."""


class Contrast(Estimate):
    """The difference between two policies on one measure. `value` is the candidate's figure minus the baseline's."""

    baseline: float | None = None
    candidate: float | None = None
    low_90: float | None = None
    high_90: float | None = None
    p: float | None = None
    workflows: int = Field(0, exclude=True)
    """The number of workflows that the interval is computed over."""
    clustering: float = Field(0.0, exclude=True)
    """The share of the variance that comes from differences between workflows. More trials of the same workflows do not
    reduce that part."""


@dataclass(frozen=True)
class Pair:
    """One measure's samples for two policies."""

    baseline: Sample
    candidate: Sample
    matched: bool = True
    """Whether the rows are the same trials in the same order. Otherwise only the workflows are the same."""

    @property
    def _sides(self) -> Contrast:
        a, b = (side.mean if side.n else None for side in (self.baseline, self.candidate))
        value = None if a is None or b is None else b - a
        return Contrast(baseline=a, candidate=b, value=value, n=min(self.baseline.n, self.candidate.n))

    def _variances(self, scales: tuple[float, float] = (1, 1)) -> tuple[float, float, int]:
        """Returns two variances of the difference, and the number of workflows.

        The first variance is between workflows, and the second is for independent trials.
        """
        a, b = self.baseline, self.candidate
        pulls = b.pulls / scales[1] - a.pulls / scales[0]
        between, k = a.spread(pulls, a.counts + b.counts)
        unmatched = sum(side.mean * (1 - side.mean) / side.n for side in (a, b))
        return between, float((pulls**2).sum()) if self.matched else unmatched, k

    def _clustering(self, between: float, independent: float) -> float:
        """Estimates the variance that would remain however many trials each workflow had.

        It comes from the correlation between a workflow's trials, less the one standard error of it that chance could
        give.
        """
        a, b = self.baseline, self.candidate
        sizes = a.by_workflow((a.counts + b.counts > 0).astype(float) if self.matched else a.counts)
        pairs = float((sizes * (sizes - 1)).sum()) / 2
        excess = max(0.0, between - independent * (1 + 2 * sqrt(pairs) / float(sizes.sum())))
        return min(between, excess * float((sizes**2).sum()) / 2 / (pairs + _DOUBTED_PAIRS))

    def difference(self, *, share: bool = True) -> Contrast:
        """Returns the candidate's mean minus the baseline's, with Student's interval on the larger of two variances.

        The two are the variance between workflows and the variance for independent trials.

        For a `share`, one pseudo-trial won by each side is added on the effective sample size, after Bonett and Price.
        Without those, two policies that never differed would seem certainly equal, however few the trials.
        """
        found = self._sides
        if found.value is None:
            return found
        between, independent, k = self._variances()
        if k < 2:
            return found.but(workflows=k)
        centre, variance = found.value, max(between, independent)
        if share:
            size = found.n * independent / variance if independent else found.n
            kept = size / (size + 2)
            centre, variance = kept * centre, kept**2 * variance + 2 * (1 + kept * centre**2) / (size + 2) ** 2
        found = _around(found, centre, variance, k, self._clustering(between, independent))
        return found.but(**{end: float(np.clip(getattr(found, end), -1, 1)) for end in _ENDS}) if share else found

    def growth(self) -> Contrast:
        """Returns the candidate's mean divided by the baseline's, minus 1. The interval is made on the log ratio."""
        found = self._sides
        if not (found.baseline and found.candidate):
            return found.but(value=None)
        between, independent, k = self._variances((found.baseline, found.candidate))
        ratio = found.candidate / found.baseline
        if k >= 2:
            variance, lasting = max(between, independent), self._clustering(between, independent)
            found = _around(found.but(value=log(ratio)), log(ratio), variance, k, lasting)
            found = found.but(**{end: exp(getattr(found, end)) - 1 for end in _ENDS})
        return found.but(value=ratio - 1)

    def bootstrapped(self) -> Contrast:
        """Returns the difference with UndoBench's percentile bootstrap. Both sides get the same draws."""
        found = self._sides
        if found.value is None or self._variances()[2] < 2:
            return found
        drawn = self.candidate.resampled() - self.baseline.resampled()
        drawn = drawn[~np.isnan(drawn)]
        p = min(1.0, 2 * (1 + min(int((drawn <= 0).sum()), int((drawn >= 0).sum()))) / (1 + len(drawn)))
        return found.but(**dict(zip(_ENDS, np.percentile(drawn, [2.5, 97.5, 5, 95]).tolist(), strict=True)), p=p)


def _around(found: Contrast, centre: float, variance: float, k: int, lasting: float) -> Contrast:
    from scipy.special import stdtr

    assert found.value is not None
    ends: list[float] = []
    error, clustering = sqrt(variance), min(1.0, lasting / variance) if variance else 0.0
    for half in (quantile(k) * error, quantile(k, 0.9) * error):
        ends += [min(found.value, centre - half), max(found.value, centre + half)]
    p = 2 * float(stdtr(k - 1, -abs(centre) / error)) if error else float(centre == 0)
    return found.but(**dict(zip(_ENDS, ends, strict=True)), p=p, workflows=k, clustering=clustering)


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Returns the p-values after Holm's correction. None stays None, and does not count as a test."""
    tested = sorted((p, index) for index, p in enumerate(values) if p is not None)
    adjusted: list[float | None] = [None] * len(values)
    highest = 0.0
    for rank, (p, index) in enumerate(tested):
        adjusted[index] = highest = max(highest, min(1.0, (len(tested) - rank) * p))
    return adjusted
