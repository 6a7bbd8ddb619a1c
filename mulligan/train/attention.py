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

from mulligan.models.attention import attend, is_faster_by_products
from mulligan.train.tree import Tree

TREE_ATTENTION = "sdpa_over_branches"
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""These are the attention kernels to use. cuDNN's builds a graph for each new shape, and branches seldom share one."""
_SHORT_BRANCH = 256
"""On a CPU, plain matrix products serve a branch of up to this many tokens four times as fast as the fused kernel. They
keep their scores for the backward pass, so longer branches would take too much memory."""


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


def _branch_by_branch(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, tree: Tree, **options: Any
) -> torch.Tensor:
    queries = query.index_select(2, tree.query_nodes).split([branch.queries for branch in tree.branches], 2)
    lengths = [branch.length for branch in tree.branches]
    keys, values = (states.index_select(2, tree.key_nodes).split(lengths, 2) for states in (key, value))
    outputs, by_products = [], is_faster_by_products(query) and not options.get("dropout")
    with sdpa_kernel(_KERNELS):
        for branch, own, *path in zip(tree.branches, queries, keys, values, strict=True):
            mask = tree.mask(branch, options.get("sliding_window"))
            if by_products and mask is not None and branch.queries <= _SHORT_BRANCH:
                hidden = own.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)
                output = attend(own, path[0], path[1], hidden, options).transpose(1, 2)
            else:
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
