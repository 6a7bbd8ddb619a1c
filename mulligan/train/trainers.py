"""LoRA SFT and DPO on TRL's trainers, fed with the very tokens that inference uses."""

import os
import shutil
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel
from transformers import PrinterCallback, ProgressCallback, TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import replacing, write_json
from mulligan.core.progress import bar, say
from mulligan.core.recipe import Recipe, SftSettings
from mulligan.core.records import Json
from mulligan.data_gen.rows import Example
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import load_weights, pick_dtype


class _TokenizedDpoTrainer(DPOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """Already tokenized. TRL's own pass would only warn where a prompt is no prefix of its sides."""
        return dataset


class _Bar(TrainerCallback):  # type: ignore[misc]
    def __init__(self, label: str) -> None:
        self._label = label

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._bar = bar(self._label, state.max_steps)
        self._advance = self._bar.__enter__()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._advance()

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **kwargs: Any) -> None:
        if "loss" in logs and state.global_step % max(10, state.max_steps // 10) == 0:
            say(f"{self._label}: step {state.global_step} of {state.max_steps}, loss {logs['loss']:.3f}")

    def close(self) -> None:
        if hasattr(self, "_bar"):
            self._bar.__exit__(None, None, None)


def _arguments(recipe: Recipe, settings: SftSettings, scratch: str) -> Json:
    gpu = torch.cuda.is_available()
    return {
        "output_dir": scratch,
        "seed": recipe.seed,
        "num_train_epochs": settings.epochs,
        "learning_rate": settings.learning_rate,
        "warmup_steps": settings.warmup,
        "per_device_train_batch_size": settings.batch_size,
        "gradient_accumulation_steps": settings.gradient_accumulation,
        "max_length": None,  # TRL's default would cut off the late turns, which are the ones that recover
        "bf16": pick_dtype(recipe.runtime.dtype) == "bfloat16",
        "use_cpu": not gpu,
        "pad_to_multiple_of": "auto" if gpu else 16,  # TRL's 128 suits a GPU, and on a CPU is only more work
        "activation_checkpointing": gpu,
        "dataloader_pin_memory": gpu,
        "ddp_find_unused_parameters": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }


def train_sft(recipe: Recipe, base: str, chat: ChatFormat, examples: list[Example], adapter: Path) -> Json:
    lora = recipe.train.lora
    modules = lora.target_modules if isinstance(lora.target_modules, str) else list(lora.target_modules)
    with TemporaryDirectory() as scratch:
        trainer = _set_up(
            SFTTrainer,
            args=SFTConfig(**_arguments(recipe, recipe.train.sft, scratch)),
            model=load_weights(base, recipe.runtime.dtype),
            train_dataset=Dataset.from_list([asdict(example) for example in examples]),
            processing_class=chat.tokenizer,
            peft_config=LoraConfig(
                task_type="CAUSAL_LM",
                r=lora.r,
                lora_alpha=lora.alpha,
                lora_dropout=lora.dropout,
                target_modules=modules,
            ),
        )
        return _fit(trainer, recipe, len(examples), adapter)


def train_dpo(
    recipe: Recipe, base: str, chat: ChatFormat, pairs: list[dict[str, list[int]]], start: Path, adapter: Path
) -> Json:
    """Given a PeftModel, TRL freezes a copy of its adapter as the reference: the SFT model, not the bare base."""
    with TemporaryDirectory() as scratch:
        trainer = _set_up(
            _TokenizedDpoTrainer,
            args=DPOConfig(beta=recipe.train.dpo.beta, **_arguments(recipe, recipe.train.dpo, scratch)),
            model=PeftModel.from_pretrained(load_weights(base, recipe.runtime.dtype), start, is_trainable=True),
            train_dataset=Dataset.from_list(pairs),
            processing_class=chat.tokenizer,
        )
        return _fit(trainer, recipe, len(pairs), adapter)


def _set_up(trainer: Any, **arguments: Any) -> Any:
    try:
        return trainer(**arguments)
    except ValueError as error:  # such as unknown target modules, or several GPUs and no launcher
        raise MulliganError(f"cannot set up training: {first_line(error)}") from error


def _fit(trainer: Any, recipe: Recipe, expected: int, adapter: Path) -> Json:
    processes = trainer.accelerator.num_processes
    wanted = recipe.train.processes or int(os.environ.get("WORLD_SIZE", processes))
    if processes != wanted:
        raise MulliganError(f"training was meant to run in {wanted} processes, and runs in {processes}")
    if len(trainer.train_dataset) != expected:
        raise MulliganError(f"the trainer kept {len(trainer.train_dataset)} of {expected} examples")
    trainer.remove_callback(PrinterCallback)
    trainer.remove_callback(ProgressCallback)
    main, progress = trainer.is_world_process_zero(), _Bar(adapter.name)
    if main:
        trainer.add_callback(progress)
    try:
        result = trainer.train()
    finally:
        progress.close()
    trainer.save_model()  # every rank takes part, since the weights may be sharded
    if main:
        with replacing(adapter) as scratch:
            shutil.copytree(trainer.args.output_dir, scratch, ignore=shutil.ignore_patterns("ref", "*.bin"))
            scratch.chmod(adapter.parent.stat().st_mode)  # the copy takes on a temporary folder's private mode
            write_json(scratch / "log.json", trainer.state.log_history)
    dtype = pick_dtype(recipe.runtime.dtype)
    return {"steps": result.global_step, "processes": processes, "loss": result.training_loss, "dtype": dtype}
