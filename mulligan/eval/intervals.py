"""95% intervals that allow for trials of one workflow being alike."""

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
"""What a trial adds to a measure: one value, a total and how many things it is over, or nothing."""

DRAWS = 10_000
_NO_VARIANCE = 1e-12


class Estimate(Record):
    """A figure, its 95% interval, and how many things it is over."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0


@dataclass(frozen=True)
class Sample:
    """A measure's raw material, a row a trial. The measure is the sum of the totals over the sum of the counts."""

    workflows: NDArray[np.intp]
    totals: Floats
    counts: Floats

    @classmethod
    def of(cls, observations: Iterable[tuple[str, Value]]) -> "Sample":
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
        """How far each row moves the mean. Their squares sum to its variance, if the rows are independent."""
        return (self.totals - self.mean * self.counts) / self.n

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        """Each row's workflow, numbered among those that the sample has."""
        return np.searchsorted(np.unique(self.workflows), self.workflows)

    def by_workflow(self, values: Floats) -> Floats:
        return np.bincount(self._places, values).astype(float)

    def spread(self, pulls: Floats, counts: Floats) -> tuple[float, int]:
        """The variance that these pulls show between workflows, and how many workflows count."""
        k = int(np.count_nonzero(self.by_workflow(counts)))
        return k / max(1, k - 1) * float((self.by_workflow(pulls) ** 2).sum()), k

    def resampled(self) -> Floats:
        """The mean in each bootstrap draw of workflows, or NaN where it has no count."""
        totals, counts = self.by_workflow(self.totals), self.by_workflow(self.counts)
        draws = _draws(len(totals))
        with np.errstate(invalid="ignore"):
            return (draws @ totals) / (draws @ counts)


@lru_cache(maxsize=4)
def _draws(k: int) -> Floats:
    """How often each workflow is drawn. They depend on `k` alone, so both sides of a contrast get the same."""
    return np.random.default_rng(0).multinomial(k, np.full(k, 1 / k), DRAWS).astype(float)


@cache
def quantile(workflows: int, level: float = 0.95) -> float:
    """Student's, on one degree of freedom less than there are workflows."""
    from scipy.special import stdtrit

    return float(stdtrit(workflows - 1, (1 + level) / 2))


def _wilson(sample: Sample, size: float, deviations: float) -> Estimate:
    mean, pull = sample.mean, deviations**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low, high = min(mean, max(0.0, centre - half)), max(mean, min(1.0, centre + half))
    return Estimate(value=mean, low=low, high=high, n=sample.n)


def unclustered(sample: Sample) -> Estimate:
    """Wilson's interval as if all trials were independent, which is too narrow where workflows differ."""
    return _wilson(sample, sample.n, NormalDist().inv_cdf(0.975)) if sample.n else Estimate()


def clustered(sample: Sample) -> Estimate:
    """For values from 0 to 1: Wilson's interval on the effective sample size.

    That size is how many independent trials would give the variance seen between workflows, and never more than
    there are.
    """
    if not sample.n:
        return Estimate()
    mean, (variance, k) = sample.mean, sample.spread(sample.pulls, sample.counts)
    if k == 1:  # one workflow says nothing about the next
        return Estimate(value=mean, low=0.0, high=1.0, n=sample.n)
    effective = min(sample.n, mean * (1 - mean) / variance) if variance > _NO_VARIANCE else sample.n
    return _wilson(sample, effective, quantile(k))


def clustered_amount(sample: Sample) -> Estimate:
    """For values with no upper bound: Student's interval, never narrower than for independent trials."""
    if not sample.n:
        return Estimate()
    mean, (variance, k) = sample.mean, sample.spread(sample.pulls, sample.counts)
    if k == 1:
        return Estimate(value=mean, n=sample.n)
    half = quantile(k) * sqrt(max(variance, float((sample.pulls**2).sum())))
    return Estimate(value=mean, low=max(0.0, mean - half), high=mean + half, n=sample.n)


def percentile(sample: Sample) -> Estimate:
    """UndoBench's bootstrap over workflows. With few of them it is too narrow."""
    if not sample.n:
        return Estimate()
    if np.count_nonzero(sample.by_workflow(sample.counts)) == 1:
        return Estimate(value=sample.mean, n=sample.n)
    low, high = np.nanpercentile(sample.resampled(), [2.5, 97.5])
    return Estimate(value=sample.mean, low=low, high=high, n=sample.n)
