"""The regression suite tests a policy on tasks without a fault, from domains that the run does not train on."""

from importlib.util import find_spec
from itertools import islice

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import digest
from mulligan.core.recipe import Recipe, WorldSettings
from mulligan.core.records import DEFINITION, Json, Setup
from mulligan.envs.catalog import load_domains
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.outside import CaseResult, Measured, OutsideSuite, Play
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.explanation import why_failed
from mulligan.rollout.sampling import clean_setups

NO_DOMAIN = (
    "every built-in domain that is at hand is trained on; name others in eval.regression_domains, or install "
    "BFCL's tasks with `pip install --no-deps bfcl-eval==2026.3.23 mpmath`"
)


def outside_domains(recipe: Recipe) -> tuple[str, ...]:
    """Returns the suite's domains, which are `eval.regression_domains` if that is set.

    The default is `bfcl`. If that is trained on or not installed, it is the built-in domains that are not trained on.
    """
    trained = {tasks.name for tasks in load_domains(recipe.world.domains)}
    if named := recipe.eval.regression_domains:
        if both := sorted(trained & {tasks.name for tasks in load_domains(named)}):
            raise MulliganError(
                f"eval.regression_domains has {both[0]}, which world.domains trains on; remove it from one of the two"
            )
        return named
    if "bfcl" not in trained and find_spec("bfcl_eval"):
        return ("bfcl",)
    others = [tasks for tasks in load_domains(None) if tasks.name not in trained]
    return tuple(tasks.name for tasks in others if tasks.scenarios(WorldSettings(), recipe.eval.split, 0))


def regression_setups(recipe: Recipe) -> list[Setup]:
    """Returns the suite's set-ups, without the recipe's own system prompt.

    An environment's task is the same at every seed, so it is included only once.
    """
    if not (domains := outside_domains(recipe)):
        raise MulliganError(f"the regression suite has no tasks: {NO_DOMAIN}")
    world, agent = WorldSettings(domains=domains, episode="turn", tools="needed"), recipe.agent.but(system_prompt=None)
    setups = clean_setups(recipe.but(world=world, agent=agent, seed=recipe.eval.seed), recipe.eval.split, "regression")
    drawn = islice(setups, recipe.eval.regression_tasks)
    return list({(setup.workflow, setup.task or setup.seed): setup for setup in drawn}.values())


class Regression(OutsideSuite[Setup]):
    """This suite plays fault-free tasks from domains that the run does not train on.

    By default the tasks are single user turns of BFCL's multi-turn tasks, from `eval.split`, with trimmed tool lists
    and without your system prompt. If the run trains on BFCL, or its package is absent, they come from the built-in
    domains that the run does not train on. Under the `plan` protocol there is no such suite.

    The gate passes if the pass rate has not fallen by more than the margin `control`. It does not pass if the base
    model's own pass rate is no more than that margin.
    """

    name, definition = "regression", DEFINITION
    measures = {"passed": Measured("Fault-free tasks passed")}

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        self._setups = regression_setups(models.recipe)

    @property
    def size(self) -> int:
        return len(self._setups)

    def units(self) -> list[tuple[str, Setup]]:
        return [(digest(setup), setup) for setup in self._setups]

    async def do(self, setup: Setup) -> CaseResult:
        """Plays one task. A task that does not fit the model's context counts as failed."""
        live = LiveEpisode(setup)
        await live.run(self._policy.for_episode(self._spec.advice(self._recipe)), self._recipe.agent)
        turns, values = tuple(round_.turn for round_ in live.rounds), {"passed": live.outcome.passed}
        played = CaseResult(id=digest(setup), kind="task", group=setup.workflow, turns=turns, values=values)
        return played.but(note=str(live.ending), plays=(Play.of("Without a fault", live, why=why_failed(live)),))

    def summary(self, pieces: list[CaseResult]) -> Json:
        domains = sorted({case.group.partition("/")[0] for case in pieces})
        return super().summary(pieces) | {"domains": domains}
