"""Checks a GPU before a long run, with no download: a random-weight model of Qwen3-8B's shape goes through SFT and DPO
as the recipe sets them, with peak memory against the preflight's estimate, and then through both training benchmarks.
If the recipe's back end is vLLM, that is started with the trained adapter.

It writes 16 GB to the temporary folder. Without a GPU, or with --small, the model has three narrow layers.
Usage: python benchmarks/gpu.py [--recipe NAME] [--small] [--json] [key=value ...]
"""

import argparse
import asyncio
import json
import math
import os
import shutil
import sys
import time
import weakref
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dpo
import sft
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training import (
    GPU,
    QWEN3_TEMPLATE,
    Json,
    episode_counts,
    hardware,
    isolated,
    peak_gib,
    prepare,
    report,
    setting,
)
from transformers import AutoModelForCausalLM, Qwen3Config

from mulligan import MulliganError, Run
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import TINY_MODEL, Recipe, Source
from mulligan.core.recipe_file import load_recipe
from mulligan.core.stage_graph import stages
from mulligan.models.backend import Request
from mulligan.models.loading import load_tokenizer
from mulligan.models.sources import open_backend
from mulligan.models.template_probe import ASK, TOOLS
from mulligan.pipeline.preflight import provide_tiny_model
from mulligan.pipeline.training import train_arms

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
SMALL = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 3, "vocab_size": 2048}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 64}
TRAINING_EPISODES, BENCHMARK_EPISODES = 16, 6 if GPU else 3
SETTINGS = {
    "sft": (
        [setting(1), setting(4, padding_free=True, checkpointing=True)],
        [setting(1), setting(2, checkpointing=True)],
    ),
    "dpo": ([setting(1), setting(4, checkpointing=True)], [setting(2), setting(8, checkpointing=True)]),
}
"""Stock's and Mulligan's. They are fewer than the benchmarks' own, and the last of each is for a small GPU."""


def random_model(scratch: Path, shape: Json) -> str:
    """Its tokenizer is the tiny model's, with Qwen3's template."""
    tiny, path = Recipe(model=TINY_MODEL), scratch / "model"
    provide_tiny_model(tiny, RunFolder(scratch))
    tokenizer = load_tokenizer(RunFolder(scratch).base_model(tiny))
    tokenizer.chat_template = QWEN3_TEMPLATE
    tokenizer.save_pretrained(path)
    config = Qwen3Config(**shape, eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    with torch.device("cuda" if GPU else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(path)
    return str(path)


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


def _trained(recipe: str, out: Path, overrides: list[str], arm: str) -> Json:
    started = time.perf_counter()
    with nullcontext() if GPU else _CpuTensors() as counted:
        train_arms([stages(RunFolder(out), load_recipe(recipe, overrides))[arm]])
    seconds, peak = round(time.perf_counter() - started, 1), round(counted.peak / 2**30, 2) if counted else peak_gib()
    log = json.loads((out / "adapters" / arm / "log.json").read_text(encoding="utf-8"))
    steps = [step for step in log if "loss" in step]
    first, last = steps[0], steps[-1]
    found = {"seconds": seconds, "peak_gib": peak, "first_loss": first["loss"], "last_loss": last["loss"]}
    return found | ({"first_reward": first["rewards/chosen"]} if arm == "dpo" else {})


def check_training(recipe: str, model: str, scratch: Path, overrides: list[str]) -> Json:
    """With the recipe's own training keys, in one process, on a few rule-scored episodes."""
    small = [f"model={json.dumps(model)}", f"generate={json.dumps(episode_counts(TRAINING_EPISODES))}"]
    small += ["score.judge=rules", "train.launch=null", "train.processes=null", "train.validation=0"]
    small += ["train.control=false", "train.sft.gradient_accumulation=1", "train.dpo.gradient_accumulation=1"]
    small += [f"train.{arm}.options.activation_checkpointing=true" for arm in ("sft", "dpo") if not GPU]
    run = Run(recipe, scratch / "check", small + overrides)
    for step in (run.generate, run.score, run.build):
        step()
    found = {}
    for arm, plan in run.plan_training().items():
        trained, estimate = isolated(_trained, recipe, run.path, small + overrides, arm), plan["memory_gib"]["total"]
        found[arm] = trained | {
            "estimate_gib": estimate,
            "peak_over_estimate": round(trained["peak_gib"] / estimate, 2),
        }
    return found


def check_vllm(recipe: str, model: str, scratch: Path, overrides: list[str]) -> list[str]:
    """The back end refuses an adapter that changes nothing."""
    settings = load_recipe(recipe, [f"model={json.dumps(model)}", *overrides])

    async def answer() -> None:
        backend = open_backend(Source(name="dpo"), settings, RunFolder(scratch / "check"), calls=True)
        try:
            await backend.complete(Request(ASK, 8, TOOLS))
        finally:
            await backend.close()

    try:
        if GPU and settings.runtime.backend == "vllm":
            asyncio.run(answer())
    except MulliganError as error:
        return [str(error)]
    return []


def problems(training: Json) -> list[str]:
    found = [f"the loss of {arm} is not finite" for arm, run in training.items() if not math.isfinite(run["last_loss"])]
    if abs(training["dpo"]["first_reward"]) > 0.1:
        found.append("DPO's first reward is not 0, so its reference is not the SFT model")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="qwen3-8b")
    parser.add_argument("--small", action="store_true", default=not GPU)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options, started = parser.parse_intermixed_args(), time.perf_counter()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not GPU and (shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()):
        built = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        sys.exit(f"this machine has NVIDIA's driver, and torch, which {built}, can use no GPU; see docs/scale.md")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        model = isolated(random_model, scratch, QWEN3_8B | (SMALL if options.small else {}))
        result: Json = {"training": check_training(options.recipe, model, scratch, options.overrides)}
        for arm, benchmark in (("sft", sft), ("dpo", dpo)):
            work = prepare(arm, model, "auto", BENCHMARK_EPISODES, scratch / arm)(True)
            result[f"{arm}_benchmark"] = benchmark.compare(work, *SETTINGS[arm]) | hardware(work)
        found = problems(result["training"]) + check_vllm(options.recipe, model, scratch, options.overrides)
    result |= {"small": options.small, "seconds": round(time.perf_counter() - started)}
    report(result | {"problems": found}, options.json)
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
