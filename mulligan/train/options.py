"""This module turns a recipe into the arguments of TRL and PEFT, and checks the options that it passes on to them."""

import re
from collections.abc import Callable
from dataclasses import fields
from enum import EnumType
from importlib.util import find_spec
from typing import Any, get_args

import torch
from peft import LoraConfig
from pydantic import TypeAdapter, ValidationError
from transformers.integrations import get_available_reporting_integrations
from trl import DPOConfig, GRPOConfig, SFTConfig

from mulligan.core.errors import MulliganError, first_line, nearest
from mulligan.core.given import is_given
from mulligan.core.methods import DPO, GRPO, SFT, method_of
from mulligan.core.recipe import DpoSettings, Recipe
from mulligan.core.records import Json, is_simulated
from mulligan.envs.catalog import load_domains
from mulligan.models.loading import pick_dtype
from mulligan.train.clashes import LORA_KEYS, OLDER_NAMES, refuse_clashes
from mulligan.train.launching import launch_of

_TRAINER_KEYS = {
    "num_train_epochs": "epochs",
    "learning_rate": "learning_rate",
    "per_device_train_batch_size": "batch_size",
    "gradient_accumulation_steps": "gradient_accumulation",
    "warmup_steps": "warmup",
}
_OTHER_KEYS = {"report_to": "train.report_to", "save_steps": "train.checkpoint_steps", "use_vllm": "runtime.backend"}
_OTHER_KEYS |= {"num_generations": "train.grpo.samples", "max_completion_length": "agent.max_tokens"}
_OTHER_KEYS |= {"chat_template_kwargs": "thinking", "max_tool_calling_iterations": "agent.max_rounds"}
_TAKEN_OVER = {
    "rows are trained whole, and build.max_length leaves out the long ones": "max_length truncation_mode",
    "Mulligan lays out the batches": "packing packing_strategy eval_packing padding_free remove_unused_columns",
    "Mulligan renders and labels the rows": "assistant_only_loss completion_only_loss chat_template_path eos_token "
    "dataset_kwargs dataset_num_proc dataset_text_field shuffle_dataset",
    "Mulligan samples from the whole distribution, each rank on its own": "top_p top_k min_p repetition_penalty "
    "generation_kwargs vllm_mode vllm_tensor_parallel_size generation_batch_size steps_per_generation",
    "the reference is always computed once": "precompute_ref_log_probs precompute_ref_batch_size",
    "checkpoints are kept in the run folder, and resumed from there": "output_dir resume_from_checkpoint",
}
_WHOLE_ROWS: Json = {"max_length": None}
"""This stops TRL from cutting rows. Its default would cut off the late turns, which are the ones that recover."""
_PLAIN = (bool, int, float, str, type(None))


def _of_type(value: Any, annotation: Any) -> Any:
    """Checks plain values and choices. Anything more elaborate is left to the class that takes it."""
    kinds = get_args(annotation) or [annotation]
    choices: list[Any] = [kind for kind in kinds if isinstance(kind, EnumType)]
    if choices:
        return TypeAdapter(choices[0]).validate_python(value).value
    return TypeAdapter(annotation).validate_python(value) if all(kind in _PLAIN for kind in kinds) else value


def _passed_on(options: Json, config: type, section: str, own: dict[str, str]) -> Json:
    """Returns the `options` with their types checked, and refuses those that are unknown or that Mulligan sets itself.

    `own` maps an argument to the recipe key that the user should set instead.
    """
    known: Json = {field.name: field.type for field in fields(config) if field.init}
    checked = {}
    reasons = {name: why for why, names in _TAKEN_OVER.items() for name in names.split()}
    reasons |= {name: f"set {key} instead" for name, key in own.items()}
    for name, value in options.items():
        where = f"{section}.options.{name}"
        if name not in known:
            raise MulliganError(f"{where}: {config.__name__} has no such option; the nearest is {nearest(name, known)}")
        if name in reasons:
            raise MulliganError(f"{where} cannot be passed on: {reasons[name]}")
        try:
            checked[name] = _of_type(value, known[name])
        except ValidationError as error:
            raise MulliganError(f"{where}: {error.errors()[0]['msg']}") from error
    return checked


def _text_layers(model: Any) -> list[str] | None:
    """Returns the linear layers that all text passes through, or None if `all-linear` selects only those anyway.

    A vision tower gets no gradient, which stops DDP. For a mixture PEFT adds the fused experts, which vLLM refuses.
    """
    text, layers = model.get_decoder(), dict(model.named_modules())
    inside, head = set(text.modules()), model.get_output_embeddings()
    linear = [name for name, layer in layers.items() if isinstance(layer, torch.nn.Linear) and layer is not head]
    wanted = [name for name in linear if layers[name] in inside]
    if not any(name.endswith(("experts", "moe")) for name in layers):
        return None if wanted == linear else wanted
    # PEFT reads the name of an MLP's projection as that of the experts' too.
    return [name for name in wanted if not re.search(r"\.(mlp|feed_forward|\w*moe|\w*experts?|router)\.", name)]


def lora_config(recipe: Recipe, model: Any = None) -> Any:
    lora = recipe.train.lora
    own = {name: getattr(lora, key) for name, key in LORA_KEYS.items()}
    if not isinstance(lora.target_modules, str):
        own["target_modules"] = list(lora.target_modules)
    elif lora.target_modules == "all-linear" and model is not None and (names := _text_layers(model)):
        own["target_modules"] = names
    keys = {name: f"train.lora.{key}" for name, key in LORA_KEYS.items()}
    try:
        return LoraConfig(**own | {"task_type": "CAUSAL_LM"} | _passed_on(lora.options, LoraConfig, "train.lora", keys))
    except (TypeError, ValueError) as error:
        raise MulliganError(f"train.lora.options: {first_line(error)}") from error


def _dpo_loss(dpo: DpoSettings) -> Json:
    """Returns DPO's `loss_type` and `loss_weights`, from `train.dpo.loss` or from the options of those names.

    The SFT term is added with `train.dpo.sft_weight`, unless the options list `sft` themselves.
    """
    listed = dpo.options.get("loss_type")
    key, names = ("options.loss_type", listed) if listed else ("loss", [dpo.loss])
    weights = dpo.options.get("loss_weights") or [1.0] * len(names)
    described = next(field for field in fields(DPOConfig) if field.name == "loss_type").metadata["help"]
    if unknown := [name for name in names if f"'{name}'" not in described]:  # TRL would notice only after SFT
        raise MulliganError(f"train.dpo.{key}: TRL has no loss '{unknown[0]}'. {described.partition('. If')[0]}")
    if dpo.loss not in names and is_given(dpo, "loss"):
        raise MulliganError(f"train.dpo.options.loss_type leaves out train.dpo.loss={dpo.loss}; give only one of them")
    if not isinstance(weights, list) or [type(weight) in (int, float) for weight in weights] != [True] * len(names):
        raise MulliganError(
            f"train.dpo.options.loss_weights needs one number for each loss in train.dpo.{key}; the SFT term is "
            "weighed by train.dpo.sft_weight"
        )
    if listed and "sft" in names:
        if is_given(dpo, "sft_weight") and (own := weights[names.index("sft")]) != dpo.sft_weight:
            raise MulliganError(
                f"train.dpo.options.loss_type has an sft term of weight {own:g}, and train.dpo.sft_weight is "
                f"{dpo.sft_weight:g}; give only one of them"
            )
    elif dpo.sft_weight:
        names, weights = [*names, "sft"], [*weights, dpo.sft_weight]
    return {"loss_type": names, "loss_weights": weights}


def _dpo_arguments(recipe: Recipe) -> Json:
    return _WHOLE_ROWS | {"beta": recipe.train.dpo.beta}


def _grpo_arguments(recipe: Recipe) -> Json:
    grpo, vllm = recipe.train.grpo, recipe.runtime.backend == "vllm"
    return {
        "per_device_train_batch_size": grpo.batch_size * grpo.samples,
        "num_generations": grpo.samples,
        "temperature": grpo.temperature,
        "beta": grpo.beta,
        "max_completion_length": recipe.agent.max_tokens,
        "scale_rewards": "none",  # scaled by its group's spread, a wasted round would weigh as much as a duplicate
        "shuffle_dataset": False,
        "pad_to_multiple_of": None,
        "use_vllm": vllm,
        "vllm_max_model_length": recipe.runtime.vllm.get("max_model_len") if vllm else None,
    }


_CONFIGS: dict[str, tuple[Any, Callable[[Recipe], Json]]] = {
    SFT.name: (SFTConfig, lambda recipe: _WHOLE_ROWS),
    DPO.name: (DPOConfig, _dpo_arguments),
    GRPO.name: (GRPOConfig, _grpo_arguments),
}


def config_class(arm: str) -> Any:
    return _CONFIGS[method_of(arm).name][0]


def trainer_arguments(recipe: Recipe, arm: str) -> Json:
    train, settings, gpu = recipe.train, recipe.train.of(arm), torch.cuda.is_available()
    section, own = f"train.{method_of(arm).name}", _CONFIGS[method_of(arm).name][1]
    named = _TRAINER_KEYS | {name: name for name in ("beta", "temperature")}
    keys = {name: f"{section}.{key}" for name, key in named.items()} | _OTHER_KEYS
    options = _passed_on(settings.options, config_class(arm), section, keys)
    refuse_clashes(recipe, method_of(arm).name, options)
    options = {OLDER_NAMES.get(name, name): value for name, value in options.items()}
    ours = {
        "seed": recipe.seed,
        "bf16": pick_dtype(recipe.runtime.dtype) == "bfloat16" and not options.get("fp16"),
        "use_cpu": not gpu,
        "pad_to_multiple_of": "auto" if gpu else 16,  # TRL's 128 suits a GPU, and on a CPU is only more work
        "activation_checkpointing": gpu,
        "dataloader_pin_memory": gpu,
        "ddp_find_unused_parameters": False,
        "remove_unused_columns": False,
        "per_device_eval_batch_size": settings.batch_size,
        "logging_steps": 1,
        "save_steps": train.checkpoint_steps,
        "save_total_limit": 2,  # the last one may be cut off
        "report_to": list(train.report_to) or "none",
    }
    ours |= {name: getattr(settings, key) for name, key in _TRAINER_KEYS.items()}
    return ours | own(recipe) | options | (_dpo_loss(train.dpo) if arm == DPO.name else {})


def _check_playable(recipe: Recipe) -> None:
    vllm = recipe.runtime.backend == "vllm"
    if simulated := [tasks.name for tasks in load_domains(recipe.world.domains) if is_simulated(tasks.name)]:
        raise MulliganError(f"GRPO is rewarded by what tools really do, and those of {simulated[0]} are simulated")
    if vllm and not find_spec("vllm"):
        raise MulliganError("runtime.backend=vllm needs Mulligan's vllm extra, as in pip install '.[vllm]'")
    if not vllm and (launch := launch_of(recipe)).shards_weights:
        raise MulliganError(f"under {launch.kind} GRPO needs runtime.backend=vllm; or launch it with ddp or zero2")


def check_options(recipe: Recipe) -> None:
    """Fails early on options that would otherwise stop training after the data has been paid for, or after SFT."""
    train = recipe.train
    lora_config(recipe)
    for arm in train.method:
        if "max_steps" in trainer_arguments(recipe, arm) and train.control:
            raise MulliganError("max_steps would leave the arms of train.control with unequal tokens; set epochs")
    if GRPO.name in train.method:
        _check_playable(recipe)
    if missing := [name for name in train.report_to if name not in get_available_reporting_integrations()]:
        raise MulliganError(f"train.report_to: '{missing[0]}' is not installed, or is no tracker such as tensorboard")
    if train.load_in_4bit and not find_spec("bitsandbytes"):
        raise MulliganError("train.load_in_4bit needs Mulligan's qlora extra, as in pip install '.[qlora]'")
