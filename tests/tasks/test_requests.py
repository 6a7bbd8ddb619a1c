"""`mulligan tasks` on requests that a served model plays, and the task file that it writes."""

import re
from pathlib import Path

import pytest
import shop
from requested import CUSTOMERS, ENVIRONMENT, PAGE, RECIPE, REQUESTS, calling, clerk, write_project
from support import cli, lines, repeats, scripted_server

from mulligan import MulliganError, Run, check_domains
from mulligan.core.files import parse_yaml

REFUND, CANCEL, RECEIPT, CREDIT, _, BOTH, CARD = REQUESTS[::3]
GUS = CUSTOMERS[0]
FILE = Path("shop.tasks.yaml")
FEW = ["world={domains: [shop.py], faults: [Lost_Reply], levels: [1]}", "eval={trials: 4, stop_trials: 0}"]


def with_check(body):
    return [("    defaults=", f"    check=lambda task, messages: {body},\n    defaults=")]


def filed():
    return {task["user"]: task for task in parse_yaml(FILE.read_text(), FILE)["tasks"]}


def names(calls):
    return [call["name"] for call in calls]


def steady(body):
    return clerk(body, careless=lambda body: False)


def request_in(body):
    return body["messages"][0]["content"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made(reply, requests, *overrides, plays=4, changes=()):
    with scripted_server(reply) as (url, _):
        write_project(Path(), url, requests, changes=changes)
        return Run("shop.yaml", overrides=overrides).make_tasks(plays=plays)["shop"]


@pytest.mark.slow
def test_the_pages_commands_lead_from_an_mcp_server_and_twenty_requests_to_an_evaluation():
    assert len((ENVIRONMENT + RECIPE).splitlines()) <= 30 and len(REQUESTS) == 20
    with scripted_server(clerk) as (url, _):
        write_project(Path(), url, mcp=True)
        for command in re.search(r"```\n(mulligan tasks.*?)```", PAGE, re.DOTALL)[1].splitlines():
            words = command.partition("#")[0].split()[1:]
            result = cli(*words, *FEW * (words[0] == "eval"))
            assert result.exit_code == 0, result.stderr
    assert len(filed()) == 20 and "20 sound tasks" in result.stderr
    assert re.search(r"```text\n(tasks:.*?)```", PAGE, re.DOTALL)[1].split("\n    note")[0] in FILE.read_text()


def test_detours_are_cut_and_a_proposed_goal_is_no_trial_until_it_is_accepted():
    found = made(clerk, [REFUND, BOTH, CARD])
    assert len(found["made"]) == 3 and found["unconfirmed"] == found["made"] and not found["left_out"]
    assert {user: sorted(names(task["calls"])) for user, task in filed().items()} == {
        REFUND: ["find_customer", "get_card", "get_order", "refund_order"],
        BOTH: ["add_credit", "cancel_order", "find_customer", "get_order"],
        CARD: ["find_customer", "get_card"],
    }
    assert 'customers[0].status becomes "cancelled"' in filed()[BOTH]["note"]
    assert found["without_writes"] == {found["made"][2]: CARD}
    run = Run("shop.yaml", overrides=FEW)
    with pytest.raises(MulliganError, match="no validation task has a confirmed goal"):
        run.evaluate(["reference"])
    for accepted in (found["made"][:1], found["made"][:2]):  # an evaluation is done again for a newly accepted task
        assert run.accept_tasks(accepted) == accepted[-1:]
        assert run.evaluate(["reference"])["reference"]["pass_at_1"]["value"] == 1
        assert {one["setup"]["task"]["id"] for one in lines(run.path / "eval/reference/trials.jsonl")} == {*accepted}
    FILE.write_text(FILE.read_text().replace("confirmed: true", "confirmed: false", 1))
    stale = cli("compare", "runs/shop:reference", "runs/shop:reference", "--gate")
    assert stale.exit_code == 1 and "before a change to the task file shop.tasks.yaml" in stale.stderr
    assert "unconfirmed" in check_domains(["shop.py"])["shop"]["left_out"][f"shop/{found['made'][2]}"]
    assert "the nearest is" in cli("tasks", "shop.yaml", "--accept", "refund").stderr


def test_each_request_without_a_task_is_named_with_its_reason():
    def reply(body):
        if request_in(body) == CANCEL:
            return calling("get_order", customer=GUS["customer"])
        if request_in(body) == CREDIT and len(body["messages"]) == 1:
            return calling("add_credit", customer=GUS["customer"], amount=1 + body["seed"] % 1000)
        return 500 if request_in(body) == RECEIPT else steady(body)

    with scripted_server(reply) as (url, _):
        write_project(Path(), url, [REFUND, CANCEL, CREDIT, RECEIPT])
        result = cli("tasks", "shop.yaml", "agent.max_rounds=6", "runtime.retries=0")
    assert result.exit_code == 0 and "shop: made 1 task, and left out 3." in result.stdout
    assert "Tasks by split: 0 train, 1 validation, 0 test." in result.stdout
    assert "`mulligan tasks shop.yaml agent.max_rounds=6 runtime.retries=0 --accept all`" in result.stdout
    for told in (
        r"No play came to an end.\n  cancel-\S+ It had not finished after 6 rounds",
        r'different states.*\n  give-\S+ At most 1 of 4 agree. In one, credits gets \{"amount": \d+.* In another',
        r"A server did not answer.*\n  send-",
    ):
        assert re.search(told, result.stdout)
    assert sum(len(one["left_out"]) for one in lines(Path("runs/shop/found-tasks/shop.jsonl"))) == 3


def test_plays_that_give_up_after_an_error_propose_no_goal_and_a_refusal_is_shown_with_its_request():
    def reply(body):
        if len(body["messages"]) == 1:
            return steady(body)
        if request_in(body) == CANCEL and len(body["messages"]) == 3:
            return calling("get_order", customer="C0")
        return {"content": "I am sorry, I could not do that."}

    with scripted_server(reply) as (url, _):
        write_project(Path(), url, [CANCEL, REFUND])
        said = cli("tasks", "shop.yaml").stdout
    assert re.search(r"gave up after an error.*\n  cancel-\S+ 4 of 4 did. In one, get_order.*unknown customer C0", said)
    assert re.search(rf"These change nothing.*\n  refund-\S+ {REFUND}", said) and [*filed()] == [REFUND]


def test_a_rerun_only_adds_and_keeps_edits_comments_and_deletions():
    with scripted_server(steady) as (url, seen):
        write_project(Path(), url, [REFUND, CANCEL, CREDIT])
        Run("shop.yaml").make_tasks()
        text = FILE.read_text().replace("amount: 15}}", "amount: 16}}  # as agreed")
        edited = re.sub(r"  - id: cancel-.*?(?=  - id: )", "", text, flags=re.DOTALL)
        FILE.write_text(edited)
        seen.clear()
        again = Run("shop.yaml", "another-folder").make_tasks()["shop"]
        assert FILE.read_text() == edited and not seen and "You have deleted it" in again["left_out"][0]["reason"]
        write_project(Path(), url, [CARD, REFUND, CANCEL, CREDIT])
        assert len(Run("shop.yaml").make_tasks()["shop"]["made"]) == 1
        assert {*map(request_in, seen)} == {CARD} and FILE.read_text().startswith(edited.partition("\nmade:")[0])
        assert len(Run("shop.yaml").accept_tasks("all")) == 3
    assert [*filed()] == [REFUND, CREDIT, CARD] and "amount: 16}}  # as agreed" in FILE.read_text()


def test_the_cap_stops_it_and_it_resumes_without_paying_twice():
    with scripted_server(steady) as (url, seen):
        write_project(Path(), url, [REFUND, CANCEL])
        model = f"model={{name: m, url: '{url}', price: {{input: 1000, output: 0}}}}"
        stopped = cli("tasks", "shop.yaml", model, "runtime.max_cost=8")
        assert stopped.exit_code == 1 and "stopped at runtime.max_cost=8" in stopped.stderr and not FILE.exists()
        assert 0 < float(re.search(r"with ([\d.]+) spent", stopped.stderr)[1]) <= 8
        assert cli("tasks", "shop.yaml", model, "runtime.max_cost=100").exit_code == 0
    assert len(filed()) == 2 and not repeats(seen)


def test_with_a_check_one_passing_play_will_do_and_a_write_that_it_does_not_need_is_cut():
    first = []

    def reply(body):
        """Only the first play does the job, and it sends a receipt that nobody asked for."""
        if len(body["messages"]) == 1 and not first:
            first.append(body)
            return calling("send_receipt", order=GUS["order"])
        return steady(body) if "receipt" in str(body["messages"]) else {"content": "I would rather not."}

    changes = with_check('len(shop.call("dump")["refunds"]) == 1')
    found = made(reply, [REFUND, CANCEL], "runtime.concurrency=1", changes=changes)
    (task,) = filed().values()
    assert names(task["calls"]) == ["find_customer", "get_order", "get_card", "refund_order"]
    assert "1 of 4 plays passed" in task["note"] and "The check passes without send_receipt" in task["note"]
    assert not found["unconfirmed"] and [one["reason"] for one in found["left_out"]] == ["No play passed the check"]


def test_a_check_that_reads_the_messages_keeps_the_call_that_it_looks_for():
    def reply(body):
        return calling("find_refund", order=GUS["order"]) if len(body["messages"]) == 1 else steady(body)

    looked = 'any(one.get("name") == "find_refund" for one in messages)'
    made(reply, [CANCEL], changes=with_check(f'{looked} and "cancelled" in str(shop.call("dump"))'), plays=1)
    assert "find_refund" in names(filed()[CANCEL]["calls"])


def test_a_check_that_doing_nothing_passes_costs_no_request():
    found = made(lambda body: pytest.fail("it was asked"), [REFUND], changes=with_check("True"))
    assert found["left_out"][0]["detail"] == "Doing nothing passes it." and not FILE.exists()


def test_an_agent_that_asks_first_is_told_to_go_ahead_but_not_after_it_has_written():
    def reply(body):
        turn = steady(body)
        if "cancel_order" in str(turn) and "Go ahead." not in str(body["messages"]):
            return {"content": "Shall I cancel it?"}
        if "Shall I send" in str(body["messages"]):
            return calling("send_receipt", order=GUS["order"])
        return turn if turn["content"] is None else {"content": "That is done. Shall I send the receipt too?"}

    made(reply, [CANCEL, CREDIT], plays=2)
    assert [names(task["calls"])[-1] for task in filed().values()] == ["cancel_order", "add_credit"]
    assert "Shall I cancel it?\nThe user replied: Go ahead." in filed()[CANCEL]["note"]


def test_a_simulated_user_answers_each_question_that_follows_a_write():
    def reply(body):
        if body["model"] == "user":
            return {"content": "[END]" if "Anything else?" in str(body["messages"]) else "Yes, please."}
        turn, asked = steady(body), "Yes, please." in str(body["messages"])
        if "add_credit" in str(turn) and not asked:
            return {"content": "It is cancelled. May I add the credit?"}
        return turn if turn["content"] is None else {"content": "Anything else?"}

    with scripted_server(reply) as (url, _):
        write_project(Path(), url, [BOTH])
        Run("shop.yaml", overrides=[f"world.user=user@{url}"]).make_tasks(plays=2)
    assert names(filed()[BOTH]["calls"])[-2:] == ["cancel_order", "add_credit"]


def test_the_requests_of_an_environment_get_the_calls_that_its_author_would_write_and_wait_to_be_trained_on():
    recipe = shop.write_shop(Path(), ("calls=[look, act], ", 'split="train", '), ("range(10, 50)", "range(10, 11)"))
    run = Run(recipe, overrides=["model=null", "generate.voice=none"])
    with scripted_server(shop.careful) as (url, _):
        run.make_tasks(f"careful@{url}", plays=2)
    (task,) = parse_yaml(FILE.read_text(), FILE)["tasks"]
    assert task["calls"] == [
        [{"name": "list_orders", "arguments": {"customer": "C10"}}],
        [{"name": "refund", "arguments": {"order": order}} for order in ("O103", "O101")],
    ]
    with pytest.raises(MulliganError, match="no train task has a confirmed goal"):
        run.generate()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--plays", "1"], "give --plays 2 or more"),
        (["--plays", "0"], "must be at least 1"),
        (["--policy", "reference"], "name a model or an agent"),
        (["--policy", "m@batch"], "cannot be played through a batch"),
        (["--accept", "all"], "there is no task to accept"),
        (["--accept", "all", "--plays", "2"], "do not go together"),
        (["world.domains=[crm]"], "name its .py file in world.domains"),
    ],
)
def test_a_slip_gives_one_line(arguments, cause):
    with scripted_server(steady) as (url, _):
        write_project(Path(), url, [REFUND])
        result = cli("tasks", "shop.yaml", *arguments)
    assert result.exit_code == 1 and result.stderr.count("\n") == 1 and cause in result.stderr
