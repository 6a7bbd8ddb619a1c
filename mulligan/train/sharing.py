"""Makes a model compute each prefix of a batch once, and logits only where there are labels.

It takes TRL's padded batch and answers in TRL's layout, so every loss and metric stays TRL's own code.

Each branch has the positions that it would have alone. With LoRA dropout, branches share the mask of their common
prefix. TRL 1.21 packs trees only in its `AsyncGRPOTrainer`, and shares nothing between batches.
"""

from functools import partial, wraps
from typing import Any

import torch
from peft.helpers import disable_input_dtype_casting
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

from mulligan.train.attention import TREE_ATTENTION
from mulligan.train.header import Header
from mulligan.train.recurrence import follow_trees
from mulligan.train.tree import States, Tree

_PER_TOKEN = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")


def _ask_routers(module: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """Asks for the routers' logits without telling TRL's head, whose balancing loss would count a shared token once."""
    if (tree := options.get("tree")) and tree.repeats is not None:
        return arguments, options | {"output_router_logits": True}
    return None


def _keep_scored(module: Any, arguments: Any, options: dict[str, Any], output: Any) -> None:
    if tree := options.get("tree"):
        output.last_hidden_state = output.last_hidden_state.index_select(1, tree.scored_nodes)
        tree.router_logits = output.get("router_logits") or ()


def _inputs(tree: Tree) -> dict[str, Any]:
    return {
        "input_ids": tree.tokens[None],
        "position_ids": tree.positions[None],
        "attention_mask": tree.labelled.new_ones(1, 1, 1, 1),  # given one of four dimensions, transformers builds none
        "use_cache": False,
        "output_router_logits": False,
        "tree": tree,
    }


def _header_states(model: Any, routed: bool, tokens: torch.Tensor) -> States:
    ids = torch.cat([tokens, tokens[-1:]]).to(model.device)[None]  # a tree leaves out its last token
    own = torch.arange(ids.shape[1], device=ids.device)[None] < len(tokens)
    tree, kept = Tree(ids, ids, routed=own if routed else None), States()
    tree.kept = kept
    model.base_model(**_inputs(tree))
    for layer, logits in enumerate(tree.router_logits):
        tree.keep(layer, router_logits=logits)
    tree.kept, tree.router_logits = None, ()  # a checkpointed layer runs again
    return kept


def _balancing_loss(tree: Tree, experts_a_token: int) -> Any:
    """Returns the load-balancing loss that TRL would get on the padded batch, weighing a node by its tokens."""
    logits, tree.router_logits = tree.router_logits, ()
    if tree.header:
        logits = tuple(torch.cat([tree.header[layer, "router_logits"], own]) for layer, own in enumerate(logits))
    weights: Any = tree.repeats
    return load_balancing_loss_func(logits, logits[0].shape[-1], experts_a_token, weights[None])


def share_prefixes(model: Any, header: Header) -> None:
    """Patches a causal language model to share prefixes. A TRL trainer must already have added its fused head."""
    stock, text = model.forward, model.config.get_text_config()

    @wraps(stock)
    def forward(*arguments: Any, **options: Any) -> Any:
        if not options.get("fused_lm_head"):
            return stock(*arguments, **options)
        routed = options["attention_mask"] if options.get("output_router_logits") else None
        # PEFT copies each adapter's input to float32, which under autocast would only be cast straight back.
        with disable_input_dtype_casting(model, torch.is_autocast_enabled(options["input_ids"].device.type)):
            states = header.states(partial(_header_states, model, routed is not None))
            tree = Tree(options["input_ids"], options["labels"], states, len(header.tokens) if states else 0, routed)
            output = stock(**_inputs(tree), shift_labels=tree.scored_labels[None], fused_lm_head=True)
        spread = {name: tree.spread(output[name]) for name in _PER_TOKEN if name in output}
        if routed is not None:
            spread["aux_loss"] = _balancing_loss(tree, text.num_experts_per_tok)
        return type(output)(**spread, label_mask=tree.labelled)

    model.forward = forward
    model.base_model.register_forward_pre_hook(_ask_routers, with_kwargs=True)
    model.base_model.register_forward_hook(_keep_scored, with_kwargs=True)
    model.get_decoder().set_attn_implementation(TREE_ATTENTION)
    follow_trees(model)
