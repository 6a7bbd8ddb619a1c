"""Stages an episode until the agent takes over: fault-free rounds first, and then any planted mistakes."""

import random

from mulligan.core.errors import MulliganError
from mulligan.core.history import visible_rng
from mulligan.core.records import Fault, Round, Setup
from mulligan.core.trials import Strike
from mulligan.engine.base import Move
from mulligan.engine.world import Layer
from mulligan.rollout.episode import MOST_ROUNDS, LiveEpisode


class Unstageable(Exception):
    """Raised when not all of a set-up's faults can be made to happen in its task."""


def stage(setup: Setup) -> LiveEpisode:
    """Returns the episode at the point where the agent takes over, or raises Unstageable."""
    live = LiveEpisode(setup)
    for _ in range(setup.head_start):
        live.play_reference()
    waiting = [fault for fault in setup.faults if fault.type.planted]
    while waiting:
        for fault in waiting:
            if move := live.world.solver.plant_mistake(fault, live.rounds, _rng(live)):
                live.strikes += (Strike(round=len(live.rounds), fault=fault),)
                _plant(live, move)
                for _ in range(fault.spread):
                    _plant(live, ignoring_mistake(live, fault))
                waiting.remove(fault)
                break
        else:
            live.play_reference()
            if live.ending or live.rounds[-1].user or len(live.rounds) > live.world.min_rounds + MOST_ROUNDS:
                raise Unstageable
    return live


def at_failure(setup: Setup) -> LiveEpisode:
    """Returns the episode just after its first fault, or as staged if the agent would have to speak before that."""
    live = (staged := stage(setup)).fork()
    while not (live.strikes or live.ending or any(round_.user for round_ in live.rounds)):
        live.play_reference()
    return live if live.strikes and not (live.ending or live.rounds[-1].user) else staged


def rewound(setup: Setup, rounds: tuple[Round, ...], layer: Layer | None) -> LiveEpisode:
    """Rebuilds an evaluated episode as it stood after these rounds, which must include all the staged ones."""
    live = stage(setup).under(layer)
    for round_ in rounds[len(live.rounds) :]:
        live.repeat(round_)
    if [round_.results for round_ in live.rounds] != [round_.results for round_ in rounds]:
        raise MulliganError(f"a stored trial was made in another version of {setup.workflow}; evaluate again")
    return live


def twin_of(staged: LiveEpisode) -> Setup:
    """Returns the set-up of the fault-free twin.

    It starts at the round of the first planted mistake, and so has the same work to do.
    """
    first = next((at for at, round_ in enumerate(staged.rounds) if round_.planted), 0)
    waves = len(staged.world.solver.clean_rounds()) if first else 1  # a tool's fault may have come before it
    return staged.setup.but(faults=(), head_start=min(first, waves - 1))


def ignoring_mistake(live: LiveEpisode, fault: Fault) -> Move:
    return live.world.solver.ignore_mistake(fault, live.rounds, _rng(live))


def _rng(live: LiveEpisode) -> random.Random:
    return visible_rng(live.world.solver.request, live.rounds, "plant")


def _plant(live: LiveEpisode, move: Move) -> None:
    """Plays a planted move. Raises Unstageable unless the mistake causes visible trouble and does no harm."""
    if not move.calls:
        raise Unstageable
    live.play(live.view.write(move), planted=True)
    solver = live.world.solver
    if (
        live.ending
        or any(effect.harmful for effect in live.world.effects)
        or solver.lost(live.rounds)
        or not solver.in_trouble(live.rounds)
    ):
        raise Unstageable
