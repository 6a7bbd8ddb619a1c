"""Estimates how many trials it would take to settle the checks that a gate has left unsettled.

The estimate is the first round number at which each unsettled check would be met four times in five, if its present
figure is the true one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, sqrt
from statistics import NormalDist

from mulligan.core.records import Json
from mulligan.eval.gate import MISSED, UNSETTLED
from mulligan.eval.intervals import quantile

MOST_TRIALS = 100_000
_ROUND_NUMBERS: list[int] = [
    step * 10**power for power in range(5) for step in (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)
]
_BAD_LUCK = NormalDist().inv_cdf(0.8)
"""The number of standard errors by which the new figure may be worse while its check is still met. This gives the new
evaluation a power of 80%."""


@dataclass(frozen=True)
class Size:
    """The size of an evaluation: its number of trials or cases, and its number of workflows or groups."""

    trials: int
    workflows: int


def _settles(check: Json, growth: float, breadth: float, available: float) -> bool:
    """Whether a check would be met with `growth` times the trials and `breadth` times the workflows.

    It assumes that the check's figure stays as it is. The part of the variance that comes from differences between
    workflows shrinks only with more workflows.
    """
    level, k, value = check["level"] / 100, check["workflows"], check["value"]
    worst = check["low"] if check["better"] > 0 else check["high"]
    error = 1 / sqrt(check["n"]) if worst is None else abs(value - worst) / quantile(k, level)  # None: one workflow
    lasting, passing = error**2 * check["clustering"], error**2 * (1 - check["clustering"])
    # A figure within one standard error of its margin is likely to move, so it is assumed to lie that far from the
    # margin. For a check against a loss, it is never moved past the point of no change.
    if check["level"] == 95:
        room = max(value - check["margin"], sqrt(passing))
    else:
        room = max(check["better"] * value + check["margin"], min(sqrt(passing), check["margin"]))
    # A check that counts few of the trials has not yet met all of the workflows in which it can count.
    workflows = int(min(available, k * (growth if check["n"] < 2 * k else breadth)))
    if workflows < 2:
        return False
    needed = quantile(workflows, level) * sqrt(lasting / breadth + passing / growth)
    return bool(needed + _BAD_LUCK * sqrt(passing / growth) <= room)


def _fewest_trials(checks: Sequence[Json], now: Size, available: float) -> int | None:
    """Returns the smallest round number of trials that would settle all these checks, or None.

    New trials come from the least used workflows, so they add new workflows until all the `available` ones are used.
    """
    for trials in (number for number in _ROUND_NUMBERS if now.trials < number <= MOST_TRIALS):
        growth = trials / now.trials
        if all(_settles(check, growth, min(growth, available / now.workflows), available) for check in checks):
            return trials
    return None


def settling(checks: Sequence[Json], now: Size, available: int | None) -> Json | None:
    """Returns what it would take to settle the unsettled checks, or None if there are none.

    It is also None if a check is missed, since it would be a waste to evaluate that candidate at length.

    `available` is the number of workflows that trials can be drawn from, or None if every new trial is of a new
    workflow. The result has that number as `workflows`, and the number of `trials` that are needed. If no number of
    trials would do, `trials` is None, `beyond_reach` names the checks that are the cause, and `workflows_needed` is the
    number of workflows that it would take.
    """
    unsettled = [check for check in checks if check["state"] == UNSETTLED]
    if not unsettled or any(check["state"] == MISSED for check in checks):
        return None
    most = inf if available is None else max(available, now.workflows)
    trials = _fewest_trials(unsettled, now, most)
    with_new_workflows = None if trials else _fewest_trials(unsettled, now, inf)
    return {
        "trials": trials,
        "workflows": None if available is None else most,
        "beyond_reach": [check["check"] for check in unsettled if not _fewest_trials([check], now, most)],
        "workflows_needed": with_new_workflows and ceil(now.workflows * with_new_workflows / now.trials),
        "commands": [],
    }
