"""Loading tokenizers, weights and adapters, in the dtype that the hardware is fast at."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import read_json
from mulligan.core.folder import content_hash

_TYPICAL_ROWS = 16


def pick_dtype(setting: str = "auto") -> str:
    """The dtype that `runtime.dtype` comes to on this hardware.

    A CPU without native bfloat16 emulates it some twenty times slower than it runs float32.
    """
    import torch

    if setting != "auto":
        return setting
    if torch.cuda.is_available():
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        fast = features.get("avx512_bf16", False) or features.get("amx_bf16", False)
    return "bfloat16" if fast else "float32"


@contextmanager
def _loading(model: str) -> Iterator[None]:
    import transformers

    transformers.logging.disable_progress_bar()
    with _naming_failure(model):
        yield


@contextmanager
def _naming_failure(model: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = "" if Path(model).is_dir() else "it is not a folder, and the Hugging Face Hub did not supply it: "
        raise MulliganError(f"cannot load the model '{model}': {cause}{first_line(error)}") from error


def require_model(model: str) -> None:
    """Fails unless this is a model's folder or Hub id. It does not import transformers, which takes seconds."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(model).is_dir():
        if not (Path(model) / "config.json").is_file():
            raise MulliganError(f"cannot load the model '{model}': the folder has no config.json")
        return
    if model.startswith(("/", ".", "~")):
        raise MulliganError(f"cannot load the model '{model}': there is no such folder")
    if "@" in model:
        raise MulliganError(f"cannot load the model '{model}': a served one is NAME@http(s)://HOST/PATH or NAME@batch")
    with _naming_failure(model):
        if not isinstance(try_to_load_from_cache(model, "config.json"), str):
            hf_hub_download(model, "config.json")


def load_config(model: str) -> Any:
    from transformers import AutoConfig

    with _loading(model):
        return AutoConfig.from_pretrained(model)


def model_file(model: str, name: str) -> Path | None:
    """One of the files of a model's folder or Hub repository, or None if it has no such file."""
    from transformers.utils import cached_file

    with _loading(model):
        found = cached_file(
            model, name, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
        )
    return Path(found) if found else None


def load_tokenizer(model: str) -> Any:
    from transformers import AutoTokenizer

    with _loading(model):
        # Where mistral_common is installed, Mistral's would otherwise be one without a chat template.
        tokenizer = AutoTokenizer.from_pretrained(model, mistral_format=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def model_class(config: Any) -> Any:
    """A model that also sees images is loaded whole, so that its layers keep the names by which vLLM knows them.

    As a causal language model, Mistral 3 does not load at all, and Qwen3.5 gives adapters that vLLM does not apply.
    """
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText

    return AutoModelForImageTextToText if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING else AutoModelForCausalLM


def load_weights(model: str, dtype: str, **options: Any) -> Any:
    kind = model_class(load_config(model))
    with _loading(model):
        weights = kind.from_pretrained(model, **{"dtype": pick_dtype(dtype)} | options)
    if hasattr(weights.base_model, "language_model"):
        # PEFT renames an adapter's weights by this, so one that was trained on the language model alone still applies.
        weights._checkpoint_conversion_mapping = {r"^model\.layers\.": "model.language_model.layers."}
    return weights


def release_models() -> None:
    """Hand back the memory of models that earlier stages used. Cycles keep them alive, and torch caches their room."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def shapes_of(config: Any) -> Any:
    """The model on the meta device: its shapes, with no memory behind its weights."""
    import torch

    with _loading(config.name_or_path), torch.device("meta"):
        return model_class(config).from_config(config)


def weights_hash(model: str) -> str:
    """A folder's content, or a Hub model's name and the commit that `load_config` has fetched."""
    from huggingface_hub import try_to_load_from_cache

    if Path(model).is_dir():
        return content_hash(Path(model))
    return f"{model}@{Path(str(try_to_load_from_cache(model, 'config.json'))).parent.name}"


def context_of(model: Any) -> int | None:
    """How many tokens a model takes, if its config says. It may be the config itself."""
    return getattr(getattr(model, "config", model).get_text_config(), "max_position_embeddings", None)


@contextmanager
def packed_for_cpu(model: Any) -> Iterator[None]:
    """Meanwhile oneDNN multiplies by a copy of the weights that is laid out for it, and no gradient passes.

    Otherwise the weights are rearranged anew in every product, which for a decoding step's few rows is half the work.
    """
    import torch

    features, ops = torch.cpu.get_capabilities(), torch.ops.mkldnn
    native = model.dtype == torch.float32 or features.get("avx512_bf16") or features.get("amx_bf16")
    able = model.device.type == "cpu" and native and features.get("avx2") and torch.backends.mkldnn.is_available()
    layers = [layer for layer in model.modules() if able and type(layer) is torch.nn.Linear]
    for layer in layers:
        weight, bias = ops._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROWS), layer.bias
        vars(layer)["forward"] = lambda x, w=weight, b=bias: ops._linear_pointwise(x, w, b, "none", [], "")
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def adapter_base(path: str) -> str | None:
    """The model that the adapter in a folder was trained on, or None if the folder is no adapter."""
    config = Path(path) / "adapter_config.json"
    return str(read_json(config).get("base_model_name_or_path")) if config.is_file() else None


def adapter_rank(adapter: Path) -> int:
    """The highest of its layers' ranks."""
    config = read_json(adapter / "adapter_config.json")
    return int(max([config["r"], *(config.get("rank_pattern") or {}).values()]))


def with_adapter(model: Any, adapter: str) -> Any:
    """Apply an adapter, and refuse one that changes nothing: its scores would be the base model's."""
    import torch
    from peft import PeftModel

    probe = torch.arange(1, 17, device=model.device)[None]
    with torch.no_grad():
        before = model(probe).logits
        try:
            with _loading(adapter):
                tuned = PeftModel.from_pretrained(model, adapter).eval()
        except RuntimeError as error:
            raise MulliganError(f"the adapter {adapter} does not fit {model.name_or_path}") from error
        if torch.equal(before, tuned(probe).logits):
            raise no_effect_error(adapter, model.name_or_path)
    return tuned


def no_effect_error(adapter: str, model: str) -> MulliganError:
    return MulliganError(
        f"the adapter {adapter} changes no log-probability of {model}; it is untrained, or its weights did not load"
    )
