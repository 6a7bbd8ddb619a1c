"""Invariants under seeded random play."""

import random
import subprocess
import sys

import pytest
from mulligan.envs.domains.progress import assess
from support import PROTOCOLS, ROOT, played, setups

from mulligan.core.hashing import digest
from mulligan.core.records import Call, Turn
from mulligan.engine.moves import Move
from mulligan.envs.domains import wording
from mulligan.envs.domains.state import contents, peers
from mulligan.envs.domains.tools import KEY
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import stage


def random_call(live, rng):
    """Any tool on offer. Most values are right, even those not shown yet; some are another entity's, or nonsense."""
    task = live.world.task
    due = assess(task.brief, live.rounds).calls
    if due and rng.random() < 0.4:
        return rng.choice(due)
    tool = rng.choice(list(task.brief.tools.values()))
    step = task.brief.owner(tool.name)
    right = {name: value for values in task.solution.values.values() for name, value in values.items()}
    right |= task.solution.values[step.id] if step else {}
    arguments = {}
    for name in tool.parameters:
        value = rng.choice(["a", "b"]) if name == KEY else right.get(name, rng.randrange(1, 40))
        if isinstance(value, list):
            value = rng.sample(value, rng.randint(1, len(value)))
        elif rng.random() < 0.1:
            value = rng.choice([*peers(live.world.state, value), -1, "x", None, []])
        if rng.random() < 0.97:
            arguments[name] = value
    return Call(name=tool.name, arguments=arguments)


def messed_up(setup, rng):
    live = stage(setup)
    for _ in range(rng.randrange(1, 6)):
        calls = tuple(random_call(live, rng) for _ in range(rng.randrange(1, 4)))
        live.play(live.view.write(Move(calls=calls)) if rng.random() < 0.95 else Turn(text="<", malformed="broken"))
    return live


def every_setup(protocol):
    return setups(protocol) + setups(protocol, "test")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_after_any_calls_the_reference_finishes_or_declares_the_task_lost(protocol):
    rng, ends = random.Random(0), set()
    for setup in every_setup(protocol) * 3:
        mess = messed_up(setup, rng)
        live = mess.finished_by_reference()
        lost = live.rounds[-1].action.answer == wording.LOST
        assert live.ending in ("answer", "gave_up"), setup
        assert (live.outcome.duplicates, live.outcome.malformed) == (mess.outcome.duplicates, mess.outcome.malformed)
        assert live.outcome.unwanted <= mess.outcome.unwanted
        # Only a duplicate can stay unseen: a blind retry after a timeout looks the same whether or not it was one.
        hidden = live.outcome.duplicates and any(result.status == "timeout" for _, result in mess.world.answered)
        assert live.outcome.passed or lost or hidden, setup
        ends.add((live.outcome.passed, lost, bool(mess.outcome.unwanted)))
    assert ends >= {(True, False, False), (False, True, True), (True, False, True)}  # the last undid a wrong write


def test_a_fork_never_changes_its_parent():
    def everything(live):
        world = live.world
        return contents(world.state), repr([world.log, vars(world.injector), world.answered, world.task.solution])

    rng = random.Random(1)
    for setup in every_setup("tools"):
        parent = messed_up(setup, rng)
        before, untouched = everything(parent), parent.finished_by_reference().record()
        fork = parent.fork()
        for _ in range(3):
            fork.play(Turn(calls=(random_call(fork, rng), random_call(fork, rng))))
        assert everything(fork) != before == everything(parent)
        assert parent.finished_by_reference().record() == untouched


def test_the_order_of_a_rounds_calls_changes_no_result_and_no_verdict():
    rng = random.Random(2)
    for setup in every_setup("tools"):
        live, shuffled = messed_up(setup, rng).finished_by_reference(), LiveEpisode(setup)
        for round_ in live.rounds:
            calls = tuple(rng.sample(round_.turn.calls, len(round_.turn.calls)))
            shuffled.play(round_.turn.but(calls=calls), planted=round_.planted)
        assert (shuffled.outcome, shuffled.world.answered) == (live.outcome, live.world.answered)


def test_independent_calls_made_one_by_one_in_any_order_pass():
    rng = random.Random(3)
    for setup in every_setup("tools"):
        live = stage(setup)
        while calls := live.view.reference().calls:
            live.play(Turn(calls=(rng.choice(calls),)))
        assert live.finished_by_reference().outcome.passed, setup


@pytest.mark.slow
def test_a_seed_gives_the_same_bytes_in_another_process():
    code = "from support import *; from mulligan.core.hashing import digest; "
    code += "print(digest([played(s, 'reference').record().model_dump_json() for s in setups('plan')]))"
    here = digest([played(setup, "reference").record().model_dump_json() for setup in setups("plan")])
    for hash_seed in ("1", "2"):
        options = {"cwd": ROOT / "tests", "env": {"PYTHONHASHSEED": hash_seed}, "capture_output": True, "text": True}
        assert subprocess.run([sys.executable, "-c", code], check=True, **options).stdout.strip() == here
