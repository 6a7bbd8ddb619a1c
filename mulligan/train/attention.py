"""This module computes attention over a tree of shared prefixes, in which each branch attends to its own path.

One mask over the whole row would cost the square of the batch. So the keys and values of each branch's path are
gathered, and FlashAttention takes all branches in one call. Where it cannot run, each branch is a call of its own.
"""

from typing import Any

import torch
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from mulligan.core.records import Json
from mulligan.models.attention import BLOCK, attend, is_faster_by_products, mask_of
from mulligan.train.prefixes import kept_scores
from mulligan.train.tree import Tree

TREE_ATTENTION = "sdpa_over_branches"
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""These are the attention kernels to use. cuDNN's builds a graph for each new shape, and branches seldom share one."""


def _can_fuse(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float) -> bool:
    """Whether FlashAttention can take all branches in one call.

    It needs a GPU from Ampere on, 16 bits, and heads at most 256 wide, which those of Gemma 4's global layers are not.
    Its packed form has no dropout.
    """
    able = can_use_flash_attention(SDPAParams(query, key, value, None, 0.0, False, True))
    return able and not dropout and query.shape[-1] % 8 == 0


def _in_one_call(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, tree: Tree, **options: Any) -> Any:
    """Computes the attention of all branches in one call of torch's `varlen_attn`.

    A branch may have fewer queries than keys, and FlashAttention aligns its last query with its last key. This has not
    been run on a GPU: the tests give it a plain CPU kernel, and benchmarks/gpu.py compares it with stock TRL.
    """
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    window = options.get("sliding_window")
    output: Any = varlen_attn(
        query.contiguous(),
        key.index_select(0, tree.key_nodes),
        value.index_select(0, tree.key_nodes),
        *tree.bounds,
        max(2, *(branch.new for branch in tree.branches)),  # at 1 the kernel takes it for decoding
        max(branch.length for branch in tree.branches),
        scale=options.get("scaling"),
        window_size=(window - 1 if window else -1, 0),
        enable_gqa=True,
    )
    return output[None]


def _by_products(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: Json) -> torch.Tensor:
    """Computes the attention of a branch's last tokens block by block, so that no block sees the keys after it."""
    outputs, end, window = [], key.shape[2] - query.shape[2], options.get("sliding_window")
    for block in query.split(BLOCK, 2):
        start, end = end, end + block.shape[2]
        behind = torch.arange(start, end)[:, None] - torch.arange(0 if window else start, end)
        outputs.append(attend(block, key[:, :, :end], value[:, :, :end], mask_of(behind, window, query), options))
    return torch.cat(outputs, 2).transpose(1, 2)


def _branch_by_branch(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, tree: Tree, **options: Any
) -> torch.Tensor:
    queries = query.index_select(2, tree.query_nodes).split([branch.queries for branch in tree.branches], 2)
    lengths = [branch.length for branch in tree.branches]
    keys, values = (states.index_select(2, tree.key_nodes).split(lengths, 2) for states in (key, value))
    outputs, by_products = [], is_faster_by_products(query) and not options.get("dropout")
    with sdpa_kernel(_KERNELS):
        for branch, own, *path in zip(tree.branches, queries, keys, values, strict=True):
            if by_products and kept_scores(branch.length, branch.new):
                output = _by_products(own[:, :, -branch.new :], path[0], path[1], options)
            else:
                mask = tree.mask(branch, options.get("sliding_window"))
                output, _ = sdpa_attention_forward(module, own, *path, mask, **options)
            outputs.append(output[:, -branch.new :])
    return torch.cat(outputs, 1)


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    tree: Tree | None = None,
    **options: Any,
) -> Any:
    if tree is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    layer, device = module.layer_idx, query.device.type
    if torch.is_autocast_enabled(device):  # a norm may have left float32, and autocast does not know `varlen_attn`
        query, key, value = (states.to(torch.get_autocast_dtype(device)) for states in (query, key, value))
    tree.keep(layer, key=key, value=value)
    if tree.header:
        key, value = torch.cat([tree.header[layer, "key"], key], 2), torch.cat([tree.header[layer, "value"], value], 2)
    if _can_fuse(query, key, value, options.get("dropout", 0.0)):
        return _in_one_call(query, key, value, tree, **options), None
    return _branch_by_branch(module, query, key, value, tree, **options), None


AttentionInterface.register(TREE_ATTENTION, _attend)
AttentionMaskInterface.register(TREE_ATTENTION, sdpa_mask)
