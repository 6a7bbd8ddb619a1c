"""Attention for a decoding step on a CPU, where a row's padding costs as much as its tokens."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "sdpa_row_by_row"


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, **options: Any
) -> Any:
    if query.shape[2] > 1:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    # Only with a mask does transformers let the heads that share their keys read them once.
    mask = key.new_ones(len(key), 1, 1, key.shape[2], dtype=torch.bool) if mask is None else mask
    rows = [
        sdpa_attention_forward(module, q[None], k[None, :, at:], v[None, :, at:], seen[None, ..., at:], **options)[0]
        for q, k, v, seen, at in zip(query, key, value, mask, mask[:, 0, 0].byte().argmax(-1).tolist(), strict=True)
    ]
    return torch.cat(rows), None


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, sdpa_mask)


def skip_padding(model: Any) -> None:
    """Have each row attend from its first token on. A GPU is faster with the whole batch at once."""
    if model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation(_NAME)
