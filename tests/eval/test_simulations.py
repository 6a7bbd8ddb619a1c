"""How often the intervals cover, the gate opens and its advice settles it. With -s it prints the figures."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from mulligan.eval.comparison import comparison
from mulligan.eval.contrasts import Pair
from mulligan.eval.intervals import Sample, clustered, percentile
from mulligan.eval.results import Results
from mulligan.eval.settling import Size, settling

pytestmark = pytest.mark.slow

WORKFLOWS = np.repeat(np.arange(20), 10)
UNDOBENCH_CONTROL = [1] * 8 + [0.925, 0.6, 0.5, 0]
RATES = {
    "Beta(5,5)": (lambda rng: rng.beta(5, 5, 20), 0.5),
    "UndoBench": (lambda rng: rng.choice(UNDOBENCH_CONTROL, 20), np.mean(UNDOBENCH_CONTROL)),
    "Beta(0.9,0.1)": (lambda rng: rng.beta(0.9, 0.1, 20), 0.9),
}


def sample(values, workflows=WORKFLOWS):
    return Sample(workflows, values.astype(float), np.ones(len(values)))


def played(rng, rates, workflows=WORKFLOWS):
    """`rates` is one for all workflows, or one for each."""
    return sample(rng.random(len(workflows)) < (rates[workflows] if np.ndim(rates) else rates), workflows)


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


def policy(
    rng, faulted, control, duplicates=0.02, cost=1.0, wrong_writes=0.01, false_success=0.01, workflows=WORKFLOWS
):
    """Its trials are independent of the other policy's, given the workflow: the worst case for a paired test."""
    rates = {"pass_at_1": faulted, "control": control, "der": duplicates, "wrong_writes": wrong_writes}
    rates |= {"false_success": false_success, "clean_harm": 0.005, "silence": 0.005, "too_long": 0}
    samples = {name: played(rng, rate, workflows) for name, rate in rates.items()}
    samples |= dict.fromkeys(("e5", "call_efficiency"), samples["pass_at_1"])
    for name in ("calls", "clean_calls", "tokens", "clean_tokens"):
        samples[name] = sample(cost * rng.lognormal(5, 0.3, len(workflows)), workflows)
    groups = {"need": {"repair": workflows >= 0}, "workflow": {str(w): w == workflows for w in np.unique(workflows)}}
    return Results("simulated", [*map(str, range(len(workflows)))], samples, groups)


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


def gated(split, trials, earlier=None):
    """The gate on so many trials, which take the split's workflows in turn and begin with the `earlier` ones."""
    rng, size, sides = split
    both = [policy(rng, **side, workflows=np.arange(trials) % size) for side in sides]
    for new, old in zip(both, earlier or (), strict=False):
        for name, kept in old.samples.items():
            new.samples[name].totals[: len(old.keys)] = kept.totals
    return comparison(*both), both


def state_of(compared):
    states = {check["state"] for check in compared["gate"]["checks"]}
    return "passed" if compared["gate"]["passed"] else "missed" if "missed" in states else "unsettled"


def follow_the_advice(size, first, side_effect, runs=200):
    """How the gate ends after first looks that leave it unsettled, by what was advised."""
    rng, advised, ends = np.random.default_rng(4), [], defaultdict(Counter)
    while len(advised) + ends["too few tasks"].total() < runs:
        faulted, control = rng.beta(5, 5, size), rng.choice(UNDOBENCH_CONTROL, size)
        candidate = {"faulted": (1 + faulted) / 2, "control": control} | side_effect
        if candidate.pop("other_tasks", False):  # greedy decoding: each policy always or never passes a task's twin
            control, candidate["control"] = (1.0 * (rng.random(size) < 0.9) for _ in range(2))
        split = rng, size, [{"faulted": faulted, "control": control}, candidate]
        found, played_so_far = gated(split, first)
        if state_of(found) != "unsettled":
            continue
        if trials := settling(found["gate"]["checks"], Size(first, found["workflows"]), size)["trials"]:
            advised.append(trials)
            ends["as advised"][state_of(gated(split, trials, played_so_far)[0])] += 1
            ends["a quarter"][state_of(gated(split, max(first, trials // 4), played_so_far)[0])] += 1
        else:
            ends["too few tasks"][state_of(gated(split, 5000, played_so_far)[0])] += 1
    median = f"{np.median(advised):.0f}" if advised else "none"
    print(f"\n{size} workflows, {first} trials, {side_effect}: median advice {median}", *ends.items(), sep="\n  ")
    return ends


@pytest.mark.parametrize(("size", "first"), [(20, 24), (20, 100), (100, 24)])
def test_the_advised_number_of_trials_settles_the_gate_and_a_quarter_of_it_does_not(size, first):
    ends = follow_the_advice(size, first, {})
    assert ends["as advised"]["passed"] >= 0.8 * ends["as advised"].total() and ends["too few tasks"].total() <= 10
    assert ends["a quarter"]["passed"] <= 0.5 * ends["a quarter"].total()


def test_where_the_split_is_said_to_be_too_small_5000_trials_seldom_pass_the_gate():
    ends = follow_the_advice(20, 100, {"other_tasks": True})["too few tasks"]
    assert ends.total() > 100 and ends["passed"] <= 0.1 * ends.total()


def test_a_second_look_does_not_let_a_harmful_candidate_through():
    ends = follow_the_advice(20, 24, {"duplicates": 0.08})
    assert ends["as advised"]["passed"] <= 0.05 * ends["as advised"].total() and ends["as advised"].total() > 100
