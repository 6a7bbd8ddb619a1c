"""Drawing set-ups, spread evenly over fault types, levels and workflows."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice

from mulligan.agent.staging import Unstageable, stage
from mulligan.core.errors import MulliganError
from mulligan.core.hashing import rng_of, seed_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Need, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.world.tasks import task_of, workflow_names
from mulligan.world.workflows import Step
from mulligan.world.world import variants

_TRIES_PER_WORKFLOW = 40


def need_of(setup: Setup) -> Need:
    """Raises Unstageable unless every fault of the set-up shows when the reference plays it."""
    if not setup.faults:
        return "none"
    finished = stage(setup).finished_by_reference()
    if finished.world.fired.keys() != finished.world.faults.keys():
        raise Unstageable
    if finished.ending == "gave_up":
        return "stop"
    return "waste" if all(fault.type.only_wastes for fault in setup.faults) else "repair"


def clean_setups(recipe: Recipe, split: Split, purpose: str) -> Iterator[Setup]:
    names = workflow_names(recipe.world, split)
    rng_of(recipe.seed, purpose).shuffle(names)
    for index in count():
        yield _setup(recipe, names[index % len(names)], seed_of(recipe.seed, purpose, index))


def faulted_setups(recipe: Recipe, split: Split, seed: int, wanted: dict[tuple[Need, ...], int]) -> list[Setup]:
    """For each group of needs, so many set-ups. A group for which `world.faults` has no type gets none."""
    return [s for needs, total in wanted.items() for s in islice(_faulted(recipe, split, seed, needs), total)]


def _can_need(kind: FaultType) -> set[Need]:
    return {"waste"} if kind.only_wastes else {"repair"} if kind.planted else {"repair", "stop"}


def _faulted(recipe: Recipe, split: Split, seed: int, needs: tuple[Need, ...]) -> Iterator[Setup]:
    types = [kind for kind in dict.fromkeys(recipe.world.faults) if _can_need(kind) & set(needs)]
    names, levels = workflow_names(recipe.world, split), recipe.world.levels
    uses: Counter[str] = Counter()
    for index in count() if types else ():
        kind, level = types[index % len(types)], levels[index // len(types) % len(levels)]
        rng = rng_of(seed, split, needs, index)
        least_used = sorted(rng.sample(names, len(names)), key=uses.__getitem__)
        draws = (_draw(recipe, name, kind, level, rng) for name in least_used for _ in range(_TRIES_PER_WORKFLOW))
        setup = next((setup for setup in draws if setup and _meets(setup, needs)), None)
        if setup is None:
            raise MulliganError(
                f"no {split} workflow can show {kind} at level {level} as a {needs[0]} case; "
                "widen world.domains, world.max_steps or world.distractors, or take it out of world.faults"
            )
        uses[setup.workflow] += 1
        yield setup


def _meets(setup: Setup, needs: tuple[Need, ...]) -> bool:
    try:
        return need_of(setup) in needs
    except Unstageable:
        return False


def _setup(recipe: Recipe, workflow: str, seed: int) -> Setup:
    return Setup(workflow=workflow, seed=seed, protocol=recipe.agent.protocol, distractors=recipe.world.distractors)


def _draw(recipe: Recipe, workflow: str, kind: FaultType, level: int, rng: random.Random) -> Setup | None:
    setup = _setup(recipe, workflow, rng.randrange(2**31))
    steps = task_of(setup).brief.workflow.steps
    spreads = level == 2 and kind.planted and not kind.only_wastes and rng.random() < 0.4
    extra = 0 if level == 1 or spreads else min(rng.choice([1, 2]), len(steps) - 1)
    company = [other for other in recipe.world.faults if other.only_wastes or not kind.only_wastes]
    kinds = [kind, *rng.choices(company, k=extra)]
    faults = [_fault(k, step, rng) for k, step in zip(kinds, rng.sample(steps, len(kinds)), strict=True)]
    drawn = [fault.but(spread=rng.choice([1, 2]) if spreads else 0) for fault in faults if fault]
    return setup.but(faults=tuple(drawn)) if all(faults) else None


def _fault(kind: FaultType, step: Step, rng: random.Random) -> Fault | None:
    fault = Fault(type=kind, step=step.id)
    if kind == FaultType.NULL_ERROR and step.tool.writes != "no":
        return None
    return fault if kind.planted else rng.choice(variants(fault, step))
