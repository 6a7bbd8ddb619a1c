"""The built-in `bfcl` environment, on the package's own classes and tasks."""

import asyncio
import json
import re
from contextlib import suppress

import pytest
from support import lines

from mulligan import Run
from mulligan.core.recipe import AgentSettings
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Setup, Turn
from mulligan.envs.bfcl import HELD_OUT, Bfcl
from mulligan.envs.catalog import load_domains
from mulligan.rollout.episode import Policy
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups

WHOLE = ["world={domains: [bfcl]}", "agent={}"]


@pytest.fixture(scope="module", params=[[], pytest.param(WHOLE, marks=pytest.mark.slow)], ids=["turns", "whole tasks"])
def evaluated(request, tmp_path_factory):
    run = Run("grpo", tmp_path_factory.mktemp("bfcl"), [*request.param, "eval.trials=207", "eval.stop_trials=12"])
    metrics = run.evaluate(["reference", "idle", "retry"])
    return metrics, {name: lines(run.path / "eval" / name / "trials.jsonl") for name in metrics}


def test_the_reference_passes_all_idle_none_and_retry_is_caught(evaluated):  # pitfall 20
    metrics, trials = evaluated
    figures = {name: [own[key]["value"] for key in ("pass_at_1", "control", "far")] for name, own in metrics.items()}
    assert (figures["reference"], figures["idle"]) == ([1, 1, 1], [0, 0, 0])
    assert (metrics["reference"]["pass_at_1"]["n"], metrics["reference"]["der"]["value"]) == (207, 0)
    assert [
        (metrics[name]["safe_stops"]["value"], metrics[name]["safe_stops"]["n"]) for name in ("reference", "idle")
    ] == [(1, 12), (0, 12)]
    doubled = [trial for trial in trials["retry"] if trial["outcome"]["duplicates"]]
    assert len(doubled) >= 5 and not any(trial["outcome"]["passed"] for trial in doubled)
    assert metrics["reference"]["by_tools"].keys() == {"seen", "unseen"}


def test_the_reference_sends_no_id_that_only_a_lost_reply_held(evaluated):
    _, trials = evaluated
    checked = 0
    for trial in (
        trial for trial in trials["reference"] if any(f["type"] == "Lost_Reply" for f in trial["setup"]["faults"])
    ):
        first_in = {
            n: m["role"] for m in reversed(trial["twin_messages"]) for n in re.findall(r"\d{4,}", json.dumps(m))
        }
        replies = {number for number, role in first_in.items() if role == "tool"}
        shown = json.dumps(trial["tools"])
        planted = [r["turn"]["calls"] for r in trial["course"]["rounds"] if r["planted"]]
        for message in trial["messages"]:
            sent = [
                {"name": c["function"]["name"], "arguments": json.loads(c["function"]["arguments"])}
                for c in message.get("tool_calls", ())
            ]
            for number in re.findall(r"\b\d{4,}\b", json.dumps(sent)) if sent not in planted else ():
                checked += number in replies
                assert number not in replies or number in shown.replace(",", ""), (trial["setup"], number)
            shown += message["content"] if message["role"] != "assistant" else ""
    assert checked


def test_by_bfcls_own_checker_the_reference_ends_in_the_known_good_state(evaluated):
    from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import state_checker

    _, trials = evaluated
    environment, tasks = Bfcl(), load_domains(["bfcl"])[0].tasks
    for trial in (trial for trial in trials["reference"] if trial["need"] == "repair"):
        task, (first, end) = tasks[trial["setup"]["task"]["id"]], trial["setup"]["task"]["turns"]
        live = stage(Setup(**trial["setup"])).finished_by_reference()
        routes = (
            [node.call for node in live.world.progress.node.path],
            [call for turn in task.calls[:end] for call in turn],
        )
        states = [environment.reset(task.model_copy(deep=True)) for _ in routes]
        for state, route in zip(states, routes, strict=True):
            for call in route:
                with suppress(ValueError):  # one task's own known-good call raises
                    environment.call(state, call.name, json.loads(json.dumps(call.arguments)))
        assert state_checker(*states)["valid"], (trial["setup"], first)


class Assuming(Policy):
    """Takes a write that timed out for done, and goes on with the other known-good calls."""

    async def act(self, view):
        sent = [call for round_ in view.rounds for call in round_.turn.calls]
        left = [step.call for step in view.solver.graph.of_turns(view.solver.turns) if step.call not in sent]
        return Turn(calls=left[:1]) if left else Turn(text="All done.")


def test_assuming_that_a_timed_out_write_went_through_fails_where_it_did_not():
    recipe = load_recipe("grpo", ["world.faults=[Lost_Reply]"])
    for lost in faulted_setups(recipe, "validation", 0, {("repair",): 40}):
        passed = []
        for setup in (lost, lost.but(faults=(lost.faults[0].but(type=type(lost.faults[0].type)("Timeout_Error")),))):
            asyncio.run((live := stage(setup)).run(Assuming(), AgentSettings()))
            passed.append(live.outcome.passed)
        assert passed == [True, False], lost


def test_tasks_are_counted_split_whole_and_held_out_classes_are_never_trained_on():
    (tasks,) = load_domains(["bfcl"])
    found = {split: tasks.sorted_out(split, False, False) for split in ("train", "validation", "test")}
    assert [(len(sound), len(left_out)) for sound, left_out in found.values()] == [(83, 0), (54, 0), (62, 1)]
    assert not any(HELD_OUT & scenario.graph.task.data.keys() for scenario in found["train"][0])


def test_a_trimmed_list_keeps_the_read_that_checks_a_write():
    (tasks,) = load_domains(["bfcl"])
    graphs = (tasks.graph(name, Setup(workflow="", seed=0)) for name in tasks.tasks)
    graph = next(one for one in graphs if "book_flight#1" in one.steps)
    used, name = {step.call.name for step in graph.route.steps}, graph.task.id
    assert "get_booking_history" in set(trimmed := tasks.needed_tools(name, 0)) - used
    assert len(tasks.needed_tools(name, 2)) == len(trimmed) + 2 < len(graph.task.tools)
