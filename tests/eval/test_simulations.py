"""How often the intervals cover and the gate opens, on 20 workflows of 10 trials. With -s it prints the figures."""

import numpy as np
import pytest

from mulligan.eval.comparison import comparison
from mulligan.eval.contrasts import Pair
from mulligan.eval.intervals import Sample, clustered, percentile
from mulligan.eval.results import Results

pytestmark = pytest.mark.slow

WORKFLOWS = np.repeat(np.arange(20), 10)
UNDOBENCH_CONTROL = [1] * 8 + [0.925, 0.6, 0.5, 0]
RATES = {
    "Beta(5,5)": (lambda rng: rng.beta(5, 5, 20), 0.5),
    "UndoBench": (lambda rng: rng.choice(UNDOBENCH_CONTROL, 20), np.mean(UNDOBENCH_CONTROL)),
    "Beta(0.9,0.1)": (lambda rng: rng.beta(0.9, 0.1, 20), 0.9),
}


def sample(values):
    return Sample(WORKFLOWS, values.astype(float), np.ones(200))


def played(rng, rates):
    return sample(rng.random(200) < np.broadcast_to(rates, 20)[WORKFLOWS])


@pytest.mark.parametrize(("rates", "least"), [("Beta(5,5)", 0.93), ("UndoBench", 0.93), ("Beta(0.9,0.1)", 0.90)])
def test_the_default_interval_covers_the_true_rate(rates, least):
    rng, (draw, truth) = np.random.default_rng(0), RATES[rates]
    samples = [played(rng, draw(rng)) for _ in range(2000)]
    found = {method.__name__: [method(one) for one in samples] for method in (clustered, percentile)}
    covered = {name: np.mean([e.low <= truth <= e.high for e in own]) for name, own in found.items()}
    width = np.mean([e.high - e.low for e in found["clustered"]])
    print(f"\n{rates}: covered {covered['clustered']:.3f}, width {width:.3f}, bootstrap {covered['percentile']:.3f}")
    assert covered["clustered"] >= least and covered["clustered"] > covered["percentile"]
    assert width < 0.25 or rates != "Beta(5,5)"


@pytest.mark.parametrize("rates", RATES)
def test_the_paired_interval_covers_the_true_difference(rates):
    rng, (draw, truth), covered = np.random.default_rng(1), RATES[rates], []
    for _ in range(2000):
        candidate = draw(rng)
        # The baseline keeps a part of each workflow's rate, so the gain differs from workflow to workflow.
        found = Pair(played(rng, candidate * rng.beta(7, 3, 20)), played(rng, candidate)).difference()
        covered.append(found.low <= 0.3 * truth <= found.high)
    print(f"\n{rates}: paired interval covered {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.93


def policy(rng, faulted, control, duplicates=0.02, cost=1.0, wrong_writes=0.01, false_success=0.01):
    """Its trials are independent of the other policy's, given the workflow: the worst case for a paired test."""
    samples = {"pass_at_1": played(rng, faulted), "control": played(rng, control), "der": played(rng, duplicates)}
    samples |= dict.fromkeys(("e5", "call_efficiency"), samples["pass_at_1"])
    harms = {"wrong_writes": wrong_writes, "false_success": false_success, "clean_harm": 0.005, "silence": 0.005}
    samples |= {name: played(rng, rate) for name, rate in (harms | {"too_long": 0}).items()}
    for name in ("calls", "clean_calls", "tokens", "clean_tokens"):
        samples[name] = sample(cost * rng.lognormal(5, 0.3, 200))
    groups = {"need": {"repair": WORKFLOWS >= 0}, "workflow": {str(w): w == WORKFLOWS for w in range(20)}}
    return Results("simulated", [*map(str, range(200))], samples, groups)


@pytest.mark.parametrize(
    ("case", "gain", "side_effect", "least", "most"),
    [
        ("equal", 0, {}, 0, 0.05),
        ("25 points better", 0.25, {}, 0.8, 1),
        ("better, where both have 5% duplicates", 0.25, {"usual": 0.05, "duplicates": 0.05}, 0.5, 1),
        ("better, with 12 points less clean success", 0.25, {"kept": 0.856}, 0, 0.05),
        ("better, with 6 points more duplicates", 0.25, {"duplicates": 0.08}, 0, 0.05),
        ("better, with 6 points more wrong writes", 0.25, {"wrong_writes": 0.07}, 0, 0.05),
        ("better, with 6 points more false claims", 0.25, {"false_success": 0.07}, 0, 0.05),
        ("better, at 30% more cost", 0.25, {"cost": 1.3}, 0, 0.05),
    ],
)
def test_the_gate_at_its_default_margins(case, gain, side_effect, least, most):
    rng, passed, others = np.random.default_rng(2), [], dict(side_effect)
    kept, usual = others.pop("kept", 1), others.pop("usual", 0.02)
    for _ in range(600):
        faulted, control = rng.beta(5, 5, 20), rng.choice(UNDOBENCH_CONTROL, 20)
        candidate = policy(rng, faulted + 2 * gain * (1 - faulted), control * kept, **others)
        passed.append(comparison(policy(rng, faulted, control, usual), candidate)["gate"]["passed"])
    print(f"\n{case}: passed {np.mean(passed):.3f}")
    assert least <= np.mean(passed) <= most
