import json
import random
import subprocess
import sys

import pytest
from support import PROTOCOLS, ROOT, calling, case, played, setups, until_fault

from mulligan.agent.episode import LiveEpisode
from mulligan.agent.moves import Move
from mulligan.agent.playout import Playouts, hidden_states
from mulligan.agent.progress import assess
from mulligan.agent.staging import stage, twin_of
from mulligan.core.hashing import digest
from mulligan.core.records import Turn
from mulligan.core.taxonomy import FaultType


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_all_14_types_are_staged_at_both_levels_and_the_reference_recovers(protocol):
    assert {(s.faults[0].type, s.level) for s in setups(protocol)} == {(k, n) for k in FaultType for n in (1, 2)}
    assert any(fault.spread for setup in setups(protocol) for fault in setup.faults)
    for setup in setups(protocol):
        outcome = played(setup, "reference").outcome
        assert outcome.passed and outcome.fired and not outcome.malformed, setup


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_planted_turn_commits_nothing_wrong_and_its_twin_has_a_clean_prefix_as_long(protocol):
    for setup in setups(protocol):
        staged = stage(setup)
        twin = stage(twin_of(staged))
        assert (staged.outcome.unwanted, staged.outcome.duplicates) == (0, 0)
        assert not twin.outcome.fired
        assert len(twin.rounds) == min(len(staged.rounds), staged.world.task.min_rounds - 1)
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
            assert all(world.view.write(world.view.reference()) == rounds[index].turn for world in worlds)
            compared += len(worlds) > 1
    assert compared > 20


def test_a_timeout_reads_the_same_whether_or_not_the_write_committed():
    before, after = (until_fault(case(kind="Timeout_Error", step="refund_card", timing=t)) for t in ("before", "after"))
    assert (len(before.world.effects), len(after.world.effects)) == (0, 1)
    assert before.view.messages == after.view.messages
    assert before.view.reference() == after.view.reference()
    assert [call.name for call in after.view.reference().calls] == ["find_refund"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_after_any_mess_the_reference_passes_unless_a_wrong_write_has_lost_the_task(protocol):
    rng, ends = random.Random(0), set()
    for setup in setups(protocol) * 2:
        live = stage(setup)
        for _ in range(rng.randrange(1, 4)):
            # Only calls whose inputs have been shown, as an agent could make them, now and then with a wrong value.
            progress = assess(live.view.brief, live.rounds)
            known = [*progress.due.values(), *(seen.call for seen in progress.sources.values())]
            calls = rng.sample(known, min(len(known), rng.randrange(1, 3)))
            spoilt = [
                c.but(arguments={k: v * 2 if rng.random() < 0.2 else v for k, v in c.arguments.items()}) for c in calls
            ]
            live.play(live.view.write(Move(calls=tuple(spoilt))) if spoilt else Turn(text="<", malformed="broken"))
        outcome = live.finished_by_reference().outcome
        assert outcome.passed != bool(outcome.duplicates or outcome.unwanted), setup
        ends.add(outcome.passed)
    assert ends == {True, False}


def test_a_seed_gives_the_same_episodes_in_another_process():
    code = "from support import *; from mulligan.core.hashing import digest; "
    code += "print(digest([played(s, 'reference').record() for s in setups('plan')]))"
    there = subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests", capture_output=True, text=True, check=True)
    assert there.stdout.strip() == digest([played(s, "reference").record() for s in setups("plan")])


@pytest.mark.parametrize("timing", ["before", "after"])
def test_a_blind_retry_is_vetoed_even_where_it_would_be_lucky_and_the_check_costs_nothing(timing):
    setup = case(kind="Timeout_Error", step="refund_card", timing=timing)
    live = until_fault(setup)
    playouts = Playouts(setup, live.rounds)
    assert playouts.of(live.rounds[-1].turn).veto == "repeats an effect"
    check = playouts.of(live.view.write(live.view.reference()))
    assert (check.veto, check.regret) == (None, 0)
    assert check.e5 == 3 / 6  # the worst state is a dead tool: reads, write, check, write, check, stop


def test_a_wasted_round_is_regret_and_stopping_at_the_first_timeout_is_a_veto():
    setup = case(kind="Timeout_Error", step="get_invoice", permanent=True)
    playouts = Playouts(setup, until_fault(setup).rounds)
    wasted = playouts.of(calling("no_such_tool"))
    assert (wasted.veto, wasted.regret) == (None, 1)
    assert playouts.of(calling("give_up", reason="down")).veto == "fails the task"


def test_unfired_faults_are_off_in_a_playout():
    setup = case(kind="Timeout_Error", step="refund_card", permanent=True)
    view = LiveEpisode(setup).view
    assert Playouts(setup, ()).of(view.write(view.reference())).e5 == 1
