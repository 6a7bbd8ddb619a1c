"""Makes a model compute each prefix of a batch once, and logits only where there are labels.

It takes TRL's padded batch and answers in TRL's layout, so every loss and metric stays TRL's own code.
"""

from functools import wraps
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from mulligan.models.attention import attend_in_blocks, is_faster_by_products
from mulligan.train.header import Header
from mulligan.train.tree import States, Tree

_ATTENTION = "sdpa_over_branches"
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN's, which builds a graph for every new shape. Hardly two branches have the same."""
_PER_TOKEN = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    tree: Tree | None = None,
    **options: Any,
) -> Any:
    """Each branch attends to its own path. One mask over the whole row would cost the square of the batch."""
    if tree is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    layer = module.layer_idx
    if tree.kept is not None:
        tree.kept |= {(layer, "key"): key, (layer, "value"): value}
    if tree.header:
        key, value = torch.cat([tree.header[layer, "key"], key], 2), torch.cat([tree.header[layer, "value"], value], 2)
    queries = query.index_select(2, tree.query_nodes).split([branch.queries for branch in tree.branches], 2)
    lengths = [branch.length for branch in tree.branches]
    keys, values = (states.index_select(2, tree.key_nodes).split(lengths, 2) for states in (key, value))
    outputs = []
    with sdpa_kernel(_KERNELS):
        for branch, *states in zip(tree.branches, queries, keys, values, strict=True):
            if is_faster_by_products(query):
                own, *path = states
                outputs.append(attend_in_blocks(own[:, :, -branch.new :], *path, options).transpose(1, 2))
                continue
            mask = tree.mask(branch, options.get("sliding_window"))
            outputs.append(sdpa_attention_forward(module, *states, mask, **options)[0][:, -branch.new :])
    return torch.cat(outputs, 1), None


AttentionInterface.register(_ATTENTION, _attend)
AttentionMaskInterface.register(_ATTENTION, sdpa_mask)


def _keep_scored(module: Any, arguments: Any, options: dict[str, Any], output: Any) -> None:
    if tree := options.get("tree"):
        output.last_hidden_state = output.last_hidden_state.index_select(1, tree.scored_nodes)


def _inputs(tree: Tree) -> dict[str, Any]:
    return {
        "input_ids": tree.tokens[None],
        "position_ids": tree.positions[None],
        "attention_mask": tree.labelled.new_ones(1, 1, 1, 1),  # given one of four dimensions, transformers builds none
        "use_cache": False,
        "tree": tree,
    }


def share_prefixes(model: Any, header: Header) -> None:
    """For a causal language model to which a TRL trainer has already added its fused head."""
    stock = model.forward

    def states_of(tokens: torch.Tensor) -> States:
        ids = torch.cat([tokens, tokens[-1:]]).to(model.device)[None]  # a tree leaves out its last token
        tree, kept = Tree(ids, ids), States()
        tree.kept = kept
        model.base_model(**_inputs(tree))
        tree.kept = None  # a checkpointed layer runs again
        return kept

    @wraps(stock)
    def forward(*arguments: Any, **options: Any) -> Any:
        if not options.get("fused_lm_head"):
            return stock(*arguments, **options)
        tree = Tree(options["input_ids"], options["labels"], header.states(states_of))
        output = stock(**_inputs(tree), shift_labels=tree.scored_labels[None], fused_lm_head=True)
        spread = {name: tree.spread(output[name]) for name in _PER_TOKEN if name in output}
        return type(output)(**spread, label_mask=tree.labelled)

    model.forward = forward
    model.base_model.register_forward_hook(_keep_scored, with_kwargs=True)
    model.set_attn_implementation(_ATTENTION)
