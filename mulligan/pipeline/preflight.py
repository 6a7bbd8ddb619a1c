"""Getting a run's models ready, and finding what would fail late before anything is overwritten or paid for."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from mulligan.agents.functions import agent_function
from mulligan.core.concurrency import wait_for
from mulligan.core.errors import MulliganError
from mulligan.core.folder import RunFolder
from mulligan.core.progress import say
from mulligan.core.recipe import TINY_MODEL, Recipe, Source
from mulligan.core.stage_graph import eval_stage, stages, suite_stage
from mulligan.data_gen.mixing import check_mix_file
from mulligan.eval.evaluate import trial_setups
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.regression import Regression, outside_domains, regression_setups
from mulligan.models.loading import require_model
from mulligan.models.sources import locate
from mulligan.pipeline.estimate import time_estimate
from mulligan.pipeline.journal import charging_simulators
from mulligan.pipeline.policy_names import read_policy
from mulligan.pipeline.recipe_checks import check_names, check_trainable, check_whole_run
from mulligan.pipeline.served_probe import probe_served
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups, scenarios_in
from mulligan.rubric.scoring import check_judge
from mulligan.train.arms import check_previous, check_settings


def provide_tiny_model(recipe: Recipe, folder: RunFolder) -> None:
    """Makes the tiny random model in the run folder, if the recipe names it and it is not there yet."""
    if recipe.model == TINY_MODEL and not (path := Path(folder.base_model(recipe))).exists():
        from mulligan.models.tiny import make_tiny_model

        setups = faulted_setups(Recipe(model=TINY_MODEL), "train", 0, {("repair",): 40})
        views = [stage(setup).finished_by_reference().view for setup in setups]
        make_tiny_model(path, [json.dumps([view.messages, view.tools]).replace("\\", "") for view in views])


def check_sources(recipe: Recipe, folder: RunFolder, *sources: Source | None) -> None:
    """Fails if one of these models cannot be found, or lacks its key or price."""
    check_names(recipe, folder, *sources)
    for source in map(recipe.resolved, filter(None, sources)):
        if source.function:
            agent_function(*source.function)
        elif source.in_process:
            provide_tiny_model(recipe, folder)
            locate(source, recipe, folder)


def check_training_ahead(recipe: Recipe, folder: RunFolder) -> None:
    """Fails on all that `train` would refuse, and that shows without rows. It writes nothing to the folder."""
    check_trainable(recipe, folder)
    check_mix_file(recipe)
    check_previous(recipe)
    if recipe.model != TINY_MODEL:
        require_model(folder.base_model(recipe))
    check_settings(recipe)  # late, since it imports the trainers
    from mulligan.train.readiness import check_model

    with TemporaryDirectory() as scratch:
        holding = folder if Path(folder.base_model(recipe)).exists() else RunFolder(Path(scratch))
        provide_tiny_model(recipe, holding)
        check_model(recipe, holding)


def check_dry_run(recipe: Recipe, folder: RunFolder) -> None:
    """Fails if the run whose cost is asked for would be refused its training here, and notes any other refusal."""
    try:
        check_trainable(recipe, folder)
        planned = stages(folder, recipe)
        if any(planned[arm].pending() for arm in recipe.train.arms):
            check_training_ahead(recipe, folder)
    except MulliganError as error:
        why = str(error).rstrip(".")
        raise MulliganError(f"{why}. `mulligan score --dry-run` gives the cost of the data alone") from error
    try:
        check_whole_run(recipe, folder)
    except MulliganError as error:  # an estimate needs no API key, for example
        say(f"note: without --dry-run, this run would be refused: {error}")


def check_ahead(recipe: Recipe, folder: RunFolder, untrained: Sequence[str], specs: Sequence[PolicySpec]) -> None:
    """Fails now on what would stop the scoring, or the evaluation of these policies. Some arms are `untrained` yet."""
    check_judge(recipe, folder)
    with folder.locked():
        with charging_simulators(recipe, folder):
            if recipe.eval.trials:
                trial_setups(recipe)
        judge = recipe.score.judge if stages(folder, recipe)["score"].pending() else None
        check_sources(recipe, folder, judge, *(e.source for e in specs if e.source.name not in untrained))


def _plays_due(recipe: Recipe, folder: RunFolder, untrained: Sequence[str], spec: PolicySpec) -> float:
    """The episodes that a run has yet to play with this policy, counted in trials with their controls."""
    wanted, new = recipe.eval, spec.source.name in untrained
    trials, plays = eval_stage(folder, recipe, spec.name, spec.source, spec.prompted), 0.0
    if wanted.trials and (new or trials.pending()):
        plays += (wanted.trials + wanted.waste_trials + wanted.stop_trials) * (1 + wanted.samples / 2)
    regressed = wanted.regression_tasks and recipe.agent.protocol == "tools" and outside_domains(recipe)
    if (
        regressed
        and spec.name in ("base", *recipe.train.arms)
        and (new or suite_stage(trials, Regression.name).pending())
    ):
        plays += wanted.regression_tasks / 2
    return plays


def preflight(recipe: Recipe, folder: RunFolder, arms: Sequence[str]) -> None:
    """Checks a whole run before it starts, and says how long the rest of it will take."""
    check_whole_run(recipe, folder)
    planned = stages(folder, recipe)
    untrained = [arm for arm in arms if planned[arm].pending()]
    specs = [read_policy(name) for name in ["base", *recipe.eval.baselines, *arms]]
    plays = sum(_plays_due(recipe, folder, untrained, spec) for spec in specs)
    if recipe.train.rounds > 1 and folder.imported == "plans":
        raise MulliganError("train.rounds needs a world to play in, and imported plans have none")
    folder.source_of("bfcl", recipe.eval.bfcl.folder)
    if recipe.eval.regression_tasks and recipe.eval.regression_domains:
        regression_setups(recipe)
    if not (untrained or plays):
        return
    if untrained:
        check_training_ahead(recipe, folder)
    check_ahead(recipe, folder, untrained, specs)
    if recipe.train.builds and planned["generate"].pending():
        made = recipe.generate
        agents = [
            recipe.student if recipe.asks_student else None,
            made.rollout,
            made.teacher,
            made.finisher,
            *(one.source for one in specs),
        ]
        with folder.locked(), charging_simulators(recipe, folder) as meter:
            check_sources(recipe, folder, *(one for one in (*agents, recipe.world.user) if one and one.url))
            wait_for(probe_served(recipe, meter, recipe.score.judge, agents))
    # The estimate goes by the reference's episodes.
    if not (folder.imported or recipe.logs.folder) and all(one.has_reference for one in scenarios_in(recipe, "train")):
        due = [name for name in ("generate", "score") if recipe.train.builds and planned[name].pending()]
        with folder.locked(), charging_simulators(recipe, folder):
            say(time_estimate(recipe, folder, [*due, *untrained], plays))
