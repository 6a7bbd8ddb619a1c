"""This module finds the prefixes that token sequences share, and says which architectures can compute them once."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.data_gen.rows import IGNORED, Example
from mulligan.train.launching import Launch

_DELTA_NETS = ("qwen3_5_moe_text", "qwen3_5_text", "qwen3_next")
ARCHITECTURES = (
    "gemma3_text",
    "gemma4_text",
    "gemma4_unified_text",
    "granite",
    "granitemoehybrid",
    "llama",
    "ministral3",
    "mistral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
    *_DELTA_NETS,
)
"""These language models can share prefixes. The tests hold each to stock TRL's loss and gradients in float32.

Their tokens meet only in attention or in a Gated DeltaNet. Any other recurrent layer would carry one branch into the
next. Granite 4 has one name for models with and without Mamba layers, so its config decides.
"""
MULTIMODAL = ("gemma3", "gemma4", "gemma4_unified", "mistral3", "qwen3_5", "qwen3_5_moe")
"""These multimodal models pass text unchanged to one of the `ARCHITECTURES`.

Such a model is loaded whole, so that its adapter has the layer names by which vLLM knows it.
"""

_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention"}

_SHORTEST_HEADER = 32
_MOST_SCORES = 2_100_000
"""A whole branch of 2,048 tokens has nearly this many attention scores in each head."""
_LONG_HEADER = 1024
"""A header of this many tokens is worth sharing, even though a step's episodes then all come from one agent."""

Ids = NDArray[np.integer[Any]]


def why_unshared(recipe: Recipe, arm: str, config: Any) -> str | None:
    """Returns why an arm must use stock TRL, or None if it can share prefixes."""
    text = config.get_text_config()
    recurrent = set(getattr(text, "layer_types", None) or ()) - _ATTENTION_LAYERS
    rope = getattr(text, "rope_parameters", None) or {}
    kinds = {one.get("rope_type") for one in (rope, *rope.values()) if isinstance(one, dict)}
    loading = recipe.train.of(arm).options.get("model_init_kwargs") or {}
    if not recipe.train.share_prefixes:
        return "train.share_prefixes is off"
    if unknown := [one.model_type for one in (config, text) if one.model_type not in ARCHITECTURES + MULTIMODAL]:
        return f"sharing is not known to be exact for the {unknown[0]} architecture"
    if recurrent and text.model_type not in _DELTA_NETS:
        return "the model has recurrent layers"
    if recurrent and loading.get("use_kernels"):
        return "use_kernels replaces the model's recurrent layers"
    if kinds & {"dynamic", "longrope"}:
        return "the model's position encoding changes with the length of a batch"
    if loading.get("attn_implementation", "sdpa") != "sdpa":
        return "the recipe asks for another attn_implementation"
    return None


def common_length(one: Ids, other: Ids) -> int:
    length = min(len(one), len(other))
    differing = np.flatnonzero(one[:length] != other[:length])
    return int(differing[0]) if len(differing) else length


def branching(sequences: Sequence[Ids]) -> Iterator[tuple[int, int]]:
    """Yields each sequence's index, and the number of first tokens that it shares with the one yielded before it.

    The order is descending. So no earlier sequence shares more with it than the last one does, and a sequence comes
    after all those that it is a prefix of.
    """
    last: Ids = np.empty(0, int)
    for index in sorted(range(len(sequences)), key=lambda index: sequences[index].tobytes(), reverse=True):
        yield index, common_length(last, sequences[index])
        last = sequences[index]


def branch_sizes(examples: Iterable[Example]) -> list[tuple[int, int]]:
    """Returns each branch's length and its number of new tokens. Last tokens predict nothing, and are left out."""
    sequences = [np.asarray(example.input_ids)[:-1] for example in examples]
    return [(len(sequences[index]), len(sequences[index]) - shared) for index, shared in branching(sequences)]


def tree_tokens(examples: Iterable[Example]) -> int:
    """Returns the number of tokens computed when these examples share prefixes."""
    return sum(new for _, new in branch_sizes(examples))


def kept_scores(length: int, new: int) -> int:
    """Returns how many attention scores a head keeps of a branch for the backward pass, in bfloat16 on a CPU.

    Plain matrix products are two to four times as fast there as the fused kernel, but they keep their scores. A branch
    with too many of them gets the fused kernel, and keeps none.
    """
    scores = new * length - new * (new - 1) // 2
    return scores if scores <= _MOST_SCORES else 0


def header_length(sequences: Iterable[tuple[Ids, Ids]]) -> int:
    """Returns the length of the prefix that all sequences share and that predicts no label, or 0 if it is short."""
    header = None
    for ids, labels in sequences:
        own = ids[: max(0, int(np.argmax(labels != IGNORED)) - 1)]
        header = own if header is None else header[: common_length(header, own)]
    return len(header) if header is not None and len(header) >= _SHORTEST_HEADER else 0


def header_of(examples: Iterable[Example]) -> int:
    return header_length((np.asarray(example.input_ids), np.asarray(example.labels)) for example in examples)


def header_key(examples: Sequence[Example]) -> int | None:
    """Returns a key that is equal for examples that start with the same long header, or None if they have none."""
    if header_of(examples) < _LONG_HEADER:
        return None
    return zlib.crc32(examples[0].input_ids[:_LONG_HEADER])


def why_no_header(arguments: Json, launch: Launch) -> str | None:
    """Returns why each batch must compute the header itself, or None if a step's batches can share it.

    Sharing needs the header's autograd graph to outlive a batch.
    """
    if launch.shards_weights:
        return "the weights are sharded"
    checkpointing = arguments.get("activation_checkpointing_kwargs") or arguments.get("gradient_checkpointing_kwargs")
    given = arguments | (checkpointing or {})
    option = next(filter(given.get, ("use_reentrant", "activation_offloading", "torch_compile")), None)
    return option and f"{option} is on"
