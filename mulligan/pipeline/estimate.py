"""How long a run will take: the tokens it needs, over the speed measured on this machine just now."""

from collections.abc import Collection
from statistics import mean
from timeit import repeat
from typing import Any

from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.data_gen.control import episode_rows
from mulligan.data_gen.rows import examples_of, folded, sequence_tokens
from mulligan.models.loading import load_config, pick_dtype, shapes_of
from mulligan.models.sources import student_format
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups
from mulligan.train.launching import launch_of
from mulligan.train.prefixes import tree_tokens, why_unshared

_PROBE_TOKENS = {"cpu": 384, "cuda": 4096}
_COSTS = {
    "cpu": {"sft": 8, "dpo": 11.5, "prompt": 2.5, "decoding": 60},
    "cuda": {"sft": 5, "dpo": 6.5, "prompt": 1.5, "decoding": 10},
}
"""What a token costs, in tokens of the probe. The CPU's are fitted on two cores, and the GPU's are only reasoned."""
_SHARED_DPO = 0.45  # the share of the pairs' tokens that is left to compute: 0.3 to 0.6, by how many share a prompt


def _seconds_per_token(config: Any, dtype: str) -> tuple[float, str]:
    """To multiply by all the layers' weights. One matrix stands for them, since the model may not fit the device."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    weights = shapes_of(config).base_model.num_parameters(exclude_embeddings=True)
    width = config.get_text_config().hidden_size
    like = {"dtype": getattr(torch, dtype), "device": device}
    tokens, matrix = torch.ones(_PROBE_TOKENS[device], width, **like), torch.ones(2 * width, width, **like)
    best = min(repeat(lambda: (tokens @ matrix.T)[0, 0].item(), number=1, repeat=5))
    return best / len(tokens) * weights / matrix.numel(), device


def time_estimate(recipe: Recipe, folder: RunFolder, arms: Collection[str], evaluations: int) -> str:
    """`arms` are those still to be trained, and `evaluations` how many policies are still to be evaluated."""
    chat = student_format(recipe, folder)
    setups = faulted_setups(recipe, "train", recipe.seed, {("repair", "waste"): 44})
    episodes = [stage(setup).finished_by_reference().record() for setup in setups]
    examples = [[e for row in episode_rows(episode) for e in examples_of(row, chat)] for episode in episodes]
    config, dtype = load_config(folder.base_model(recipe)), pick_dtype(recipe.runtime.dtype)
    shared = not why_unshared(recipe, "sft", config)
    seen = mean(sequence_tokens(folded(group)) for group in examples)
    computed = mean(map(tree_tokens, examples)) if shared else seen
    whole = mean(len(group[-1].input_ids) for group in examples)
    written = mean(sum(example.labelled for example in group) for group in examples)

    wanted, train = recipe.generate, recipe.train
    faulted = wanted.episodes + wanted.stop_episodes
    pairs = min(faulted * recipe.build.pairs_per_decision, recipe.build.max_pairs or float("inf"))
    sft, dpo = (faulted + wanted.clean_episodes) * train.sft.epochs, 2 * pairs * whole * train.dpo.epochs
    per_token, device = _seconds_per_token(config, dtype)
    cost = _COSTS[device]
    costs = {
        "sft": sft * computed * cost["sft"],
        "dpo": dpo * (_SHARED_DPO if shared else 1) * cost["dpo"],
        "clean": (sft + dpo / seen) * computed * cost["sft"],
    }
    trials = recipe.eval.trials + recipe.eval.waste_trials + recipe.eval.stop_trials
    plays = evaluations * trials * (1 + recipe.eval.samples / 2)
    training = sum(costs[arm] for arm in arms) * per_token / 60 / launch_of(recipe).processes
    evaluating = plays * (whole * cost["prompt"] + written * cost["decoding"]) * per_token / 60
    return (
        f"Estimated time: about {max(1, round(training + evaluating))} min on this {device.upper()} in "
        f"{dtype} (training {training:.0f}, evaluation {evaluating:.0f}), "
        "plus any sampling by models, judging and later rounds."
    )
