"""Tiny random models of real architectures, saved as their makers save them."""

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
SHAPE |= {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 8192, "initializer_range": 0.2}
GRANITE_4 = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0, "mamba_n_heads": 4}
GRANITE_4 |= {"shared_intermediate_size": 48, "logits_scaling": 2, "attention_multiplier": 0.3}
WINDOW = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
DELTA_NET = {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8}
DELTA_NET |= {"linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
GEMMA_4 = WINDOW | {"global_head_dim": 16, "final_logit_softcapping": 30.0}
LONG_ROPE = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 128.0, "original_max_position_embeddings": 64}
PARTICULAR = {
    "mistral": {"sliding_window": 40},
    "ministral3": {"rope_parameters": LONG_ROPE | {"llama_4_scaling_beta": 0.1}},
    "gemma3_text": WINDOW,
    # As E2B and E4B: later layers reuse the keys of earlier ones, and each layer has an embedding of its own.
    "gemma4_text": GEMMA_4
    | {"num_hidden_layers": 4, "layer_types": WINDOW["layer_types"] * 2, "num_kv_shared_layers": 2}
    | {"vocab_size_per_layer_input": 1500, "hidden_size_per_layer_input": 8},
    "gemma4_text/experts": GEMMA_4
    | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 8}
    | {"attention_k_eq_v": True, "hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"},
    "gemma4_unified_text": GEMMA_4,
    "qwen2": {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1},
    "qwen3_moe": EXPERTS,
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 8},
    "qwen3_next": DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 8},
    "phi3": {"sliding_window": 40},
    "granite": {"logits_scaling": 2.0, "attention_multiplier": 0.3},
    "granitemoehybrid": GRANITE_4 | {"position_embedding_type": "rope"},
    "granitemoehybrid/nope": GRANITE_4 | {"position_embedding_type": "nope"},
    "granitemoehybrid/experts": GRANITE_4 | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "smollm3": {"no_rope_layer_interval": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
WITH_VISION = {
    "gemma3_text": ("gemma3", VISION | {"image_size": 32}),
    "gemma4_text": ("gemma4", VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4}),
    "gemma4_unified_text": ("gemma4_unified", {"mm_embed_dim": 16, "output_proj_dims": 16, "patch_size": 2}),
    "ministral3": ("mistral3", VISION | {"head_dim": 8, "image_size": 32}),
    "qwen3_5_text": ("qwen3_5", QWEN_VISION),
    "qwen3_5_moe_text": ("qwen3_5_moe", QWEN_VISION),
}
"""The language models that are published inside a model that also sees images: its name, and its vision tower."""


def save_tiny(architecture, folder, **options):
    """`architecture` is a language model's `model_type`, and after a slash one of its forms."""
    kind = architecture.partition("/")[0]
    text = {"vocab_size": 1500} | SHAPE | PARTICULAR.get(architecture, {}) | options
    torch.manual_seed(0)
    if kind in WITH_VISION:
        whole, vision = WITH_VISION[kind]
        config = AutoConfig.for_model(whole, text_config={"model_type": kind} | text, vision_config=dict(vision))
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **text))
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # as initialised, a Gated DeltaNet forgets within a few tokens
            parameter.data.fill_(-5.0)
    model.save_pretrained(folder)
    return model
