"""Checks a GPU before a long run, with no download, on a random-weight model of Qwen3-8B's shape.

- `stages` takes a few episodes through the recipe's stages, with each arm's peak memory beside the estimate.
- `agreement` holds a step with shared prefixes to the loss and gradients of TRL's padded batches.
- `speed` times a step of SFT and of DPO against stock TRL, on logs that start with a header of 4,000 tokens.

Each part runs in a process of its own, and one that fails is listed under `problems` while the others go on.
It writes 16 GB to the temporary folder. Without a GPU, or with --small, the model has two narrow layers.
Usage: python benchmarks/gpu.py [--recipe NAME] [--logs FILE] [--small] [--json] [key=value ...]
"""

import argparse
import json
import math
import os
import shutil
import sys
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from agent_logs import DOMAIN, HEADER, built_rows, few_rows, one_step, timed, tokenizer_for, with_header, world_logs
from peft import get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training import GPU, QWEN3_TEMPLATE, Json, Work, agreement, episode_counts, isolated, peak_gib, report
from transformers import AutoModelForCausalLM, Qwen3Config

from mulligan import Run
from mulligan.core.errors import first_line
from mulligan.core.files import read_json
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import TINY_MODEL, Recipe
from mulligan.core.recipe_file import load_recipe
from mulligan.core.stage_graph import stages
from mulligan.models.loading import pick_dtype
from mulligan.train.arms import train_arm
from mulligan.train.options import lora_config

QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}
SMALL = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 2, "vocab_size": 4096}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1}
EPISODES, LOGS = (16, 40) if GPU else (6, 4)
AIMS = {"sft": 5, "dpo": 10}
"""The ratios of time that are hoped for on an H100. A ratio below its aim is no problem of the machine's."""
MOST = {"loss_difference": 0.01, "gradient_difference": 0.1}
"""What rounding in bfloat16 is allowed to do."""


def random_models(scratch: Path, shapes: dict[str, Json], logs: list[Path]) -> None:
    """Saves each in a folder of its name, with Qwen3's template, and an untrained adapter beside it."""
    tokenizer = tokenizer_for(logs, RunFolder(scratch / "world").base_model(Recipe(model=TINY_MODEL)))
    tokenizer.chat_template = QWEN3_TEMPLATE
    for name, shape in shapes.items():
        config = Qwen3Config(**shape, eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
        fits = GPU and torch.cuda.mem_get_info()[0] > 20 * 2**30
        with torch.device("cuda" if fits else "cpu"):
            model = AutoModelForCausalLM.from_config(config, dtype="bfloat16")
        model.save_pretrained(scratch / name)
        tokenizer.save_pretrained(scratch / name)
        get_peft_model(model, lora_config(Recipe(model=TINY_MODEL))).save_pretrained(scratch / f"{name}-start")


class _CpuTensors(TorchDispatchMode):
    """Counts the bytes of live tensors, as CUDA's allocator does for a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self._live: dict[int, int] = {}
        self.peak = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves((args, result)):
            if (
                torch.is_tensor(tensor)
                and not tensor.is_meta
                and id(storage := tensor.untyped_storage()) not in self._live
            ):
                self._live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, id(storage))
                self.peak = max(self.peak, sum(self._live.values()))
        return result


def few_episodes(recipe: Recipe, model: Path) -> list[str]:
    """Overrides that keep the recipe's back end and training keys, in one process. Random weights cannot judge."""
    counts = episode_counts(EPISODES) | {"student_samples": 1}
    small = [f"model={json.dumps(str(model))}", f"generate={json.dumps(counts)}", f"world.domains=[{DOMAIN}]"]
    small += ["agent.max_tokens=8", "score.judge=rules"]
    small += ["eval={trials: 2, waste_trials: 0, stop_trials: 0, regression_tasks: 0}"]
    small += ["train.launch=null", "train.processes=null", "train.validation=0", "train.control=false"]
    small += [f"train.{arm}.gradient_accumulation=2" for arm in recipe.train.method]
    small += ["train.grpo.groups=4"] * ("grpo" in recipe.train.method)
    if not GPU:
        checkpointed = [f"train.{arm}.options.activation_checkpointing=true" for arm in recipe.train.method]
        return [*small, *checkpointed, "runtime.backend=transformers"]
    return small + ["runtime.vllm.enforce_eager=true"] * (recipe.runtime.backend == "vllm")  # compiling takes minutes


def make_data(recipe: str, out: Path, overrides: list[str]) -> Json:
    run = Run(recipe, out, overrides)
    run.generate()
    run.score()
    return {"rows": run.build()["sft_rows"]}


def train(recipe: str, out: Path, overrides: list[str], arm: str) -> Json:
    estimate = Run(recipe, out, overrides).plan_training([arm])[arm]["memory_gib"]["total"]
    stage = stages(RunFolder(out), load_recipe(recipe, overrides))[arm]
    with nullcontext() if GPU else _CpuTensors() as counted:
        stage.run(lambda: train_arm(stage))
    peak = round(counted.peak / 2**30, 2) if counted else peak_gib()
    steps = [step for step in read_json(stage.folder.adapter(arm) / "log.json") if "loss" in step]
    if not math.isfinite(steps[-1]["loss"]):
        raise ArithmeticError("the loss is not finite")
    if abs(steps[0].get("rewards/chosen", 0)) > 0.1:
        raise ArithmeticError("the first reward is not 0, so the reference is not the model that training starts from")
    memory = {"peak_gib": peak, "estimate_gib": estimate, "peak_over_estimate": round(peak / estimate, 2)}
    return memory | {"first_loss": steps[0]["loss"], "last_loss": steps[-1]["loss"]}


def evaluate_and_export(recipe: str, out: Path, overrides: list[str], arm: str) -> Json:
    """The back end refuses an adapter that changes nothing."""
    run = Run(recipe, out, overrides)
    run.evaluate([arm])
    return {"exported": run.export("adapter")["model"]}


def agree(works: list[Work]) -> Json:
    found = {work.arm: agreement(work) for work in works}
    if not all(one[name] <= most for one in found.values() for name, most in MOST.items()):
        raise ArithmeticError(f"shared prefixes change the result, so set train.share_prefixes=false: {found}")
    if GPU and works[0].dtype == "bfloat16" and not all(one["fused_attention_calls"] for one in found.values()):
        raise RuntimeError(f"torch's FlashAttention does not run on this GPU, so training will be slower: {found}")
    return found


class Parts:
    """Runs the parts of the check, and keeps what each found or why it failed."""

    def __init__(self) -> None:
        self.found: Json = {}
        self.problems: list[str] = []

    def run(self, name: str, function: Callable[..., Json], *arguments: Any) -> bool:
        started = time.perf_counter()
        try:
            self.found[name] = function(*arguments) | {"seconds": round(time.perf_counter() - started)}
        except Exception as error:  # noqa: BLE001 - it is reported, and the GPU's time goes to the other parts
            traceback.print_exc()
            self.problems.append(f"{name}: {first_line(error)}")
            return False
        print(f"{name}: {self.found[name]}", file=sys.stderr)
        return True


def check_stages(parts: Parts, scratch: Path, name: str, overrides: list[str]) -> None:
    """Each stage needs the one before it."""
    recipe = load_recipe(name, overrides)
    run, arms = (name, scratch / "check", few_episodes(recipe, scratch / "model") + overrides), recipe.train.method
    steps: list[tuple[Any, ...]] = [("data", make_data)] if recipe.train.builds else []
    steps += [*((arm, train, arm) for arm in arms), ("eval", evaluate_and_export, arms[-1])]
    for stage, function, *arm in steps:
        if not parts.run(f"stages/{stage}", isolated, function, *run, *arm):
            return


def check_sharing(parts: Parts, scratch: Path, logs: Path) -> None:
    """Agreement is taken on the small model, whose heads are as wide, so that little rounding adds up."""
    model, header = str(scratch / "model"), HEADER if GPU else HEADER // 4
    works = [
        with_header(Work(arm, model, pick_dtype(), True, rows, scratch / "model-start"), header)
        for arm, rows in built_rows(scratch, logs, model).items()
    ]
    small = {"model": str(scratch / "small"), "start": scratch / "small-start"}
    parts.run("agreement", isolated, agree, [replace(few_rows(work), **small) for work in works])
    for work in works:
        step = one_step(work) if GPU else few_rows(work)
        parts.run(f"speed/{work.arm}", lambda step: timed(step) | {"aim": AIMS[step.arm]}, step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipe", default="qwen3-8b")
    parser.add_argument("--logs", type=Path, help="an agent's logs to time, in place of those of a built-in domain")
    parser.add_argument("--small", action="store_true", default=not GPU)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options, started, parts = parser.parse_intermixed_args(), time.perf_counter(), Parts()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not GPU and (shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()):
        built = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        sys.exit(f"this machine has NVIDIA's driver, and torch, which {built}, can use no GPU; see docs/scale.md")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        logs = [world_logs(scratch, LOGS), *filter(None, [options.logs])]
        shapes = {"model": QWEN3_8B | (SMALL if options.small else {}), "small": QWEN3_8B | SMALL}
        isolated(random_models, scratch, shapes, logs)
        check_stages(parts, scratch, options.recipe, options.overrides)
        check_sharing(parts, scratch, logs[-1])
    whole = {"small": options.small, "seconds": round(time.perf_counter() - started), "problems": parts.problems}
    report(parts.found | whole, options.json)
    sys.exit(bool(parts.problems))


if __name__ == "__main__":
    main()
