"""This module is the entry point that `accelerate launch` starts once on every rank."""

import argparse
import os
import sys
from contextlib import nullcontext

from mulligan.core.errors import MulliganError
from mulligan.core.folder import RunFolder
from mulligan.core.methods import CONTROL, method_of
from mulligan.core.recipe_file import load_recipe
from mulligan.core.stage_graph import stages
from mulligan.train.arms import train_arm


def _leave_together() -> None:
    """Waits for all ranks, and then closes the process group.

    A rank that exits with its group alive can abort, and the launcher would then kill the rank that records the stage.
    """
    from torch import distributed

    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()


def run_rank(arm: str) -> None:
    parser = argparse.ArgumentParser(description=f"Train the {arm} adapter of a run.")
    parser.add_argument("recipe", help="a YAML file, or the name of a shipped recipe")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", help="the run folder (default: runs/RECIPE)")
    if arm == method_of(CONTROL).name:
        parser.add_argument("--clean", action="store_true", help="train the fair control instead")
    arguments = parser.parse_intermixed_args()
    name = CONTROL if getattr(arguments, "clean", False) else arm
    main = int(os.environ.get("RANK", "0")) == 0
    try:
        recipe = load_recipe(arguments.recipe, arguments.overrides)
        folder = RunFolder.of(arguments.recipe, arguments.out)
        if arm not in recipe.train.method:
            raise MulliganError(f"train.method is {list(recipe.train.method)}; add {arm} to it")
        stage = stages(folder, recipe)[name]
        with folder.locked() if main else nullcontext():
            stage.run(lambda: train_arm(stage, main=main), main=main)
    except MulliganError as error:
        sys.exit(f"error: {error}")
    _leave_together()
