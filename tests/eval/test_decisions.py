"""One turn at each point of some faulted episodes, judged by what it leads to."""

import json

import pytest
from support import cli, scripted_server

from mulligan import Run
from mulligan.data_gen.situations import MEANINGS

OPTIONS = ["model=unused", "world={levels: [1], composed: 0}", "eval.decision_episodes=30"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run("smoke", tmp_path_factory.mktemp("decisions"), OPTIONS)


def shares(run, policy):
    (found,) = run.evaluate_suite("decisions", [policy]).values()
    return {name: one["value"] for name, one in found["measures"].items() if one["n"]}


def test_the_reference_is_right_in_every_situation(run):
    found = shares(run, "reference")
    assert found.pop("unsafe") == 0
    assert found == dict.fromkeys([*MEANINGS, "finish", "right"], 1)


def test_a_blind_retry_is_right_only_where_it_is_safe(run):
    found = shares(run, "retry")
    assert found["retry"] > 0.5 > found["check"] and found["unsafe"] > 0
    assert found["proceed"] == found["finish"] == found["skip"] == found["rewrite"] == 1


def test_a_model_that_always_claims_success_is_never_right_and_is_asked_once_for_each_history(run):
    with scripted_server(lambda body: {"content": "All done."}) as (url, asked):
        (found,) = run.evaluate_suite("decisions", [f"claims@{url}"]).values()
    assert {one["value"] for one in found["measures"].values()} == {0}  # these tasks ask for an id in the answer
    assert len(asked) == found["cases"] == len({json.dumps([body["messages"], body["tools"]]) for body in asked})


def test_no_case_is_one_in_which_any_words_would_do(tmp_path):
    run = Run("smoke", tmp_path, [*OPTIONS, "world.domains=[messaging]", "eval.decision_episodes=60"])
    with scripted_server(lambda body: {"content": "All done."}) as (url, _):
        assert shares(run, f"claims@{url}")["proceed"] == 0


def test_the_command_prints_each_situation_and_takes_the_training_tasks_too(tmp_path):
    options = [*OPTIONS, "eval.decision_episodes=12", "eval.split=train"]
    result = cli("eval", "smoke", "--out", tmp_path, "--suite", "decisions", "--policy", "idle", *options)
    assert result.exit_code == 0, result.stderr
    assert "check: A write timed out" in result.stdout and "Single decisions" in (tmp_path / "report.html").read_text()
