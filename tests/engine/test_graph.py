"""What execution finds out about a task: its edges and waves, the reads that it lacks, and its other routes."""

import pytest
from bank import PAY, Bank, call, loaded, play, started, task
from depot import BOOK, CHARGE, FIND, LABEL, LIST, NOTE, TARIFF, VAN, Depot, job
from support import names_called

from mulligan import MulliganError
from mulligan.data_gen.voice import scripted_turn
from mulligan.rollout.checking import Check
from mulligan.rollout.policies import SCRIPTED

EVERYTHING = (FIND, LIST, LABEL, TARIFF, CHARGE)


def waves(environment, *faults):
    live = started(environment, *faults).finished_by_reference()
    assert live.outcome.passed
    return names_called(live)


def checked(environment):
    return Check(loaded(environment), 1, 0).run(lambda: None)


def test_a_call_waits_for_the_reply_that_first_shows_its_argument_and_the_rest_run_in_parallel():
    expected = [["find_customer", "get_tariff"], ["list_parcels", "charge"], ["label"], []]
    assert waves(Depot(job(*EVERYTHING))) == expected
    assert started(Depot(job(*EVERYTHING))).world.min_rounds == 4


def test_a_value_that_the_user_has_said_makes_no_edge():
    assert waves(Depot(job(LIST, LABEL, NOTE, user="I am C71."))) == [["list_parcels", "send_note"], ["label"], []]


def test_calls_whose_order_changes_a_reply_or_the_state_stay_in_order():
    assert waves(Bank(task([PAY, call("balance")]))) == [["pay"], ["balance"], []]
    low, high = call("set_limit", amount=1), call("set_limit", amount=2)
    assert waves(Bank(task([low, high, PAY]))) == [["set_limit", "pay"], ["set_limit"], []]


def test_a_read_that_feeds_nothing_may_be_the_condition_of_a_write():
    assert waves(Depot(job(call("opening_hours"), NOTE, user="I am C71."))) == [["opening_hours"], ["send_note"], []]


@pytest.mark.parametrize("where", ["task", "environment"])
def test_where_the_policy_allows_one_call_a_turn_a_round_is_a_call(where):
    environment = Depot(job(*EVERYTHING, parallel=False if where == "task" else None))
    environment.parallel = where == "task"
    assert waves(environment) == [[one["name"]] for one in EVERYTHING] + [[]]
    assert started(environment).world.min_rounds == 6


def test_the_reads_that_reveal_a_writes_ids_are_found_and_no_others():
    assert waves(Depot(job(LABEL))) == [["find_customer"], ["list_parcels"], ["label"], []]
    assert checked(Depot(job(LABEL)))["no_scripted_target"] == {}


def test_an_id_that_no_read_reveals_is_evaluated_but_gives_no_scripted_target():
    environment = Depot(job(LABEL, user="Label my parcels."))
    assert waves(environment) == [["label"], []]
    assert scripted_turn(SCRIPTED["reference"], started(environment).view) is None
    assert list(checked(environment)["no_scripted_target"].values()) == ['nothing shows the parcels="P13" of label#1']


def test_a_known_good_call_may_return_an_error_and_an_agent_need_not_make_it():
    environment = Depot(job(call("find_customer", name="Adda"), FIND, NOTE, user="I am Adda, or Ada."))
    assert waves(environment) == [["find_customer"], ["find_customer"], ["send_note"], []]
    assert play(started(environment), FIND, NOTE, "Sent.").outcome.passed
    assert started(environment).finished_by_reference().record().mistakes == ()
    report = checked(environment)
    assert len(report["known_errors"]) == 1 and not report["left_out"]


def test_another_route_is_the_way_on_past_a_lasting_fault_and_meets_a_fault_that_waits_at_its_step():
    other = call("search_directory", name="Ada")
    environment = Depot(job(FIND, NOTE, alternatives=[[other, NOTE]]))
    assert started(environment).world.solver.graph.topology == "C2"
    denied = ("Permission_Denied", "find_customer#1", True)
    assert waves(environment, denied) == [["find_customer"], ["search_directory"], ["send_note"], []]
    live = play(started(environment, ("Timeout_Error", "find_customer#1")), other)
    assert live.rounds[0].results[0].status == "timeout"


def test_the_answer_must_state_the_values_that_the_task_names():
    environment = Depot(job(TARIFF, answer_contains=[45, "USD"]))
    assert play(started(environment), TARIFF, "It costs 45.00 usd.").outcome.passed
    assert not play(started(environment), TARIFF, "It costs 450 usd.").outcome.passed
    assert waves(environment) == [["get_tariff"], []]


def test_changed_spares_the_comparison_and_is_held_to_the_snapshot():
    class Honest(Depot):
        def changed(self, state):
            return ["bookings", ("vans", "V21")]

    assert waves(Honest(job(VAN, BOOK))) == [["free_van"], ["book_van"], []]
    (why,) = checked(Honest(job(VAN, BOOK, NOTE, user="I am C71 in north.")))["left_out"].values()
    assert "notes" in why and "`changed` does not list" in why


@pytest.mark.parametrize(
    ("hints", "message"),
    [({"bok_van": {"once": True}}, "the tool bok_van, which no task offers"), ({"label": {"kee": "x"}}, "kee")],
)
def test_a_mistyped_hint_is_refused(hints, message):
    with pytest.raises(MulliganError, match=message):
        started(Depot(job(LABEL), hints=hints))


def test_an_agent_that_loops_costs_no_more_resets_than_one_that_stops_soon():
    def resets(rounds):
        environment = Depot(job(FIND, NOTE))
        live = play(started(environment, ("Lost_Reply", "send_note#1")), FIND, NOTE)
        for _ in range(rounds):
            play(live, FIND, call("opening_hours")).view.reference()
        return environment.resets

    assert resets(100) == resets(10)
