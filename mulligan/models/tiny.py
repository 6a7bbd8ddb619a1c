"""A tiny Qwen3 with random weights, made on the spot. It exercises every stage without a download."""

from collections.abc import Iterable
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from mulligan.core.files import replacing


def make_tiny_model(path: Path, texts: Iterable[str]) -> None:
    transformers.logging.disable_progress_bar()
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, 1500, show_progress=False, special_tokens=["<|im_start|>", "<|im_end|>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, eos_token="<|im_end|>", pad_token="<|im_end|>"
    )
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=16384,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    with torch.random.fork_rng(devices=[]), replacing(path) as scratch:
        torch.manual_seed(0)
        Qwen3ForCausalLM(config).save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
