"""The memory estimate against the tensors that a real layer keeps."""

import pytest
import torch
from peft import get_peft_model
from transformers import AutoModelForCausalLM, GraniteMoeHybridConfig, Qwen3Config

from mulligan.core.recipe import Recipe
from mulligan.train.launching import Launch
from mulligan.train.memory import Load, memory_estimate
from mulligan.train.options import lora_config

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
