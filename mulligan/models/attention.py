"""Causal attention for a few queries at a time, which the decoder uses everywhere and training uses on a CPU."""

from collections.abc import Mapping
from typing import Any

import torch

BLOCK = 128
"""How many queries a CPU takes at once. Their scores then stay in its cache."""


def is_faster_by_products(query: torch.Tensor) -> bool:
    """Whether plain matrix products beat torch's fused kernel, as they do twice over in bfloat16 on a CPU."""
    return query.device.type == "cpu" and query.dtype == torch.bfloat16


class Queries:
    """The positions of some queries, with one row for each sequence. They are the same in every layer."""

    def __init__(self, positions: torch.Tensor, keys: int, device: torch.device) -> None:
        """They read the first `keys` keys of their sequence. Those after a query's own position are masked."""
        self._positions, self._end, self._device = positions, keys, device
        self._first = int(positions.min())
        self._masks: dict[int | None, torch.Tensor] = {}

    def _mask(self, window: int | None, start: int, dtype: torch.dtype) -> torch.Tensor:
        if window not in self._masks:
            behind = self._positions[:, None, :, None] - torch.arange(start, self._end)
            hidden = (behind < 0) | (behind >= (window or self._end))
            self._masks[window] = torch.zeros(hidden.shape, dtype=dtype).masked_fill(hidden, -torch.inf).to(self._device)
        return self._masks[window]

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: Mapping[str, Any]
    ) -> torch.Tensor:
        """All tensors are (sequences, heads, tokens, width), and `options` are those of transformers' attention."""
        window, cap, sinks = (options.get(name) for name in ("sliding_window", "softcap", "s_aux"))
        rows, heads, count, width = query.shape
        start, groups = max(0, self._first + 1 - window) if window else 0, key.shape[1]
        key, value = key[:, :, start : self._end], value[:, :, start : self._end]
        scale, mask = options.get("scaling") or width**-0.5, self._mask(window, start, query.dtype)
        # The heads that share their keys stand as further queries of one head, so that the keys are read once.
        query = query.reshape(rows, groups, -1, width)
        if not (is_faster_by_products(query) or cap or sinks is not None):
            mask = mask.repeat(1, 1, heads // groups, 1)
            output = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
            return output.reshape(rows, heads, count, -1)
        # Left to itself, the product would copy the keys after they are transposed, which takes four times as long.
        scores = ((query * scale) @ key.contiguous().mT).view(rows, heads, count, -1)
        if cap:
            scores = cap * (scores / cap).tanh()
        masked = 0 if window else self._first
        with torch.no_grad():  # a masked score gets no weight, and so no gradient
            scores[..., masked:] += mask[..., masked:]
        if sinks is None:
            weights = scores.softmax(-1)
        else:
            weights = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(rows, -1, count, 1)], -1).softmax(-1)[..., :-1]
        return (weights.reshape(rows, groups, -1, key.shape[2]) @ value).view(rows, heads, count, -1)
