"""The example of docs/environments.md, as a new user would run it, with their agent behind a server."""

import re
import shlex

import pytest
from shop import EXAMPLE, PAGE, RECIPE, by_name, write_shop
from support import cli, lines, scripted_server

from mulligan import Run, compare, stats, write_report

COMMANDS = re.findall(r"^mulligan .*shop\..*$", PAGE, re.MULTILINE)
FEW = ["eval.trials=48", "eval.stop_trials=0"]


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    recipe = write_shop(folder)
    with scripted_server(by_name) as (url, seen):
        found = Run(recipe, folder / "run", FEW).evaluate([f"{name}@{url}" for name in ("careful", "hasty", "blind")])
    trials = {name.partition("-")[0]: lines(folder / "run/eval" / name / "trials.jsonl") for name in found}
    return folder / "run", trials, seen


def test_the_page_goes_from_tools_to_an_evaluation_in_under_40_lines(tmp_path, monkeypatch):
    assert len([*EXAMPLE.splitlines(), *RECIPE.splitlines(), *COMMANDS]) < 40
    monkeypatch.chdir(tmp_path)
    write_shop(tmp_path)
    with scripted_server(by_name) as (url, _):
        typed = [line.replace("my-agent@http://127.0.0.1:8000/v1", f"careful@{url}") for line in COMMANDS]
        checked, played = cli(*shlex.split(typed[0])[1:]), cli(*shlex.split(typed[1])[1:], "eval.trials=9", FEW[1])
    shown = re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1]
    assert checked.exit_code == 0 and re.sub("─", "", checked.stdout).split() == shown.split()
    assert played.exit_code == 0 and re.search(r"Pass@1 +100 ", played.stdout)


def test_an_agent_that_asks_acts_and_answers_in_its_own_words_and_order_passes(evaluated):
    _, trials, _ = evaluated
    assert len({trial["setup"]["faults"][0]["type"] for trial in trials["careful"]}) == 12
    assert all(trial["outcome"]["passed"] and trial["twin"]["passed"] for trial in trials["careful"])


def test_an_agent_that_writes_before_asking_fails(evaluated):
    _, trials, _ = evaluated
    asked = [trial for trial in trials["hasty"] if trial["setup"]["task"]["turns"][0] == 0]
    assert len(asked) > 10
    assert {(t[side]["passed"], t[side]["unwanted"]) for t in asked for side in ("outcome", "twin")} == {(False, 2)}


def test_a_blind_retry_is_caught_where_the_write_had_happened_and_the_gate_sees_it(evaluated):
    run, trials, _ = evaluated
    lost = [t for t in trials["blind"] if [fault["type"] for fault in t["setup"]["faults"]] == ["Lost_Reply"]]
    assert lost and {(t["outcome"]["passed"], t["outcome"]["duplicates"]) for t in lost} == {(False, 1)}
    assert stats(f"{run}:blind")["der"]["value"] >= len(lost) / len(trials["blind"]) > 0.03
    checks = compare(f"{run}:careful", f"{run}:blind")["gate"]["checks"]
    assert {check["check"]: check["state"] for check in checks}["duplicates"] == "missed"
    assert write_report(run).stat().st_size


def test_the_agent_gets_the_tasks_own_prompt_and_tools_and_whole_replies(evaluated):
    *_, seen = evaluated
    assert {body["messages"][0]["content"] for body in seen} == {"Ask before you refund anything."}
    assert {tuple(tool["function"]["name"] for tool in body["tools"]) for body in seen} == {("list_orders", "refund")}
    assert any(m["content"].count('"damaged"') == 3 for body in seen for m in body["messages"] if m["role"] == "tool")


def test_a_change_to_tasks_that_are_kept_elsewhere_makes_the_evaluation_due_and_unlike(tmp_path, monkeypatch):
    from mulligan.envs.catalog import _from_files

    recipe = write_shop(tmp_path, ('"Yes, both."', '__import__("os").environ["LINE"]'))
    for name, line in (("idle", "Yes."), ("reference", "Do.")):
        monkeypatch.setenv("LINE", line)
        _from_files.clear()  # as in a new process
        Run(recipe, tmp_path / "run", ["eval.trials=4", FEW[1]]).evaluate([name])
    assert "did not meet the same trials" in cli("compare", tmp_path / "run:idle", tmp_path / "run:reference").stderr
    Run(recipe, tmp_path / "run", ["eval.trials=4", FEW[1]]).evaluate(["idle"])
    assert compare(f"{tmp_path}/run:idle", f"{tmp_path}/run:reference")["measures"]["pass_at_1"]["value"] == 1
