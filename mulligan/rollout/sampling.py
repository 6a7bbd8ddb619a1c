"""Drawing set-ups, spread evenly over fault types, levels and workflows."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count, islice

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.hashing import rng_of, seed_of
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Need, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.envs.catalog import workflow_names, workflow_of
from mulligan.envs.synthetic.fault_sites import blocks, durations, forms
from mulligan.envs.synthetic.mistakes import could_plant
from mulligan.envs.synthetic.workflows import Workflow
from mulligan.rollout.prefix import Unstageable, stage

_MOST_OUTAGES = 8
_TRIES_PER_WORKFLOW = (4, 40)  # a few of each first, since some workflows never show a given mistake


def need_of(setup: Setup, most_rounds: int | None = None) -> Need:
    """Raises Unstageable unless the reference meets every fault of the set-up, and ends within `most_rounds`."""
    if not setup.faults:
        return "none"
    finished = stage(setup).finished_by_reference()
    if finished.world.fired.keys() != finished.world.faults.keys():
        raise Unstageable
    if not finished.outcome.passed:
        faults = ", ".join(f"{fault.type} on {fault.step}" for fault in setup.faults)
        raise MulliganError(f"{setup.workflow} cannot be passed under {faults}; `mulligan check` says why")
    if most_rounds and len(finished.rounds) > most_rounds:
        raise Unstageable
    if finished.ending == "gave_up":
        return "stop"
    return "waste" if all(fault.type.only_wastes for fault in setup.faults) else "repair"


def workflows_in(recipe: Recipe, split: Split) -> list[str]:
    return workflow_names(recipe.world, split, recipe.world.composed if split == "train" else recipe.eval.composed)


def clean_setups(recipe: Recipe, split: Split, purpose: str) -> Iterator[Setup]:
    names = workflows_in(recipe, split)
    rng_of(recipe.seed, purpose).shuffle(names)
    for index in count():
        yield _setup(recipe, names[index % len(names)], seed_of(recipe.seed, purpose, index))


def faulted_setups(recipe: Recipe, split: Split, seed: int, wanted: dict[tuple[Need, ...], int]) -> list[Setup]:
    """For each group of needs, so many set-ups. A group for which there is no fault type gets none."""
    return [setup for needs, total in wanted.items() for setup in islice(endless(recipe, split, seed, needs), total)]


def endless(
    recipe: Recipe, split: Split, seed: int, needs: tuple[Need, ...], weights: Mapping[FaultType, float] | None = None
) -> Iterator[Setup]:
    """Faulted set-ups with one of these needs, taking the types and levels in turn. A type without a weight has 1."""
    return _Sampler(recipe, split, needs).setups(seed, weights or {})


def sites(kind: FaultType, workflow: Workflow) -> list[Fault]:
    """Every fault of one type that the workflow's graph allows. Whether a mistake shows is only known by making it."""
    if kind.planted:
        return [Fault(type=kind, step=step.id) for step in workflow.steps if could_plant(kind, step, workflow)]
    return [fault for step in workflow.steps for fault in forms(kind, step, workflow)]


def _setup(recipe: Recipe, workflow: str, seed: int) -> Setup:
    world, agent = recipe.world, recipe.agent
    options = {"distractors": world.distractors, "vary_names": world.vary_names, "wording": world.wording}
    return Setup(workflow=workflow, seed=seed, protocol=agent.protocol, system_prompt=agent.system_prompt, **options)


@cache
def _say_once(message: str) -> None:
    say(message)


class Outages:
    """For drawing tasks: where a domain's server fails, another task is drawn, unless it fails every time."""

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


class _Sampler:
    def __init__(self, recipe: Recipe, split: Split, needs: tuple[Need, ...]) -> None:
        self._recipe, self._split, self._needs = recipe, split, needs
        self._names = workflows_in(recipe, split)
        self._kinds = [kind for kind in dict.fromkeys(recipe.world.faults or FaultType) if self._in_modes(kind)]
        if barred := [kind for kind in recipe.world.faults or () if kind not in self._kinds]:
            raise MulliganError(f"world.faults has {barred[0]}, which is in none of world.modes")
        self._uses: Counter[str] = Counter()
        self._outages = Outages()
        self._sites = cache(self._find_sites)

    def _in_modes(self, kind: FaultType) -> bool:
        return any(fault.mode in self._recipe.world.modes for fault in durations(kind))

    def _find_sites(self, name: str, kind: FaultType, stops: bool) -> list[Fault]:
        workflow, modes = workflow_of(name), self._recipe.world.modes
        return [f for f in sites(kind, workflow) if f.mode in modes and blocks(f, workflow.step(f.step)) == stops]

    def setups(self, seed: int, weights: Mapping[FaultType, float]) -> Iterator[Setup]:
        stops, levels = "stop" in self._needs, self._recipe.world.levels
        if stops:  # no type owes a stop case: which faults leave no way on depends on the tools
            kinds = [kind for kind in self._kinds if any(self._sites(name, kind, stops) for name in self._names)]
        else:
            kinds = [kind for kind in self._kinds if ("waste" if kind.only_wastes else "repair") in self._needs]
        cells = [(kind, level) for level in levels for kind in kinds]
        for turn in count():
            heaviest = max((weights.get(kind, 1) for kind, _ in cells), default=1)
            for kind, level in list(cells):
                share = weights.get(kind, 1) / heaviest
                if round((turn + 1) * share) == round(turn * share):
                    continue  # a type of half the weight sits out every second turn
                if setup := self._one(kind, level, rng_of(seed, self._split, self._needs, turn, kind, level)):
                    yield setup
                else:
                    self._give_up_on(kind, level)
                    cells.remove((kind, level))
            if not cells:
                return

    def _give_up_on(self, kind: FaultType, level: int) -> None:
        problem = f"no {self._split} workflow can show {kind} at level {level} as a {self._needs[0]} case"
        if self._recipe.world.faults and "stop" not in self._needs:
            raise MulliganError(
                f"{problem}; widen the other world keys or agent.max_rounds, or take it out of world.faults"
            )
        _say_once(f"note: {problem}, so the other types take its share")

    def _one(self, kind: FaultType, level: int, rng: random.Random) -> Setup | None:
        able = [name for name in self._names if self._sites(name, kind, "stop" in self._needs)]
        least_used = sorted(rng.sample(able, len(able)), key=self._uses.__getitem__)
        for name in (name for tries in _TRIES_PER_WORKFLOW for name in least_used for _ in range(tries)):
            setup = self._draw(name, kind, level, rng)
            with self._outages.survived(), suppress(Unstageable):
                if setup.level == level and need_of(setup, self._recipe.agent.max_rounds) in self._needs:
                    self._uses[name] += 1
                    return setup
        return None

    def _draw(self, name: str, kind: FaultType, level: int, rng: random.Random) -> Setup:
        faults = [rng.choice(self._sites(name, kind, "stop" in self._needs))]
        if level == 2 and kind.planted and not kind.only_wastes and rng.random() < 0.4:
            faults = [faults[0].but(spread=rng.choice([1, 2]))]
        elif level == 2:
            company = [other for other in self._kinds if other.only_wastes or not kind.only_wastes]
            for _ in range(rng.choice([1, 2])):
                taken = {fault.step for fault in faults}
                free = [[f for f in self._sites(name, other, False) if f.step not in taken] for other in company]
                if by_type := list(filter(None, free)):
                    faults.append(rng.choice(rng.choice(by_type)))
        return _setup(self._recipe, name, rng.randrange(2**31)).but(faults=tuple(faults))
