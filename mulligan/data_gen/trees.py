"""Draws faulted training episodes as trees. A tree is one task under faults that look alike but need different turns.

Drawn evenly over the types of fault, nearly every timeout would strike a call that is safe to send again. So a third
of the episodes are spent on writes that must be checked first.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice

from mulligan.core.hashing import rng_of, seed_of
from mulligan.core.progress import say_once
from mulligan.core.recipe import Recipe, WorldSettings
from mulligan.core.records import Fault, Need, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.data_gen.grafting import GrowingTrees, Tree
from mulligan.data_gen.situations import Choice
from mulligan.engine.task_set import Scenario
from mulligan.envs.catalog import world_of
from mulligan.rollout.prefix import Unstageable, stage
from mulligan.rollout.sampling import Outages, endless, need_of, scenarios_in, setup_of

_HIDDEN_STATES = {FaultType.LOST_REPLY: FaultType.TIMEOUT_ERROR, FaultType.TIMEOUT_ERROR: FaultType.LOST_REPLY}
_CHECKED_SHARE, _STOP_TWIN_SHARE = 1 / 3, 1 / 10
_USES_A_WRITE = 2
"""Each of the user's own writes is drawn this often before the built-in domains fill the gap."""


def faulted_trees(recipe: Recipe, split: Split = "train") -> Iterator[Tree]:
    """Yields trees with `generate.stop_episodes` set-ups in which it is right to stop, and `generate.episodes` more."""
    wanted, left, growing = recipe.generate, recipe.generate.episodes, GrowingTrees(recipe, split)

    def drawn(*needs: Need) -> Iterator[Tree]:
        for setup in endless(recipe, split, recipe.seed, needs, wanted.weights):
            moved = growing.grafted(setup, needs)
            yield [moved, *_other_hidden_state(recipe, moved)]

    for tree in _within(_checked_writes(recipe, split), int(_CHECKED_SHARE * wanted.episodes)):
        left -= len(tree)
        yield from growing.add(tree)
    twins = int(_STOP_TWIN_SHARE * wanted.episodes)
    for tree in _within(drawn("stop"), wanted.stop_episodes):
        passing = _passing_twin(recipe, tree[0]) if twins else []
        twins, left = twins - len(passing), left - len(passing)
        yield from growing.add(tree + passing)
    for tree in _within(drawn("repair", "waste"), left):
        yield from growing.add(tree)
    yield from growing.rest()


def _within(trees: Iterator[Tree], episodes: int) -> Iterator[Tree]:
    """Yields trees until they add up to this many episodes. Only the last may be cut."""
    while episodes > 0 and (tree := next(trees, None)):
        yield tree[:episodes]
        episodes -= len(tree)


def _allows(recipe: Recipe, fault: Fault) -> bool:
    return fault.type in (recipe.world.faults or FaultType) and fault.mode in recipe.world.modes


def _sound(recipe: Recipe, setup: Setup, faults: Sequence[Fault]) -> Tree:
    """Returns the set-up under other faults, if the recipe allows them and the reference ends well."""
    with Outages().survived(), suppress(Unstageable):
        if all(_allows(recipe, fault) for fault in faults):
            need_of(other := setup.but(faults=tuple(faults)), recipe.agent.max_rounds)
            return [other]
    return []


def _other_hidden_state(recipe: Recipe, setup: Setup) -> Tree:
    """If a write times out, returns the same episode in the other hidden state: with the write made, or not made."""
    steps = world_of(setup).solver.graph.steps
    for fault in setup.faults:
        if fault.type in _HIDDEN_STATES and not fault.permanent and fault.step in steps and steps[fault.step].writes:
            other = fault.but(type=_HIDDEN_STATES[fault.type])
            return _sound(recipe, setup, [other if one == fault else one for one in setup.faults])
    return []


def _passing_twin(recipe: Recipe, setup: Setup) -> Tree:
    """If a call fails for good, returns the same episode with a failure that passes."""

    def passing(fault: Fault) -> Fault:
        denied = fault.type == FaultType.PERMISSION_DENIED
        return fault.but(type=FaultType.RATE_LIMIT if denied else fault.type, permanent=False)

    lasting = any(fault.permanent for fault in setup.faults)
    return _sound(recipe, setup, [*map(passing, setup.faults)]) if lasting else []


def _choice_after(setup: Setup) -> Choice:
    return Choice(stage(setup).finished_by_reference(until=lambda live: live.strikes).view)


def _must_be_checked(setup: Setup) -> bool:
    """Returns whether a blind repeat could duplicate the write. A repeat that would only be refused teaches less."""
    choice = _choice_after(setup)
    return choice.situation == "check" and choice.view.reference_solver.risks_repeat(choice.view.rounds, choice.trap)


def _checked_writes(recipe: Recipe, split: Split) -> Iterator[Tree]:
    """Yields trees of the recipe's own tasks, and then of the built-in domains if the recipe has none of those."""
    if 1 not in recipe.world.levels or not all(_allows(recipe, Fault(type=kind, step="")) for kind in _HIDDEN_STATES):
        return
    own = scenarios_in(recipe, split)
    fills = recipe.generate.fill_from_built_in and not any(one.tasks.is_declared for one in own)
    found = 0
    for found, tree in enumerate(_checked_in(recipe, own, _USES_A_WRITE if fills else None), 1):  # noqa: B007
        yield tree
    if fills:
        say_once(
            f"note: the training tasks have only {found // _USES_A_WRITE:,} writes that must be checked after a "
            "timeout, so the built-in domains give more; generate.fill_from_built_in=false keeps to your own tasks"
        )
        world = WorldSettings(faults=recipe.world.faults, wording=recipe.world.wording)
        built_in = recipe.but(world=world, agent=recipe.agent.but(system_prompt=None))
        yield from _checked_in(built_in, scenarios_in(built_in, "train"), None)


def _checked_in(recipe: Recipe, scenarios: list[Scenario], uses: int | None) -> Iterator[Tree]:
    """Yields each write that must be checked, in both hidden states, and beside a timeout that only needs a retry."""
    rng, outages = rng_of(recipe.seed, "checked writes"), Outages()

    def writes() -> Iterator[tuple[Scenario, Fault]]:
        for one in rng.sample(scenarios, len(scenarios)):
            with outages.survived():
                yield from [(one, fault) for fault in one.sites(FaultType.LOST_REPLY)]

    sites = writes()
    for use in islice(count(), uses):
        fitting = []
        for scenario, fault in sites:
            with outages.survived():
                setup = setup_of(recipe, scenario, seed_of(recipe.seed, "checked", str(scenario), fault.step, use))
                written = _sound(recipe, setup, [fault]) if scenario.has_reference else []
                if written and _must_be_checked(written[0]):
                    fitting.append((scenario, fault))
                    yield [*written, *_other_hidden_state(recipe, written[0]), *_retry_twin(recipe, setup, scenario)]
        if not fitting:
            return
        sites = (site for site in fitting)


def _retry_twin(recipe: Recipe, setup: Setup, scenario: Scenario) -> Tree:
    """Returns the same task with a timeout on a read, or on a write that is safe to repeat."""
    faults = [fault for fault in scenario.sites(FaultType.TIMEOUT_ERROR) if not fault.permanent]
    twins = (
        twin for fault in rng_of(setup.seed).sample(faults, len(faults)) for twin in _sound(recipe, setup, [fault])
    )
    return [*islice((twin for twin in twins if _choice_after(twin).situation == "retry"), 1)]
