import gc
import json
import re
from itertools import product

import pytest
from support import PROTOCOLS, calling, case, played, setups, until_fault

from mulligan.core.leaves import leaves
from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Round
from mulligan.core.taxonomy import FaultType
from mulligan.engine.base import World
from mulligan.engine.solver import ReferenceSolver
from mulligan.envs.domains.tools import KEY
from mulligan.faults.injector import Injector
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.narration import narrate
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
        assert len(twin.view.solver.done(twin.rounds)) < len(twin.view.reference_solver.graph.steps)
        assert twin.view.solver.request == staged.view.solver.request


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


def test_the_narration_names_the_sign_that_gives_a_silent_fault_away():
    good, stale = stage(case().but(head_start=1)), until_fault(case(kind="Stale_Result", step="get_card"))
    assert not narrate(good.view).diagnosis and re.match(r"get_card .* its age", narrate(stale.view).diagnosis)


@pytest.mark.parametrize("fault", [{}, {"kind": "Type_Error", "step": "get_card"}])
def test_the_reference_says_nothing_beside_its_calls_and_its_answer_hands_on_the_replies(fault):
    *calling_rounds, last = stage(case(**fault)).finished_by_reference().rounds
    assert {round_.turn.text for round_ in calling_rounds} == {""}
    replies = [result.text for round_ in calling_rounds for result in round_.results if result.status == "ok"]
    assert last.turn.text.split("\n") == replies


@pytest.mark.parametrize(("failed", "done"), [("get_invoice", "get_card"), ("get_card", "get_invoice")])
def test_the_narration_tells_which_of_two_parallel_calls_failed(failed, done):
    words = narrate(until_fault(case(kind="Timeout_Error", step=failed)).view)
    assert re.fullmatch(rf"{failed} [^.]*time[^.]*\.", words.diagnosis) and words.status == f"{done} is done."


def test_after_a_write_times_out_the_narration_and_the_description_warn_against_a_repeat():
    view = until_fault(case(kind="Lost_Reply", step="refund_card")).view
    assert narrate(view).risk.endswith("refund_card is not safe to repeat.")
    (tool,) = (tool["function"] for tool in view.tools if tool["function"]["name"] == "refund_card")
    assert tool["description"].endswith("Check with find_refund before a repeat.")


def test_a_timeout_reads_the_same_whether_or_not_the_write_committed():
    before, after = (until_fault(case(kind=kind, step="refund_card")) for kind in ("Timeout_Error", "Lost_Reply"))
    assert (len(before.world.effects), len(after.world.effects)) == (0, 1)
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
            shown = json.dumps([live.view.solver.request, live.view.solver.schemas])
            for round_ in live.rounds:
                calls = [call for call in round_.action.calls if call.name != "give_up"]
                values = [value for call in calls for path, value in leaves(call.arguments) if KEY not in path]
                reasons = [call.arguments["reason"] for call in round_.action.calls if call not in calls]
                values += re.findall(r"\b[A-Z]+\d+\b", " ".join([round_.action.said, *reasons]))
                assert round_.planted or all(str(value) in shown for value in values), setup
                shown += "".join(result.text for result in round_.results) + (round_.user.text if round_.user else "")
            seen.add((protocol, setup.faults[0].type, setup.level))
            trials += 1
    assert seen == set(product(PROTOCOLS, FaultType, (1, 2)))
    return trials


def test_the_reference_passes_every_type_and_level_in_every_split_from_what_it_is_shown():
    assert _pass_all(48) == 312


@pytest.mark.slow
def test_the_reference_passes_ten_thousand_trials():
    assert _pass_all(1540) >= 10_000


def test_a_policys_view_holds_no_world_and_no_fault():
    view = until_fault(case(kind="Lost_Reply", step="refund_card")).view
    reachable, queue = {}, [view]
    while queue:
        thing = queue.pop()
        if id(thing) not in reachable and not callable(thing):
            reachable[id(thing)] = thing
            queue += gc.get_referents(thing)
    kinds = {type(thing) for thing in reachable.values()}
    assert {ReferenceSolver, Round} <= kinds
    assert not any(issubclass(kind, World | Injector | Fault) for kind in kinds)
