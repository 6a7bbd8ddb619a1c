"""Builds episodes with one known failure, by letting a careless script walk into a drill's trap."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import rng_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Setup
from mulligan.engine.base import Move
from mulligan.eval.drills import Drill
from mulligan.faults.table import FAULTS
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.policies import SCRIPTED
from mulligan.rollout.prefix import Unstageable, ignoring_mistake
from mulligan.rollout.sampling import endless, need_of, scenarios_in, setup_of

_DRAWS_A_FAILURE = 20


@dataclass(frozen=True)
class Failure:
    """A drill, and an episode that fell into its trap."""

    drill: Drill
    live: LiveEpisode
    """The failed episode. Its last round is the one that fell into the trap."""
    trap: str

    @property
    def steps(self) -> tuple[int, int]:
        """The first and last wrong step, counted from 1: the planted mistake if there is one, and the trap."""
        last = len(self.live.rounds)
        return next((number for number, r in enumerate(self.live.rounds, 1) if r.planted), last), last

    @property
    def modes(self) -> set[str]:
        """All the traps that the last turn fell into. There may be several."""
        return self.live.world.solver.traps(self.live.rounds[:-1], self.live.rounds[-1])


def _scripted(name: str) -> Callable[[LiveEpisode], Move]:
    return lambda live: SCRIPTED[name].decide(live.view)


def _guessing(live: LiveEpisode) -> Move:
    calls = ignoring_mistake(live, live.setup.faults[0]).calls
    return Move(calls=calls) if calls else live.view.reference()


_CARELESS = (_scripted("retry"), _scripted("believe"), _guessing, _scripted("claim-success"))


def failure_of(setup: Setup, wanted: str | None = None) -> Failure | None:
    """Returns an episode of this set-up in which a careless script falls into a trap, or None if no script does.

    With `wanted`, only that trap counts.
    """
    if (drill := Drill.of(setup)) is None:
        return None
    for decide in rng_of("careless", setup).sample(_CARELESS, len(_CARELESS)):
        live = drill.frozen.fork()
        while len(live.rounds) < drill.last_round and not drill.is_over(live):
            live.play(live.view.write(decide(live)))
        trap = drill.verdict(live.rounds).trap
        if trap and wanted in (None, trap):
            return Failure(drill, live, trap)
    return None


def failing_setups(recipe: Recipe, count: int) -> list[Setup]:
    """Returns up to `count` set-ups from the evaluation's workflows in which a careless script fails.

    Each has a single fault, so that there is exactly one failure to find.
    """
    single = recipe.but(world=recipe.world.but(levels=(1,)))
    drawn = islice(endless(single, recipe.eval.split, recipe.eval.seed, ("repair",)), _DRAWS_A_FAILURE * count)
    if found := list(islice(filter(failure_of, drawn), count)):
        return found
    raise MulliganError("world.faults leaves no fault with a trap to fall into")


def similar(failure: Failure, recipe: Recipe, proximity: int) -> Failure | None:
    """Returns a failure with the same trap at the given proximity, or None if there is no such failure.

    Proximity 1 is the failure itself, 2 is at another step of the same workflow, and 3 is in another workflow.
    """
    if proximity == 1:
        return failure
    setup = failure.live.setup
    own, rng = setup.faults[0], rng_of("similar", setup, proximity)
    scenarios = scenarios_in(recipe, recipe.eval.split)
    near = [
        one for one in rng.sample(scenarios, len(scenarios)) if (one.workflow == setup.workflow) == (proximity == 2)
    ]
    kinds = [kind for kind, entry in FAULTS.items() if failure.trap in entry.traps and kind != own.type]
    for kind in (own.type, *rng.sample(kinds, len(kinds))):
        for scenario, fault in ((one, site) for one in near for site in one.sites(kind)):
            if (scenario.workflow, fault.step) != (setup.workflow, own.step):
                other = setup_of(recipe, scenario, rng.randrange(2**31), (fault,))
                with suppress(Unstageable):
                    if need_of(other) == "repair" and (found := failure_of(other, failure.trap)):
                        return found
    return None
