"""How many trials it would take to settle the checks that a gate has left unsettled."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, sqrt
from statistics import NormalDist

from mulligan.core.records import Json
from mulligan.eval.gate import UNSETTLED
from mulligan.eval.intervals import quantile

MOST_TRIALS = 100_000
_ROUND_NUMBERS = [step * 10**power for power in range(5) for step in (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)]
_BAD_LUCK = NormalDist().inv_cdf(0.8)
"""The new figure may come out worse by so many standard errors, and its check is still met: four times in five."""


@dataclass(frozen=True)
class Size:
    """How many trials or cases an evaluation has, and of how many workflows or groups."""

    trials: int
    workflows: int


def _settles(check: Json, growth: float, breadth: float, available: float) -> bool:
    """Whether the check is met with `growth` times the trials, of `breadth` times the workflows, if its figure holds.

    The part of the variance that comes from how workflows differ shrinks only with more workflows.
    """
    level, k, value = check["level"] / 100, check["workflows"], check["value"]
    worst = check["low"] if check["better"] > 0 else check["high"]
    error = 1 / sqrt(check["n"]) if worst is None else abs(value - worst) / quantile(k, level)  # None: one workflow
    lasting, passing = error**2 * check["clustering"], error**2 * (1 - check["clustering"])
    # A figure within one standard error of its margin will move, and is taken to lie that far from it. That never
    # makes a loss or a rise better than no change.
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
    """New trials are of the workflows that have been used least, so they bring new ones until there are no more."""
    for trials in (number for number in _ROUND_NUMBERS if now.trials < number <= MOST_TRIALS):
        growth = trials / now.trials
        if all(_settles(check, growth, min(growth, available / now.workflows), available) for check in checks):
            return trials
    return None


def settling(checks: Sequence[Json], now: Size, available: int | None) -> Json | None:
    """What would settle the unsettled checks, or None if there are none.

    `available` is the number of workflows that trials can be drawn from, or None if every new trial is of a new one.
    Returns that as `workflows`, and the number of `trials`. Where no number would do, `trials` is None, `beyond_reach`
    names the checks that are the cause, and `workflows_needed` is how many workflows it would take.
    """
    if not (unsettled := [check for check in checks if check["state"] == UNSETTLED]):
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
