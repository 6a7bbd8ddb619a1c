"""Measures SFT rows a second against stock TRL's best of several settings, with the same rows, model, dtype and LoRA.

`ratio` is against one row a decision, and `ratio_to_episodes` against one sequence an episode. Under `qwen3` are the
same figures with Qwen3's template and thinking off. `token_ratio` is the rows' tokens over Mulligan's, on any hardware.
Usage: python benchmarks/sft.py [--model NAME] [--episodes N] [--dtype DTYPE] [--json]
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from training import (
    GPU,
    Json,
    Work,
    arguments,
    best_of,
    hardware,
    mulligan_trainer,
    prepare,
    ratio,
    report,
    setting,
    stock_episode_trainer,
    stock_trainer,
    token_ratio,
)

STOCK = [setting(1), setting(4), setting(4, padding_free=True), *([setting(8, checkpointing=True)] if GPU else [])]
OURS = [setting(1), setting(2), *([setting(4, checkpointing=True)] if GPU else [])]


def compare(work: Work, stock_settings: list[Json], our_settings: list[Json], like: Json | None = None) -> Json:
    """With `like`, each side runs only under the settings that were its best there."""
    sides = {"stock": stock_trainer, "stock_on_episodes": stock_episode_trainer, "mulligan": mulligan_trainer}
    settings = dict.fromkeys(sides, stock_settings) | {"mulligan": our_settings}
    found = {
        name: best_of(make, work, [like[name]["settings"]] if like else settings[name]) for name, make in sides.items()
    }
    ours = found["mulligan"]
    ratios = {"ratio": ratio(ours, found["stock"]), "ratio_to_episodes": ratio(ours, found["stock_on_episodes"])}
    return ratios | {"token_ratio": token_ratio(work, ours)} | found


def main() -> None:
    options = arguments(__doc__, episodes=5)
    with TemporaryDirectory() as scratch:
        work = prepare("sft", options.model, options.dtype, options.episodes, Path(scratch))
        own = compare(work(False), STOCK, OURS)
        qwen3 = compare(work(True), STOCK, OURS, None if GPU else own)  # on a CPU, all settings again take an hour
        report(own | {"qwen3": qwen3} | hardware(work(False)), options.json)


if __name__ == "__main__":
    main()
