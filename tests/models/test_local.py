import random
from contextlib import ExitStack
from itertools import count, product

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import FP32, ask, cli
from transformers import AutoConfig, AutoModelForCausalLM

from mulligan.core.errors import TooLongError
from mulligan.core.recipe import Recipe, Source
from mulligan.models import attention, attention_cache, attention_calls, decoding
from mulligan.models.backend import Request
from mulligan.models.decoding import Decoder, Draft, _choose
from mulligan.models.guessing import Guesser
from mulligan.models.loading import pick_dtype
from mulligan.models.local import ready_to_decode

ARCHITECTURES = {
    "llama": {},
    "qwen3": {"head_dim": 8},
    "mistral": {"sliding_window": 6},
    "gemma2": {"head_dim": 8, "sliding_window": 6, "attn_logit_softcapping": 2.0, "_attn_implementation": "eager"},
    "gpt_oss": {"head_dim": 8, "sliding_window": 6, "num_local_experts": 4, "num_experts_per_tok": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def tiny_model(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(
        kind, vocab_size=40, num_hidden_layers=2, initializer_range=0.3, **sizes, **ARCHITECTURES[kind]
    )
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture
def decoder_of():
    def decoder(model, end_ids, batch_size):
        held.enter_context(ready_to_decode(model))
        return Decoder(model, frozenset(end_ids), batch_size)

    with ExitStack() as held:
        yield decoder


@pytest.mark.parametrize(
    ("kind", "way"),
    [*((kind, "cpu") for kind in ARCHITECTURES), *product(["llama", "mistral"], ["as on a gpu", "by products"])],
)
def test_episodes_that_join_and_leave_the_batch_at_any_step_decode_as_generate_does_alone(
    kind, way, monkeypatch, decoder_of
):
    monkeypatch.setattr(attention_cache, "_SPARE", 4)  # so that the cache grows and is cleared many times
    monkeypatch.setattr(attention_calls, "_KEYS_AT_ONCE", 4)
    monkeypatch.setattr(attention_calls, "BLOCK", 5)
    monkeypatch.setitem(decoding._PROMPT_TOKENS_A_STEP, "cpu", 13)
    monkeypatch.setattr(attention_calls, "_is_batched", lambda device: way == "as on a gpu")
    monkeypatch.setattr(attention, "is_faster_by_products", lambda query: way == "by products")
    model, rng = tiny_model(kind), random.Random(0)
    decoder, finished = decoder_of(tiny_model(kind), {3, 4}, 9), []

    def start(prompt):
        decoder.add(Draft(prompt + rng.choices(range(5, 40), k=rng.randrange(1, 19)), rng.choice([1, 5, 14])))

    for _ in range(12):
        start([5, 6, 7])
    while len(finished) < 40:
        for draft in decoder.step():
            finished.append(draft)
            start(draft.prompt + draft.reply)
    for draft in finished:
        ids, options = torch.tensor([draft.prompt]), {"max_new_tokens": draft.max_tokens, "eos_token_id": [3, 4]}
        whole = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)
        assert draft.reply == whole[0, len(draft.prompt) :].tolist()
    assert len({len(draft.reply) for draft in finished}) > (2 if kind == "gemma2" else 3)


def test_a_long_reply_holds_up_no_other_and_rounds_and_samples_reuse_what_is_known(decoder_of, monkeypatch):
    monkeypatch.setattr(Guesser, "guess", lambda *arguments: [])
    decoder, prompt = decoder_of(tiny_model("llama"), (), 2), list(range(5, 25))
    slow, first = Draft(prompt, 30), Draft(prompt, 2)
    decoder.add(slow)
    decoder.add(first)
    assert [decoder.step() for _ in range(2)] == [[], [first]]
    second = Draft([*prompt, *first.reply, 9, 9], 1)
    decoder.add(second)
    assert decoder.step() == [second] and len(slow.reply) == 3
    assert (slow.reused, first.reused, second.reused) == (0, 19, 22)


@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_a_reply_that_repeats_an_earlier_one_takes_fewer_steps_and_is_the_same(decoder_of, temperature):
    decoder, drafts = decoder_of(tiny_model("llama"), (), 1), [Draft([5, 6, 7], 40, temperature) for _ in range(2)]
    steps = []
    for draft in drafts:
        decoder.add(draft)
        steps.append(next(step for step in count(1) if decoder.step()))
    assert drafts[0].reply == drafts[1].reply and len(drafts[0].reply) == 40
    assert steps[1] < steps[0] / 2


def test_samples_follow_the_models_distribution_at_their_temperature():
    model, drafts = tiny_model("llama"), [Draft([5, 6], 1, temperature=2.0, seed=seed) for seed in range(2000)]
    logits = model(torch.tensor([[5, 6]])).logits[0, -1].detach()
    counts = torch.bincount(torch.tensor(_choose(logits.expand(len(drafts), -1), drafts)), minlength=40)
    assert (counts / len(drafts) - (logits / 2).softmax(-1)).abs().max() < 0.025


RECIPE = Recipe(model="unused", runtime={"dtype": "float32"})


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(tiny, tmp_path):
    one, two = (Request([{"role": "user", "content": "Hi."}], 8, temperature=1, seed=s, samples=2) for s in (1, 2))
    together = [reply.turns for reply in ask(Source(name=tiny), RECIPE, tmp_path, two, one, one)]
    assert together[1] == together[2] == ask(Source(name=tiny), RECIPE, tmp_path, one)[0].turns != together[0]
    assert together[0][0] != together[0][1]


def test_a_prompt_beyond_the_context_is_refused_and_not_cut(tiny, tmp_path):
    with pytest.raises(TooLongError, match="16384"):
        ask(Source(name=tiny), RECIPE, tmp_path, Request([{"role": "user", "content": "\x01" * 17000}], 8))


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
