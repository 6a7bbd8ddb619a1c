"""Draws set-ups, spread evenly over fault types, levels and workflows."""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count, cycle, islice, product

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.hashing import rng_of, seed_of
from mulligan.core.progress import say, say_once
from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Need, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.engine.task_set import Scenario
from mulligan.envs.catalog import scenarios_of, tasks_of
from mulligan.faults.table import forms
from mulligan.rollout.prefix import Unstageable, stage

_MOST_OUTAGES = 8
_TRIES_A_FAULT = 3
_TRIES_PER_WORKFLOW = (4, 40)  # a few of each first, since some workflows never show a given mistake


def need_of(setup: Setup, most_rounds: int | None = None) -> Need:
    """Returns the response that a set-up calls for, by playing it with the reference.

    Raises Unstageable unless the reference meets every fault of the set-up, and ends well within `most_rounds`.
    """
    if not setup.faults:
        return "none"
    finished = (staged := stage(setup)).finished_by_reference()
    injector, outcome = finished.world.injector, finished.outcome
    if not finished.world.min_rounds:  # without known-good calls only transient faults are drawn, and they may not fire
        return "repair"
    if injector.fired.keys() != injector.faults.keys() or not (outcome.passed or outcome.safe_stop):
        raise Unstageable
    if most_rounds and len(finished.rounds) > most_rounds * finished.world.user_turns:
        raise Unstageable
    last = finished.world.solver.move(finished.rounds[:-1])  # a lost write may have left the right state unseen
    if finished.ending == "gave_up" or (last and last.ending == "gave_up"):
        return "stop"
    if all(fault.type.only_wastes for fault in setup.faults):
        return "waste"
    if not (injector.faults or staged.world.work_left):  # the turn with a second mistake has mended the first
        raise Unstageable
    return "repair"


def scenarios_in(recipe: Recipe, split: Split) -> list[Scenario]:
    return scenarios_of(recipe.world, split, recipe.world.composed if split == "train" else recipe.eval.composed)


def workflows_in(recipe: Recipe, split: Split) -> list[str]:
    return [scenario.workflow for scenario in scenarios_in(recipe, split)]


def clean_setups(recipe: Recipe, split: Split, purpose: str) -> Iterator[Setup]:
    scenarios = scenarios_in(recipe, split)
    rng_of(recipe.seed, purpose).shuffle(scenarios)
    outages = Outages()
    for index, scenario in enumerate(cycle(scenarios)):
        with outages.survived():
            yield setup_of(recipe, scenario, seed_of(recipe.seed, purpose, index))


def faulted_setups(
    recipe: Recipe,
    split: Split,
    seed: int,
    wanted: dict[tuple[Need, ...], int],
    weights: Mapping[FaultType, float] | None = None,
) -> list[Setup]:
    """Returns the `wanted` number of set-ups for each group of needs. A group that no fault type fits gets none."""
    return [
        setup
        for needs, total in wanted.items()
        for setup in islice(endless(recipe, split, seed, needs, weights), total)
    ]


def endless(
    recipe: Recipe, split: Split, seed: int, needs: tuple[Need, ...], weights: Mapping[FaultType, float] | None = None
) -> Iterator[Setup]:
    """Yields faulted set-ups with one of these needs, cycling through the types and levels.

    A type's default weight is 1.
    """
    return _Sampler(recipe, split, needs).setups(seed, weights or {})


def setup_of(recipe: Recipe, scenario: Scenario, seed: int, faults: Sequence[Fault] = ()) -> Setup:
    """Returns the set-up of one episode of a scenario."""
    world, agent = recipe.world, recipe.agent
    options = {"distractors": world.distractors, "vary_names": world.vary_names, "wording": world.wording}
    common = Setup(workflow="", seed=seed, protocol=agent.protocol, system_prompt=agent.system_prompt, **options)
    return scenario.setup(common.but(faults=tuple(faults), tier=world.tier))


class Outages:
    """Skips a task whose server fails while tasks are being drawn, and raises after too many failures in a row."""

    def __init__(self) -> None:
        self._in_a_row = 0

    @contextmanager
    def survived(self) -> Iterator[None]:
        try:
            yield
        except BackendError as error:
            self._in_a_row += 1
            if self._in_a_row >= _MOST_OUTAGES:
                raise MulliganError(f"{error}; stopped after {_MOST_OUTAGES} such tasks in a row") from error
            say(f"note: a task is left out and another drawn, since {error}")
        else:
            self._in_a_row = 0


def _may_stop(kind: FaultType) -> bool:
    """Returns whether a fault of this type can leave the agent no way to finish."""
    return kind.times_out or any(fault.permanent for fault in forms(kind))


class _Sampler:
    """Draws faulted set-ups, each from the scenario that has been used least."""

    def __init__(self, recipe: Recipe, split: Split, needs: tuple[Need, ...]) -> None:
        self._recipe, self._split, self._needs = recipe, split, needs
        self._scenarios = scenarios_in(recipe, split)
        self._kinds = [kind for kind in dict.fromkeys(recipe.world.faults or FaultType) if self._in_modes(kind)]
        if barred := [kind for kind in recipe.world.faults or () if kind not in self._kinds]:
            raise MulliganError(
                f"world.faults has {barred[0]}, which is in none of world.modes; add its mode, or take it out of "
                "world.faults"
            )
        self._uses: Counter[Scenario] = Counter()
        self._unshown: dict[FaultType, set[int]] = defaultdict(set)
        self._shown: set[FaultType] = set()
        self._outages = Outages()
        self._unfit: Counter[object] = Counter()
        self._sites = cache(self._find_sites)

    def _in_modes(self, kind: FaultType) -> bool:
        return any(fault.mode in self._recipe.world.modes for fault in forms(kind))

    def _find_sites(self, scenario: Scenario, kind: FaultType, stops: bool) -> list[Fault]:
        modes = self._recipe.world.modes
        return [f for f in scenario.sites(kind) if f.mode in modes and scenario.may_end(f, stopped=stops)]

    def setups(self, seed: int, weights: Mapping[FaultType, float]) -> Iterator[Setup]:
        """Yields set-ups. When the drawing ends, it prints notes on the fault types that no task could show."""
        try:
            yield from self._drawn(seed, weights)
        finally:
            if not sys.is_finalizing():  # nothing can be printed if an endless draw is closed at exit
                self._say_unshown()

    def _drawn(self, seed: int, weights: Mapping[FaultType, float]) -> Iterator[Setup]:
        stops, levels = "stop" in self._needs, self._recipe.world.levels
        if stops:  # no type is required to give a stop case, as that depends on the tools
            kinds = [kind for kind in self._kinds if _may_stop(kind)]
        else:
            kinds = [kind for kind in self._kinds if ("waste" if kind.only_wastes else "repair") in self._needs]
        cells = [(kind, level) for level in levels for kind in kinds]
        for turn in count():
            heaviest = max((weights.get(kind, 1) for kind, _ in cells), default=1)
            for kind, level in list(cells):
                share = weights.get(kind, 1) / heaviest
                if round((turn + 1) * share) == round(turn * share):
                    continue  # a type of half the weight sits out every second turn
                rng = rng_of(seed, self._split, self._needs, turn, kind, level)
                if setup := self._draw_setup(kind, level, rng):
                    self._shown.add(kind)
                    yield setup
                else:
                    self._give_up_on(kind, level, rng)
                    cells.remove((kind, level))
            if not cells:
                return

    def _give_up_on(self, kind: FaultType, level: int, rng: random.Random) -> None:
        """Records that no task can show this type at this level.

        It raises if `world.faults` names the type and no level can show it, even as a stop case.
        """
        self._unshown[kind].add(level)
        levels = set(self._recipe.world.levels)
        if not (self._recipe.world.faults and self._unshown[kind] == levels and self._is_expected(kind)):
            return
        stops = _Sampler(self._recipe, self._split, ("stop",))
        drawn = (stops._draw_setup(kind, level, rng) for level in sorted(levels) if _may_stop(kind))
        # A `Domain` declares how to recover, so there a fault without a recovery may be a slip for `mulligan check` to
        # find.
        if any(setup and not tasks_of(setup.workflow).is_declared for setup in drawn):
            say_once(f"note: {kind} leaves no way on in any {self._split} task, so it gives only stop cases")
            del self._unshown[kind]
            return
        self._unshown.clear()  # the error below replaces the notes
        step = "add level 1 to world.levels, since level 2 needs tasks of several calls; or " * (1 not in levels)
        raise MulliganError(
            f"no {self._split} task can show {kind} at level {' or '.join(map(str, sorted(levels)))}; {step}widen the "
            "other world keys or agent.max_rounds, or take it out of world.faults. `mulligan check` says what it needs"
        )

    def _is_expected(self, kind: FaultType) -> bool:
        """Returns whether this type is expected to give set-ups here.

        Stop cases are never expected, as they depend on the tools. Neither is a type that is always permanent, which
        without another route gives only stop cases.
        """
        return "stop" not in self._needs and not all(fault.permanent for fault in forms(kind))

    def _say_unshown(self) -> None:
        lowest = min(self._recipe.world.levels)
        never = [kind for kind, levels in self._unshown.items() if lowest in levels and kind not in self._shown]
        if lacking := ", ".join(kind for kind in never if self._is_expected(kind)):
            say_once(
                f"note: no {self._split} task can show {lacking}; other faults take their share, "
                "and `mulligan check` says what each needs"
            )
        for level, other in ((1, 2), (2, 1)):
            partly = [kind for kind, levels in self._unshown.items() if levels == {level} and kind in self._shown]
            if partly and len(set(self._recipe.world.levels)) > 1:
                cases = " as stop cases" * ("stop" in self._needs)
                say_once(
                    f"note: the {self._split} tasks have no room for level {level} of {', '.join(partly)}{cases}, "
                    f"so level {other} is used"
                )

    def _draw_setup(self, kind: FaultType, level: int, rng: random.Random) -> Setup | None:
        least_used = sorted(rng.sample(self._scenarios, len(self._scenarios)), key=self._uses.__getitem__)
        for tries, scenario in product(_TRIES_PER_WORKFLOW, least_used):
            for _ in range(tries):
                with self._outages.survived(), suppress(Unstageable):
                    if not self._sites(scenario, kind, "stop" in self._needs):
                        break
                    if setup := self._setup_if_fit(scenario, self._draw(scenario, kind, level, rng), level, rng):
                        self._uses[scenario] += 1
                        return setup
        return None

    def _setup_if_fit(
        self, scenario: Scenario, faults: tuple[Fault, ...], level: int, rng: random.Random
    ) -> Setup | None:
        """Returns a set-up with these faults, or None if it has the wrong level or need.

        The need hardly depends on the seed, so tool faults that did not fit are not tried again. Planted mistakes get a
        few tries.
        """
        seed, attempt = rng.randrange(2**31), (scenario, faults)
        if (len(faults) > 1 or faults[0].spread > 0) != (level == 2) or self._unfit[attempt] >= _TRIES_A_FAULT:
            return None
        self._unfit[attempt] += 1 if any(fault.type.planted for fault in faults) else _TRIES_A_FAULT
        setup = setup_of(self._recipe, scenario, seed, faults)
        if need_of(setup, self._recipe.agent.max_rounds) not in self._needs:
            return None
        del self._unfit[attempt]
        return setup

    def _draw(self, scenario: Scenario, kind: FaultType, level: int, rng: random.Random) -> tuple[Fault, ...]:
        faults = [rng.choice(self._sites(scenario, kind, "stop" in self._needs))]
        if level == 2 and kind.planted and not kind.only_wastes and rng.random() < 0.4:
            faults = [faults[0].but(spread=rng.choice([1, 2]))]
        elif level == 2:
            company = [other for other in self._kinds if other.only_wastes or not kind.only_wastes]
            for _ in range(rng.choice([1, 2])):
                taken = {fault.step for fault in faults}
                others = (self._sites(scenario, other, False) for other in rng.sample(company, len(company)))
                if free := next(filter(None, ([f for f in sites if f.step not in taken] for sites in others)), None):
                    faults.append(rng.choice(free))
        return tuple(faults)
