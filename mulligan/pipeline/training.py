"""Bringing a run's adapters up to date, each in a process of its own or under the recipe's launch."""

from collections.abc import Sequence

from mulligan.core.methods import CONTROL, method_of
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json, is_simulated
from mulligan.core.stage import Stage
from mulligan.core.stage_graph import stages
from mulligan.data_gen.rows import OVERLONG
from mulligan.envs.catalog import load_domains
from mulligan.pipeline.journal import charging_simulators
from mulligan.pipeline.preflight import provide_tiny_model
from mulligan.pipeline.recipe_checks import check_trainable
from mulligan.train.arms import check_training, plan_arm
from mulligan.train.launching import launch_arm
from mulligan.train.own_process import train_in_own_process


def _has_simulator(recipe: Recipe) -> bool:
    return any(is_simulated(tasks.name) for tasks in load_domains(recipe.world.domains))


def train_arms(arms: Sequence[Stage]) -> None:
    recipe, folder = arms[0].recipe, arms[0].folder
    check_trainable(recipe, folder)
    arms[0].check_needs()
    for arm in arms:
        with folder.locked():
            provide_tiny_model(recipe, folder)
            arm.check_needs()
            if not arm.why_due():
                say(f"{arm.name}: up to date")
                continue
            if arm.name == CONTROL and _has_simulator(recipe):
                with charging_simulators(recipe, folder):  # its episodes are played here, and then found in the cache
                    plan_arm(arm.name, recipe, folder)
        if recipe.train.launch:
            check_training(recipe, folder)
            launch_arm(arm.name, recipe, folder)
        else:
            train_in_own_process(arm)  # which makes the same checks, so that this one need not import the trainers


def plan_arms(arms: Sequence[Stage]) -> dict[str, Json]:
    recipe, folder = arms[0].recipe, arms[0].folder
    check_trainable(recipe, folder)
    from mulligan.train.options import check_options

    check_options(recipe)
    built = stages(folder, recipe)["build"]
    if with_rows := [arm.name for arm in arms if method_of(arm.name).built]:
        built.require(with_rows[0])
    overlong = {name: built.counts.get(f"left_out_of_{name}", {}).get(OVERLONG, 0) for name in with_rows}
    return {a.name: plan_arm(a.name, recipe, folder).summary() | {"overlong": overlong.get(a.name, 0)} for a in arms}
