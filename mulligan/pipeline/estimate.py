"""How long a run will take: the tokens it needs, over the speed measured on this machine just now."""

from collections.abc import Collection
from itertools import islice
from statistics import mean
from timeit import repeat
from typing import Any

from mulligan.core.folder import RunFolder
from mulligan.core.recipe import BASE, BATCH, Recipe
from mulligan.data_gen.control import episode_rows
from mulligan.data_gen.rows import examples_of, folded, sequence_tokens
from mulligan.models.loading import load_config, pick_dtype, shapes_of
from mulligan.models.sources import locate, student_format
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import clean_setups, faulted_setups
from mulligan.train.launching import launch_of
from mulligan.train.prefixes import tree_tokens, why_unshared

_PROBE_TOKENS = {"cpu": 384, "cuda": 4096}
_COSTS = {
    "cpu in float32": {"sft": 3.5, "dpo": 5, "prompt": 1.2, "decoding": 15},
    "cpu": {"sft": 5.5, "dpo": 8, "prompt": 1.8, "decoding": 42},
    "cuda": {"sft": 5, "dpo": 6.5, "prompt": 1.5, "decoding": 10},
}
"""What a token costs, in tokens of the probe. The CPU's are fitted to runs, and the GPU's are only reasoned."""
_RUBRIC_TOKENS, _VERDICT_TOKENS = 600, 250
_SERVED_SECONDS = 10
"""What a served judge is taken to need for a verdict."""
_SHARED_DPO = 0.45  # the share of the pairs' tokens that is left to compute: 0.3 to 0.6, by how many share a prompt


def _seconds_per_token(config: Any, dtype: str) -> tuple[dict[str, float], str]:
    """For each use in `_COSTS`, and the device. One matrix stands for the layers, since the model may not fit it."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    weights = shapes_of(config).base_model.num_parameters(exclude_embeddings=True)
    width = config.get_text_config().hidden_size
    like = {"dtype": getattr(torch, dtype), "device": device}
    tokens, matrix = torch.ones(_PROBE_TOKENS[device], width, **like), torch.ones(2 * width, width, **like)
    best = min(repeat(lambda: (tokens @ matrix.T)[0, 0].item(), number=1, repeat=5))
    seconds = best / len(tokens) * weights / matrix.numel()
    return {use: cost * seconds for use, cost in _COSTS.get(f"{device} in {dtype}", _COSTS[device]).items()}, device


def _judging(recipe: Recipe, folder: RunFolder, calls: float, history: float, dtype: str) -> float:
    """In seconds. `history` is how many tokens the judge reads once, for all the calls that share them."""
    judge = recipe.score.judge
    if not judge.in_process:
        return calls * _SERVED_SECONDS / recipe.runtime.concurrency if judge.url not in (None, BATCH) else 0
    cost, _ = _seconds_per_token(load_config(locate(judge, recipe, folder)[0]), dtype)
    return (history + calls * _RUBRIC_TOKENS) * cost["prompt"] + calls * _VERDICT_TOKENS * cost["decoding"]


def time_estimate(recipe: Recipe, folder: RunFolder, stages: Collection[str], plays: float) -> str:
    """`stages` are those still to be done, and `plays` how many trials, of all policies together."""
    import torch

    chat = student_format(recipe, folder)
    setups = faulted_setups(recipe, "train", recipe.seed, {("repair", "waste"): 44})
    setups = setups or list(islice(clean_setups(recipe, "train", "estimate"), 44))  # its faults give only stop cases
    episodes = [stage(setup).finished_by_reference().record() for setup in setups]
    examples = [[e for row in episode_rows(episode) for e in examples_of(row, chat)] for episode in episodes]
    config, dtype = load_config(folder.base_model(recipe)), pick_dtype(recipe.runtime.dtype)
    shared = not why_unshared(recipe, "sft", config)
    fitting = [[one for one in group if len(one.input_ids) <= recipe.build.max_length] for group in examples]
    seen = max(1.0, mean(sequence_tokens(folded(group)) for group in fitting))
    computed = mean(tree_tokens(group) if group else 0 for group in fitting) if shared else seen
    paired = mean([len(group[-1].input_ids) for group in fitting if group] or [0])
    whole = mean(len(group[-1].input_ids) for group in examples)
    written = mean(sum(example.labelled for example in group) for group in examples)

    wanted, train = recipe.generate, recipe.train
    faulted = wanted.episodes + wanted.stop_episodes
    pairs = min(faulted * recipe.build.pairs_per_decision, recipe.build.max_pairs or float("inf"))
    sft, dpo = (faulted + wanted.clean_episodes) * train.sft.epochs, 2 * pairs * paired * train.dpo.epochs
    cost, device = _seconds_per_token(config, dtype)
    group = whole * (cost["prompt"] + cost["sft"]) + train.grpo.samples * written * (cost["decoding"] + 2 * cost["sft"])
    costs = {
        "sft": sft * computed * cost["sft"],
        "dpo": dpo * (_SHARED_DPO if shared else 1) * cost["dpo"],
        "clean": (sft + dpo / seen) * computed * cost["sft"],
        "grpo": train.grpo.groups * train.grpo.epochs * group,
    }

    played = faulted * (1 + recipe.has_twins) + wanted.clean_episodes + wanted.natural_episodes
    decisions, samples = played * mean(map(len, examples)), faulted * wanted.student_samples
    writing = (decisions + 2 * samples) * written / mean(map(len, examples)) * cost["decoding"]
    sampling = played * whole * cost["prompt"] + writing if wanted.student_samples and recipe.student == BASE else 0
    seconds = {
        "sampling": sampling if "generate" in stages else 0,
        "judging": _judging(recipe, folder, decisions + samples, played * whole, dtype) if "score" in stages else 0,
        "training": sum(costs.get(arm, 0) for arm in stages) / launch_of(recipe).processes,
        "evaluation": plays * (whole * cost["prompt"] + written * cost["decoding"]),
    }
    gpus = max(1, torch.cuda.device_count()) if recipe.runtime.backend == "vllm" else 1
    for part in ("sampling", "evaluation", *["judging"] * recipe.score.judge.in_process):
        seconds[part] /= gpus
    parts = ", ".join(f"{name} {time / 60:.0f}" for name, time in seconds.items() if time)
    served = f" A served judge is taken to need {_SERVED_SECONDS} s a call." * bool(
        seconds["judging"] and recipe.score.judge.url
    )
    return (
        f"Estimated time: about {max(1, round(sum(seconds.values()) / 60))} min on this {device.upper()} in {dtype} "
        f"({parts}), plus any teacher, finisher, single-turn BFCL and later rounds.{served}"
    )
