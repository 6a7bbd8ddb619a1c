"""The stages that evaluate some policies: on the trials, or in a suite."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json
from mulligan.core.folder import RunFolder
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.core.stage_graph import eval_stage, forecast_stage, suite_stage
from mulligan.eval.evaluate import Evaluate
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.conduct import Conduct, ForeseenConduct
from mulligan.eval.suites.decisions import Decisions
from mulligan.eval.suites.gates import CASE_SUITES
from mulligan.eval.suites.judged import Judged
from mulligan.eval.suites.logs import held_out
from mulligan.eval.suites.regression import NO_DOMAIN, outside_domains
from mulligan.eval.suites.suite import Suite, TrialSuite
from mulligan.importers.profile import logs_of
from mulligan.models.engines import keeping_engines
from mulligan.models.sources import locate
from mulligan.papers.memory import Memory
from mulligan.papers.onsets import Onsets
from mulligan.papers.reflection import Reflection
from mulligan.pipeline.policy_names import read_policy
from mulligan.pipeline.preflight import check_sources
from mulligan.pipeline.recipe_checks import refuse_batched_players
from mulligan.pipeline.runner import PlannedJob, Runner

SUITES: dict[str, type[Suite[Any, Any]]] = {
    **CASE_SUITES,
    "rubric": Judged,
    "reflection": Reflection,
    "memory": Memory,
    "forecast": Onsets,
}


def default_policies(recipe: Recipe, trained: Sequence[str], suite: str | None) -> list[str]:
    """The policies to evaluate when none is named.

    The baselines are left out of a suite that plays no trials, where a layer or a script has no part.
    """
    on_trials = suite not in SUITES or issubclass(SUITES[suite], TrialSuite)
    return ["base", *(recipe.eval.baselines if on_trials else ()), *trained]


def outside_suites(recipe: Recipe, folder: RunFolder) -> list[str]:
    """Those of `logs`, `bfcl` and `regression` for which this run has cases. A whole run ends with them."""
    suites = ["bfcl"] if recipe.eval.bfcl.folder else []
    if recipe.eval.regression_tasks and recipe.agent.protocol == "tools":
        if outside_domains(recipe):
            suites.append("regression")
        else:
            say(f"note: nothing checks what the model has lost elsewhere, since {NO_DOMAIN}")
    if not (logs := logs_of(recipe, folder)):
        return suites
    if not held_out(recipe, logs):
        say(f"note: the logs' {recipe.eval.split} split has no case, so nothing is measured on them")
        return suites
    return ["logs", *suites]


class Evaluation:
    """The evaluation of some policies, on the trials or in one suite."""

    def __init__(self, recipe: Recipe, folder: RunFolder, policies: Sequence[str], suite: str | None) -> None:
        if suite is not None and suite not in SUITES:
            raise MulliganError(f"there is no suite '{suite}'; the suites are {', '.join(SUITES)}")
        if suite not in (None, Judged.name, Conduct.name, Decisions.name) and recipe.eval.split == "train":
            raise MulliganError(f"the {suite} suite needs held-out cases; set eval.split to validation or test")
        self._recipe, self._folder, self._suite = recipe, folder, SUITES[suite] if suite else None
        self._specs = {spec.name: spec for spec in map(read_policy, policies)}
        self._jobs = {name: self._job(spec, self._suite) for name, spec in self._specs.items()}
        for stage, _ in self._jobs.values():
            for one in (stage, *stage.needs):
                refuse_batched_players(one)

    def _job(self, spec: PolicySpec, suite: type[Suite[Any, Any]] | None) -> PlannedJob:
        stage = eval_stage(self._folder, self._recipe, spec.name, spec.source, spec.prompted)
        return suite_stage(stage, suite.name) if suite else stage, partial(suite or Evaluate, spec=spec)

    def planned(self) -> list[PlannedJob]:
        """The jobs for a dry run. Fails if a suite needs trials that do not exist yet."""
        for stage, _ in self._jobs.values():
            stage.check_needs()
        return list(self._jobs.values())

    def foreseen(self) -> list[PlannedJob]:
        """The conduct suite's jobs for the dry run of a whole run, in which no policy has played its trials yet."""
        return [(stage, partial(ForeseenConduct, spec=self._specs[name])) for name, (stage, _) in self._jobs.items()]

    def billed(self) -> list[PlannedJob]:
        """The jobs that may cost money: the policy is served or an agent, or the simulated user is served."""
        resolved, user = self._recipe.resolved, self._recipe.world.user
        return [
            self._jobs[name]
            for name, spec in self._specs.items()
            if resolved(spec.source).url or spec.source.own_loop or (user and resolved(user).url)
        ]

    def run(self) -> dict[str, Json]:
        """Returns each policy's findings. A suite that works on the trials first runs those that are due."""
        recipe, stages = self._recipe, {name: stage for name, (stage, _) in self._jobs.items()}
        due = [name for name, stage in stages.items() if any(need.why_due() for need in stage.needs)]
        others = [recipe.eval.forecast.assessor, recipe.eval.forecast.helper] if self._suite is Onsets else []
        others += [recipe.score.judge] if self._suite in (Judged, Conduct) else []
        with self._folder.locked():
            check_sources(recipe, self._folder, *(stage.source for stage in stages.values()), *others)
            sources = (recipe.resolved(spec.source) for spec in self._specs.values())
            with keeping_engines(locate(one, recipe, self._folder) for one in sources if one.in_process):
                for job in (*(self._job(self._specs[name], None) for name in due), *self._jobs.values()):
                    Runner(*job).run()
            if self._suite is Onsets:
                from mulligan.papers.forecast import forecast  # scikit-learn takes a second to import

                fit = forecast_stage(list(stages.values()))
                fit.run(partial(forecast, self._folder, list(stages)))
                findings: dict[str, Json] = read_json(fit.outputs[-1])
                return findings
        return {name: read_json(stage.outputs[-1]) for name, stage in stages.items()}
