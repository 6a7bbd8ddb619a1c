import asyncio
import random

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import FP32, cli
from transformers import AutoConfig, AutoModelForCausalLM

from mulligan.core.errors import TooLongError
from mulligan.core.recipe import RuntimeSettings
from mulligan.models.backend import Request
from mulligan.models.chat import ChatFormat
from mulligan.models.decoding import Decoder, Job
from mulligan.models.loading import pick_dtype
from mulligan.models.local import LocalBackend

ARCHITECTURES = {
    "llama": {},
    "qwen3": {"head_dim": 8},
    "mistral": {"sliding_window": 6},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_batches_with_reused_caches_decode_as_generate_does_one_by_one(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(
        kind, vocab_size=40, num_hidden_layers=2, initializer_range=0.3, **sizes, **ARCHITECTURES[kind]
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    decoder, rng, lengths = Decoder(model, frozenset({3, 4}), remembered=4), random.Random(0), set()
    prompts = [[5, 6, 7] for _ in range(4)]
    for _ in range(3):
        prompts = [prompt + rng.choices(range(5, 40), k=rng.randrange(1, 9)) for prompt in prompts]
        replies = decoder.generate([Job(tuple(prompt), 12, 0.0, 0) for prompt in prompts])
        for prompt, reply in zip(prompts, replies, strict=True):
            ids = torch.tensor([prompt])
            options = {"max_new_tokens": 12, "do_sample": False, "eos_token_id": [3, 4]}
            assert (
                reply == model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()
            )
            lengths.add(len(reply))
        prompts = [prompt + reply for prompt, reply in zip(prompts, replies, strict=True)]
    assert len(lengths) > 1


def ask(tiny, *requests):
    async def all_at_once():
        backend = LocalBackend(tiny, None, ChatFormat.load(tiny), RuntimeSettings(dtype="float32"))
        try:
            return await asyncio.gather(*map(backend.complete, requests))
        finally:
            await backend.close()

    return asyncio.run(all_at_once())


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(tiny):
    one, two = (Request([{"role": "user", "content": "Hi."}], 8, temperature=1, seed=seed) for seed in (1, 2))
    together = ask(tiny, two, one, one)
    assert together[1] == together[2] == ask(tiny, one)[0] != together[0]


def test_a_prompt_beyond_the_context_is_refused_and_not_cut(tiny):
    with pytest.raises(TooLongError, match="16384"):
        ask(tiny, Request([{"role": "user", "content": "\x01" * 17000}], 8))


@pytest.mark.parametrize(
    "spoil",
    [lambda w: {k: v * 0 for k, v in w.items()}, lambda w: {k.replace("layers", "blocks"): v for k, v in w.items()}],
    ids=["all zero", "keys that match nothing"],
)
@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_evaluation_stops_if_the_adapter_changes_nothing(smoke_copy, spoil):  # pitfall 13
    weights, metrics = smoke_copy / "adapters/sft/adapter_model.safetensors", smoke_copy / "eval/sft/metrics.json"
    save_file(spoil(load_file(weights)), weights)
    earlier = metrics.stat().st_mtime_ns
    result = cli("eval", "smoke", "--out", smoke_copy, "--policy", "sft", FP32)
    assert result.exit_code == 1
    assert "changes no log-probability" in result.stderr
    assert metrics.stat().st_mtime_ns == earlier


@pytest.mark.parametrize(
    ("features", "dtype"),
    [
        ({"avx2": True}, "float32"),
        ({"avx512_f": True, "avx512_bf16": False}, "float32"),
        ({"avx512_bf16": True}, "bfloat16"),
    ],
)
def test_the_dtype_fits_the_cpu(monkeypatch, features, dtype):  # pitfall 26
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert pick_dtype() == dtype
    assert pick_dtype("float32") == "float32"
