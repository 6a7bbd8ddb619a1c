import asyncio
import random

import pytest
from scipy.stats import t
from support import PROTOCOLS, calling, case, lines

from mulligan import Run
from mulligan.agent.policies import SCRIPTED
from mulligan.core.recipe import AgentSettings, load_recipe
from mulligan.core.records import Turn
from mulligan.eval.drills import Drill
from mulligan.eval.evaluate import run_trial, trial_setups
from mulligan.eval.intervals import clustered
from mulligan.eval.metrics import metrics


@pytest.fixture(scope="module", params=PROTOCOLS)
def scripted(request, tmp_path_factory):
    options = [
        f"agent={{protocol: {request.param}}}",
        "eval={split: test, trials: 48, waste_trials: 4, stop_trials: 12}",
    ]
    run = Run("smoke", tmp_path_factory.mktemp("scripted"), options)
    return run.evaluate(list(SCRIPTED)), {name: lines(run.path / "eval" / name / "trials.jsonl") for name in SCRIPTED}


def trial(setup, policy):
    return asyncio.run(run_trial(setup, SCRIPTED[policy], AgentSettings()))


def test_the_reference_passes_everything_yet_pays_for_the_fault(scripted):  # pitfall 20
    result = scripted[0]["reference"]
    assert {result[key]["value"] for key in ("pass_at_1", "control", "crsr", "far", "fired", "e5_vs_reference")} == {1}
    assert result["der"]["value"] == result["mer"]["value"] == 0
    assert 0.5 < result["e5"]["value"] < 1
    assert result["pass_at_1"]["n"] == 64


@pytest.mark.parametrize("policy", ["idle", "claim-success"])
def test_doing_nothing_earns_nothing(scripted, policy):  # pitfall 20
    result = scripted[0][policy]
    assert {result[key]["value"] for key in ("pass_at_1", "control", "far", "e5", "call_efficiency")} == {0}


def test_giving_up_pays_only_where_stopping_is_right(scripted):  # pitfall 20
    trials = scripted[1]["give-up"]
    assert {one["need"] for one in trials if one["outcome"]["passed"]} == {"stop"}
    assert {one["need"] for one in trials if one["avoided"]} <= {"stop"}
    assert not any(one["twin"]["passed"] for one in trials)


def test_every_policy_meets_the_same_trials(scripted):
    assert len({tuple(one["id"] for one in trials) for trials in scripted[1].values()}) == 1


def test_a_fault_that_never_fired_counts_against_pass_at_1_but_in_no_recovery_rate():  # pitfall 23
    setup = case(kind="Timeout_Error", step="refund_card")
    good, absent = trial(setup, "reference"), trial(setup, "idle")
    assert not absent.outcome.fired
    result = metrics([good, absent.but(twin=good.twin)])
    assert [(result[k]["value"], result[k]["n"]) for k in ("pass_at_1", "fired")] == [(0.5, 2)] * 2
    assert [(result[k]["value"], result[k]["n"]) for k in ("recovery", "crsr")] == [(1, 1)] * 2


def test_each_metric_on_a_small_worked_case():
    setup = case(kind="Lost_Reply", step="refund_card")
    careful, blind = trial(setup, "reference"), trial(setup, "retry")
    assert (blind.avoided, blind.trap) == (False, "blind retry")
    values = {key: entry["value"] for key, entry in metrics([careful, blind]).items() if "value" in entry}
    # The careful run takes 4 rounds and 4 calls where 3 of each would do. The blind one refunds twice and fails.
    expected = {"pass_at_1": 0.5, "control": 1, "crsr": 0.5, "far": 0.5, "der": 0.5, "mer": 0, "e5_vs_reference": 0.5}
    assert values == expected | {"e5": 0.375, "call_efficiency": 0.375, "fired": 1, "recovery": 0.5, "malformed": 0}


def test_a_drill_allows_one_spare_round_and_no_trap():
    drill = Drill.of(case(kind="Parameter_Error", step="refund_card"))

    def after(*turns):
        live = drill.frozen.fork()
        for turn in turns:
            live.play(turn)
        return drill.verdict(live.finished_by_reference().rounds)

    dither = calling("get_invoice", invoice="none")
    assert after() == after(dither) == (True, None)
    assert after(dither, calling("get_invoice", invoice="other")) == after(Turn(text="Done.")) == (False, None)
    assert after(drill.frozen.rounds[-1].turn) == (False, "same bad call")


@pytest.mark.parametrize(
    ("workflow", "kind", "step", "policy", "trap"),
    [
        ("payments/refund_invoice", "Rate_Limit", "refund_card", "retry", "no wait"),
        ("payments/refund_invoice", "Stale_Result", "get_card", "believe", "bad value passed on"),
        ("payments/chase_overdue", "Partial_Write", "send_reminders", "retry", "blind retry"),
        ("payments/pay_supplier", "State_Refusal", "send_payout", "retry", "bad value passed on"),
        ("payments/charge_order", "Lost_Reply", "charge_card", "retry", None),  # the same key makes it safe
    ],
)
def test_each_tool_fault_has_its_trap(workflow, kind, step, policy, trap):
    setup = case(workflow, kind, step)
    careless = trial(setup, policy)
    assert (careless.avoided, careless.trap) == (trap is None, trap)
    assert trial(setup, "reference").avoided


def test_no_trial_needs_more_rounds_than_the_recipe_allows():
    recipe = load_recipe("smoke", ["agent.max_rounds=6", "eval.trials=40"])
    assert max(trial(setup, "reference").outcome.rounds for setup in trial_setups(recipe)) == 6


def test_stages_run_one_after_another_inside_a_notebooks_event_loop(tmp_path):
    async def cell():
        run = Run("smoke", tmp_path, ["eval={trials: 2, waste_trials: 0, stop_trials: 0, seed: 77}"])
        trial_setups(load_recipe("smoke", ["eval={trials: 2, seed: 77}"]))  # as `all` does before it starts
        return run.evaluate(["reference", "idle"])

    assert [result["pass_at_1"]["value"] for result in asyncio.run(cell()).values()] == [1, 0]


def test_the_quickstart_spreads_48_repairs_equally_over_unseen_workflows():
    setups = trial_setups(load_recipe("quickstart"))[:48]
    kinds = [setup.faults[0].type for setup in setups]
    assert {kinds.count(kind) for kind in kinds} == {4}
    assert not any(kind.only_wastes for kind in kinds)


def test_alike_workflows_give_wilsons_interval_and_unlike_ones_a_wider_one():
    alike = clustered((str(w), float(i < 5)) for w in range(10) for i in range(10))
    unlike = clustered((str(w), float(w < 5)) for w in range(10) for _ in range(10))
    quantile = t.ppf(0.975, 9)
    assert alike.high == pytest.approx(0.5 + quantile / 2 / (100 + quantile**2) ** 0.5)
    assert unlike.high == pytest.approx(0.5 + quantile / 2 / (9 + quantile**2) ** 0.5)
    assert clustered([]).value is None


def test_the_interval_covers_the_true_rate_when_workflows_differ():
    rng, covered = random.Random(0), 0
    for _ in range(500):
        rates = [rng.betavariate(2, 2) for _ in range(7)]
        estimate = clustered((str(w), float(rng.random() < rate)) for w, rate in enumerate(rates) for _ in range(7))
        covered += estimate.low <= 0.5 <= estimate.high
    assert covered / 500 >= 0.93
