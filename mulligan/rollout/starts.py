"""Draws the starts of reinforcement learning episodes: a training task, its faults, and the rounds already played."""

from collections.abc import Iterator

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import rng_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Setup
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import at_failure, stage
from mulligan.rollout.sampling import clean_setups, endless


def _mixed(recipe: Recipe) -> Iterator[Setup]:
    """Yields faulted, stop and fault-free set-ups in the proportions of `generate`, the furthest behind first."""
    made, seed = recipe.generate, recipe.seed
    kinds = {
        endless(recipe, "train", seed, ("repair", "waste"), made.weights): made.episodes,
        endless(recipe, "train", seed, ("stop",), made.weights): made.stop_episodes,
        clean_setups(recipe, "train", "starts"): made.clean_episodes,
    }
    drawn = {kind: 0.5 for kind, weight in kinds.items() if weight}
    while drawn:
        kind = min(drawn, key=lambda kind: drawn[kind] / kinds[kind])
        drawn[kind] += 1
        if setup := next(kind, None):
            yield setup
        else:
            del drawn[kind]
    raise MulliganError("the recipe gives no episodes; raise generate.episodes")


class Starts:
    """An endless list of starting points. The same index gives the same start in every process."""

    def __init__(self, recipe: Recipe, from_failure: float) -> None:
        """`from_failure` is the share of starts in which the tool fault has already fired.

        A planted mistake is always in place.
        """
        self._seed, self._from_failure, self._more = recipe.seed, from_failure, _mixed(recipe)
        self._drawn: list[Setup] = []

    def __getitem__(self, number: int) -> LiveEpisode:
        while len(self._drawn) <= number:
            self._drawn.append(next(self._more))
        setup = self._drawn[number]
        late = setup.faults and rng_of(self._seed, "from failure", number).random() < self._from_failure
        return at_failure(setup) if late else stage(setup)
