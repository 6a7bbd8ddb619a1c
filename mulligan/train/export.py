"""This module exports a trained arm as a folder to ship: the adapter, or the model with the adapter merged in."""

import shutil
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, write_json, write_text
from mulligan.core.folder import RunFolder, content_hash
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.data_gen.card import public_name
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import load_config, load_weights, model_file, with_adapter
from mulligan.train.model_card import model_card
from mulligan.train.serving import save_tokenizer, serve_command

MODEL_EXPORTS = ("adapter", "merged")
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
"""These files are copied from the base model, since vLLM does not start a multimodal model without them."""


def _merge(base: str, adapter: Path, chat: ChatFormat, to: Path) -> None:
    """Merges the adapter into 16-bit weights, even after QLoRA. Rounding to 4 bits would lose most of the tuning."""
    config = load_config(base)
    if getattr(config, "quantization_config", None):
        raise MulliganError(f"{base} is quantized, and merging into it would lose the tuning; export the adapter")
    dtype = "float16" if str(config.dtype) == "torch.float16" else "bfloat16"
    model = with_adapter(load_weights(base, dtype), str(adapter)).merge_and_unload()
    ends = model.generation_config.eos_token_id
    model.generation_config.eos_token_id = sorted(
        {*(ends if isinstance(ends, list) else [ends]), *chat.end_ids} - {None}
    )
    model.save_pretrained(to)
    for name in _PROCESSOR_FILES:
        if found := model_file(base, name):
            shutil.copyfile(found, to / name)


def _copy(base: str, adapter: Path, to: Path) -> None:
    shutil.copy(adapter / "adapter_model.safetensors", to)
    config = read_json(adapter / "adapter_config.json")
    write_json(to / "adapter_config.json", config | {"base_model_name_or_path": base})
    if config.get("use_dora") or config.get("modules_to_save"):
        say("note: vLLM serves no adapter with DoRA or modules_to_save; for that, export with --format merged")


def export_model(
    recipe: Recipe, folder: RunFolder, arm: str, merged: bool, scratch: Path, target: Path, verdicts: list[str]
) -> Json:
    """Writes the export into `scratch`, which will become `target`. Returns its `serve` command and `model` name."""
    base, adapter, calls = folder.base_model(recipe), folder.adapter(arm), recipe.agent.protocol == "tools"
    chat = ChatFormat.load(str(adapter), calls=calls, thinking=recipe.thinking)  # the template that it was trained on
    # The name holds a hash of the weights, so that no client, cache or stored evaluation confuses two trainings.
    weights = content_hash(adapter / "adapter_model.safetensors")[:8]
    name = f"{Path(recipe.model_name).name}-{arm}-{weights}"
    if merged:
        _merge(base, adapter, chat, scratch)
    else:
        _copy(base, adapter, scratch)

    def command(path: Path, model: str) -> str:
        return serve_command(chat, name, path, calls=calls, lora=None if merged else (model, adapter))

    serve = command(Path(), public_name(recipe.model_name))
    write_text(scratch / "README.md", model_card(recipe, folder, arm, merged, serve, verdicts))
    save_tokenizer(chat, scratch)
    return {"model": name, "serve": command(target, base)}
