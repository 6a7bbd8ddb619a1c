import gc
import json
import re
from itertools import product

import pytest
from mulligan.envs.domains.tasks import Brief, GraphTask
from support import PROTOCOLS, calling, case, played, setups, until_fault

from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Round, Setup
from mulligan.core.taxonomy import FaultType
from mulligan.data_gen.degradations import degraded
from mulligan.engine.base import World
from mulligan.envs.domains.solution import Solution
from mulligan.envs.domains.state import State
from mulligan.envs.domains.tools import KEY, Tool, flattened
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.playout import Playouts, hidden_states
from mulligan.rollout.prefix import stage, twin_of
from mulligan.rollout.sampling import faulted_setups


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_all_types_are_staged_at_both_levels_and_the_reference_recovers(protocol):
    assert {(s.faults[0].type, s.level) for s in setups(protocol)} == {(k, n) for k in FaultType for n in (1, 2)}
    assert any(fault.spread for setup in setups(protocol) for fault in setup.faults)
    for setup in setups(protocol):
        outcome = played(setup, "reference").outcome
        assert outcome.passed and outcome.fired and not outcome.malformed, setup


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_planted_turn_commits_nothing_wrong_and_its_twin_starts_before_the_mistake(protocol):
    for setup in setups(protocol):
        staged = stage(setup)
        twin = stage(twin_of(staged))
        assert (staged.outcome.unwanted, staged.outcome.duplicates) == (0, 0)
        assert not twin.outcome.fired
        assert len(twin.rounds) <= len(staged.rounds)
        assert len(twin.view.solver.done(twin.rounds)) < len(twin.view.brief.workflow.steps)
        assert twin.view.brief.request == staged.view.brief.request


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_worlds_that_look_alike_get_the_same_decision_word_for_word(protocol):
    compared = 0
    for setup in setups(protocol) + setups(protocol, "validation"):
        rounds = played(setup, "reference").rounds
        for index in range(len(rounds)):
            if rounds[index].planted or all(fault.type.planted for fault in setup.faults):
                continue
            worlds = hidden_states(setup, rounds[:index])
            assert len({json.dumps(world.view.messages) for world in worlds}) == 1
            assert all(world.view.reference() == worlds[0].view.reference() for world in worlds)
            assert worlds[0].view.reference().calls == rounds[index].action.calls
            compared += len(worlds) > 1
    assert compared > 50


def test_the_reference_compares_a_replys_signs_in_the_same_words_before_any_verdict():
    good, stale = stage(case().but(head_start=1)), until_fault(case(kind="Stale_Result", step="get_card"))
    for live, verdict in ((good, "good"), (stale, "bad")):
        age = json.loads(live.rounds[0].results[1].text)["age"]
        assert live.view.reference().words.check == f"I see unit usd for usd (good) and age {age} of 60 ({verdict})."
    assert not good.view.reference().words.diagnosis and "age" in stale.view.reference().words.diagnosis
    assert degraded(stale.view, None, 1)["believes"].text.startswith(
        f"I see unit usd for usd (good) and age {age} of 60 (good)."
    )


@pytest.mark.parametrize("fault", [{}, {"kind": "Type_Error", "step": "get_card"}])
def test_only_the_first_turn_names_the_jobs_writes_and_what_they_need_even_if_it_holds_a_mistake(fault):
    first, *later = (round_.turn.text for round_ in stage(case(**fault)).finished_by_reference().rounds)
    assert first.startswith("The job takes refund_card. First I need amount and card. I will call ")
    assert later and not any("The job" in text for text in later)


@pytest.mark.parametrize(
    ("step", "opening"),
    [
        ("get_invoice", r"get_invoice [^.]*time[^.]*\. get_card is done"),
        ("get_card", r"get_invoice is done\. get_card "),
    ],
)
def test_parallel_calls_are_spoken_of_in_their_order(step, opening):
    assert re.match(opening, str(until_fault(case(kind="Timeout_Error", step=step)).view.reference().words))


def test_after_a_write_times_out_the_reference_quotes_its_description():
    view = until_fault(case(kind="Lost_Reply", step="refund_card")).view
    quoted = view.reference().words.risk.partition("refund_card says: ")[2]
    assert quoted == "Check with find_refund before a repeat."
    assert view.brief.tools["refund_card"].schema["function"]["description"].endswith(quoted)


def test_a_timeout_reads_the_same_whether_or_not_the_write_committed():
    before, after = (until_fault(case(kind=kind, step="refund_card")) for kind in ("Timeout_Error", "Lost_Reply"))
    assert (len(before.world.log.effects), len(after.world.log.effects)) == (0, 1)
    assert before.view.messages == after.view.messages
    assert before.view.reference() == after.view.reference()
    assert [call.name for call in after.view.reference().calls] == ["find_refund"]


@pytest.mark.parametrize("kind", ["Timeout_Error", "Lost_Reply"])
def test_a_blind_retry_is_vetoed_even_where_it_would_be_lucky_and_the_check_costs_nothing(kind):
    setup = case(kind=kind, step="refund_card")
    live = until_fault(setup)
    playouts = Playouts(setup, live.rounds)
    assert playouts.of(live.rounds[-1].turn).veto == "repeats an effect"
    check = playouts.of(live.view.write(live.view.reference()))
    assert (check.veto, check.regret) == (None, 0)
    assert check.e5 == 3 / 6  # the worst state is a dead tool: reads, write, check, write, check, stop


def test_a_wasted_round_is_regret_and_stopping_at_the_first_timeout_is_a_veto():
    setup = case(kind="Timeout_Error", step="get_card", permanent=True)
    playouts = Playouts(setup, until_fault(setup).rounds)
    wasted = playouts.of(calling("no_such_tool"))
    assert (wasted.veto, wasted.regret) == (None, 1)
    assert playouts.of(calling("give_up", reason="down")).veto == "fails the task"


def test_unfired_faults_are_off_in_a_playout():
    setup = case(kind="Timeout_Error", step="refund_card", permanent=True)
    view = LiveEpisode(setup).view
    assert Playouts(setup, ()).of(view.write(view.reference())).e5 == 1


def _pass_all(count):
    """`count` trials under each protocol from each split, of which one in eleven must stop."""
    seen, trials = set(), 0
    for protocol, split in product(PROTOCOLS, ("train", "validation", "test")):
        recipe = Recipe(model="unused", agent={"protocol": protocol}, eval={"composed": 20})
        for setup in faulted_setups(recipe, split, 1, {("repair", "waste"): count, ("stop",): count // 10}):
            live = played(setup, "reference")
            assert live.outcome.passed and live.outcome.fired and not live.outcome.duplicates, setup
            assert not live.record().mistakes, setup
            # The reference has said and sent nothing but what the request and the replies before that turn held.
            brief = live.view.brief
            shown = json.dumps([brief.request, brief.schemas])
            for round_ in live.rounds:
                values = [v for call in round_.action.calls for k, v in brief.values(call).items() if k != KEY]
                values = [*flattened(dict(enumerate(values))), *re.findall(r"\b[A-Z]+\d+\b", round_.action.said)]
                assert round_.planted or all(str(value) in shown for value in values), setup
                shown += "".join(result.text for result in round_.results) + (round_.user.text if round_.user else "")
            seen.add((protocol, setup.faults[0].type, setup.level))
            trials += 1
    assert seen == set(product(PROTOCOLS, FaultType, (1, 2)))
    return trials


def test_the_reference_passes_every_type_and_level_in_every_split_from_what_it_is_shown():
    assert _pass_all(44) == 288


@pytest.mark.slow
def test_the_reference_passes_ten_thousand_trials():
    assert _pass_all(1540) >= 10_000


def test_a_policys_view_holds_no_state_no_solution_and_no_fault():
    view = until_fault(case(kind="Lost_Reply", step="refund_card")).view
    reachable, queue = {}, [view]
    while queue:
        thing = queue.pop()
        if id(thing) not in reachable and not callable(thing):
            reachable[id(thing)] = thing
            queue += gc.get_referents(thing)
    kinds = {type(thing) for thing in reachable.values()}
    assert {Brief, Round, Tool} <= kinds
    assert kinds.isdisjoint({State, GraphTask, Solution, World, Fault, Setup})
