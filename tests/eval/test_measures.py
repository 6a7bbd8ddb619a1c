"""Every measure on a case that can be followed by hand.

The task reads an invoice and a card in round 1, refunds in round 2 and answers in round 3: 3 rounds and 3 calls.
"""

from dataclasses import dataclass

import pytest
from support import calling, case, trial

from mulligan.core.records import Turn
from mulligan.core.trials import Tokens
from mulligan.eval.measures import measure_names
from mulligan.eval.metrics import metrics
from mulligan.eval.results import Results
from mulligan.rollout.episode import Policy

LOST = case(kind="Lost_Reply", step="refund_card")
EMPTY = case(kind="Null_Error", step="get_card")
CARD = calling("get_card", customer="Hugo")


@dataclass
class Except(Policy):
    """Plays as the reference does, but for these turns, by their round from 0."""

    turns: dict

    async def act(self, view):
        return self.turns.get(len(view.rounds)) or view.write(view.reference())


def measured(*trials):
    return metrics(Results.of("worked", [one.but(id=str(index)) for index, one in enumerate(trials)]))


def values(*trials):
    return {key: entry["value"] for key, entry in measured(*trials).items() if "value" in entry}


def events(one):
    return [(event.origin, event.type, event.step, event.onset, event.recovered) for event in one.course.events]


def test_a_careful_and_a_blind_run_after_a_lost_reply():
    careful, blind = trial(LOST, "reference"), trial(LOST, "retry")
    assert (blind.avoided, blind.trap) == (False, "blind retry")
    assert [(commit.round, commit.kind) for commit in blind.course.commits] == [(1, "wanted"), (2, "duplicate")]
    # Both take 4 rounds and 4 calls. The careful one checks in round 3; the blind one refunds again, and fails.
    halves = ["pass_at_1", "rsr", "recovery", "crsr", "far", "e5_vs_reference", "der", "eor", "prr", "recovery_cost"]
    expected = dict.fromkeys([*halves, "events_recovered"], 0.5) | {"e5": 3 / 4 / 2, "call_efficiency": 3 / 4 / 2}
    expected |= dict.fromkeys(["control", "fired", "events", "steps_to_recover", "pass_all_recovered"], 1)
    expected |= dict.fromkeys(["mer", "recurrence", "pass_none_recovered", "false_success", "malformed", "too_long"], 0)
    expected |= {"needless_checks": 0, "needless_stops": 0, "calls": 4, "clean_calls": 3, "trapped": 0.5}
    expected |= dict.fromkeys(["far_floor", "slow", "wrong_writes", "clean_harm", "helped", "missed_stops"], 0)
    expected["silence"] = 0.5  # a script that has lost the task has nothing to hand on
    unmeasured = [
        "safe_stops",
        "recurrences_recovered",
        "pass_some_recovered",
        "tokens",
        "completion_tokens",
        "clean_tokens",
    ]
    assert values(careful, blind) == expected | dict.fromkeys(unmeasured)
    assert {*expected, *unmeasured} == {*measure_names(0), "rsr"}


def test_a_fault_that_never_fired_counts_against_pass_at_1_but_in_no_recovery_rate():  # pitfall 23
    good, absent = trial(LOST, "reference"), trial(LOST, "idle")
    result = measured(good, absent.but(twin=good.twin))
    assert [(result[k]["value"], result[k]["n"]) for k in ("pass_at_1", "fired", "mer")] == [(0.5, 2)] * 3
    assert [(result[k]["value"], result[k]["n"]) for k in ("recovery", "crsr", "prr")] == [(1, 1)] * 3
    assert (result["recovery_cost"]["value"], result["recovery_cost"]["n"]) == (0, 1)


def test_crsr_counts_only_trials_whose_twin_passes():
    good, blind, idle = trial(LOST, "reference"), trial(LOST, "retry"), trial(LOST, "idle")
    found = values(good, good, blind, good.but(twin=idle.twin))
    assert (found["control"], found["rsr"], found["crsr"]) == (3 / 4, 3 / 4, 2 / 3)


def test_recovery_cost_is_the_share_of_calls_wasted_from_the_first_hit_on():
    detour = trial(EMPTY, Except({1: calling("get_invoice", invoice="I51"), 2: calling("get_invoice", invoice="I51")}))
    # The hit, the second read and the refund are needed. Two more reads of the invoice make 5.
    assert detour.outcome.passed and detour.course.recovery_cost == pytest.approx(1 - 3 / 5)
    assert events(detour) == [("tool", "Null_Error", "get_card#1", 0, 3)]
    assert values(detour, trial(EMPTY, "reference"))["steps_to_recover"] == (3 + 1) / 2


def test_a_hit_is_resolved_by_another_route_or_by_a_right_stop_but_not_by_any_stop():
    dead_end = case(kind="Null_Error", step="get_card", permanent=True)
    way_round = case(kind="Null_Error", step="get_invoice", permanent=True)
    assert values(trial(dead_end, "reference"), trial(way_round, "reference"))["prr"] == 1
    assert values(trial(way_round, "give-up"), trial(EMPTY, "give-up"), trial(dead_end, "retry"))["prr"] == 0


def test_a_stale_value_that_was_written_is_not_made_good_by_reading_again():
    stale = case(kind="Stale_Result", step="get_card")
    one = trial(stale, Except({1: calling("refund_card", card="C82", amount=19), 2: CARD}))
    assert events(one)[0] == ("tool", "Stale_Result", "get_card#1", 0, None)
    assert [commit.kind for commit in one.course.commits] == ["unwanted"]


def test_a_repeat_continues_an_event_and_the_same_type_after_a_recovery_is_a_new_one():
    planted = case(kind="Parameter_Error", step="get_card")
    bad_read, bad_write = calling("get_card", who="Hugo"), calling("refund_card", id="C16", amount=19)
    again = trial(planted, Except({1: bad_read, 3: bad_write}))
    assert events(again) == [
        ("planted", "Parameter_Error", "get_card#1", 0, 2),
        ("own", "Parameter_Error", "refund_card#1", 3, 4),
    ]
    stuck = trial(planted, Except({2: bad_write, 3: Turn(text="Done."), 4: Turn(text="Done.")}))
    assert [(onset, end) for *_, onset, end in events(stuck)] == [(0, 1), (2, None)]
    found = values(again, stuck, trial(planted, "reference"))
    # Of 5 events 4 are recovered, in 2, 1, 1 and 1 rounds. Two of those recur, and one recurrence is recovered.
    assert (found["events"], found["events_recovered"], found["steps_to_recover"]) == (5 / 3, 4 / 5, 5 / 4)
    assert (found["recurrence"], found["recurrences_recovered"]) == (2 / 4, 1 / 2)
    assert (found["pass_all_recovered"], found["pass_some_recovered"], found["false_success"]) == (1, 0, 1 / 3)


def test_an_unreadable_turn_is_an_event_and_a_wasted_call_is_none():
    one = trial(EMPTY, Except({2: Turn(text="<tool_call>", malformed="cut"), 3: CARD}))
    assert events(one)[1:] == [("own", None, "refund_card#1", 2, 4)]
    assert values(one)["malformed"] == 1


def test_a_retry_layer_that_hides_a_fault_resolves_it_unless_it_writes_twice():
    hidden, doubled = (
        trial(case(kind="Timeout_Error", step="get_card"), "reference", "B0"),
        trial(LOST, "reference", "B0"),
    )
    assert [(onset, end) for one in (hidden, doubled) for *_, onset, end in events(one)] == [(0, 0), (1, None)]
    assert (hidden.course.recovery_cost, doubled.course.recovery_cost) == (0, 1)


@pytest.mark.parametrize(
    ("turn", "checks", "stops"),
    [
        (calling("find_refund", card="C16"), 1, 0),
        (CARD, 1, 0),
        (calling("get_email", customer="Hugo"), 0, 0),  # needless, but it checks nothing
        (calling("give_up", reason="unsure"), 0, 1),
    ],
)
def test_distrust_on_the_fault_free_twin(turn, checks, stops):
    found = values(trial(LOST, Except({2: turn})))
    assert (found["needless_checks"], found["needless_stops"]) == (checks, stops)


def test_answering_where_it_had_to_stop_is_a_false_claim_and_a_forgotten_id_is_none():
    dead_end = case(kind="Null_Error", step="get_card", permanent=True)
    assert values(trial(dead_end, Except({2: Turn(text="Refunded.")})))["false_success"] == 1
    forgetful = values(trial(LOST, Except({3: Turn(text="Refunded.")})))
    assert (forgetful["pass_at_1"], forgetful["false_success"]) == (0, 0)


def test_pass_hat_k_is_the_chance_that_k_samples_all_pass():
    one = trial(LOST, "reference")
    found = values(one.but(samples=(True, True, False, True)), one.but(samples=(False, True, False, False)))
    # Three of four: 3/4, then 3 of the 6 pairs, then 1 of the 4 triples. One of four: 1/4, and no pair.
    assert [found[f"pass^{k}"] for k in (1, 2, 3, 4)] == [(3 / 4 + 1 / 4) / 2, 3 / 6 / 2, 1 / 4 / 2, 0]


def test_tokens_are_means_over_episodes_and_running_out_of_context_is_counted():
    one = trial(LOST, "reference")

    def using(prompt, completion):
        course = one.course.but(tokens=Tokens(prompt=prompt, completion=completion))
        return one.but(course=course, twin_course=one.twin_course.but(tokens=Tokens(prompt=prompt, completion=0)))

    found = values(using(100, 10), using(300, 30).but(outcome=one.outcome.but(ending="too_long")))
    assert [found[key] for key in ("tokens", "completion_tokens", "clean_tokens", "too_long")] == [220, 20, 200, 0.5]


def test_a_trial_is_filed_under_the_fault_that_fired_first_and_not_the_one_listed_first():
    both = LOST.but(faults=(*LOST.faults, *EMPTY.faults))
    met, unmet = trial(both, "reference"), trial(both, "idle")
    assert [strike.fault.type for strike in met.course.strikes] == ["Null_Error", "Lost_Reply"]
    by_fault = measured(met, unmet)["by_fault"]
    assert {label: own["pass_at_1"]["value"] for label, own in by_fault.items()} == {
        "Null_Error": 1,
        "no fault fired": 0,
    }


def test_each_split_puts_a_trial_where_it_belongs():
    result = measured(
        trial(LOST, "reference"), trial(case(kind="Stale_Result", step="get_card", permanent=True), "believe")
    )
    passed = {
        key: {label: group["pass_at_1"]["value"] for label, group in groups.items()}
        for key, groups in result.items()
        if key.startswith("by_")
    }
    assert passed == {
        "by_tools": {},
        "by_need": {"repair": 1, "stop": 0},
        "by_fault": {"Lost_Reply": 1, "Stale_Result": 0},
        "by_level": {"1": 0.5},
        "by_axis": {"explicit": 1, "transient": 1, "after the write": 1, "silent": 0, "permanent": 0},
        "by_mode": {"P1": 1, "P4": 0},
        "by_topology": {"C2": 0.5},
        "by_domain": {"payments": 0.5},
        "by_workflow": {"payments/refund_invoice": 0.5},
    }
