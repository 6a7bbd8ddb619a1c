import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score
from support import calling, case, cli, lines, scripted_server, trial

from mulligan import Run
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.core.records import Turn
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.pool import Models
from mulligan.papers.forecast import gain, highest, quality
from mulligan.papers.forecaster import Events, constant, forecasts, fusion_inputs, threshold
from mulligan.papers.onsets import Observed, Onsets, observed
from mulligan.pipeline.policy_names import read_policy
from mulligan.rollout.episode import Policy


def invented(seed, telling):
    """Two policies' errors in 8 workflows. The first fails after a timeout and the second after anything else."""
    rng = np.random.default_rng(seed)
    policies, timeouts = rng.integers(2, size=(2, 160))
    truth = timeouts != policies if telling else rng.random(160) < 0.5
    seen = [Observed(text=f"call {'timed out' if out else 'was rejected'}", signs=(1,)) for out in timeouts]
    return Events(seen, np.full(160, 0.5), policies, rng.integers(8, size=160), truth)


def onsets_of(one, tmp_path):
    models = Models(Recipe(model=""), RunFolder(tmp_path), Ledger(LedgerConfig()))
    return asyncio.run(Onsets(models, read_policy("reference")).do(one)).onsets


def test_what_is_observed_holds_nothing_from_after_the_onset(tmp_path):
    class Scribbling(Policy):
        async def act(self, view):
            return Turn(text="AFTERWARDS") if len(view.rounds) > 1 else view.write(view.reference())

    # The same history up to the timeout, with other futures and another hidden state.
    plays = [
        ("Lost_Reply", "reference"),
        ("Lost_Reply", "retry"),
        ("Lost_Reply", Scribbling()),
        ("Timeout_Error", "retry"),
    ]
    found = [onsets_of(trial(case(kind=kind, step="refund_card"), policy), tmp_path)[0] for kind, policy in plays]
    assert [onset.unrecovered for onset in found] == [False, True, True, False]
    assert len({onset.observed for onset in found}) == 1
    assert found[0].observed.text.endswith("ReadTimeout: no reply in time")
    assert all(onset.helped == {"hand-over": True} for onset in found)


def test_only_the_goal_and_the_last_five_steps_are_observed():
    rounds = trial(case(kind="Parameter_Error", step="refund_card"), "retry").course.rounds[:7]
    other = rounds[0].but(action=rounds[0].action.but(calls=calling("other").calls), results=rounds[1].results)
    assert observed("Goal", rounds) == observed("Goal", (other, other, *rounds[2:]))
    assert observed("Goal", rounds) != observed("Goal", (*rounds[:2], other, *rounds[3:]))
    assert observed("Goal", rounds).text.startswith("Request: Goal\nStep 3:")


@pytest.mark.slow
def test_the_forecaster_learns_each_policys_own_weakness_and_nothing_from_noise():
    for telling, least, most in ((True, 0.95, 1), (False, 0.3, 0.62)):
        events = invented(0, telling)
        assert all(least <= np.mean(one.flags == events.unrecovered) <= most for one in forecasts(events).values())
        assert 0.5 <= np.mean(constant(events).flags == events.unrecovered) < 0.62


@pytest.mark.slow
def test_a_good_assessor_carries_the_forecast_where_the_text_tells_nothing():
    events = invented(1, telling=False)
    events = replace(events, verdicts=events.unrecovered.astype(float))
    assert np.mean(forecasts(events)["recof"].flags == events.unrecovered) > 0.95
    assert fusion_inputs(events, np.ones((160, 6))).shape[1] == 2 * 6 + 2 + 1


@pytest.mark.slow
def test_a_workflows_forecasts_do_not_depend_on_its_own_outcomes():
    events = invented(2, telling=True)
    own = events.workflows == 3
    before, after = forecasts(events), forecasts(replace(events, unrecovered=events.unrecovered ^ own))
    for name in before:
        assert np.array_equal(before[name].scores[own], after[name].scores[own])
        assert np.array_equal(before[name].flags[own], after[name].flags[own])
    assert not np.array_equal(before["recof"].scores, after["recof"].scores)


def test_the_threshold_separates_the_classes_and_ties_go_toward_a_half():
    labels = np.arange(40) >= 20
    assert threshold(np.where(labels, 0.9, 0.7), labels) == pytest.approx(0.8)
    assert threshold(np.where(labels, 0.9, 0.3), labels) == 0.5


def test_quality_on_a_worked_case():
    truth, flags = np.array([1, 1, 1, 0, 0], bool), np.array([1, 1, 0, 1, 0], bool)
    found = quality(np.arange(5), truth, np.array([0.9, 0.8, 0.3, 0.6, 0.1]), flags)
    assert found["macro_f1"]["value"] == pytest.approx((2 / 3 + 1 / 2) / 2) == f1_score(truth, flags, average="macro")
    assert [found[name] for name in ("precision", "recall", "accuracy", "auc")] == pytest.approx(
        [2 / 3, 2 / 3, 0.6, 5 / 6]
    )


def test_guided_help_against_random_help_on_a_worked_case():
    # Help saves the first two episodes, spoils the third, and does nothing for the fourth.
    alone, helped = np.array([0.0, 0, 1, 1]), np.array([1.0, 1, 0, 1])
    found = gain(np.arange(4), alone, helped, highest(np.array([0.9, 0.8, 0.2, 0.1]), 0.5))
    assert [found[key] for key in ("budget", "baseline", "candidate", "value")] == [0.5, 0.625, 1, 0.375]
    assert highest(np.array([0.9, 0.5, 0.5, 0.1]), 0.5).tolist() == [1, 0.5, 0.5, 0]
    assert gain(np.arange(4), alone, helped, highest(np.full(4, 0.7), 0.25))["value"] == 0


@pytest.mark.slow
def test_help_that_follows_the_forecast_beats_random_help_for_a_script_with_a_known_weakness(tmp_path):
    run = Run("smoke", tmp_path, ["world.levels=[1]", "eval={trials: 100, waste_trials: 0, stop_trials: 0}"])
    found = run.evaluate_suite("forecast", ["retry"])["retry"]
    scores = {name: one["macro_f1"]["value"] for name, one in found["forecasts"].items()}
    assert scores.keys() == {"recof", "single", "constant"} and scores["recof"] > 0.75 > 0.5 > scores["constant"]
    (handed,) = found["help"].values()
    assert handed["always"] == 1 and handed["gains"]["threshold"]["low"] > 0
    assert len(lines(tmp_path / "eval/forecast.jsonl")) == found["onsets"]
    again = cli("eval", tmp_path / "recipe.yaml", "--out", tmp_path, "--suite", "forecast", "--policy", "retry")
    assert "forecast: up to date" in again.stderr and "Macro-F1" in again.stdout


def test_a_hint_is_given_at_the_onset_and_the_assessor_sees_no_later_round(tmp_path):
    options = ["world={faults: [Parameter_Missing], levels: [1]}", "eval={trials: 8, stop_trials: 0}"]
    Run("smoke", tmp_path, options).evaluate(["reference"])
    known = {}
    for messages in (one["messages"] for one in lines(tmp_path / "eval/reference/trials.jsonl")):
        known |= {json.dumps(messages[:n]): turn for n, turn in enumerate(messages) if turn["role"] == "assistant"}

    def needs_a_hint(body):
        if body["model"] == "assessor":
            return {"content": "No, it will not."}
        told = json.dumps(body["messages"])
        return known[told.replace("\\n\\nLook again.", "")] if "Look again." in told else {"content": "AFTERWARDS"}

    with scripted_server(needs_a_hint) as (url, seen):
        forecast = f"eval.forecast={{hint: Look again., helper: null, assessor: 'assessor@{url}'}}"
        (found,) = Run("smoke", tmp_path, [*options, forecast]).evaluate_suite("forecast", [f"m@{url}"]).values()
    assert [(kind, one["never"], one["always"]) for kind, one in found["help"].items()] == [("hint", 0, 1)]
    asked = [json.dumps(body) for body in seen if body["model"] == "assessor"]
    assert len(asked) == found["onsets"] == found["unrecovered"] == 8 and "AFTERWARDS" not in "".join(asked)
    assert found["forecasts"]["assessor"]["recall"] == 1 and found["without_verdict"] == 0


def test_too_few_workflows_are_refused_and_the_forks_are_kept(tmp_path):
    few = "eval={trials: 2, waste_trials: 0, stop_trials: 0}"
    result = cli("eval", "smoke", "--out", tmp_path, "--suite", "forecast", "--policy", "retry", few)
    assert result.exit_code == 1 and "needs errors in 4 workflows" in result.stderr
    assert len(lines(tmp_path / "eval/retry/onsets.jsonl")) == 2
