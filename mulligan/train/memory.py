"""This module estimates the memory that a rank needs from the model's shapes, without loading any weights."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from peft import get_peft_model
from peft.tuners.lora import LoraLayer

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.methods import GRPO, method_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.models.loading import pick_dtype, shapes_of
from mulligan.train.launching import Launch
from mulligan.train.options import lora_config, trainer_arguments

_NF4_BYTES = 0.516  # four bits, and the scales of double quantization
_HEAD_TILE = (4096, 32768)  # TRL's head holds at most so many tokens' logits for so much of the vocabulary


@dataclass(frozen=True)
class Load:
    """A load gives the size of the largest batch."""

    tokens: int
    """This many tokens go through the layers."""
    attended: int
    """Attention holds this many keys. Each sequence counts in full, whether or not its prefix is shared."""
    scored: int
    """The head computes logits for this many positions."""
    header: int = 0
    """The keys and values of this many tokens are held for a whole step, with their gradients and DPO's reference."""
    scores: int = 0
    """In bfloat16 on a CPU, each attention head keeps this many scores for the backward pass."""


def _shapes(recipe: Recipe, arm: str, config: Any) -> Any:
    """Returns the model on the meta device, with the attention that the arm will train with."""
    config, loading = deepcopy(config), recipe.train.of(arm).options.get("model_init_kwargs") or {}
    config._attn_implementation = loading.get("attn_implementation")
    try:
        return shapes_of(config)
    except ImportError as error:
        raise MulliganError(f"cannot set up training: {first_line(error)}") from error


def _is_eager(model: Any) -> bool:
    return bool(model.config.get_text_config()._attn_implementation == "eager")


def eager_attention(recipe: Recipe, arm: str, config: Any) -> bool:
    """Whether the arm's attention holds a score for every pair of tokens, as gpt-oss's does."""
    return _is_eager(_shapes(recipe, arm, config))


def sequences_a_batch(recipe: Recipe, arm: str) -> int:
    """Returns the number of sequences in a batch, if they share no prefix."""
    method = method_of(arm)
    return recipe.train.of(arm).batch_size * (recipe.train.grpo.samples if method is GRPO else 1 + method.paired)


def _counted(recipe: Recipe, model: Any) -> tuple[int, int, int]:
    """Returns three counts of parameters: the model's, those that 4-bit loading shrinks, and the adapter's."""
    lora = lora_config(recipe, model)
    head, total = model.get_output_embeddings(), model.num_parameters()
    linear = sum(m.weight.numel() for m in model.modules() if type(m) is torch.nn.Linear and m is not head)
    lora.init_lora_weights = True  # the other initialisations read the weights, which are not loaded
    try:
        with torch.device("meta"):
            adapted = get_peft_model(model, lora)
    except ValueError as error:
        raise MulliganError(f"cannot set up training: {first_line(error)}") from error
    if isinstance(adapted.get_output_embeddings(), LoraLayer):
        raise MulliganError("TRL trains no adapter on the output layer; take it out of train.lora.target_modules")
    return total, linear, adapted.num_parameters(only_trainable=True)


def _widths(text: Any) -> tuple[int, int]:
    """Returns the width of a token's queries and the width of its keys, in a layer with this config."""
    heads = text.num_attention_heads
    head = getattr(text, "head_dim", None) or text.hidden_size // heads
    return heads * head, (getattr(text, "num_key_value_heads", None) or heads) * head


def _layer_bytes(text: Any, load: Load, width: int, dropout: float) -> float:
    """Returns the bytes that one layer keeps for the backward pass.

    Norms keep float32. A LoRA keeps its input, as a copy of its own if that is cast or dropped out. It also keeps
    dropout's mask, which takes a byte on a GPU and a float32 on a CPU.
    """
    hidden, (queries, keys) = text.hidden_size, _widths(text)
    inner = getattr(text, "intermediate_size", None) or 4 * hidden
    if getattr(text, "num_local_experts", None) == 0:  # Granite 4 without experts has only the layer that they share
        inner = getattr(text, "shared_intermediate_size", inner)
    elif routed := getattr(text, "num_experts_per_tok", None):
        inner = routed * (getattr(text, "moe_intermediate_size", None) or inner)
    inputs = 5 * hidden + queries + inner if width == 2 or dropout else 2 * hidden + inner
    mask = (1 if torch.cuda.is_available() else 4) if dropout else 0
    per_token = 4 * (2 * hidden + queries + keys) + width * 3 * (inner + queries) + (width + mask) * inputs
    scores = load.scores * text.num_attention_heads if width == 2 and not torch.cuda.is_available() else 0
    return float(load.tokens * per_token + width * (load.attended * 2 * (queries + keys) + scores))


def _score_bytes(text: Any, tokens: int, sequences: int, width: int) -> tuple[float, float]:
    """Returns the bytes that eager attention keeps of a layer's scores, and the extra bytes of its backward pass.

    It keeps the softmax, which all but gpt-oss take in float32, a copy in the model's dtype, and any capped scores.
    """
    scores, softmax = text.num_attention_heads * tokens**2 / sequences, width if text.model_type == "gpt_oss" else 4
    copies = (softmax != width) + bool(getattr(text, "attn_logit_softcapping", None))
    return scores * (softmax + copies * width), scores * 2 * softmax


def memory_estimate(recipe: Recipe, arm: str, config: Any, load: Load, launch: Launch) -> Json:
    """Returns the GiB of the `weights`, the `adapter`, the `activations` and their `total`.

    The adapter's figure includes its gradients and its optimizer.
    """
    model = _shapes(recipe, arm, config)
    text, eager, (total, linear, trained) = config.get_text_config(), _is_eager(model), _counted(recipe, model)
    width, layers = 2 if pick_dtype(recipe.runtime.dtype) == "bfloat16" else 4, text.num_hidden_layers
    head = text.vocab_size * text.hidden_size * width
    weights: float = (total - linear) * width + linear * (_NF4_BYTES if recipe.train.load_in_4bit else width)
    if launch.shards_weights:  # what is in use is gathered whole: the embeddings, the head, this layer and the next
        weights = min(weights, weights / launch.processes + 2 * head + 2 * linear * width / layers)
    optimizer = 12 / (1 if launch.kind == "ddp" else launch.processes)
    adapter = trained * (4 + optimizer + (4 if method_of(arm).paired else 0))
    each = list(text.per_layer_config)  # Gemma 4's layers differ in their heads
    kept = [_layer_bytes(one, load, width, recipe.train.lora.dropout) for one in each]
    layer = max(kept)
    scores, spare = _score_bytes(text, load.tokens, sequences_a_batch(recipe, arm), width) if eager else (0, 0)
    tile = min(load.scored, _HEAD_TILE[0]) * min(text.vocab_size, _HEAD_TILE[1])
    logits = tile * (width if torch.cuda.is_available() else width + 12)
    if trainer_arguments(recipe, arm)["activation_checkpointing"]:
        activations = layers * load.tokens * text.hidden_size * width + max(1.5 * layer + scores + spare, logits)
    else:
        activations = sum(kept) + layers * scores + max(0.5 * layer + spare, logits)
    activations += (3 if method_of(arm).paired else 2) * load.header * 2 * sum(_widths(one)[1] for one in each) * width
    parts = {"weights": weights, "adapter": adapter, "activations": activations}
    return {name: round(size / 2**30, 2) for name, size in (parts | {"total": sum(parts.values())}).items()}
