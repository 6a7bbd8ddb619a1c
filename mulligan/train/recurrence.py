"""This module makes Gated DeltaNet layers, such as Qwen3.5's, follow a tree of shared prefixes.

Left alone, such a layer would carry the end of one branch into the start of the next. Its tokens meet in two functions
of the model's module, a short convolution and the delta rule. Both are wrapped here, and still do the arithmetic.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any

import torch

from mulligan.core.errors import MulliganError
from mulligan.train.tree import Tree


def _convolve(
    stock: Any, tree: Tree, layer: int, hidden_states: torch.Tensor, weight: torch.Tensor, *rest: Any, **options: Any
) -> Any:
    """Convolves all branches in one call, each after the few tokens of its path that the convolution reaches."""
    inputs, lead = hidden_states.mT, weight.shape[-1] - 1
    before = tree.header[layer, "inputs"] if tree.header else inputs.new_zeros(1, lead, inputs.shape[2])
    inputs = torch.cat([before, inputs], 1)
    tree.keep(layer, inputs=inputs[:, -lead:].clone())
    row, own = tree.runs(lead)
    return stock(inputs.index_select(1, row).mT, weight, *rest, **options).mT.index_select(1, own).mT


def _scan(stock: Any, tree: Tree, layer: int, *inputs: Any, g: Any, beta: Any, **options: Any) -> Any:
    """Runs the delta rule on each segment, starting from the state in which the segment before it on its path ended."""
    lengths = [len(nodes) for _, nodes in tree.segments]
    pieces = zip(*(tensor.split(lengths, 1) for tensor in (*inputs, g, beta)), strict=True)
    states: dict[int, Any] = {-1: tree.header.get((layer, "state"))}
    outputs = []
    for (parent, nodes), (*own, decay, rate) in zip(tree.segments, pieces, strict=True):
        carried = {"initial_state": states[parent], "output_final_state": True}
        output, states[nodes[-1]] = stock(*own, g=decay, beta=rate, **options | carried)
        outputs.append(output)
    tree.keep(layer, state=states[len(tree.tokens) - 1])
    tree.scanned.add(layer)
    return torch.cat(outputs, 1), None


def _or_over_a_tree(stock: Callable[..., Any], over_tree: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock, updated=())
    def either(*arguments: Any, tree: Tree | None = None, tree_layer: int = 0, **options: Any) -> Any:
        if tree is None:
            return stock(*arguments, **options)
        return over_tree(stock, tree, tree_layer, *arguments, **options)

    return either


@cache
def _wrap_functions(module: ModuleType) -> None:
    for name, over_tree in (("causal_conv1d_fn", _convolve), ("torch_chunk_gated_delta_rule", _scan)):
        setattr(module, name, _or_over_a_tree(getattr(module, name), over_tree))


def _name_layer(layer: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return (arguments, options | {"tree_layer": layer.layer_idx}) if "tree" in options else None


def _check_followed(layer: Any, arguments: Any, options: dict[str, Any], output: Any) -> None:
    if "tree" in options and layer.layer_idx not in options["tree"].scanned:
        raise MulliganError(
            f"{type(layer).__name__} ran with kernels of its own, which would mix up the rows that share a prefix; "
            "set train.share_prefixes=false"
        )


def follow_trees(model: Any) -> None:
    """Makes the model's Gated DeltaNet layers, if it has any, follow the `tree` that a forward pass is given."""
    for layer in model.modules():
        if type(layer).__name__.endswith("GatedDeltaNet"):
            _wrap_functions(sys.modules[type(layer).__module__])
            layer.register_forward_pre_hook(_name_layer, with_kwargs=True)
            layer.register_forward_hook(_check_followed, with_kwargs=True)
