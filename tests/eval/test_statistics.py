import numpy as np
import pytest
from scipy.stats import t, ttest_rel

from mulligan.eval.contrasts import Pair, holm
from mulligan.eval.intervals import Sample, clustered, clustered_amount, percentile, unclustered


def one_each(values):
    return Sample.of((str(workflow), value) for workflow, value in enumerate(values))


def grid(value, workflows=10, trials=10):
    return Sample.of((str(w), value(w, i)) for w in range(workflows) for i in range(trials))


def test_alike_workflows_give_wilsons_interval_and_unlike_ones_a_wider_one():
    alike, unlike, quantile = grid(lambda w, i: i < 5), grid(lambda w, i: w < 5), t.ppf(0.975, 9)
    assert clustered(alike).high == pytest.approx(0.5 + quantile / 2 / (100 + quantile**2) ** 0.5)
    assert clustered(unlike).high == pytest.approx(0.5 + quantile / 2 / (9 + quantile**2) ** 0.5)
    assert unclustered(unlike).high == pytest.approx(0.5 + 1.96 / 2 / (100 + 1.96**2) ** 0.5, abs=1e-5)


def test_no_trial_gives_no_figure_and_one_workflow_no_certainty():
    alone = grid(lambda w, i: i < 5, workflows=1)
    for interval in (clustered, clustered_amount, percentile):
        assert interval(Sample.of([("a", None)])).value is None
        assert (interval(alone).value, interval(alone).low or 0, interval(alone).high or 1) == (0.5, 0, 1)
    assert Pair(alone, alone).difference().p is None


def test_an_amount_and_its_difference_get_students_intervals():
    before, after = [3, 5, 4, 8, 6], [4, 7, 4, 11, 7]
    found = clustered_amount(one_each(before))
    assert (found.low, found.high) == pytest.approx(t.interval(0.95, 4, 5.2, np.std(before, ddof=1) / 5**0.5))
    contrast, known = Pair(one_each(before), one_each(after)).difference(share=False), ttest_rel(after, before)
    assert (contrast.value, contrast.p) == pytest.approx((1.4, known.pvalue))
    assert (contrast.low, contrast.high) == pytest.approx(known.confidence_interval())
    assert (contrast.low_90, contrast.high_90) == pytest.approx(known.confidence_interval(0.9))


def test_a_paired_share_is_bonett_and_prices_where_workflows_are_alike():
    # In every workflow the candidate wins 3 of 10 trials and loses 1.
    contrast = Pair(grid(lambda w, i: i in (3, 4)), grid(lambda w, i: i in (0, 1, 2, 4))).difference()
    won, lost = 31 / 102, 11 / 102
    half = t.ppf(0.975, 9) * ((won + lost - (won - lost) ** 2) / 102) ** 0.5
    assert (contrast.value, contrast.low, contrast.high) == pytest.approx((0.2, won - lost - half, won - lost + half))


def test_pairing_takes_out_what_makes_a_workflow_hard_for_both():
    a, b = grid(lambda w, i: i < w), grid(lambda w, i: i <= w)
    assert clustered(a).high > clustered(b).low
    assert Pair(a, b).difference().low > 0 and Pair(a, b).bootstrapped().low == pytest.approx(0.1)


def test_two_policies_that_never_differ_are_not_shown_equal_by_a_few_trials():
    few, many = grid(lambda w, i: 1, 4, 3), grid(lambda w, i: 1, 20, 10)
    assert Pair(few, few).difference().high_90 > 0.1 > Pair(many, many).difference().high_90 > 0


def test_growth_is_a_ratio_of_means():
    found = Pair(one_each([100, 200, 300]), one_each([150, 300, 450])).growth()
    assert (found.value, found.low, found.high) == pytest.approx((0.5, 0.5, 0.5))
    noisy = Pair(one_each([100, 200, 300]), one_each([200, 250, 450])).growth()
    assert noisy.low < noisy.low_90 < 0.5 == noisy.value < noisy.high_90 < noisy.high


def test_holm_steps_down_and_never_falls():
    assert holm([0.01, None, 0.04, 0.03, 0.6]) == pytest.approx([0.04, None, 0.09, 0.09, 0.6])
    assert holm([0.9, 0.8]) == [1, 1]


@pytest.mark.parametrize("seed", range(40))
def test_swapping_the_sides_mirrors_a_contrast_that_holds_its_value(seed):
    rng = np.random.default_rng(seed)
    names = rng.integers(rng.integers(2, 8), size=30).astype(str)
    a, b = (Sample.of((w, rng.choice([None, 0, 1], p=[0.2, 0.8 - p, p])) for w in names) for p in rng.random(2) * 0.8)
    for method in (Pair.difference, Pair.bootstrapped):
        there, back = method(Pair(a, b)), method(Pair(b, a))
        assert (there.value, there.low, there.p) == pytest.approx((-back.value, -back.high, back.p))
        assert -1 <= there.low <= there.low_90 <= there.high_90 <= there.high <= 1
    found = Pair(a, b).difference()
    assert found.low <= found.value <= found.high and (found.p < 0.05) == (found.low > 0 or found.high < 0)
