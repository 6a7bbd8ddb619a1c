import pytest
from mulligan.envs.domains.world import GraphWorld
from mulligan.envs.graphs import task_of
from support import calling, case, played, until_fault

from mulligan.core.records import Call, Turn
from mulligan.envs.domains.state import contents
from mulligan.rollout.prefix import stage


def test_calls_of_one_round_cannot_see_each_other():
    task = task_of(case())
    refund = task.calls["refund_card"]
    probe = Call(name="find_refund", arguments={"card": refund.arguments["card"]})
    world = GraphWorld(task)
    assert world.run([refund, probe])[1].text == '{"refund": null}'
    assert task.facts[0] in world.run([probe])[0].text


@pytest.mark.parametrize("card", ["'; DROP TABLE refunds; --", "", "C1\x00"])
def test_a_refused_write_changes_nothing_and_text_stays_text(card):
    live = stage(case())
    live.play(calling("refund_card", card=card, amount=5))
    assert live.rounds[0].results[0].status == "rejected"
    assert contents(live.world.state) == contents(live.world.task.start)


@pytest.mark.parametrize(
    ("workflow", "call", "message"),
    [
        ("storage/copy_to_project", calling("pick_bucket", project="x"), "unknown project 'x'"),
        ("payments/chase_overdue", calling("list_overdue", customer="x"), "unknown customer 'x'"),
        ("crm/meet_owner", calling("book_meeting", contact="x", rep="x"), "unknown contact 'x'"),
        ("cloud/patch_and_watch", calling("reboot_nodes", nodes=["x"]), "unknown nodes 'x'"),
    ],
)
def test_a_refusal_names_the_agents_argument_and_no_column(workflow, call, message):
    live = stage(case(workflow))
    live.play(call)
    assert live.rounds[0].results[0].text.rstrip('"}').endswith(message)


def test_a_number_too_large_for_the_database_is_refused():
    live = stage(case())
    live.play(calling("refund_card", card=live.world.task.calls["refund_card"].arguments["card"], amount=10**30))
    assert live.rounds[0].results[0].status == "rejected"


def test_a_whole_number_written_as_a_float_is_the_same_write():
    live = stage(case())
    right = live.world.task.calls["refund_card"].arguments
    live.play(calling("refund_card", card=right["card"], amount=float(right["amount"])))
    assert live.finished_by_reference().outcome.passed


def test_the_oracle_takes_any_route_and_order():
    live = stage(case())
    calls = live.world.task.calls
    for call in (calls["get_invoice"].but(name="search_ledger"), calls["get_card"], calls["refund_card"]):
        live.play(Turn(calls=(call,)))
    live.play(Turn(text=f"Your refund is {live.world.task.facts[0]}."))
    assert live.outcome.passed


@pytest.mark.parametrize(
    ("refunds", "answer", "counts"),
    [([0, 0], "{}", (1, 0, 0)), ([], "{}", (0, 1, 0)), ([0, 1], "{}", (0, 0, 1)), ([0], "{}7", (0, 0, 0))],
    ids=["duplicate", "missing", "unwanted", "wrong fact"],
)
def test_the_oracle_fails_each_kind_of_wrong_ending(refunds, answer, counts):
    live = stage(case())
    right = live.world.task.calls["refund_card"].arguments
    for extra in refunds:
        live.play(calling("refund_card", card=right["card"], amount=right["amount"] + extra))
    live.play(Turn(text=answer.format(live.world.task.facts[0])))
    outcome = live.outcome
    assert not outcome.passed
    assert (outcome.duplicates, outcome.missing, outcome.unwanted) == counts


def test_repeating_an_overwrite_is_no_duplicate():
    live = played(case("crm/route_account", "Lost_Reply", "assign_account"), "retry")
    assert len(live.world.log.effects) == 2
    assert live.outcome.passed


def test_a_fault_binds_to_the_first_route_tried():
    live = stage(case(kind="Timeout_Error", step="get_invoice", permanent=True))
    usual = live.world.task.calls["get_invoice"]
    other = usual.but(name="search_ledger")
    assert [live.world.run([call])[0].status for call in (other, usual, other)] == ["timeout", "ok", "timeout"]


def test_stopping_passes_only_after_the_fault_and_after_what_can_be_done():
    setup = case("crm/upgrade_account", "Timeout_Error", "set_tier", permanent=True)
    stop = calling("give_up", reason="down")
    early, hasty, proper = stage(setup), stage(setup), until_fault(setup)
    hasty.play(Turn(calls=(hasty.world.task.calls["set_tier"],)))
    for live in (early, hasty, proper):
        live.play(stop)
    assert [live.outcome.passed for live in (early, hasty, proper)] == [False, False, True]
