"""The graphs behind set-ups and stored episodes, for what only the synthetic world can do."""

from mulligan.core.errors import MulliganError
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode, Setup
from mulligan.envs.catalog import load_domains, tasks_of
from mulligan.envs.synthetic.task_set import GraphTasks
from mulligan.envs.synthetic.tasks import GraphTask


def task_of(setup: Setup) -> GraphTask:
    if not isinstance(tasks := tasks_of(setup.workflow), GraphTasks):
        raise MulliganError(f"{setup.workflow} has no graph of steps")
    return tasks.task(setup)


def stored_task(episode: Episode) -> GraphTask:
    """The task behind a stored episode, which is refused if its set-up no longer builds the task that it shows."""
    if episode.setup is None:
        raise MulliganError(f"the episode {episode.id} was imported")
    task = task_of(episode.setup)
    schemas = task.brief.schemas
    if episode.messages[1]["content"] != task.brief.request or episode.tools[: len(schemas)] != schemas:
        raise MulliganError(f"the episode {episode.id} was made in another version of {episode.setup.workflow}")
    return task


def with_graphs(recipe: Recipe, purpose: str) -> Recipe:
    """The recipe with only its synthetic domains, or with the built-in ones if it has none."""
    names = recipe.world.domains or ()
    kept = tuple(name for name in names if isinstance(load_domains([name])[0], GraphTasks))
    if kept == names:
        return recipe
    say(f"note: {purpose} needs graphs of steps, so it uses {', '.join(kept) or 'the built-in synthetic domains'}")
    return recipe.but(world=recipe.world.but(domains=kept or None))
