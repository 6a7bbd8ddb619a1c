"""The memory estimate against the tensors that a real layer keeps."""

import weakref
from unittest.mock import Mock

import pytest
import torch
from peft import get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM, GraniteMoeHybridConfig, Qwen3Config
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from mulligan.core.recipe import Recipe
from mulligan.train.attention import TREE_ATTENTION
from mulligan.train.launching import Launch
from mulligan.train.memory import Load, memory_estimate
from mulligan.train.options import lora_config
from mulligan.train.prefixes import kept_scores
from mulligan.train.tree import Tree

SHAPE = {"hidden_size": 128, "intermediate_size": 384, "vocab_size": 64}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 32}


def kept_bytes(recipe, layers, tokens):
    dtype, kept = recipe.runtime.dtype, {}
    model = AutoModelForCausalLM.from_config(Qwen3Config(**SHAPE, num_hidden_layers=layers), dtype=dtype)
    model = get_peft_model(model, lora_config(recipe)).train()

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with (
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"),
    ):
        model(torch.zeros(1, tokens, dtype=torch.long), use_cache=False)
    return sum(storage.nbytes() for storage in kept.values())


def estimated_bytes(recipe, layers, tokens):
    config = Qwen3Config(**SHAPE, num_hidden_layers=layers)
    many = Load(tokens * 2**30, attended=0, scored=0)  # so that the estimate's GiB are bytes
    return memory_estimate(recipe, "sft", config, many, Launch())["activations"]


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_more_layer_costs_what_the_estimate_says(dtype, dropout, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    train = {"lora": {"dropout": dropout}, "sft": {"options": {"activation_checkpointing": False}}}
    recipe = Recipe(model="any", runtime={"dtype": dtype}, train=train)

    def per_layer_and_token(size):
        return (size(recipe, 3, 16) - size(recipe, 2, 16) - size(recipe, 3, 8) + size(recipe, 2, 8)) / 8

    assert per_layer_and_token(estimated_bytes) == pytest.approx(per_layer_and_token(kept_bytes), rel=0.05)


def test_granite_4_without_experts_is_sized_by_the_layer_that_it_has():
    dense = SHAPE | {"num_hidden_layers": 1, "layer_types": ["attention"], "num_local_experts": 0}
    configs = [
        Qwen3Config(**SHAPE, num_hidden_layers=1),
        GraniteMoeHybridConfig(**dense | {"shared_intermediate_size": 384, "intermediate_size": 8}),
    ]
    like, granite = (memory_estimate(Recipe(model="any"), "sft", c, Load(2**30, 0, 0), Launch()) for c in configs)
    assert granite["activations"] == like["activations"]


class Peak(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes, self.bytes = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for storage in (one.untyped_storage() for one in tree_leaves(result) if torch.is_tensor(one)):
            if id(storage) not in self.sizes:
                weakref.finalize(storage, self.sizes.pop, id(storage))
            self.sizes[id(storage)] = storage.nbytes()
        self.bytes = max(self.bytes, sum(self.sizes.values()))
        return result


@pytest.mark.parametrize("checkpointing", [True, False])
@pytest.mark.parametrize(("family", "asked"), [("gpt_oss", None), ("qwen3", "eager"), ("gemma2", "eager")])
def test_eager_attention_peaks_where_the_estimate_says(family, asked, checkpointing):
    options = {"activation_checkpointing": checkpointing, "model_init_kwargs": {"attn_implementation": asked}}
    recipe = Recipe(model="any", runtime={"dtype": "bfloat16"}, train={"sft": {"batch_size": 2, "options": options}})
    narrow = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 16, "head_dim": 2}
    experts = {"num_local_experts": 2, "num_experts_per_tok": 1} if family == "gpt_oss" else {}
    config = AutoConfig.for_model(family, **SHAPE | narrow | experts, num_hidden_layers=2)
    many = Load(2 * 384 * 2**15, attended=0, scored=0)  # so that the GiB that grow with its square are bytes
    estimate = memory_estimate(recipe, "sft", config, many, Launch())["activations"]
    model = AutoModelForCausalLM.from_config(config, dtype="bfloat16", attn_implementation=asked)
    model = get_peft_model(model, lora_config(recipe, model)).train()
    if checkpointing:
        model.activation_checkpointing_enable()
    with Peak() as peak:
        model(torch.zeros(2, 384, dtype=torch.long), use_cache=False).logits.sum().backward()
    assert estimate == pytest.approx(peak.bytes, rel=0.2)


def test_the_scores_that_a_cpu_keeps_of_a_tree_are_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    ids = torch.arange(1201).repeat(2, 1)
    ids[1, 1000:] += 1
    tree, kept = Tree(ids, ids), []
    states = [torch.ones(1, heads, 1400, 8, dtype=torch.bfloat16, requires_grad=True) for heads in (4, 1, 1)]
    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.untyped_storage()) or one, lambda x: x):
        output = ALL_ATTENTION_FUNCTIONS[TREE_ATTENTION](Mock(layer_idx=0), *states, None, tree=tree)
    scores = sum(kept_scores(branch.length, branch.new) for branch in tree.branches)
    train = {"sft": {"options": {"activation_checkpointing": False}}}
    recipe = Recipe(model="any", runtime={"dtype": "bfloat16"}, train=train)

    def estimate(layers):
        config, load = Qwen3Config(**SHAPE, num_hidden_layers=layers), Load(0, 0, 0, scores=scores * 2**30)
        return memory_estimate(recipe, "sft", config, load, Launch())["activations"]

    held = sum({one.data_ptr(): one.nbytes() for one in kept}.values())
    assert output and estimate(2) - estimate(1) == pytest.approx(held, rel=0.15)
