"""Reference episodes a second on one core, and whether time and memory an episode stay flat as their number grows.

An episode is built from its set-up, staged, played to its end by the reference, judged and recorded. Every set-up has
a task of its own, so no cache helps. The set-ups are drawn beforehand, over all fault types and both levels.
`ratio` is the time an episode at ten times the count over that at the count. Each count runs in a new process.
Usage: python benchmarks/world.py [--episodes N] [--protocol tools|plan] [--json]
"""

import argparse
import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from mulligan.core.files import read_records, write_records
from mulligan.core.recipe import AgentSettings, Recipe
from mulligan.core.records import Setup
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups


def draw(path: Path, count: int, protocol: str) -> float:
    recipe = Recipe(model="unused", agent=AgentSettings.model_validate({"protocol": protocol}))
    started = time.perf_counter()
    write_records(path, faulted_setups(recipe, "train", 0, {("repair", "waste"): count}))
    return count / (time.perf_counter() - started)


def play(path: Path, count: int) -> tuple[float, float]:
    """Seconds an episode, and the process's peak memory in MB."""
    started = time.perf_counter()
    for _, setup in zip(range(count), read_records(path, Setup), strict=False):
        outcome = stage(setup).finished_by_reference().record().outcome
        if not (outcome and outcome.passed):
            raise SystemExit(f"the reference failed {setup}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return (time.perf_counter() - started) / count, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--protocol", default="tools", choices=["tools", "plan"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with TemporaryDirectory() as scratch, pool:
        path = Path(scratch) / "setups.jsonl"
        drawn = pool.submit(draw, path, 10 * options.episodes, options.protocol).result()
        usual, small = pool.submit(play, path, options.episodes).result()
        tenfold, large = pool.submit(play, path, 10 * options.episodes).result()
    result = {
        "episodes": options.episodes,
        "episodes_per_second": round(1 / usual, 1),
        "episodes_per_second_tenfold": round(1 / tenfold, 1),
        "peak_mb": round(small, 1),
        "peak_mb_tenfold": round(large, 1),
        "setups_drawn_per_second": round(drawn, 1),
        "ratio": round(tenfold / usual, 3),
    }
    print(json.dumps(result) if options.json else "\n".join(f"{name}: {value}" for name, value in result.items()))


if __name__ == "__main__":
    main()
