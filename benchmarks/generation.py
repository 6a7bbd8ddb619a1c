"""Times multi-round decoding against batched `generate`, at the same batch size with no cache kept between rounds.

`ratio_to_continuous` is against transformers' `generate_batch`, which keeps its prefix cache between rounds, with the
weights of both sides as they are.

Both sides answer the same prompts, those of reference episodes round by round, with the same number of greedy tokens.
Mulligan runs twice: with the weights as they are, which shows what the decoder alone gains, and then packed for the CPU
as its back end has them, which is `ratio`.

Packing gains nothing on a GPU, and may gain less on another CPU. All replies are equally long, so the benchmark shows
no gain from requests that join a running batch.

Usage: python benchmarks/generation.py [--model NAME] [--episodes N] [--tokens N] [--dtype DTYPE] [--json]
"""

import argparse
import json
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from mulligan.core.history import context
from mulligan.core.recipe import Recipe
from mulligan.models.attention_cache import attending_over_a_pool
from mulligan.models.chat import ChatFormat
from mulligan.models.decoding import Decoder, Draft
from mulligan.models.loading import load_weights
from mulligan.models.local import ready_to_decode
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups

_SHORT_JOBS = {
    "levels": [1],
    "modes": ["P0", "P1"],
    "max_steps": 3,
    "composed": 0,
    "distractors": 1,
}


def main() -> None:
    recipe = Recipe.model_validate({"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "world": _SHORT_JOBS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=recipe.model)
    parser.add_argument("--episodes", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--batch-tokens", type=int, default=512, help="for generate_batch")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    chat = ChatFormat.load(options.model)
    model = load_weights(options.model, options.dtype).to("cuda" if torch.cuda.is_available() else "cpu").eval()
    setups = faulted_setups(recipe, "validation", 0, {("repair",): options.episodes})
    episodes = [stage(setup).finished_by_reference().record() for setup in setups]
    rounds = [
        [chat.prompt_ids(context(episode, index), episode.tools) for episode in episodes if index < len(episode.rounds)]
        for index in range(max(len(episode.rounds) for episode in episodes))
    ]

    def ours(decoder: Decoder, prompts: list[list[int]]) -> list[list[int]]:
        drafts = [Draft(prompt, options.tokens) for prompt in prompts]
        for draft in drafts:
            decoder.add(draft)
        finished = 0
        while finished < len(drafts):
            finished += len(decoder.step())
        return [draft.reply for draft in drafts]

    def stock(prompts: list[list[int]]) -> list[list[int]]:
        batch = chat.tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt").to(model.device)
        output = model.generate(**batch, max_new_tokens=options.tokens, do_sample=False, eos_token_id=None)
        return output[:, -options.tokens :].tolist()

    def continuous(prompts: list[list[int]]) -> list[list[int]]:
        generation = GenerationConfig(max_new_tokens=options.tokens, do_sample=False, eos_token_id=-1)
        batching = ContinuousBatchingConfig(page_size=32, num_blocks=1024, max_batch_tokens=options.batch_tokens)
        found = second.generate_batch(prompts, generation, batching, persistent_manager=True)
        by_prompt = {tuple(one.prompt_ids): one.generated_tokens for one in found.values()}
        return [by_prompt[tuple(prompt)] for prompt in prompts]

    def timed(answer: Callable[[list[list[int]]], list[list[int]]]) -> tuple[float, list[list[int]]]:
        answer([list(range(64))])  # no side pays for its first call
        started = time.perf_counter()
        replies = [reply for prompts in rounds for reply in answer(prompts)]
        return time.perf_counter() - started, replies

    stock_seconds, expected = timed(stock)
    second = deepcopy(model)  # its manager changes the model's attention
    continuous_seconds, batched = timed(continuous)
    second.destroy_cached_continuous_batching_manager()
    with attending_over_a_pool(model):
        unpacked_seconds, unpacked = timed(partial(ours, Decoder(model, frozenset(), options.episodes)))
    with ready_to_decode(model):
        seconds, replies = timed(partial(ours, Decoder(model, frozenset(), options.episodes)))
    result = {
        "ratio": round(stock_seconds / seconds, 2),
        "ratio_unpacked": round(stock_seconds / unpacked_seconds, 2),
        "ratio_to_continuous": round(continuous_seconds / unpacked_seconds, 2),
        "continuous_seconds": round(continuous_seconds, 1),
        "stock_seconds": round(stock_seconds, 1),
        "unpacked_seconds": round(unpacked_seconds, 1),
        "mulligan_seconds": round(seconds, 1),
        "replies": len(replies),
        "identical": sum(a == b == c == d for a, b, c, d in zip(replies, unpacked, batched, expected, strict=True)),
    }
    print(json.dumps(result) if options.json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    main()
