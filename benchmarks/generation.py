"""Multi-round decoding, against batched `generate` at the same batch size with no cache kept between rounds.

Both sides answer the same prompts, those of reference episodes round by round, with the same number of greedy tokens.
Usage: python benchmarks/generation.py [--model NAME] [--episodes N] [--tokens N] [--dtype DTYPE] [--json]
"""

import argparse
import json
import time

import torch

from mulligan.agent.episode import context
from mulligan.agent.sampling import faulted_setups
from mulligan.agent.staging import stage
from mulligan.core.recipe import load_recipe
from mulligan.models.chat import ChatFormat
from mulligan.models.decoding import Decoder, Job
from mulligan.models.loading import load_weights


def main() -> None:
    recipe = load_recipe("quickstart")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=recipe.model)
    parser.add_argument("--episodes", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=40)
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
    decoder = Decoder(model, frozenset(), remembered=options.episodes)

    def ours(prompts: list[list[int]]) -> list[list[int]]:
        return decoder.generate([Job(tuple(prompt), options.tokens, 0.0, 0) for prompt in prompts])

    def stock(prompts: list[list[int]]) -> list[list[int]]:
        batch = chat.tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt").to(model.device)
        output = model.generate(**batch, max_new_tokens=options.tokens, do_sample=False, eos_token_id=None)
        return output[:, -options.tokens :].tolist()

    model(torch.arange(64, device=model.device)[None])  # neither side pays for the first call
    seconds, replies = {}, {}
    for side in (stock, ours):
        started = time.perf_counter()
        replies[side] = [reply for prompts in rounds for reply in side(prompts)]
        seconds[side] = time.perf_counter() - started
    result = {
        "ratio": round(seconds[stock] / seconds[ours], 2),
        "stock_seconds": round(seconds[stock], 1),
        "mulligan_seconds": round(seconds[ours], 1),
        "replies": len(replies[ours]),
        "identical": sum(a == b for a, b in zip(replies[ours], replies[stock], strict=True)),
    }
    print(json.dumps(result) if options.json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    main()
