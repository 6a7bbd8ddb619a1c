"""This module puts several faults on one task, so that the task's episodes share their prompt.

Most of a row is its tool list and history, which training computes once for a whole tree. One more fault on the same
task therefore costs far fewer tokens than a new task, and shows the model that only the error decides its turn.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from mulligan.core.hashing import rng_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Need, Setup, Split
from mulligan.engine.task_set import Scenario
from mulligan.rollout.prefix import Unstageable
from mulligan.rollout.sampling import Outages, need_of, scenarios_in, setup_of

Tree = list[Setup]
"""A tree is a list of set-ups that differ only in their faults, and so share their first rounds."""
_TRIES = 4


def _look(fault: Fault) -> object:
    """Returns a key for how a fault looks to the agent. A tree gets only one grafted fault for each key.

    All timeouts share a key, since a timeout already comes with its other hidden state.
    """
    return fault.type.times_out or fault.type


class GrowingTrees:
    """This class holds the trees that still have fewer than `generate.faults_per_task` episodes."""

    def __init__(self, recipe: Recipe, split: Split) -> None:
        self._recipe, self._rng = recipe, rng_of(recipe.seed, "grafts")
        self._scenarios = {(one.workflow, one.id, one.turns.stop): one for one in scenarios_in(recipe, split)}
        self._open: dict[Setup, Tree] = {}

    def _scenario(self, setup: Setup) -> Scenario | None:
        """Returns the recipe's scenario for a set-up, or None if the task was filled in from the built-in domains."""
        return self._scenarios.get((setup.workflow, setup.task.id, setup.task.turns[1])) if setup.task else None

    def add(self, setups: Tree) -> list[Tree]:
        """Adds set-ups of one task to their tree, and returns that tree if it is now complete."""
        tree = self._open.setdefault(root := setups[0].fault_free, [])
        tree += [one for one in setups if one not in tree]
        complete = len(tree) >= self._recipe.generate.faults_per_task or not self._scenario(root)
        return [self._open.pop(root)] if complete else []

    def rest(self) -> list[Tree]:
        return list(self._open.values())

    def grafted(self, setup: Setup, needs: tuple[Need, ...]) -> Setup:
        """Moves a set-up's faults onto the task of a growing tree. Returns the set-up unchanged if they fit no tree."""
        with Outages().survived():
            for moved in islice(self._moved(setup.faults), _TRIES):
                with suppress(Unstageable):
                    if need_of(moved, self._recipe.agent.max_rounds) in needs:
                        return moved
        return setup

    def _moved(self, faults: tuple[Fault, ...]) -> Iterator[Setup]:
        for root, tree in self._rng.sample(list(self._open.items()), len(self._open)):
            scenario, placed = self._scenario(root), list[Fault]()
            if not scenario or any(_look(faults[0]) == _look(fault) for one in tree for fault in one.faults):
                continue
            for fault in faults:
                taken = {one.step for one in placed}
                sites = [one for one in scenario.sites(fault.type) if one.permanent == fault.permanent]
                if free := [one.step for one in sites if one.step not in taken]:
                    placed.append(fault.but(step=self._rng.choice(free)))
            moved = setup_of(self._recipe, scenario, root.seed, placed)
            if len(placed) == len(faults) and moved.fault_free == root:
                yield moved
