"""Lets torch's `varlen_attn` run without a GPU, by giving FlashAttention's two operators a plain CPU kernel.

The kernel does what FlashAttention documents, and refuses what its source refuses.
"""

from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import patch

import torch

from mulligan.train import attention


def _weights(query, key, starts, key_starts, max_q, max_k, causal, scale, left, right):
    """For each sequence: its queries' places, its keys', and the weights of each head."""
    assert starts.dtype == key_starts.dtype == torch.int32 and query.stride(-1) == key.stride(-1) == 1
    assert starts[-1] == len(query) and key_starts[-1] == len(key)
    assert starts.diff().max() <= max_q and key_starts.diff().max() <= max_k
    for queries, keys in zip(pairwise(starts.tolist()), pairwise(key_starts.tolist()), strict=True):
        behind = torch.arange(queries[0] - queries[1], 0)[:, None] - torch.arange(keys[0] - keys[1], 0)
        ahead = 0 if causal else right
        unseen = ((behind > left) & (left >= 0)) | ((behind < -ahead) & (ahead >= 0))
        own, seen = slice(*queries), slice(*keys)
        scores = torch.einsum("qhd,khd->hqk", query[own], key[seen]) * scale
        yield own, seen, scores.masked_fill(unseen, -torch.inf).softmax(-1)


def _forward(query, key, value, starts, key_starts, max_q, max_k, dropout, causal, debug, *, scale, **options):
    key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
    window, output = (options["window_size_left"], options["window_size_right"]), torch.empty_like(query)
    for own, seen, weights in _weights(query, key, starts, key_starts, max_q, max_k, causal, scale, *window):
        output[own] = torch.einsum("hqk,khd->qhd", weights, value[seen])
    return output, *(torch.empty(0) for _ in range(4))


def _backward(gradient, query, key, value, output, _, *rest, scale, **options):
    *layout, _, causal, _, _ = rest
    heads, window = key.shape[1], (options["window_size_left"], options["window_size_right"])
    key, value = (one.repeat_interleave(query.shape[1] // heads, 1) for one in (key, value))
    of_query, of_key, of_value = map(torch.empty_like, (query, key, value))
    for own, seen, weights in _weights(query, key, *layout, causal, scale, *window):
        of_value[seen] = torch.einsum("hqk,qhd->khd", weights, gradient[own])
        of_weights = torch.einsum("qhd,khd->hqk", gradient[own], value[seen])
        of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
        of_query[own] = torch.einsum("hqk,khd->qhd", of_scores, key[seen])
        of_key[seen] = torch.einsum("hqk,qhd->khd", of_scores, query[own])
    return of_query, *(one.unflatten(1, (heads, -1)).sum(2) for one in (of_key, of_value))


@contextmanager
def flash_on_cpu():
    """Yields a mock that counts the calls of `varlen_attn`."""
    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        patch.object(attention, "can_use_flash_attention", lambda _: True),
        patch.object(attention, "varlen_attn", wraps=attention.varlen_attn) as calls,
    ):
        library.impl("_flash_attention_forward", _forward, "CPU")
        library.impl("_flash_attention_backward", _backward, "CPU")
        yield calls
