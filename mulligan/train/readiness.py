"""This module checks that this machine can train a recipe's model, without rows and without loading weights."""

import os
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import psutil
import torch
from transformers import BitsAndBytesConfig
from transformers.quantizers.auto import get_hf_quantizer

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.folder import RunFolder
from mulligan.core.methods import GRPO, method_of
from mulligan.core.progress import say_once
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.models.loading import load_config
from mulligan.models.sources import student_format
from mulligan.train.launching import launch_of
from mulligan.train.memory import Load, eager_attention, memory_estimate, sequences_a_batch
from mulligan.train.options import config_class, trainer_arguments

_CUDA_CONTEXT_GIB = 0.5
_JOIN_OTHER_RANKS = ("deepspeed", "fsdp", "fsdp_config", "ddp_backend")
"""With these options, TRL's config would set up a launch as soon as it is made."""
_UNQUANTIZED = "set model to a 16-bit checkpoint, which train.load_in_4bit can shrink"


def _check_weights_exist(base: str) -> None:
    """Fails if a local model folder has no weights. A model on the Hub is taken to have them, as it had a config."""
    if Path(base).is_dir() and not any(file.suffix in (".safetensors", ".bin") for file in Path(base).iterdir()):
        raise MulliganError(f"cannot train '{base}': the folder has no weights")


def _check_config(recipe: Recipe, arm: str) -> None:
    """Makes a throwaway config, since TRL and transformers check their options together only at that point."""
    arguments = {name: value for name, value in trainer_arguments(recipe, arm).items() if name not in _JOIN_OTHER_RANKS}
    validates = recipe.train.validation and method_of(arm).built
    validated: Json = {"eval_strategy": "steps", "eval_steps": 1} if validates else {}
    try:
        with TemporaryDirectory() as scratch, patch.dict(os.environ):  # some options are kept in the environment
            config_class(arm)(output_dir=scratch, **validated | arguments)
    except (ValueError, NotImplementedError, ImportError) as error:
        raise MulliganError(f"cannot set up training: train.{arm}.options: {first_line(error)}") from error


def _samples_with_vllm(recipe: Recipe) -> bool:
    return GRPO.name in recipe.train.method and recipe.runtime.backend == "vllm"


def _stays_quantized(recipe: Recipe, config: Any) -> bool:
    """Whether the checkpoint is stored quantized and stays so in training. Fails if its format cannot be trained."""
    parts = config, config.get_text_config()
    if not (stored := next(filter(None, (getattr(part, "quantization_config", None) for part in parts)), None)):
        return False
    asked = BitsAndBytesConfig(load_in_4bit=True) if recipe.train.load_in_4bit else None
    problem = f"cannot train {recipe.model}, which is quantized with {stored.get('quant_method', 'bitsandbytes')}"
    if _samples_with_vllm(recipe):
        raise MulliganError(f"{problem}: GRPO sends vLLM 16-bit weights, which it could not load; {_UNQUANTIZED}")
    try:
        quantizer, *_ = get_hf_quantizer(deepcopy(config), asked, None, True, {})
        dequantized = quantizer and getattr(quantizer.quantization_config, "dequantize", False)
        if dequantized or (quantizer and quantizer.is_trainable):
            return not dequantized
    except (ValueError, ImportError, RuntimeError) as error:
        raise MulliganError(f"{problem} ({first_line(error)}); {_UNQUANTIZED}") from error
    raise MulliganError(f"{problem}, a format that transformers does not train; {_UNQUANTIZED}")


def _gib_a_process(processes: int) -> tuple[float, str]:
    """Returns the most GiB that a training process could get, and a phrase that names that memory."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_properties(0).total_memory / 2**30 - _CUDA_CONTEXT_GIB, "this GPU"
    has = psutil.virtual_memory().total + psutil.swap_memory().total
    return has / 2**30 / processes, "this machine, where torch finds no GPU,"


def _check_memory(recipe: Recipe, arm: str, config: Any, *, quantized: bool) -> None:
    """Fails if the weights and the adapter alone cannot fit. The memory of rows is an estimate, so it only warns."""
    launch, length = launch_of(recipe), recipe.build.max_length
    tokens, (has, where) = sequences_a_batch(recipe, arm) * length, _gib_a_process(launch.processes)
    longest = memory_estimate(recipe, arm, config, Load(tokens, tokens, 0), launch)
    if quantized:  # the estimate takes its weights for 16-bit ones
        return
    if (least := longest["weights"] + longest["adapter"]) > has:
        raise MulliganError(
            f"{arm} needs {least:.3g} GiB a process for the weights of {recipe.model} and the adapter alone, and "
            f"{where} can give it {has:.3g}; train a smaller model, set train.load_in_4bit=true, or shard the weights "
            "over several GPUs with train.launch=zero3"
        )
    if longest["total"] > has and eager_attention(recipe, arm, config):
        say_once(
            f"note: {recipe.model} trains with eager attention, whose memory grows with the square of a row's length. "
            f"With rows of build.max_length={length} tokens {arm} needs about {longest['total']:.0f} GiB, and {where} "
            f"can give it {has:.0f}; lower that or train.{arm}.batch_size."
        )


def check_model(recipe: Recipe, folder: RunFolder) -> None:
    """Fails on any problem that would stop one of the recipe's methods during or after loading the model."""
    student_format(recipe, folder)
    _check_weights_exist(base := folder.base_model(recipe))
    config = load_config(base)
    quantized = _stays_quantized(recipe, config)
    for arm in recipe.train.method:
        _check_config(recipe, arm)
        _check_memory(recipe, arm, config, quantized=quantized)
