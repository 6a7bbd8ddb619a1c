"""95% intervals that allow for trials of one workflow being alike."""

from collections import defaultdict
from collections.abc import Iterable
from math import sqrt

from mulligan.core.records import Record


class Estimate(Record):
    value: float | None
    low: float | None
    high: float | None
    n: int


def clustered(observations: Iterable[tuple[str, float]]) -> Estimate:
    """The mean of (workflow, value) pairs with values from 0 to 1, and Wilson's interval on the effective sample size.

    That size is how many independent trials would give the variance seen between workflows, and never more than
    there are. The quantile is Student's, on one degree of freedom less than there are workflows.
    """
    from scipy.stats import t

    clusters: dict[str, list[float]] = defaultdict(list)
    for workflow, value in observations:
        clusters[workflow].append(value)
    n, k = sum(map(len, clusters.values())), len(clusters)
    if not n:
        return Estimate(value=None, low=None, high=None, n=0)
    mean = sum(map(sum, clusters.values())) / n
    if k == 1:  # one workflow says nothing about the next
        return Estimate(value=mean, low=0.0, high=1.0, n=n)
    variance = k / (k - 1) * sum((sum(values) - mean * len(values)) ** 2 for values in clusters.values()) / n**2
    effective = min(n, mean * (1 - mean) / variance) if variance > 1e-12 else n
    pull = float(t.ppf(0.975, k - 1)) ** 2 / effective
    centre = (mean + pull / 2) / (1 + pull)
    half = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(value=mean, low=min(mean, max(0.0, centre - half)), high=max(mean, min(1.0, centre + half)), n=n)
