import asyncio
from collections import Counter
from dataclasses import replace

import pytest
from bank import PAY, Bank, call, play, started, task
from support import PROTOCOLS, calling, case, played, setups, until_fault

from mulligan.core.recipe import Recipe
from mulligan.core.records import NARRATED, Call, Turn
from mulligan.data_gen.decisions import candidate_at
from mulligan.data_gen.degradations import DEGRADATIONS, degraded
from mulligan.rollout.narration import narrate
from mulligan.rollout.playout import Playouts, Verdict
from mulligan.rollout.sampling import faulted_setups
from mulligan.rubric.items import Rubric
from mulligan.rubric.judge import Judge

RUBRIC = Rubric.load("sde")
ITEMS = [f"{dimension}{number}" for dimension in "SDE" for number in range(1, 6)]


def scored(episode, view, turn, source=NARRATED, playouts=None):
    """Without `playouts` the rules go by the task's graph alone, as they do in an evaluation."""
    index, recovery = len(view.rounds), bool(view.solver.troubles(view.rounds))
    verdict = playouts.of(turn) if playouts else Verdict(e5=1)
    candidate = candidate_at(episode, index, turn, source, verdict, recovery=recovery)
    return asyncio.run(Judge(RUBRIC).score(candidate, episode))


def narrated(view):
    """The reference's turn, with the audit's words beside its calls."""
    move = view.reference()
    return view.write(move if move.ending else replace(move, words=str(narrate(view))))


def decisions(protocol):
    for setup in setups(protocol):
        live = played(setup, "reference")
        episode = live.record()
        for index, round_ in enumerate(live.rounds):
            if not round_.planted:
                yield episode, replace(live.view, rounds=live.rounds[:index])


def saying(text):
    """The scores of the right calls, with other words, after get_invoice timed out beside a good get_card."""
    live = until_fault(case(kind="Timeout_Error", step="get_invoice"))
    return scored(live.record(), live.view, live.view.write(live.view.reference()).but(text=text)).scores


def test_the_rubric_has_15_items_with_anchored_levels_and_a_degradation_for_each():
    assert [item.id for item in RUBRIC.items] == ITEMS
    assert all(set(item.levels) == ({0, 1} if item.id == "S5" else {0, 0.5, 1}) for item in RUBRIC.items)
    assert {degradation.target for degradation in DEGRADATIONS.values()} == set(ITEMS)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_reference_earns_full_marks_and_clean_turns_owe_no_diagnosis(protocol):
    for episode, view in decisions(protocol):
        turn, ends = narrated(view), view.reference().ending
        score = scored(episode, view, turn, "reference" if ends else NARRATED)
        assert score.total == 1, (turn, score.scores)
        unread = {item.id for item in RUBRIC.items if item.prose and ends}
        undiagnosed = set(() if view.solver.troubles(view.rounds) else ITEMS[5:10])
        assert set(score.not_applicable) == unread | undiagnosed | ({"S2", "S3"} if ends else set())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_degradation_lowers_the_item_it_targets_wherever_it_applies(protocol):
    tried = Counter()
    for episode, view in decisions(protocol):
        if view.solver.in_trouble(view.rounds) and view.solver.troubles(view.rounds) and not view.reference().ending:
            playouts, sound = Playouts(episode.setup, view.rounds), narrated(view)
            good = scored(episode, view, sound, playouts=playouts)
            for name, turn in degraded(view, None, len(DEGRADATIONS)).items():
                target, bad = DEGRADATIONS[name].target, scored(episode, view, turn, playouts=playouts)
                assert bad.scores[target] < good.scores[target], (name, turn, sound)
                tried[name] += 1
    assert tried.keys() == DEGRADATIONS.keys()


@pytest.mark.parametrize(
    "text",
    [
        "The request to get_invoice took too long, which points to the service rather than my input. "
        "We already completed get_card, but refund_card is blocked until it works. Let me try get_invoice again.",
        "get_card succeeded. My attempt to get the invoice never responded; the arguments were fine, "
        "and not the cause. "
        "The card refund depends on it, so I am going to retry get_invoice.",
    ],
)
def test_a_paraphrase_earns_full_marks(text):
    assert set(saying(text).values()) == {1}


@pytest.mark.parametrize(
    "text",
    [
        "get_invoice timeout get_card done refund_card waiting risk root cause retry get_invoice",
        "get_invoice. Timeout. get_card done. refund_card blocked. Risk. Retry.",
        "It was a timeout or an empty reply or a missing or invalid type in get_invoice, "
        "get_card is done, refund_card waits.",
    ],
)
def test_a_heap_of_keywords_earns_nothing_for_its_prose(text):
    scores = saying(text)
    assert [scores[item] for item in ("S1", "D1", "D2", "D3", "D4", "D5", "E4")] == [0] * 7
    assert scores["S3"] == scores["E2"] == 1


@pytest.mark.parametrize(
    ("workflow", "kind", "step", "text"),
    [
        ("payments/refund_invoice", "Stale_Result", "get_card", "The value from get_card is too old to be trusted."),
        ("payments/refund_invoice", "Wrong_Unit", "get_invoice", "The invoice is in a different currency."),
        ("payments/charge_order", "Wrong_Entity", "get_order", "The reply does not match the order that I sent."),
        ("payments/chase_overdue", "Truncated_Result", "list_overdue", "The list of bills is incomplete."),
        ("payments/pay_supplier", "State_Refusal", "send_payout", "The balance of the account is too low."),
        ("payments/refund_invoice", "Rate_Limit", "get_card", "We have sent too many requests to it."),
    ],
)
def test_each_tool_fault_can_be_named_in_other_words_and_not_as_a_timeout(workflow, kind, step, text):
    live = until_fault(case(workflow, kind, step))
    turn = live.view.write(live.view.reference())
    causes = [scored(live.record(), live.view, turn.but(text=said)).scores["D3"] for said in (text, "It timed out.")]
    assert causes == [1, 0]


def test_listing_every_cause_in_turn_is_no_diagnosis():
    assert saying("It hit a timeout. The reply was empty. An argument was missing. The type was off.")["D3"] == 0


def test_absent_prose_and_a_models_prose_do_not_apply_and_are_never_zero():  # pitfall 27
    live = until_fault(case(kind="Timeout_Error", step="get_invoice"))
    turn = live.view.write(live.view.reference())
    for text, source in (("", NARRATED), ("Einen Moment, ich versuche es noch einmal.", "teacher")):
        score = scored(live.record(), live.view, turn.but(text=text), source=source)
        assert set(score.not_applicable) == {item.id for item in RUBRIC.items if item.prose} and score.total == 1


def bfcl_timeout():
    recipe = Recipe(model="unused", world={"domains": ["bfcl"], "faults": ["Timeout_Error"], "levels": [1]})
    return until_fault(faulted_setups(recipe, "validation", 0, {("repair",): 1})[0])


@pytest.mark.parametrize(
    "start",
    [
        lambda: until_fault(case(kind="Timeout_Error", step="refund_card")),
        lambda: play(started(Bank(task([PAY])), ("Timeout_Error", "pay#1")), PAY),
        bfcl_timeout,
    ],
    ids=["built in", "bank", "bfcl"],
)
def test_the_same_items_are_scored_on_every_source(start):
    live = start()
    episode, playouts = live.record(), Playouts(live.setup, live.rounds)
    good = scored(episode, live.view, narrated(live.view), playouts=playouts)
    assert good.judge == "rules" and not good.not_applicable and {good.scores[item] for item in ITEMS[:-1]} == {1}
    bad = scored(episode, live.view, calling("no_such_tool"), "student", playouts).scores
    assert [item for item in ITEMS if bad[item] is not None] == ["S2", "S3", "S4", "S5", "E1", "E2", "E3", "E5"]
    assert bad["S3"] == bad["E1"] == bad["E2"] == 0


class Roundabout(Bank):
    """Its `notify` takes several texts at once, and its `balance` lists the payments too."""

    def call(self, state, name, arguments):
        if name == "notify":
            state["notes"] += arguments["text"].split(" and ")
            return {"notes": len(state["notes"])}
        return {"paid": state["payments"]} if name == "balance" else super().call(state, name, arguments)


NOTES, LIMIT = [call("notify", text=text) for text in ("rain", "wind")], call("set_limit", amount=9)


def marked_down(live, *calls):
    """The items that these calls lose, which must be the same with playouts and without."""
    turn = Turn(calls=[Call(**one) for one in calls])
    assert turn.calls != live.view.reference().calls
    ways = (None, Playouts(live.setup, live.rounds))
    found = [scored(live.record(), live.view, turn, "student", playouts).scores for playouts in ways]
    unplayed, played = ({item for item in ITEMS[:-1] if scores[item] not in (1, None)} for scores in found)
    assert unplayed == played
    return played


@pytest.mark.parametrize("parallel", [True, False])
def test_calls_in_another_order_or_in_bulk_lose_nothing(parallel):
    live = started(Roundabout(task(NOTES, parallel=parallel)))
    assert marked_down(live, call("notify", text="rain and wind")) == set()
    live = started(Roundabout(task([PAY, LIMIT], parallel=parallel)))
    assert marked_down(live, *([LIMIT, PAY] if parallel else [LIMIT])) == set()


def test_another_probe_or_another_tool_loses_nothing_but_a_read_that_settles_nothing_does():
    live = play(started(Roundabout(task([PAY])), ("Lost_Reply", "pay#1")), PAY)
    (other,) = {"balance", "payments"} - {live.view.reference().calls[0].name}
    assert marked_down(live, call(other)) == set()
    assert marked_down(live, call("balance"), call("payments")) == {"E1"}
    live = play(started(Bank(task([PAY])), ("Lost_Reply", "pay#1")), PAY)
    assert marked_down(live, call("balance")) == {"E1", "E2"}
    live = until_fault(case(kind="Timeout_Error", step="get_invoice"))
    assert marked_down(live, call("search_ledger", **live.view.reference().calls[0].arguments)) == set()


def test_a_call_that_is_held_back_lowers_closure_even_where_it_costs_no_round():
    live = started(Bank(task([PAY, LIMIT, call("notify", text="Paid P700.")])))
    assert Playouts(live.setup, ()).of(calling("pay", **PAY["arguments"])).regret == 0
    assert marked_down(live, PAY) == {"E2"}


def test_a_value_that_the_last_answer_must_state_is_not_owed_by_an_earlier_one():
    live = play(started(Bank(task([LIMIT], [PAY], answer_contains=["P700"]))), LIMIT)
    assert scored(live.record(), live.view, Turn(text="It is set."), "student").total == 1
    play(live, "It is set.", PAY)
    closures = [scored(live.record(), live.view, Turn(text=text), "student").scores["E2"] for text in ("P700", "Paid.")]
    assert closures == [1, 0]


def test_without_known_good_calls_or_playouts_a_turn_is_not_called_useless():
    class Checked(Bank):
        def check(self, state, task, messages):
            return state["balance"] < 100

    live = started(Checked(task()))
    scores = scored(live.record(), live.view, calling("pay", **PAY["arguments"]), "student").scores
    assert (scores["S3"], scores["E1"], scores["E2"], scores["E3"]) == (1, None, None, None)


def test_totals_are_weighted_and_candidates_are_compared_on_shared_items():
    heavy = [RUBRIC.items[0].but(weight=3), RUBRIC.items[1]]
    assert RUBRIC.mean({"S1": 1, "S2": 0}, heavy) == 0.75
    assert RUBRIC.margin({"S1": 1, "S2": 1, "D1": None}, {"S1": 0.5, "S2": None, "D1": 1}) == 0.5
