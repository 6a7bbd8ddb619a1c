"""A module of functions, or an MCP server, with a file of tasks."""

import json
import runpy
import sys

import pytest
from shop import SERVICE_EXAMPLE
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
