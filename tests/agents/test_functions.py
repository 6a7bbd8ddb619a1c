"""A user's own agent as `--policy agent.py:run`, with plain callables."""

import pytest
from support import cli, lines

from mulligan import MulliganError, Run, compare, import_episodes, stats

AGENTS = """
import asyncio, re, sys, threading
from mulligan import ToolError


def wanted(task):
    name, amount = re.match(r"Pay (\\w+) at North (\\d+)", task.messages[0]["content"]).groups()
    return {"to": {"name": name, "bank": "North"}, "amount": int(amount)}


def careful(task):
    try:
        task.functions["pay"](**wanted(task))
    except TimeoutError:
        if wanted(task)["to"]["name"] not in task.call("payments", {}):
            task.functions["pay"](**wanted(task))
    return "Paid."


def blind(task):
    for _ in range(3):
        try:
            return task.call("pay", wanted(task))
        except ToolError:
            pass


def generous(task):
    task.call("pay", wanted(task) | {"amount": 99})
    return "Done."


def asking(task):
    return careful(task) if task.request == "Go ahead." else "Shall I pay?"


def unreliable(task):
    amount = wanted(task)["amount"]
    if amount % 5 == 0:
        threading.Event().wait()
    if amount % 5 == 1:
        raise KeyError("lost")
    if amount % 5 == 2:
        sys.exit(3)
    return careful(task)


async def unreliable_async(task):
    await asyncio.sleep(3600 if wanted(task)["amount"] % 5 == 0 else 0)
    return unreliable(task)


def endless(task):
    while True:
        task.call("balance", {})
"""


@pytest.fixture
def played(project):
    (project / "agent.py").write_text(AGENTS)

    def play(function, *overrides):
        (name,) = Run("recipe.yaml", "run", overrides).evaluate([f"agent.py:{function}"])
        return lines(project / "run/eval" / name / "trials.jsonl")

    return play


def test_a_blind_retry_duplicates_a_lost_payment_and_the_gate_prefers_the_check(played):
    many = ["eval.trials=50"]
    for trial in played("blind", *many):
        lost = trial["setup"]["faults"][0]["type"] == "Lost_Reply"
        assert (trial["outcome"]["duplicates"], trial["outcome"]["passed"], trial["twin"]["passed"]) == (
            lost,
            not lost,
            True,
        )
    played("careful", *many)
    assert stats("run:agent-careful")["pass_at_1"]["value"] == 1
    checks = {one["check"]: one for one in compare("run:agent-blind", "run:agent-careful")["gate"]["checks"]}
    assert (checks["recovery"]["state"], checks["duplicates"]["baseline"], checks["duplicates"]["candidate"]) == (
        "met",
        0.5,
        0,
    )
    assert cli("compare", "run:agent-careful", "run:agent-blind", "--gate").exit_code == 3


def test_a_wrong_argument_is_named(played):
    twin = played("generous")[0]["twin_course"]
    (write,) = twin["writes"]
    assert (write["verdict"], write["differing"]) == ("wrong", ["amount"])
    assert twin["why"] == [f"pay got 99 as amount, and {write['wanted']['amount']} was wanted."]


def test_the_function_is_called_again_when_the_user_replies(played):
    for trial in played("asking"):
        assert trial["outcome"]["passed"] and [m["content"] for m in trial["messages"][1:3]] == [
            "Shall I pay?",
            "Go ahead.",
        ]


@pytest.mark.parametrize("function", ["unreliable", "unreliable_async"])
def test_an_agent_that_hangs_raises_or_exits_fails_only_its_own_episode(played, function):
    trials = played(function, "eval.trials=25", "runtime.timeout=2")
    assert len(trials) == 25
    for trial in trials:
        kind = (int(trial["setup"]["task"]["id"].removeprefix("pay-")) + 1) % 5
        assert trial["outcome"]["passed"] == (kind > 2)
        if kind <= 2:
            assert trial["outcome"]["ending"] == "agent_failed"
            assert ["did nothing for 2 s", "KeyError ('lost') at agent.py, line", "xit"][kind] in trial["course"][
                "why"
            ][-1]


def test_an_agent_that_never_stops_is_stopped_at_the_round_cap(played):
    assert {trial["outcome"]["rounds"] for trial in played("endless", "agent.max_rounds=5")} == {5}


def test_planted_mistakes_are_left_out_and_said_to_be_and_the_rest_compares_with_a_models_trials(played, project):
    mixed = ["world.faults=[Lost_Reply, Tool_name_Error]", "eval.trials=12"]
    result = cli("eval", "recipe.yaml", "--out", "run", "--policy", "agent.py:careful", "--policy", "retry", *mixed)
    assert result.exit_code == 0 and "meets 6 of the 12 trials" in result.output
    found = compare("run:retry", "run:agent-careful")
    assert found["measures"]["pass_at_1"]["n"] == 6 and found["notes"][0].startswith("6 of 12 trials count")
    assert found["gate"]["checks"][-1]["state"] == "met"  # coverage
    assert cli("report", "run").exit_code == 0 and "6 of 12 trials count" in (project / "run/report.html").read_text()


def test_what_it_did_on_training_tasks_imports_as_logs_and_gives_rows_but_no_verdict(played, project, tiny):
    played("careful")
    assert not list(project.glob("run/eval/*/conversations.jsonl"))  # held-out tasks must not be trained on
    for function in ("blind", "careful"):
        played(function, "eval.split=train", "eval.trials=8")
    with pytest.raises(MulliganError, match="no verdict is given on training tasks"):
        compare("run:agent-blind", "run:agent-careful")
    found = import_episodes(
        list(project.glob("run/eval/agent-careful-*/conversations.jsonl")), "logs", outcome="passed", redact=False
    )
    assert found["errors"] == 8
    none = "generate={episodes: 0, stop_episodes: 0, clean_episodes: 0, student_samples: 0, voice: none}"
    run = Run("recipe.yaml", "logs", [f"model={tiny}", none, "logs={validation: 0, test: 0, planted: 0}"])
    assert run.generate()["logged_executed"]
    run.score()
    run.build()
    after = [row for row in lines(project / "logs/data/sft.jsonl") if row["trace"]["after"] == "a real error in a log"]
    assert {call["function"]["name"] for row in after for call in row["completion"][0]["tool_calls"]} == {"payments"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "absent.py:run"], "no agent file absent.py"),
        (["--policy", "agent.py:absent"], "has no function absent"),
        (["--policy", "agent.py:careful", "world.faults=[Type_Error]"], "every trial has a planted mistake"),
        (["--policy", "agent.py:careful", "--suite", "regression"], "can only be evaluated on the trials"),
        (["--policy", "base"], "the recipe names no model"),
    ],
)
def test_what_cannot_be_played_is_refused_in_a_line(played, arguments, message):
    result = cli("eval", "recipe.yaml", *arguments)
    assert result.exit_code == 1 and message in result.output
