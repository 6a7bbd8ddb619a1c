"""Measures DPO pairs a second against stock TRL's best of several settings, with the same rows, model, dtype and LoRA.

Both sides compute the reference once a pair. `token_ratio` is stock's tokens over Mulligan's, on any hardware.
Usage: python benchmarks/dpo.py [--model NAME] [--episodes N] [--dtype DTYPE] [--json]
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
    stock_trainer,
    token_ratio,
)

STOCK = [setting(1), setting(2), *([setting(4), setting(8, checkpointing=True)] if GPU else [])]
OURS = [setting(2), *([setting(4), setting(8), setting(8, checkpointing=True)] if GPU else [])]


def compare(work: Work, stock_settings: list[Json], our_settings: list[Json]) -> Json:
    stock, ours = best_of(stock_trainer, work, stock_settings), best_of(mulligan_trainer, work, our_settings)
    return {"ratio": ratio(ours, stock), "token_ratio": token_ratio(work, ours), "stock": stock, "mulligan": ours}


def main() -> None:
    options = arguments(__doc__, episodes=8)
    with TemporaryDirectory() as scratch:
        work = prepare("dpo", options.model, options.dtype, options.episodes, Path(scratch))(False)
        report(compare(work, STOCK, OURS) | hardware(work), options.json)


if __name__ == "__main__":
    main()
