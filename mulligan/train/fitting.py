"""This module trains one adapter: it loads the weights, sets up and runs the trainer, and saves the result."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model
from transformers import BitsAndBytesConfig, set_seed

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import replacing, write_json
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.methods import DPO, GRPO, SFT
from mulligan.core.progress import say
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.models.loading import load_weights, pick_dtype, release_models
from mulligan.train.checkpoints import MarkWhole, latest_checkpoint
from mulligan.train.group_trainer import GrpoTrainer
from mulligan.train.launching import NO_FSDP
from mulligan.train.options import config_class, lora_config, trainer_arguments
from mulligan.train.plan import Plan
from mulligan.train.reporting import reporting
from mulligan.train.sharing import share_prefixes
from mulligan.train.trainers import DpoTrainer, SftTrainer

_TRAINERS: dict[str, Any] = {SFT.name: SftTrainer, DPO.name: DpoTrainer, GRPO.name: GrpoTrainer}
_VALIDATIONS = 10
_WRITE_FAILED = re.compile("No space left|quota exceeded|File too large|failed writing|unexpected pos|iostream error")


def _config(plan: Plan, output: Path, name: str) -> Any:
    arguments: Json = {"output_dir": str(output), "run_name": name}
    if plan.validation:
        every = -(-plan.steps // _VALIDATIONS)
        arguments |= {"eval_strategy": "steps", "eval_steps": every, "eval_on_start": not latest_checkpoint(output)}
    if plan.unshared and plan.method is SFT and plan.recipe.train.sft.batch_size > 1:
        arguments["train_sampling_strategy"] = "group_by_length"
    arguments |= trainer_arguments(plan.recipe, plan.arm)
    if plan.steps == 1:
        arguments["warmup_steps"] = 0  # a warm-up's first step has a learning rate of 0
    config = config_class(plan.arm)(**arguments)
    wanted = plan.recipe.train.processes or int(os.environ.get("WORLD_SIZE", config.world_size))
    if config.world_size != wanted:
        raise MulliganError(f"training was meant to run in {wanted} processes, and runs in {config.world_size}")
    if config.n_gpu > 1:
        say(f"note: training on the first of {config.n_gpu} GPUs; train.launch=ddp uses them all")
        config._n_gpu = 1  # TRL refuses what the Trainer would do with the others
    return config


def _model(plan: Plan, config: Any, start: Path | None) -> Any:
    recipe, loading = plan.recipe, dict(config.model_init_kwargs or {})
    config.model_init_kwargs = None
    if recipe.train.load_in_4bit:
        dtype = getattr(torch, pick_dtype(recipe.runtime.dtype))
        nf4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
        quantized = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, **nf4)}
        loading = quantized | {"device_map": {"": config.device}} | loading
    release_models()
    model = load_weights(plan.base, recipe.runtime.dtype, **loading)
    if getattr(model.config, "num_local_experts", None) == 0:
        config.router_aux_loss_coef = 0.0  # Granite 4 sets this without experts, and TRL would fail on the missing loss
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            # Otherwise bitsandbytes would repack the layer during validation, into a form that passes no gradient.
            layer.support_avx512bf16_for_cpu = False
    set_seed(config.seed)
    # ZeRO-3 cannot gather parameters of two dtypes. It keeps its own float32 copy of what it trains.
    upcast = {"autocast_adapter_dtype": not (config.deepspeed_plugin and config.deepspeed_plugin.zero_stage == 3)}
    if start:
        return PeftModel.from_pretrained(model, start, is_trainable=True, torch_device="cpu", **upcast)
    return get_peft_model(model, lora_config(recipe, model), **upcast)


def make_trainer(plan: Plan, start: Path | None, output: Path, name: str) -> Any:
    """Loads the model, and returns the trainer for a plan.

    `start` is the adapter to continue from, `output` is the folder for checkpoints, and `name` is what trackers show.
    """
    try:
        config = _config(plan, output, name)
        model = _model(plan, config, start)
        trained = [(parameter, parameter.data) for parameter in model.parameters() if parameter.requires_grad]
        trainer = _TRAINERS[plan.method.name](plan, model=model, args=config, processing_class=plan.chat.tokenizer)
    except (ValueError, NotImplementedError) as error:  # such as unknown target modules, or options that clash
        raise MulliganError(f"cannot set up training: {first_line(error)}") from error
    if plan.launch.kind == "fsdp" and not trainer.is_fsdp_enabled:
        raise MulliganError(NO_FSDP)
    if plan.recipe.train.load_in_4bit:
        for parameter, data in trained:  # TRL has cast them to bfloat16, in which DPO's small steps round to nothing
            parameter.data = data
    if not plan.unshared:
        share_prefixes(model.get_base_model(), trainer.header)
    return trainer


def _train(trainer: Any, plan: Plan, logs: Path) -> None:
    checkpoint = latest_checkpoint(Path(trainer.args.output_dir))
    trainer.add_callback(MarkWhole(trainer.accelerator))
    try:
        with reporting(trainer, plan.arm, logs):
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    except torch.OutOfMemoryError as error:
        raise MulliganError(
            f"{plan.arm} ran out of GPU memory; lower its batch_size and raise its gradient_accumulation, "
            "or set train.load_in_4bit=true"
        ) from error


def _save(trainer: Any, adapter: Path) -> None:
    final = Path(trainer.args.output_dir) / "final"
    trainer.save_model(str(final))  # every rank takes part, since the weights may be sharded
    if trainer.is_world_process_zero():
        if not (final / "adapter_model.safetensors").exists():
            raise MulliganError(
                "no adapter was saved; the launch config must gather whole weights, as the shipped ones do"
            )
        with replacing(adapter) as scratch:
            shutil.copytree(final, scratch, ignore=shutil.ignore_patterns("ref", "*.bin"))
            write_json(scratch / "log.json", trainer.state.log_history)
        shutil.rmtree(final)
    trainer.accelerator.wait_for_everyone()


@contextmanager
def _on_a_full_disk(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library that writes has its own type, and that of `tokenizers` is the bare one
        if not _WRITE_FAILED.search(str(error)):
            raise
        raise MulliganError(
            f"cannot write to {folder.root} ({first_line(error)}); if the disk is full, make room and run the same "
            "command again, which goes on from the last checkpoint"
        ) from error


def fit(plan: Plan, stage: Stage) -> Json:
    """Trains an arm, resuming from its last checkpoint if that was made with the same rows, settings and launch."""
    arm, recipe, folder = plan.arm, plan.recipe, stage.folder
    output = folder.checkpoints(arm) / digest(stage.fingerprint, plan.launch.processes, plan.launch.kind)[:8]
    trainer = make_trainer(plan, folder.start(arm, recipe), output, f"{folder.root.resolve().name}-{arm}")
    with _on_a_full_disk(folder), trainer.working_in(stage):
        _train(trainer, plan, folder.logs(arm))
        _save(trainer, folder.adapter(arm))
    if trainer.is_world_process_zero() and "save_total_limit" not in recipe.train.of(arm).options:
        shutil.rmtree(output)
        with suppress(OSError):  # there are checkpoints of other settings
            os.removedirs(output.parent)
    return {
        "steps": trainer.state.global_step,
        "processes": trainer.accelerator.num_processes,
        "distribution": trainer.accelerator.distributed_type.value.lower(),
        "dtype": pick_dtype(recipe.runtime.dtype),
    } | plan.outcome(trainer.state.log_history)
