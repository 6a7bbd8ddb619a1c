"""What holds on every source of tasks, and on tau-bench's retail tasks in particular."""

import random
from collections import defaultdict
from functools import cache

import pytest
from bank import loaded
from depot import BOOK, CHARGE, FIND, LABEL, LIST, NOTE, TARIFF, VAN, Depot, job
from support import names_called, trial

from mulligan import check_domains
from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Turn
from mulligan.core.taxonomy import FaultType
from mulligan.engine.solver import ReferenceSolver
from mulligan.envs.catalog import scenarios_of
from mulligan.faults.table import look_alikes
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups, setup_of

WITHOUT_HINTS = {*list(FaultType)[:14], FaultType.LOST_REPLY, FaultType.RATE_LIMIT, FaultType.PERMISSION_DENIED}
SOURCES = ["depot", "bfcl", "tau_bench", "storage"]


def recipe_of(source, request):
    if source == "tau_bench":
        request.getfixturevalue("tau_bench")
    return Recipe(model="unused", world={"domains": [source]})


def scenarios(source, request):
    if source == "depot":
        jobs = job(FIND, LIST, LABEL, TARIFF, CHARGE), job(VAN, BOOK, id="van"), job(FIND, NOTE, id="note")
        return loaded(Depot(*jobs)).sorted_out("train", False, False)[0]
    return scenarios_of(recipe_of(source, request).world, "validation")


def afresh(live):
    """The reference's turn, from a solver that has met no other history."""
    solver = ReferenceSolver(live.world.solver.graph, live.setup.task, None)
    return solver.move(live.rounds)


@pytest.mark.parametrize("source", SOURCES)
def test_the_same_history_in_two_hidden_states_gives_the_same_turn(source, request):  # pitfall 38
    """An agent wanders after a write's timeout. Every hidden state that it cannot tell apart must be treated alike."""
    rng, compared = random.Random(0), 0
    writes = [(one, site) for one in scenarios(source, request) for site in one.sites(FaultType.LOST_REPLY)]
    for scenario, site in rng.choices(writes, k=16):
        setups = [setup_of(Recipe(), scenario, 1, [fault]) for fault in look_alikes(site)]
        lives = [stage(setup).finished_by_reference(until=lambda live: live.strikes) for setup in setups]
        lives = [live for live in lives if live.strikes]
        for _ in range(4):
            by_history = defaultdict(list)
            for live in (live for live in lives if not live.ending):
                by_history[repr([(round_.results, round_.user) for round_ in live.rounds])].append(live)
            for same in by_history.values():
                turns = [live.view.solver.move(live.rounds) for live in same] + [afresh(live) for live in same]
                assert all(turn == turns[0] for turn in turns)
                compared += len({live.world.progress.settled.node.state for live in same}) > 1
            if not (lives := max(by_history.values(), key=len, default=[])):
                break
            made = [call for round_ in lives[0].rounds for call in round_.turn.calls]
            turn = Turn(calls=(rng.choice([*made, *lives[0].view.reference().calls]),))
            for live in lives:
                live.play(turn)
    assert compared >= 16


@pytest.mark.parametrize("source", SOURCES)
def test_the_references_arguments_have_all_been_shown_to_the_agent(source, request):
    for scenario in scenarios(source, request)[:20]:
        live = stage(setup_of(Recipe(), scenario, 1))
        while not live.ending:
            belief = live.view.reference_solver.belief(live.rounds)
            due = [step for step in belief.pending(belief.graph.route) if step.call in live.view.reference().calls]
            visible = str(live.view.messages).casefold()
            assert all(fact.rpartition("=")[2] in visible for step in due for fact in step.needs)
            live.play_reference()
        assert live.outcome.passed and not scenario.graph.unsourced


@cache
def trials_of(source):
    recipe = Recipe(model="unused", world={"domains": [source]})
    setups = faulted_setups(recipe, "validation", 0, {("repair",): 40, ("waste",): 4, ("stop",): 8})
    return [trial(setup, "reference") for setup in setups]


@pytest.mark.parametrize("source", ["bfcl", "tau_bench"])
def test_without_hints_the_trials_have_every_type_that_the_tasks_have_the_shape_for(source, request):
    recipe_of(source, request)
    one_call_a_turn = {FaultType.TOOLCALL_MISSING, FaultType.PARALLELISM_ERROR} if source == "tau_bench" else set()
    assert {one.setup.faults[0].type for one in trials_of(source)} >= WITHOUT_HINTS - one_call_a_turn
    for one in trials_of(source):
        assert one.outcome.fired and one.ended_well and one.twin.passed and one.avoided is not False


def test_the_built_in_domains_have_all_24_types():
    setups = faulted_setups(Recipe(world={"levels": [1]}), "test", 0, {("repair", "waste"): 24})
    assert {setup.faults[0].type for setup in setups} == set(FaultType)


def retail(tau_bench, number, *faults):
    recipe = Recipe(world={"domains": [tau_bench]})
    (tasks,) = {one.tasks for one in scenarios_of(recipe.world, "validation")}
    scenario = next(one for one in tasks.sorted_out("train", False, False)[0] if one.id == f"retail-train-{number}")
    return LiveEpisode(setup_of(recipe, scenario, 0, faults))


@pytest.mark.slow
def test_every_retail_task_is_sound_and_a_training_task_gets_the_reads_that_its_ids_come_from(tau_bench):
    live = retail(tau_bench, 3).finished_by_reference()
    assert live.outcome.passed
    assert [name for (name,) in names_called(live)[:-1]] == [
        *("find_user_id_by_name_zip", "get_order_details", "get_product_details", "exchange_delivered_order_items"),
        *("get_order_details", "cancel_pending_order"),
    ]
    lost = Fault(type="Lost_Reply", step="cancel_pending_order#1")
    assert names_called(retail(tau_bench, 3, lost).finished_by_reference())[5:] == [
        ["cancel_pending_order"],
        ["get_order_details"],
        [],
    ]
    report = check_domains([tau_bench])[tau_bench]
    assert report["tasks"] == {"train": 500, "validation": 20, "test": 115} and len(report["known_errors"]) == 38
    assert not any(report[key] for key in ("problems", "left_out", "no_scripted_target", "not_drawn"))
