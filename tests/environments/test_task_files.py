"""A module of functions, or an MCP server, with a file of tasks."""

import json
import runpy
import sys

import pytest
from shop import FUNCTIONS_EXAMPLE, PAGE, SERVICE_EXAMPLE
from support import ROOT, cli

from mulligan import Run, check_domains

SHOP = ROOT / "examples/shop"
URL = '"http://127.0.0.1:8765/mcp"'


def refund_task(seed):
    tools = runpy.run_path(str(SHOP / "tools.py"))
    tools["reset"](seed)
    row = tools["dump"]()["customers"][0]
    refund = {"name": "refund_order", "arguments": {"order": row["order"], "card": row["card"]}}
    calls = [{"name": "get_order", "arguments": {"customer": row["customer"]}}, refund]
    user = f"I am {row['customer']}. Refund my order to {row['card']}."
    return {"id": seed, "user": user, "calls": calls, "data": seed, "split": "validation"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(source=None, tasks=None, sandbox="True"):
        rows = [refund_task(1), refund_task(2)] if tasks is None else tasks
        (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        text = SERVICE_EXAMPLE.replace(URL, repr(source or str(SHOP / "tools.py"))).replace("True", sandbox)
        (tmp_path / "env.py").write_text(f"{text}# {tmp_path}\n")
        return "env.py"

    return write


@pytest.mark.parametrize("source", [None, [sys.executable, str(SHOP / "server.py")]], ids=["functions", "mcp"])
def test_the_pages_example_is_sound_and_tells_a_check_from_a_blind_retry(project, source):
    found = check_domains([project(source)])["shop"]
    assert found["writes"] == {"refund_order": {"find_refund shows whether it happened": 2}} and not found["left_out"]
    options = ["world={domains: [env.py], faults: [Lost_Reply], levels: [1]}", "eval={trials: 2, stop_trials: 0}"]
    metrics = Run("smoke", "run", options).evaluate(["reference", "retry"])
    assert [(own["pass_at_1"]["value"], own["der"]["value"]) for own in metrics.values()] == [(1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"sandbox": "False"}, "tool get_order may write"),
        ({"tasks": [refund_task(1) | {"tools": ["get_ordr"]}]}, "the nearest is get_order"),
        ({"tasks": [refund_task(1), {"id": 2}]}, "tasks.jsonl, line 2: user: Field required"),
        ({"tasks": [refund_task(1) | {"tools": "get_order"}]}, "line 1: list the names of its tools"),
        ({"tasks": [refund_task(1) | {"calls": None}]}, "task 1: give it calls, or give the environment a check"),
        ({"tasks": []}, "tasks.jsonl is empty"),
    ],
)
def test_a_slip_gives_one_line(project, written, cause):
    result = cli("check", project(**written))
    assert result.exit_code == 1 and result.stderr.count("\n") == 1 and cause in result.stderr


def test_a_file_of_tasks_that_is_edited_is_read_again_in_the_same_process(project):
    assert check_domains([project()])["shop"]["tasks"]["validation"] == 2
    assert check_domains([project(tasks=[refund_task(1)])])["shop"]["tasks"]["validation"] == 1


BIKES = """
RENTALS = []

def reset():
    RENTALS.clear()

def dump():
    return RENTALS

def list_rentals(customer: str) -> list:
    "List a customer's rentals."
    return [one for one in RENTALS if one["customer"] == customer]

def start_rental(customer: str, bike: str) -> dict:
    "Start a rental."
    RENTALS.append({"customer": customer, "bike": bike})
    return RENTALS[-1]
"""


def test_the_pages_example_of_plain_functions_is_sound(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bikes.py").write_text(BIKES)
    (tmp_path / "bikes_env.py").write_text(FUNCTIONS_EXAMPLE)
    (tmp_path / "tasks.jsonl").write_text(PAGE.partition("```json\n")[2].partition("```")[0])
    found = check_domains([tmp_path / "bikes_env.py"])["bikes"]
    assert found["writes"] == {"start_rental": {"list_rentals shows whether it happened": 1}} and not found["problems"]


def test_tasks_in_another_split_and_a_recipe_given_to_check_are_named_as_the_cause(project):
    result = cli("eval", "smoke", f"world.domains=[{project()}]", "eval.split=test", "--policy", "reference")
    assert "error: all 2 tasks are in validation, and this needs tasks in the test split" in result.stderr
    assert "check takes the environment's .py file" in cli("check", "shop.yaml").stderr


@pytest.mark.parametrize(("group", "warned"), [(None, False), ("alike", True)])
def test_check_warns_of_too_few_held_out_groups(project, group, warned):
    tasks = [refund_task(seed) | ({"group": group} if group else {}) for seed in range(20)]
    said = cli("check", project(tasks=tasks)).stdout
    assert ("so few held-out tasks" in said) == ("tasks: 1 in validation." in said) == warned
