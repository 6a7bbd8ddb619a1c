"""Who gives candidates at a decision, and under which name."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mulligan.core.errors import TooLongError
from mulligan.core.folder import previous_adapter
from mulligan.core.history import context, offered
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Episode, Turn
from mulligan.models.pool import Models
from mulligan.rollout.policies import ModelPolicy, is_scripted

STUDENT = Source(name="base")


def played_by(source: Source, recipe: Recipe) -> Source:
    """Who plays the part. In a later round, the student is the model that the round before has tuned."""
    tuned = previous_adapter(recipe, "dpo")
    return Source(name=str(tuned)) if tuned and source == STUDENT else source


def role_of(source: Source, otherwise: str) -> str:
    return {STUDENT: "student", Source(name="reference"): "reference"}.get(source, otherwise)


@contextmanager
def counting_too_long(skipped: Counter[str]) -> Iterator[None]:
    try:
        yield
    except TooLongError:
        skipped["prompts_too_long"] += 1


class Askers:
    """The models among a recipe's teacher and student. Unlike a script, they need only an episode's messages."""

    def __init__(self, models: Models) -> None:
        recipe, settings = models.recipe, models.recipe.generate
        self._asks: list[tuple[str, ModelPolicy, int]] = []
        if settings.teacher and not is_scripted(settings.teacher):
            teacher = ModelPolicy(models, played_by(settings.teacher, recipe))
            self._asks.append((role_of(settings.teacher, "teacher"), teacher, 1))
        if settings.student_samples:
            student = ModelPolicy(models, played_by(STUDENT, recipe), settings.temperature)
            self._asks.append(("student", student, settings.student_samples))

    async def turns(
        self, episode: Episode, index: int, typical: Callable[[], Turn], skipped: Counter[str]
    ) -> list[tuple[str, Turn]]:
        """Each turn with its source."""
        found = []
        for source, policy, count in self._asks:
            with counting_too_long(skipped):
                turns = await policy.replies(context(episode, index), offered(episode), count, typical)
                found += [(source, turn) for turn in turns]
        return found
