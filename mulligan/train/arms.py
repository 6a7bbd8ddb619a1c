"""This module checks, plans and trains one arm of a run, from its data to the adapter in `adapters/ARM`."""

from mulligan.core.files import write_records
from mulligan.core.folder import RunFolder, previous_arm
from mulligan.core.methods import CONTROL, method_of
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.models.sources import check_adapter, student_format
from mulligan.train.clashes import refuse_other_shape
from mulligan.train.data import control_data, recovery_data
from mulligan.train.group_plan import GroupPlan
from mulligan.train.launching import check_launch
from mulligan.train.plan import Plan


def check_previous(recipe: Recipe) -> None:
    """Fails unless the run that this one follows has the adapters to go on from."""
    if earlier := previous_arm(recipe):
        for arm in (earlier[1], *[CONTROL] * recipe.train.control):
            check_adapter(earlier[0], arm, recipe)
        refuse_other_shape(recipe, *earlier)


def check_settings(recipe: Recipe) -> None:
    """Fails if the recipe's training options or its launch are invalid, whatever the model."""
    from mulligan.train.options import check_options

    check_options(recipe)
    check_launch(recipe)


def check_training(recipe: Recipe, folder: RunFolder) -> None:
    """Fails on every problem with training on this machine that can be found before there are rows."""
    from mulligan.train.readiness import check_model

    check_settings(recipe)
    check_model(recipe, folder)


def plan_arm(arm: str, recipe: Recipe, folder: RunFolder, *, write: bool = False) -> Plan:
    """Returns the plan for training an arm. With `write`, the control's rows are also saved in the run folder."""
    chat = student_format(recipe, folder)
    if not method_of(arm).built:
        return GroupPlan(arm, recipe, folder.base_model(recipe), chat)
    if arm == CONTROL:
        rows, data = control_data(recipe, folder, chat)
        if write:
            write_records(folder.rows(arm), rows)
    else:
        data = recovery_data(arm, recipe, folder, chat)
    return Plan(arm, recipe, folder.base_model(recipe), chat, data)


def train_arm(stage: Stage, *, main: bool = True) -> Json:
    """Trains the stage's arm, and returns its counts. Only the `main` rank prints the plan and saves rows."""
    from mulligan.train.fitting import fit
    from mulligan.train.options import check_options

    check_options(stage.recipe)
    check_previous(stage.recipe)
    plan = plan_arm(stage.name, stage.recipe, stage.folder, write=main)
    found = plan.summary()
    if main:
        say(
            f"{plan.arm}: {plan.steps:,} steps over {found['computed_tokens']:,} tokens and "
            f"{found['labelled_tokens']:,} labels; the longest row has {found['lengths']['longest']:,}, "
            f"and a process needs about {found['memory_gib']['total']:.3g} GiB"
        )
        for note in found["notes"]:
            say(f"note: {note}")
    return plan.counts | fit(plan, stage)


def train_stage(stage: Stage) -> None:
    """Trains an arm in this process alone, and records it."""
    check_training(stage.recipe, stage.folder)
    with stage.folder.locked():
        stage.run(lambda: train_arm(stage))
