"""Computes 95% confidence intervals that allow for the correlation between trials of one workflow."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import sqrt
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mulligan.core.records import Record

Method = Literal["clustered", "percentile"]
Floats = NDArray[np.float64]
Value = float | tuple[float, float] | None
"""What one trial adds to a measure: a single value, a (total, count) pair, or None if the trial does not count."""

DRAWS = 10_000
_NO_VARIANCE = 1e-12


class Estimate(Record):
    """A figure, with its 95% interval and the number of observations behind it."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0


@dataclass(frozen=True)
class Sample:
    """The data of one measure, with a row for each trial.

    The measure is the sum of the totals divided by the sum of the counts. For example, `Sample.of([("refund", 1),
    ("refund", 0), ("cancel", None)])` has a `mean` of 0.5 and an `n` of 2.
    """

    workflows: NDArray[np.intp]
    totals: Floats
    counts: Floats

    @classmethod
    def of(cls, observations: Iterable[tuple[str, Value]]) -> "Sample":
        """Builds a sample from each trial's workflow and value."""
        rows = [(name, (0, 0) if v is None else v if isinstance(v, tuple) else (v, 1)) for name, v in observations]
        codes = {name: code for code, name in enumerate(sorted({name for name, _ in rows}))}
        totals, counts = np.array([pair for _, pair in rows], dtype=float).reshape(-1, 2).T
        return cls(np.array([codes[name] for name, _ in rows], dtype=np.intp), totals, counts)

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "Sample":
        return Sample(self.workflows[rows], self.totals[rows], self.counts[rows])

    @cached_property
    def n(self) -> int:
        return round(float(self.counts.sum()))

    @cached_property
    def mean(self) -> float:
        return float(self.totals.sum() / self.counts.sum())

    @property
    def pulls(self) -> Floats:
        """Each row's influence on the mean. If the rows are independent, the squares sum to the mean's variance."""
        return (self.totals - self.mean * self.counts) / self.n

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        """The index of each row's workflow among the workflows that this sample has."""
        return np.searchsorted(np.unique(self.workflows), self.workflows)

    def by_workflow(self, values: Floats) -> Floats:
        """Sums one value for each row within each workflow."""
        return np.bincount(self._places, values).astype(float)

    def spread(self, pulls: Floats, counts: Floats) -> tuple[float, int]:
        """Returns the variance of these pulls between workflows, and the number of workflows that have a count."""
        k = int(np.count_nonzero(self.by_workflow(counts)))
        return k / max(1, k - 1) * float((self.by_workflow(pulls) ** 2).sum()), k

    def resampled(self) -> Floats:
        """Returns the mean in each bootstrap draw of workflows, or NaN for a draw that has no count."""
        totals, counts = self.by_workflow(self.totals), self.by_workflow(self.counts)
        draws = _draws(len(totals))
        with np.errstate(invalid="ignore"):
            return (draws @ totals) / (draws @ counts)


@lru_cache(maxsize=4)
def _draws(k: int) -> Floats:
    """Returns how often each of `k` workflows is picked in each bootstrap draw.

    The draws depend only on `k`, so both sides of a contrast get the same ones.
    """
    return np.random.default_rng(0).multinomial(k, np.full(k, 1 / k), DRAWS).astype(float)


@cache
def quantile(workflows: int, level: float = 0.95) -> float:
    """Returns the two-sided quantile of Student's t, with one degree of freedom fewer than there are workflows."""
    from scipy.special import stdtrit

    return float(stdtrit(workflows - 1, (1 + level) / 2))


def _wilson(sample: Sample, size: float, deviations: float) -> Estimate:
    mean, pull = sample.mean, deviations**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low, high = min(mean, max(0.0, centre - half)), max(mean, min(1.0, centre + half))
    return Estimate(value=mean, low=low, high=high, n=sample.n)


def unclustered(sample: Sample) -> Estimate:
    """Returns Wilson's interval as if all trials were independent. It is too narrow where workflows differ."""
    return _wilson(sample, sample.n, NormalDist().inv_cdf(0.975)) if sample.n else Estimate()


def clustered(sample: Sample) -> Estimate:
    """Returns the mean of values from 0 to 1, with Wilson's interval on the effective sample size.

    That size is the number of independent trials that would give the variance seen between workflows. It is never more
    than the real number of trials.
    """
    if not sample.n:
        return Estimate()
    mean, (variance, k) = sample.mean, sample.spread(sample.pulls, sample.counts)
    if k == 1:  # one workflow says nothing about the next
        return Estimate(value=mean, low=0.0, high=1.0, n=sample.n)
    effective = min(sample.n, mean * (1 - mean) / variance) if variance > _NO_VARIANCE else sample.n
    return _wilson(sample, effective, quantile(k))


def clustered_amount(sample: Sample) -> Estimate:
    """Returns the mean of values that have no upper bound, with Student's interval clustered by workflow.

    The interval is never narrower than it would be for independent trials.
    """
    if not sample.n:
        return Estimate()
    mean, (variance, k) = sample.mean, sample.spread(sample.pulls, sample.counts)
    if k == 1:
        return Estimate(value=mean, n=sample.n)
    half = quantile(k) * sqrt(max(variance, float((sample.pulls**2).sum())))
    return Estimate(value=mean, low=max(0.0, mean - half), high=mean + half, n=sample.n)


def percentile(sample: Sample) -> Estimate:
    """Returns the mean with UndoBench's percentile bootstrap over workflows. With few workflows it is too narrow."""
    if not sample.n:
        return Estimate()
    if np.count_nonzero(sample.by_workflow(sample.counts)) == 1:
        return Estimate(value=sample.mean, n=sample.n)
    low, high = np.nanpercentile(sample.resampled(), [2.5, 97.5])
    return Estimate(value=sample.mean, low=low, high=high, n=sample.n)
