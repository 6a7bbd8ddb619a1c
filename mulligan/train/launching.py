"""This module works out how training is spread over processes, and starts them if the recipe names a launch."""

import os
import socket
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import BaseModel, PositiveInt

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse_yaml, read_text, shipped, validated, write_json
from mulligan.core.folder import RunFolder
from mulligan.core.methods import CONTROL, method_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.train.processes import run_process

NO_FSDP = "accelerate runs FSDP only on GPUs, and here would run DDP in its place; launch with ddp or zero3"


@dataclass(frozen=True)
class Launch:
    processes: int = 1
    kind: str = "ddp"
    """The kind is ddp, zero1, zero2, zero3 or fsdp."""

    @property
    def shards_weights(self) -> bool:
        return self.kind in ("zero3", "fsdp")


class _Config(BaseModel):
    """These are the fields that Mulligan reads from an accelerate config."""

    distributed_type: Literal["NO", "MULTI_GPU", "DEEPSPEED", "FSDP"]
    num_processes: PositiveInt = 1
    deepspeed_config: Json | None = None


def launch_config(name: str) -> Path:
    known = {path.stem: path for path in sorted(shipped("configs").glob("*.yaml"))}
    path = known.get(name, Path(name).expanduser())
    if not path.is_file():
        raise MulliganError(f"train.launch: '{name}' is not {', '.join(known)} or an accelerate config file")
    return path


def _under_way() -> Launch:
    """Returns the launch that this process is a rank of, from the variables that `accelerate launch` sets."""
    kind = "fsdp" if os.environ.get("ACCELERATE_USE_FSDP") == "true" else "ddp"
    if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
        from accelerate import DeepSpeedPlugin

        kind = f"zero{DeepSpeedPlugin().deepspeed_config['zero_optimization']['stage']}"
    return Launch(int(os.environ["WORLD_SIZE"]), kind)


def _asked_for(name: str, processes: int | None) -> Launch:
    import torch

    path = launch_config(name)
    config = validated(_Config, parse_yaml(read_text(path), path), f"train.launch: {path} as an accelerate config")
    stage = (config.deepspeed_config or {}).get("zero_stage", 2)
    kind = {"DEEPSPEED": f"zero{stage}", "FSDP": "fsdp"}.get(config.distributed_type, "ddp")
    alone = config.distributed_type == "NO"
    return Launch(processes or (1 if alone else torch.cuda.device_count() or config.num_processes), kind)


def launch_of(recipe: Recipe) -> Launch:
    """Returns the launch that this process is a rank of, or else the one that the recipe asks for."""
    train = recipe.train
    if "WORLD_SIZE" in os.environ:
        launch = _under_way()
    else:
        launch = _asked_for(train.launch, train.processes) if train.launch else Launch(train.processes or 1)
    if train.load_in_4bit and launch.shards_weights:
        raise MulliganError(f"train.load_in_4bit does not go with {launch.kind}; launch it with ddp or zero2")
    return launch


def check_launch(recipe: Recipe) -> None:
    """Fails if `mulligan train` could not start the recipe's launch on this machine."""
    import torch

    launch, gpus = launch_of(recipe), torch.cuda.device_count()
    if not recipe.train.launch and launch.processes > 1:
        raise MulliganError(
            f"training was meant to run in {launch.processes} processes, and runs in 1; "
            "set train.launch, or start it with accelerate launch"
        )
    if launch.kind.startswith("zero") and not find_spec("deepspeed"):
        raise MulliganError(f"{launch.kind} needs Mulligan's deepspeed extra, as in pip install '.[deepspeed]'")
    if launch.kind == "fsdp" and not gpus:
        raise MulliganError(NO_FSDP)
    if 0 < gpus < launch.processes:
        raise MulliganError(f"train.processes is {launch.processes}, and this machine has {gpus} GPUs")


def launch_arm(arm: str, recipe: Recipe, folder: RunFolder) -> None:
    """Trains an arm under `accelerate launch`, whose first rank takes the folder's lock and records the stage."""
    assert recipe.train.launch
    processes = launch_of(recipe).processes
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", launch_config(recipe.train.launch)]
    command += ["--num_processes", str(processes), "--main_process_port", str(free_port())]
    command += ["-m", f"mulligan.train.{method_of(arm).name}", *["--clean"] * (arm == CONTROL)]
    # DeepSpeed looks for ninja on the PATH, where it is not unless the virtual environment has been activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    with TemporaryDirectory() as scratch:
        write_json(resolved := Path(scratch, "recipe.yaml"), recipe.model_dump(mode="json"))
        command += [resolved, "--out", folder.root, f"train.processes={processes}"]
        if run_process(command, os.environ | {"PATH": path}):
            raise MulliganError(f"training {arm} failed under accelerate launch, whose output above says why")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
