"""Attention for a few queries at a time, as the decoder needs it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.functional import pad, scaled_dot_product_attention

BLOCK = 128
"""How many queries a CPU takes at once. Their scores then stay in its cache."""


def is_faster_by_products(query: torch.Tensor) -> bool:
    """Whether plain matrix products beat torch's fused kernel, as they do twice over in bfloat16 on a CPU."""
    return query.device.type == "cpu" and query.dtype == torch.bfloat16


def mask_of(behind: torch.Tensor, window: int | None, like: torch.Tensor) -> torch.Tensor:
    """What to add to the scores, given how many tokens each key is behind each query. A negative distance hides it."""
    hidden = (behind < 0) | (behind >= window) if window else behind < 0
    return like.new_zeros(hidden.shape).masked_fill_(hidden.to(like.device), -torch.inf)


def attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, options: Mapping[str, Any]
) -> torch.Tensor:
    """The tensors are (sequences, heads, tokens, width), and `options` are those of transformers' attention.

    The mask may cover only the last keys, and every query then sees the others.
    """
    (rows, heads, count, width), (_, groups, keys, _) = query.shape, key.shape
    scale, cap, sinks = options.get("scaling") or width**-0.5, options.get("softcap"), options.get("s_aux")
    # The heads that share their keys stand as further queries of one head, so that the keys are read once.
    query, unmasked = query.reshape(rows, groups, -1, width), keys - mask.shape[-1]
    if not (is_faster_by_products(query) or cap or sinks is not None):
        mask = pad(mask, (unmasked, 0)).repeat(1, 1, heads // groups, 1)
        return scaled_dot_product_attention(query, key, value, mask, scale=scale).reshape(rows, heads, count, -1)
    # Left to itself, the product would copy the keys after they are transposed, which takes four times as long.
    scores = ((query * scale) @ key.contiguous().mT).view(rows, heads, count, keys)
    if cap:
        scores = cap * (scores / cap).tanh()
    scores[..., unmasked:] += mask
    if sinks is None:
        weights = scores.softmax(-1)
    else:
        weights = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(rows, -1, count, 1)], -1).softmax(-1)[..., :-1]
    output: torch.Tensor = weights.reshape(rows, groups, -1, keys) @ value
    return output.view(rows, heads, count, -1)
