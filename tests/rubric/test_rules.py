import asyncio
from collections import Counter

import pytest
from mulligan.envs.domains.diagnosis import diagnose
from support import PROTOCOLS, case, played, setups, until_fault

from mulligan.core.records import Candidate
from mulligan.data_gen.degradations import DEGRADATIONS, degraded
from mulligan.rollout.episode import View
from mulligan.rollout.playout import Playouts
from mulligan.rubric.items import Rubric
from mulligan.rubric.judge import Judge

RUBRIC = Rubric.load("sde")
ITEMS = [f"{dimension}{number}" for dimension in "SDE" for number in range(1, 6)]


def scored(episode, view, turn, e5=1.0, source="reference"):
    place = {"id": "c", "episode": episode.id, "round": len(view.rounds), "decision": "d", "source": source}
    recovery = bool(diagnose(view.brief, view.rounds))
    candidate = Candidate(turn=turn, recovery=recovery, executed=True, veto=None, regret=0, e5=e5, **place)
    return asyncio.run(Judge(RUBRIC).score(candidate, episode))


def decisions(protocol):
    for setup in setups(protocol):
        live = played(setup, "reference")
        episode = live.record()
        for index, round_ in enumerate(live.rounds):
            if not round_.planted:
                yield episode, View(protocol, live.view.solver, live.rounds[:index]), round_.turn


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
    for episode, view, turn in decisions(protocol):
        score = scored(episode, view, turn)
        assert score.total == 1, (turn.text, score.scores)
        unread = set() if view.read(turn).prose else {"S1", "E4"}  # a plan's bare answer
        undiagnosed = set(() if diagnose(view.brief, view.rounds) else ITEMS[5:10])
        assert set(score.not_applicable) - {"S2", "S3"} == unread | undiagnosed
        assert ("S2" in score.not_applicable) == ("S3" in score.not_applicable) == bool(view.read(turn).ending)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_degradation_lowers_the_item_it_targets_wherever_it_applies(protocol):
    tried = Counter()
    for episode, view, sound in decisions(protocol):
        if diagnose(view.brief, view.rounds):
            playouts = Playouts(episode.setup, view.rounds)
            good = scored(episode, view, sound, playouts.of(sound).e5)
            for name, turn in degraded(view, None, len(DEGRADATIONS)).items():
                target = DEGRADATIONS[name].target
                bad = scored(episode, view, turn, playouts.of(turn).e5 if target == "E5" else 0)
                assert bad.scores[target] < good.scores[target], (name, turn.text, sound.text)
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
    for text, source in (("", "reference"), ("Einen Moment, ich versuche es noch einmal.", "teacher")):
        score = scored(live.record(), live.view, turn.but(text=text), source=source)
        assert set(score.not_applicable) == {item.id for item in RUBRIC.items if item.prose} and score.total == 1


def test_totals_are_weighted_and_candidates_are_compared_on_shared_items():
    heavy = [RUBRIC.items[0].but(weight=3), RUBRIC.items[1]]
    assert RUBRIC.mean({"S1": 1, "S2": 0}, heavy) == 0.75
    assert RUBRIC.margin({"S1": 1, "S2": 1, "D1": None}, {"S1": 0.5, "S2": None, "D1": 1}) == 0.5
