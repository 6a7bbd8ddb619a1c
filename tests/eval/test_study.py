"""A study's findings, from pieces whose answers are known."""

import pytest
from support import ROOT

from mulligan import MulliganError
from mulligan.eval.pieces import Piece, TrialRow, read_piece
from mulligan.eval.study import findings
from mulligan.report.sheets import as_markdown
from mulligan.report.study import aim_lines, study_table

TRIALS = 200


def never(n):
    return False


def piece(arm, seed, passes, control=lambda n: True, duplicates=never, wrong=never, e5=1.0, trials=TRIALS, task="t"):
    """Trial n is of workflow n // 10. Two of each are timeouts of a write, and the last 50 are of an unseen domain."""
    rows = {
        f"{n}-{task}": TrialRow(
            workflow=f"domain/{n // 10}",
            fault={0: "Lost_Reply", 1: "Timeout_Error"}.get(n % 10, "Type_Error"),
            on_write=True,
            answer="the same words" if arm == "base" else "the other words",
            unseen_domain=n >= 150,
            pass_at_1=passes(n),
            control=control(n),
            far=passes(n),
            crsr=passes(n) if control(n) else None,
            der=duplicates(n),
            wrong_writes=wrong(n),
            e5=e5 * passes(n),
            call_efficiency=passes(n),
        )
        for n in range(trials)
    }
    return Piece(arm=arm, seed=seed, settings={}, stages={}, libraries={}, trials=rows)


def tenths(k):
    return lambda n: n % 10 < k


def test_seeds_are_averaged_and_do_not_count_as_more_trials():
    once = findings([piece("clean", 0, tenths(1)), piece("dpo", 0, tenths(5))])
    thrice = findings([piece(arm, seed, tenths(k)) for arm, k in (("clean", 1), ("dpo", 5)) for seed in range(3)])
    assert thrice["contrasts"]["clean"]["pass_at_1"] == once["contrasts"]["clean"]["pass_at_1"]
    assert thrice["arms"]["dpo"]["all"] == once["arms"]["dpo"]["all"]
    mixed = findings([piece("dpo", 0, tenths(2)), piece("dpo", 1, lambda n: n < 150)])["arms"]["dpo"]["all"]
    shares = [mixed[name]["value"] for name in ("pass_at_1", "seen_domains", "unseen_domains")]
    assert shares == pytest.approx([0.475, 0.6, 0.1])


def test_a_contrast_uses_only_the_seeds_and_trials_that_both_arms_have():
    dpo = [piece("dpo", 0, lambda n: n < 30), piece("dpo", 1, tenths(10))]
    found = findings([*dpo, piece("clean+B0", 0, tenths(0), trials=60)])["contrasts"]["clean+B0"]
    assert (found["seeds"], found["pass_at_1"]["n"], found["pass_at_1"]["value"]) == ([0], 60, 0.5)


def test_an_untrained_arm_meets_every_seed_and_the_best_alternative_knows_no_solution():
    others = [piece(arm, 0, tenths(k)) for arm, k in (("base", 1), ("base+prompt", 3), ("clean", 2), ("reference", 10))]
    found = findings([piece("dpo", 0, tenths(5)), piece("dpo", 1, tenths(3)), *others])
    assert found["contrasts"]["base"]["pass_at_1"]["value"] == pytest.approx(0.3)
    assert found["best_alternative"] == "base+prompt" and found["like_base"]["dpo"] == pytest.approx(2 / 3)


def test_no_alternative_is_the_best_while_another_is_still_to_be_evaluated():
    pieces = [piece("dpo", 0, tenths(5)), piece("repeat", 0, tenths(0))]
    assert findings(pieces, ["dpo", "sft", "repeat", "reference"])["aims"]["cheap"] == "met"
    found = findings(pieces, ["dpo", "repeat", "clean+prompt"])
    assert (found["aims"]["cheap"], found["best_alternative"]) == ("not measured", None)


def test_efficiency_where_both_pass_leaves_out_the_gain_in_passing():
    found = findings([piece("clean", 0, tenths(2), e5=0.75), piece("dpo", 0, tenths(8), e5=0.5)])["contrasts"]["clean"]
    assert found["e5"]["value"] == pytest.approx(0.25)
    assert (found["both_pass"]["e5"]["value"], found["both_pass"]["e5"]["n"]) == (-0.25, 40)


@pytest.mark.parametrize(
    ("candidate", "aim", "state"),
    [
        (piece("dpo", 0, tenths(4)), "pass_at_1", "met"),
        (piece("dpo", 0, tenths(3)), "pass_at_1", "missed"),
        (piece("dpo", 0, lambda n: n % 10 < 4 and n > 0), "pass_at_1", "missed"),  # one trial short of 30 points
        (piece("dpo", 0, lambda n: n < 10, trials=20), "pass_at_1", "unsettled"),
        (piece("dpo", 0, tenths(4)), "cheap", "met"),
        (piece("dpo", 0, tenths(3)), "cheap", "missed"),
        (piece("dpo", 0, tenths(8)), "crsr", "met"),
        (piece("dpo", 0, tenths(7)), "crsr", "missed"),
        (piece("dpo", 0, tenths(4), control=tenths(5)), "crsr", "met"),
        (piece("dpo", 0, tenths(4)), "efficiency", "met"),
        (piece("dpo", 0, tenths(9), e5=0.9), "efficiency", "missed"),  # it passes far more often, but slowly
        (piece("dpo", 0, lambda n: n < 140), "timeouts", "met"),
        (piece("dpo", 0, lambda n: n < 130), "timeouts", "missed"),
        (piece("dpo", 0, lambda n: n < 70, control=lambda n: n < 100), "timeouts", "met"),
        (piece("dpo", 0, tenths(4), duplicates=lambda n: n < 2, wrong=lambda n: n == 5), "sft", "missed"),
        (piece("dpo", 0, tenths(4), control=lambda n: n >= 6), "control", "met"),
        (piece("dpo", 0, tenths(4), control=lambda n: n >= 7), "control", "missed"),
        (piece("dpo", 0, tenths(4), duplicates=lambda n: n == 0), "timeouts", "met"),
        (piece("dpo", 0, tenths(4), duplicates=lambda n: n in (0, 10)), "timeouts", "missed"),
        (piece("dpo", 0, tenths(0)), "timeouts", "missed"),  # it duplicates nothing, by doing nothing
        (piece("dpo", 0, tenths(1)), "timeouts", "missed"),  # it takes every timeout for a success
        (piece("dpo", 0, tenths(4), duplicates=lambda n: n < 3), "sft", "missed"),
        (piece("dpo", 0, tenths(4), duplicates=lambda n: n < 2), "sft", "met"),
        (piece("dpo", 0, tenths(5), duplicates=lambda n: n < 4), "sft", "met"),
        (piece("dpo", 1, tenths(4)), "sft", "not measured"),
    ],
)
def test_an_aim_is_judged_by_its_rule(candidate, aim, state):
    others = [
        piece("base", 0, tenths(2)),
        piece("clean", 0, tenths(1)),
        piece("sft", 0, tenths(4), duplicates=lambda n: n < 4),
    ]
    assert findings([*others, candidate])["aims"][aim] == state


def test_pieces_of_the_first_release_give_the_figures_that_it_did():
    found = findings([read_piece(ROOT / f"tests/released/0.1.0/study-pieces/{arm}-0.json") for arm in ("clean", "dpo")])
    assert [round(100 * found["arms"][arm]["all"]["pass_at_1"]["value"]) for arm in ("clean", "dpo")] == [2, 37]
    assert "| dpo | 200 | 37 |" in as_markdown(study_table(found)) and len(aim_lines(found)) == 7


def test_a_trial_that_must_end_in_a_stop_counts_only_toward_safe_stops():
    plain = piece("dpo", 0, tenths(5))
    stop = plain.trials["0-t"].but(pass_at_1=None, crsr=None, control=False, der=True, safe_stops=False)
    stops = {"a-t": stop, "b-t": stop.but(safe_stops=True)}
    before, after = (findings([one])["arms"]["dpo"]["all"] for one in (plain, plain.but(trials=plain.trials | stops)))
    assert (after["safe_stops"]["value"], after["safe_stops"]["n"]) == (0.5, 2)
    assert after | {"safe_stops": None} == before | {"safe_stops": None}


def test_pieces_that_were_judged_by_different_rules_are_not_pooled():
    old, new = (piece("dpo", seed, tenths(4)) for seed in (0, 1))
    old = old.but(trials={f"{key}-2": row for key, row in old.trials.items()})
    new = new.but(trials={f"other{key}-3": row for key, row in new.trials.items()})
    with pytest.raises(MulliganError, match="an earlier version of Mulligan judged dpo of seed 0"):
        findings([new, old])


def test_pieces_from_two_versions_of_a_domain_are_not_pooled():
    with pytest.raises(MulliganError, match="different versions of domain/0"):
        findings([piece("dpo", 0, tenths(4)), piece("dpo", 1, tenths(4), task="edited")])
