"""The stages that evaluate some policies: on the trials, or in a suite."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Json
from mulligan.core.stages import eval_stage, forecast_stage, suite_stage
from mulligan.eval.evaluate import Evaluate
from mulligan.eval.suites.judged import Judged
from mulligan.eval.suites.memory import Memory
from mulligan.eval.suites.onsets import Onsets
from mulligan.eval.suites.reflection import Reflection
from mulligan.eval.suites.suite import Suite
from mulligan.pipeline.naming import read_policy
from mulligan.pipeline.preflight import check_sources
from mulligan.pipeline.runner import Planned, Runner

SUITES: dict[str, type[Suite[Any, Any]]] = {
    "rubric": Judged,
    "reflection": Reflection,
    "memory": Memory,
    "forecast": Onsets,
}


class Evaluation:
    def __init__(self, recipe: Recipe, folder: RunFolder, policies: Sequence[str]) -> None:
        self._recipe, self._folder = recipe, folder
        self._entrants = {entrant.name: entrant for entrant in map(read_policy, policies)}

    def _jobs(self, suite: str | None) -> list[Planned]:
        if suite is not None and suite not in SUITES:
            raise MulliganError(f"there is no suite '{suite}'; the suites are {', '.join(SUITES)}")
        jobs: list[Planned] = []
        for name, entrant in self._entrants.items():
            stage = eval_stage(self._folder, self._recipe, name, entrant.source, entrant.prompted)
            if suite is None:
                jobs.append((stage, partial(Evaluate, entrant=entrant)))
            else:
                jobs.append((suite_stage(stage, SUITES[suite].name), partial(SUITES[suite], entrant=entrant)))
        return jobs

    def planned(self, suite: str | None) -> list[Planned]:
        """For a dry run, which cannot tell what a suite would ask about trials that do not exist yet."""
        jobs = self._jobs(suite)
        for stage, _ in jobs:
            stage.check_needs()
        return jobs

    def _run(self, jobs: list[Planned], *others: Source | None) -> None:
        check_sources(self._recipe, self._folder, *(entrant.source for entrant in self._entrants.values()), *others)
        for job in jobs:
            Runner(*job).run()

    def _findings(self, jobs: list[Planned]) -> dict[str, Json]:
        return {name: read_json(stage.outputs[-1]) for name, (stage, _) in zip(self._entrants, jobs, strict=True)}

    def trials(self) -> dict[str, Json]:
        jobs = self._jobs(None)
        with self._folder.locked():
            self._run(jobs)
        return self._findings(jobs)

    def suite(self, suite: str) -> dict[str, Json]:
        """One that works on the trials first runs those that are due."""
        jobs, settings = self._jobs(suite), self._recipe.eval.forecast
        first = [job for job in self._jobs(None) if jobs[0][0].needs and job[0].why_due()]
        others = {"rubric": (self._recipe.score.judge, None), "forecast": (settings.assessor, settings.helper)}
        with self._folder.locked():
            self._run(first + jobs, *others.get(suite, ()))
            if suite != "forecast":
                return self._findings(jobs)
            from mulligan.eval.suites.forecast import forecast  # scikit-learn takes a second to import

            fit = forecast_stage([stage for stage, _ in jobs])
            fit.run(partial(forecast, self._folder, list(self._entrants)))
        findings: dict[str, Json] = read_json(fit.outputs[-1])
        return {name: findings[name] for name in self._entrants}
