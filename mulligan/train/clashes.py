"""This module refuses pairs of training settings in which one would leave the other without effect.

A recipe key that the user left out gives way to a trainer option. A run's saved recipe spells out every key, so there a
key at its default counts as left out.
"""

from collections.abc import Iterator

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json
from mulligan.core.folder import RunFolder
from mulligan.core.given import is_given
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json

LORA_KEYS = {"r": "r", "lora_alpha": "alpha", "lora_dropout": "dropout", "target_modules": "target_modules"}
"""This maps each PEFT argument that has a key under `train.lora` to that key."""
OLDER_NAMES = {
    "gradient_checkpointing": "activation_checkpointing",
    "gradient_checkpointing_kwargs": "activation_checkpointing_kwargs",
}
"""This maps the options that transformers has renamed to their new names. Most published recipes use the old ones."""


def _overridden(recipe: Recipe, method: str, options: Json) -> Iterator[tuple[str, str]]:
    """Yields each option that contradicts another setting, together with that setting."""
    train, dtype, settings = recipe.train, recipe.runtime.dtype, recipe.train.of(method)
    for older, newer in OLDER_NAMES.items():
        if older in options and options.get(newer, options[older]) != options[older]:
            yield older, f"train.{method}.options.{newer}"
    loading = options.get("model_init_kwargs") or {}
    for name in ("dtype", "torch_dtype"):
        if dtype != "auto" and loading.get(name, dtype) != dtype:
            yield f"model_init_kwargs.{name}", f"runtime.dtype={dtype}"
    if options.get("fp16") and dtype == "bfloat16":
        yield "fp16", "runtime.dtype=bfloat16"
    if "quantization_config" in loading and train.load_in_4bit:
        yield "model_init_kwargs.quantization_config", "train.load_in_4bit"
    for name in ("deepspeed", "fsdp", "fsdp_config"):
        if options.get(name) and train.launch:
            yield name, f"train.launch={train.launch}"
    if options.get("auto_find_batch_size") and is_given(settings, "batch_size"):
        yield "auto_find_batch_size", f"train.{method}.batch_size"
    weighs = settings is train.sft and train.sft.weigh_tokens and is_given(settings, "weigh_tokens")
    if options.get("label_smoothing_factor") and weighs:  # TRL then takes its loss from the whole logits
        yield "label_smoothing_factor", "train.sft.weigh_tokens"
    unwarmed = options.get("lr_scheduler_type") in ("constant", "reduce_lr_on_plateau")
    if unwarmed and settings.warmup and is_given(settings, "warmup"):
        yield f"lr_scheduler_type={options['lr_scheduler_type']}", f"train.{method}.warmup"
    if options.get("save_strategy", "steps") != "steps" and is_given(train, "checkpoint_steps"):
        yield f"save_strategy={options['save_strategy']}", "train.checkpoint_steps"
    if options.get("eval_strategy") == "no" and train.validation:
        yield "eval_strategy=no", "train.validation"
    if (length := recipe.runtime.vllm.get("max_model_len")) and options.get("vllm_max_model_length", length) != length:
        yield "vllm_max_model_length", "runtime.vllm.max_model_len"


def refuse_clashes(recipe: Recipe, method: str, options: Json) -> None:
    """Raises an error if one of a method's type-checked `options` contradicts another setting."""
    for option, other in _overridden(recipe, method, options):
        raise MulliganError(f"train.{method}.options.{option} contradicts {other}; give only one of them")


def refuse_other_shape(recipe: Recipe, earlier: RunFolder, arm: str) -> None:
    """Raises an error if `train.lora` asks for another shape than the adapter that is being trained further has."""
    lora, entry = recipe.train.lora, earlier.manifest().stages.get(arm)
    config = read_json(earlier.adapter(arm) / "adapter_config.json")
    wanted = {key: (name, getattr(lora, key)) for name, key in LORA_KEYS.items() if is_given(lora, key)}
    wanted |= {f"options.{name}": (name, value) for name, value in lora.options.items()}
    for key, (name, value) in wanted.items():
        # PEFT rewrites some values as it saves them, and the earlier recipe has them as they were given.
        had = [config.get(name), *([entry.settings.get(f"train.lora.{key}")] if entry else [])]
        if _unordered(value) not in map(_unordered, had):
            raise MulliganError(
                f"train.lora.{key}={value} cannot hold, since previous={recipe.previous} goes on with an adapter "
                f"whose {name} is {config.get(name)}; give only one of them"
            )


def _unordered(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, list | tuple) else value
