"""`mulligan tasks` on imported logs, whose calls are replayed in the sandbox."""

import json
import runpy
from pathlib import Path

import pytest
from requested import calling, write_project
from support import ROOT

from mulligan import Run, check_domains, import_episodes
from mulligan.core.files import write_records
from mulligan.envs.catalog import load_domains

SHOP = runpy.run_path(str(ROOT / "examples/shop/tools.py"))
LOGS = runpy.run_path(str(ROOT / "examples/shop_logs.py"))


class Log(LOGS["Agent"]):
    """An agent at work in the shop of one seed, which has looked up its first customer's order and card."""

    def __init__(self, seed, request):
        self.email = SHOP["reset"](seed)["email"]
        super().__init__(SHOP, None, request.format(email=self.email))
        customer = self.call("find_customer", "customer", email=self.email)
        self.order, self.card = (self.call(f"get_{name}", name, customer=customer) for name in ("order", "card"))

    def refund(self, lost=False):
        return self.call("refund_order", "refund", lost, order=self.order, card=self.card)

    def record(self, solved=True, **more):
        self.say("That is done.")
        tools = [LOGS["schema"](SHOP[name]) for name in LOGS["TOOLS"]]
        return {"solved": solved, "messages": self.messages, "tools": tools, **more}


@pytest.fixture
def made(tmp_path, monkeypatch):
    """Makes tasks of these logs, in a shop that has a request for each of the seeds 1 to 5."""
    monkeypatch.chdir(tmp_path)

    def make(records, *overrides, **options):
        write_project(Path(), None, changes=[(".txt", ".jsonl"), ("seed=0", "seed=task.data")])
        lines = {seed: f"Refund the order of {SHOP['reset'](seed)['email']}." for seed in range(1, 6)}
        write_records(Path("requests.jsonl"), ({"id": f"r{n}", "user": user, "data": n} for n, user in lines.items()))
        write_records(Path("logs.jsonl"), records)
        import_episodes(["logs.jsonl"], "runs/shop", **{"outcome": "solved", "redact": False} | options)
        found = Run("shop.yaml", overrides=overrides).make_tasks()["shop"]
        tasks = load_domains(["shop.py"])[0].tasks
        reasons = {one["id"]: one["reason"] for one in found["left_out"]}
        return {name: tasks[name] for name in found["made"]}, reasons

    return make


def test_a_log_becomes_a_task_in_its_own_split_from_the_state_that_its_replies_fit(made):
    log = Log(4, "I want my money back. I am {email}.")
    log.call("get_order", "order", customer="nobody")
    log.refund(lost=True)
    log.call("find_refund", "refund", order=log.order)
    log.say("It is refunded. Anything else?", "Yes, send me the receipt.")
    log.call("send_receipt", "receipt", order=log.order)
    record = log.record()
    record["messages"].append({"role": "user", "content": "Thanks!"})
    tasks, _ = made([record], "logs={test: 1, validation: 0}")
    (task,) = tasks.values()
    assert [[call.name for call in calls] for calls in task.calls] == [
        ["find_customer", "get_order", "get_card", "refund_order"],
        ["send_receipt"],
    ]
    assert task.confirmed and check_domains(["shop.py"])["shop"]["tasks"] == {"train": 0, "validation": 0, "test": 1}
    assert Run("shop.yaml").make_tasks()["shop"]["made"] == []


def test_each_other_log_is_named_with_its_reason(made):
    twice = Log(1, "Refund {email}.")
    twice.refund(lost=True)
    twice.refund()
    unknown = Log(2, "Please refund {email}.")
    unknown.refund(lost=True)
    unknown = unknown.record()
    tasks, reasons = made(
        [
            twice.record(),
            unknown,
            Log(99, "What did {email} order?").record(),
            Log(3, "Cancel for {email}.").record(solved=False),
            Log(3, "Help {email}.").record(solved=None),
        ]
    )
    wanted = ["It repeats a write", "whether it happened", "replies differ", "did not end well", "with --outcome"]
    assert not tasks and [why for line, why in enumerate(wanted, 1) if why not in reasons[f"logs.jsonl:{line}"]] == []
    assert "No model is named" in reasons["r1"]


def test_a_log_that_names_a_request_gives_its_calls_with_the_real_values_for_the_pseudonyms(made, monkeypatch):
    monkeypatch.setenv("MULLIGAN_NAME_MODEL", "none")
    log = Log(2, "Refund the order of {email}.")
    log.refund()
    tasks, _ = made([log.record(task_id="r2")], redact=True)
    assert log.email not in Path("runs/shop/episodes.jsonl").read_text()
    assert [*tasks] == ["r2"] and tasks["r2"].all_calls[0].arguments == {"email": log.email}


def test_a_write_that_timed_out_before_it_ran_is_made_once(made):
    log = Log(5, "Refund the order of {email}.")
    log.refund()
    timed_out = json.loads(json.dumps(log.messages[-2:]).replace("call_", "earlier_"))
    log.messages[-2:-2] = [timed_out[0], timed_out[1] | {"content": LOGS["TIMEOUT"]}]
    tasks, _ = made([log.record(task_id="r5")])
    assert [call.name for call in tasks["r5"].all_calls].count("refund_order") == 1


VAULT = """
from mulligan import Environment, Task

def tool(name, argument):
    return {"name": name, "parameters": {"properties": {argument: {"type": "string"}}}}

class Vault(Environment):
    def tasks(self):
        tools = [tool("login", "password"), tool("lock", "access_token")]
        return [Task(id=name, tools=tools, user=f"Lock the {name} vault.") for name in ("own", "shared")]

    def reset(self, task):
        return {"users": [{"password": word} for word in ["hunter2x", "other9y"][: 1 + (task.id == "shared")]]}

    def call(self, state, name, arguments):
        if name == "login":
            assert arguments in state["users"], "wrong password"
            return {"access_token": "tok9f8e7d"}
        assert arguments["access_token"] == "tok9f8e7d", "wrong token"
        state["locked"] = True
        return {"ok": True}

    def snapshot(self, state):
        return state

ENVIRONMENT = Vault()
"""


def test_a_replaced_credential_becomes_the_sandboxs_own_only_where_no_other_can_be_meant(tmp_path, monkeypatch):
    def log(name):
        messages = [{"role": "user", "content": f"Lock the {name} vault."}]
        for tool, arguments, reply in (
            ("login", {"password": "hunter2x"}, {"access_token": "tok9f8e7d"}),
            ("lock", {"access_token": "tok9f8e7d"}, {"ok": True}),
        ):
            messages.append({"role": "assistant"} | calling(tool, **arguments))
            messages.append({"role": "tool", "tool_call_id": "1", "content": json.dumps(reply)})
        return {"task_id": name, "ok": True, "messages": [*messages, {"role": "assistant", "content": "Locked."}]}

    monkeypatch.chdir(tmp_path)
    Path("vault.py").write_text(VAULT)
    Path("vault.yaml").write_text("world: {domains: [vault.py]}")
    write_records(Path("logs.jsonl"), map(log, ("own", "shared")))
    import_episodes(["logs.jsonl"], "runs/vault", outcome="ok", redact=False)
    assert "tok9f8e7d" not in Path("runs/vault/episodes.jsonl").read_text()
    (found,) = Run("vault.yaml").make_tasks().values()
    assert found["made"] == ["own"] and "wrong password" in found["left_out"][0]["detail"]
    calls = load_domains(["vault.py"])[0].tasks["own"].all_calls
    assert [call.arguments for call in calls] == [{"password": "hunter2x"}, {"access_token": "tok9f8e7d"}]
