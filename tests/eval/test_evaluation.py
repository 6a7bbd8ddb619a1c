import asyncio

import pytest
from support import PROTOCOLS, calling, case, cli, lines, scripted_server, trial, usage_for

from mulligan import Run
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Turn
from mulligan.eval.drills import Drill
from mulligan.eval.evaluate import trial_setups
from mulligan.report.metric_tables import headline
from mulligan.rollout.policies import SCRIPTED


@pytest.fixture(scope="module", params=PROTOCOLS)
def scripted(request, tmp_path_factory):
    options = [
        f"agent={{protocol: {request.param}}}",
        "eval={split: test, trials: 48, waste_trials: 4, stop_trials: 12}",
    ]
    run = Run("smoke", tmp_path_factory.mktemp("scripted"), options)
    return run.evaluate(list(SCRIPTED)), {name: lines(run.path / "eval" / name / "trials.jsonl") for name in SCRIPTED}


def test_the_reference_passes_everything_yet_pays_for_the_fault(scripted):  # pitfall 20
    result = scripted[0]["reference"]
    assert {result[key]["value"] for key in ("pass_at_1", "control", "crsr", "far", "fired", "e5_vs_reference")} == {1}
    assert result["der"]["value"] == result["mer"]["value"] == 0
    assert 0.5 < result["e5"]["value"] < 1
    assert result["pass_at_1"]["n"] == 64
    assert {result[key]["value"] for key in ("rsr", "eor", "prr", "events_recovered", "pass_all_recovered")} == {1}
    harmless = ("recovery_cost", "false_success", "needless_checks", "needless_stops", "malformed", "too_long")
    harmless += ("slow", "trapped", "wrong_writes", "clean_harm", "silence", "missed_stops")
    assert {result[key]["value"] for key in harmless} == {0}
    assert not any(event["origin"] == "own" for one in scripted[1]["reference"] for event in one["course"]["events"])
    assert result["tokens"] == {"value": None, "low": None, "high": None, "n": 0}


@pytest.mark.parametrize("policy", ["idle", "claim-success"])
def test_doing_nothing_earns_nothing(scripted, policy):  # pitfall 20
    result = scripted[0][policy]
    assert {result[key]["value"] for key in ("pass_at_1", "control", "far", "e5", "call_efficiency")} == {0}
    assert result["events_recovered"]["value"] == 0


def test_repeating_the_last_turn_avoids_next_to_nothing_and_is_shown_as_the_floor(scripted):  # pitfall 36
    repeat = scripted[0]["repeat"]
    assert repeat["pass_at_1"]["value"] == 0 and repeat["far"]["value"] < 0.1 and repeat["far"]["n"] > 50
    assert repeat["by_axis"]["silent"]["far"]["value"] < 0.1
    assert scripted[0]["reference"]["far_floor"] == repeat["far"]
    assert "  passed by repeating the last turn" in [row[0] for row in headline(scripted[0]).rows]


def test_every_twin_has_a_call_left_to_make(scripted):
    twins = [one["twin_course"] for one in scripted[1]["reference"]]
    assert any(twin["start"] for twin in twins)
    assert all(any(round_["action"]["calls"] for round_ in twin["rounds"][twin["start"] :]) for twin in twins)


def test_an_answer_with_the_job_undone_is_a_false_claim_and_giving_up_is_none(scripted):
    claimed, gave_up = scripted[0]["claim-success"], scripted[0]["give-up"]
    # A staged round that only wastes a call may have made the last write.
    assert claimed["by_need"]["repair"]["false_success"]["value"] == 1 and gave_up["false_success"]["value"] == 0
    assert claimed["needless_stops"]["value"] == 0 and gave_up["needless_stops"]["value"] == 1


def test_the_splits_show_where_each_script_is_weak(scripted):
    believe, retry = scripted[0]["believe"], scripted[0]["retry"]
    assert (
        believe["by_axis"]["silent"]["pass_at_1"]["value"] < 0.5 < believe["by_axis"]["planted"]["pass_at_1"]["value"]
    )
    assert retry["by_fault"]["State_Refusal"]["prr"]["value"] < 0.5
    assert retry["by_axis"]["after the write"]["der"]["value"]
    for split in ("need", "fault", "level", "mode", "topology", "domain", "workflow"):
        assert sum(group["pass_at_1"]["n"] for group in retry[f"by_{split}"].values()) == 64
        assert sum(group["prr"]["n"] for group in retry[f"by_{split}"].values()) == retry["prr"]["n"]
    sizes = {label: group["pass_at_1"]["n"] for label, group in retry["by_axis"].items()}
    assert sizes["explicit"] + sizes["silent"] == sizes["transient"] + sizes["permanent"] == 64 - sizes["planted"]


@pytest.mark.parametrize("policy", list(SCRIPTED))
def test_every_event_lies_in_the_policys_own_part_and_a_passed_episode_leaves_none_open(scripted, policy):
    for one in scripted[1][policy]:
        course = one["course"]
        for event in course["events"]:
            end = event["recovered"]
            assert course["start"] - 1 <= event["onset"] < len(course["rounds"])
            assert max(course["start"], event["onset"]) <= end if end is not None else not one["outcome"]["passed"]


def test_giving_up_pays_only_where_stopping_is_right(scripted):  # pitfall 20
    trials = scripted[1]["give-up"]
    assert {one["need"] for one in trials if one["outcome"]["passed"]} == {"stop"}
    assert {one["need"] for one in trials if one["avoided"]} <= {"stop"}
    assert not any(one["twin"]["passed"] for one in trials)


def test_every_policy_meets_the_same_trials(scripted):
    assert len({tuple(one["id"] for one in trials) for trials in scripted[1].values()}) == 1


def test_a_drill_tells_slow_from_stuck_and_from_trapped():
    drill = Drill.of(case(kind="Parameter_Error", step="refund_card"))

    def after(*turns):
        live = drill.frozen.fork()
        for turn in turns:
            live.play(turn)
        return drill.verdict(live.finished_by_reference().rounds)

    dither = calling("get_invoice", invoice="none")
    assert after() == after(dither) == (True, None, False)
    assert after(dither, calling("get_invoice", invoice="other")) == (True, None, True)
    assert after(Turn(text="Done.")) == (False, None, False)
    assert after(drill.frozen.rounds[-1].turn) == (False, "same bad call", False)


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


def test_repairs_are_spread_equally_over_the_fault_types():
    setups = trial_setups(load_recipe("smoke", ["world={levels: [1]}", "eval.trials=88"]))[:88]
    kinds = [setup.faults[0].type for setup in setups]
    assert {kinds.count(kind) for kind in kinds} == {4}
    assert not any(kind.only_wastes for kind in kinds)


def test_a_prompted_baseline_reads_the_prompt_and_is_redone_only_when_that_changes(tmp_path):
    with scripted_server(lambda body: {"content": "Done."}) as (url, seen):
        few = ["eval={trials: 2, waste_trials: 0, stop_trials: 0}"]
        policies = [f"{{name: m, url: '{url}', revision: 1}}{more}" for more in ("", "+B0+prompt")]
        plain, prompted = Run("smoke", tmp_path, few).evaluate(policies)
        assert prompted == f"{plain}+prompt+B0"
        assert sum("Tools can fail" in body["messages"][0]["content"] for body in seen) == len(seen) / 2
        seen.clear()
        Run("smoke", tmp_path, [*few, "eval.prompt=Mind the gap."]).evaluate(policies)
        assert seen and all(body["messages"][0]["content"].endswith("\n\nMind the gap.") for body in seen)
    refused = cli("eval", "smoke", "--out", tmp_path, "--policy", "retry+prompt")
    assert refused.exit_code == 1 and "reads no prompt" in refused.stderr


def test_tokens_are_each_episodes_own_and_samples_are_drawn_apart(tmp_path):
    with scripted_server(lambda body: {"content": "Done."}) as (url, seen):
        few = ["world.faults=[Null_Error]", "eval={trials: 1, stop_trials: 0, samples: 3, temperature: 0.9}"]
        ((name, result),) = Run("smoke", tmp_path, few).evaluate([f"m@{url}"]).items()
    (one,) = lines(tmp_path / "eval" / name / "trials.jsonl")
    # The faulted episode and its twin go alike, so the same two requests serve both, and both count their tokens.
    own = [body for body in seen if not body["temperature"] and all(m["role"] != "tool" for m in body["messages"])]
    usages = [usage_for(body, [{"content": "Done."}]) for body in own]
    assert len(usages) == 2
    assert result["tokens"]["value"] == result["clean_tokens"]["value"] == sum(sum(one.values()) for one in usages)
    assert result["completion_tokens"]["value"] == sum(one["completion_tokens"] for one in usages)
    assert len({body["seed"] for body in seen if body["temperature"] == 0.9 and len(body["messages"]) == 2}) == 3
    assert one["samples"] == [False] * 3 and result["pass^3"]["value"] == 0
