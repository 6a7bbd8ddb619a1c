"""Which layers `all-linear` adapts."""

import pytest
import torch
from peft import PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from mulligan.core.recipe import Recipe
from mulligan.train.options import lora_config

SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SHAPE | {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 64}
ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}
DENSE = ATTENTION | {"gate_proj", "up_proj", "down_proj"}


@pytest.mark.parametrize(
    ("kind", "shape", "wanted"),
    [
        ("qwen3", TEXT, DENSE),
        ("gemma3", {"text_config": TEXT, "vision_config": SHAPE | {"image_size": 32}, "mm_tokens_per_image": 4}, DENSE),
        ("qwen3_moe", TEXT | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}, ATTENTION),
    ],
)
def test_every_adapted_layer_is_a_linear_one_that_text_passes_through(kind, shape, wanted, tmp_path):
    def base():
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape))

    model = base()
    get_peft_model(model, lora_config(Recipe(model="any"), model)).save_pretrained(tmp_path)
    tuned, ids = PeftModel.from_pretrained(base(), tmp_path, is_trainable=True), torch.arange(3, 9)[None]
    tuned(input_ids=ids, labels=ids).loss.backward()
    trained = {name: one for name, one in tuned.named_parameters() if one.requires_grad}
    assert all(one.grad is not None for one in trained.values())  # or DDP stops at its second step
    assert {name.partition(".lora_")[0].rpartition(".")[2] for name in trained} == wanted
