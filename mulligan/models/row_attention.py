"""Attention for a decoding step on a CPU, where a row's padding costs as much as its tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def skipping_padding(model: Any) -> Iterator[None]:
    """Meanwhile each row attends from its first token on. A GPU is faster with the whole batch at once."""
    own = model.config._attn_implementation
    if model.device.type != "cpu" or not own.startswith("sdpa"):
        yield
        return
    model.set_attn_implementation(_NAME)
    try:
        yield
    finally:
        model.set_attn_implementation(own)
