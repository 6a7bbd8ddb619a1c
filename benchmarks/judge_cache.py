"""Counts the prompt tokens that vLLM computes for a judge whose prefix cache is too small for all running episodes.

The judge is a one-layer model with random weights, since the counts depend on the prompts and the cache alone.
The baseline judges an episode's decisions one after another, each with its first candidate ahead of the others.
The default cache holds `--concurrency` times 0.4 prompts, as Qwen3-32B-AWQ's on an 80 GB GPU does for 256.
Usage: python benchmarks/judge_cache.py [--episodes N] [--concurrency N] [--cache TOKENS], with vLLM installed
"""

import argparse
import json
import shutil
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from transformers import AutoModelForCausalLM, Qwen3Config

from mulligan import Run
from mulligan.core.concurrency import together
from mulligan.core.records import Candidate, Episode, Json, Score
from mulligan.models.loading import load_tokenizer
from mulligan.rubric.judge import Judge

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 32}
SHAPE |= {"num_attention_heads": 1, "num_key_value_heads": 1}
BLOCK = 32


async def decision_by_decision(
    judge: Judge, candidates: Sequence[Candidate], episode: Episode, **_: bool
) -> list[Score]:
    scores = []
    for _decision, group in groupby(candidates, lambda candidate: candidate.decision):
        first, *others = group
        scores.append(await judge.score(first, episode))
        scores += await together(judge.score(candidate, episode) for candidate in others)
    return scores


def random_judge(folder: Path) -> Path:
    tokenizer = load_tokenizer(TOKENIZER)
    tokenizer.save_pretrained(folder)
    config = Qwen3Config(**SHAPE, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def scored(folder: Path, settings: list[str]) -> Json:
    counts = Run("smoke", folder, settings).score()
    computed = counts["prompt_tokens"] - counts.get("reused_prompt_tokens", 0)
    return {"requests": counts["requests"], "prompt_tokens": counts["prompt_tokens"], "computed": computed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=40)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--cache", type=int)
    options = parser.parse_args()
    cache = options.cache or 780 * options.concurrency
    engine = {"enforce_eager": True, "max_model_len": 4096, "block_size": BLOCK}
    engine["num_gpu_blocks_override"] = cache // BLOCK
    runtime = {"backend": "vllm", "dtype": "float32", "concurrency": options.concurrency, "vllm": engine}
    with TemporaryDirectory() as name:
        ours, baseline = Path(name, "ours"), Path(name, "baseline")
        calls_alone = "voice: none, student_samples: 0"
        settings = [f"generate={{episodes: {options.episodes}, stop_episodes: 0, clean_episodes: 0, {calls_alone}}}"]
        settings += [f"score={{judge: {random_judge(Path(name, 'judge'))}, max_reason: 4, attempts: 1}}"]
        settings += ["build.use_veto=false", f"runtime={json.dumps(runtime)}"]
        Run("smoke", ours, settings).generate()
        shutil.copytree(ours, baseline)
        found = {"mulligan": scored(ours, settings)}
        with patch.object(Judge, "score_all", decision_by_decision):
            found["baseline"] = scored(baseline, settings)
    ratio = round(found["baseline"]["computed"] / found["mulligan"]["computed"], 2)
    print(json.dumps(found | {"cache_tokens": cache, "ratio": ratio}))


if __name__ == "__main__":
    main()
