"""SmolLM2-135M-Instruct, taught one turn, in process and exported behind a real `transformers serve`."""

import sys
from pathlib import Path

import pytest
from support import SMOL, ask, cli, lines, real_server
from taught import EPISODE, assert_the_plain_client_gets_the_calls, taught_run

from mulligan import Run, write_report
from mulligan.core.history import context
from mulligan.core.recipe import Recipe, Source
from mulligan.models.backend import Request
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import pick_dtype

pytestmark = pytest.mark.slow

RECIPE = Recipe(model=SMOL)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return taught_run(tmp_path_factory.mktemp("taught"))


@pytest.fixture(scope="module")
def served(run):
    run.export("merged")
    folder = run.path / "export/merged"
    with real_server([Path(sys.executable).with_name("transformers"), "serve", folder, "--dtype", pick_dtype()]) as url:
        yield Source(name=str(folder), url=url)


def first_turn(source, tmp_path):
    (reply,) = ask(source, RECIPE, tmp_path, Request(context(EPISODE, 0), 120, EPISODE.tools))
    return reply.turns[0], reply.usage


def test_the_tuned_model_makes_parallel_calls_and_stops(run, tmp_path):  # pitfall 5
    turn, usage = first_turn(Source(name=str(run.path / "adapters/dpo")), tmp_path)
    assert turn == EPISODE.rounds[0].turn
    assert len(turn.calls) == 2 and usage.completion_tokens < 120


def test_a_real_server_sees_the_same_prompt_and_returns_parsed_calls(served, tmp_path):
    turn, usage = first_turn(served, tmp_path)
    assert turn == EPISODE.rounds[0].turn
    assert usage.prompt_tokens == len(ChatFormat.load(SMOL).prompt_ids(context(EPISODE, 0), EPISODE.tools))
    assert_the_plain_client_gets_the_calls(served.url, served.name)


def test_a_served_model_is_evaluated_over_histories_with_tool_results(served, tmp_path):
    small = [
        "eval.trials=1",
        "eval.waste_trials=0",
        "eval.stop_trials=0",
        "agent.max_rounds=4",
        "agent.max_tokens=160",
        "world={levels: [1], faults: [Type_Error], max_steps: 3}",
    ]
    result = cli("eval", "smoke", "--out", tmp_path, "--policy", f"{served.name}@{served.url}", *small)
    assert result.exit_code == 0, result.output
    (trial,) = lines(next(tmp_path.glob("eval/merged-*/trials.jsonl")))
    assert trial["outcome"]["rounds"] > 1 and trial["outcome"]["fired"]


def test_a_real_model_goes_through_every_suite(tmp_path):
    small = "{trials: 5, waste_trials: 0, stop_trials: 0, reflection: {cases: 1}, forecast: {assessor: base}}"
    memory = "eval.memory={drills: 1, distances: [1], proximities: [1], kinds: [lessons]}"
    options = [
        f"model={SMOL}",
        "world={faults: [Type_Error], levels: [1]}",
        "agent.max_tokens=16",
        f"eval={small}",
        memory,
    ]
    run = Run("smoke", tmp_path, options)
    found = {suite: run.evaluate_suite(suite)["base"] for suite in ("reflection", "memory", "forecast")}
    assert all(lines(tmp_path / "eval/base/reflection.jsonl")[0]["answers"].values())
    assert found["reflection"]["measures"]["funnel"]["n"] == found["memory"]["memories"]["lessons"]["far"]["n"] == 1
    # It cannot write a call in 16 tokens, so only the reference's help gets it through.
    assert {kind: one["always"] for kind, one in found["forecast"]["help"].items()} == {"hint": 0, "hand-over": 1}
    assert "Help at the onset" in write_report(tmp_path).read_text(encoding="utf-8")
