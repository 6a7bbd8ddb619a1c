"""How vLLM spreads a model over this machine's GPUs: as many replicas as fit, each on as few GPUs as it needs."""

from typing import Any

from mulligan.core.files import read_json
from mulligan.core.records import Json
from mulligan.models.loading import load_config, model_file

_WEIGHTS_SHARE = 0.75
"""How much of an engine's memory its weights may take. With more, too few requests fit beside them."""
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_RECURRENT_LAYERS = {"linear_attention", "mamba"}
_RECURRENT_SEQUENCES = 256


def weight_bytes(model: str, dtype: str) -> float:
    """The size of a model's weights once they are loaded, by its safetensors files. Without any it is 0."""
    import torch

    if index := model_file(model, "model.safetensors.index.json"):
        stored = read_json(index).get("metadata", {}).get("total_size", 0)
    else:
        stored = whole.stat().st_size if (whole := model_file(model, "model.safetensors")) else 0
    config = load_config(model)
    if getattr(config, "quantization_config", None) or not config.dtype:
        return float(stored)
    return float(stored * getattr(torch, dtype).itemsize / config.dtype.itemsize)


def spread(config: Any, weights: float, gpus: int, bytes_a_gpu: float, given: Json) -> Json:
    """The engine's arguments for these GPUs. `given` are the user's, and what they leave free is filled in."""
    text, stages = config.get_text_config(), given.get("pipeline_parallel_size", 1)
    gpus = max(1, gpus // stages // given.get("data_parallel_size", 1))
    splits = [n for n in range(1, gpus + 1) if text.num_attention_heads % n == 0 and n & (n - 1) == 0]
    fitting = (n for n in splits if weights / stages / n <= _WEIGHTS_SHARE * bytes_a_gpu)
    tensor = given.get("tensor_parallel_size") or next(fitting, splits[-1])
    # vLLM does not copy a mixture's experts to its replicas, but splits them further, which not every model allows.
    mixture = any(getattr(text, name, None) for name in _EXPERT_COUNTS)
    replicas = given.get("data_parallel_size") or (1 if mixture else max(1, gpus // tensor))
    return {"tensor_parallel_size": tensor, "data_parallel_size": replicas}


def sequence_limit(config: Any) -> Json:
    """With recurrent layers, vLLM will not start unless its cache has a block for each sequence that it may run.

    A block of Qwen3.5-27B takes about 50 MB, so the 1,024 that vLLM would run on an H100 do not fit beside the weights.
    """
    layers = getattr(config.get_text_config(), "layer_types", None) or ()
    return {"max_num_seqs": _RECURRENT_SEQUENCES} if _RECURRENT_LAYERS.intersection(layers) else {}


def placement(model: str, dtype: str, arguments: Json) -> Json:
    """`arguments` are the engine's others. A user who names its devices has placed it."""
    import torch

    if (gpus := torch.cuda.device_count()) < 2 or "device_ids" in arguments:
        return {}
    memory = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus))
    usable = memory * arguments["gpu_memory_utilization"]
    return spread(load_config(model), weight_bytes(model, dtype), gpus, usable, arguments)
