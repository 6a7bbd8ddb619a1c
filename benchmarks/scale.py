"""Whether time a decision and memory stay flat as a dataset grows tenfold.

Each size is generated, rule-scored and built in a new process, with the default mix of episodes. The model only lends
its tokenizer. Imports are left out of the time, where they would flatter the larger size, and count toward memory.
`ratio` is the time a decision at ten times the count over that at the count.
Usage: python benchmarks/scale.py [--decisions N] [--model NAME] [--json]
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

from mulligan import Run
from mulligan.core.recipe import GenerateSettings
from mulligan.models.chat import ChatFormat

_DECISIONS_AN_EPISODE = 2.2  # a little under what the default mix gives, so that the count is reached


def measure(decisions: int, model: str) -> dict[str, float]:
    mix = {name: getattr(GenerateSettings(), name) for name in ("episodes", "stop_episodes", "clean_episodes")}
    scale = decisions / _DECISIONS_AN_EPISODE / sum(mix.values())
    ChatFormat.load(model)
    with TemporaryDirectory() as scratch:
        recipe = Path(scratch) / "scale.yaml"
        generate = {k: round(n * scale) for k, n in mix.items()} | {"voice": "none", "student_samples": 0}
        recipe.write_text(json.dumps({"model": model, "generate": generate}))
        run, started = Run(recipe, Path(scratch) / "run"), time.perf_counter()
        counts = run.generate() | run.score() | run.build()
        seconds = time.perf_counter() - started
        size = sum(path.stat().st_size for path in run.path.rglob("*"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {name: counts[name] for name in ("decisions", "candidates", "sft_rows", "dpo_pairs")} | {
        "seconds": round(seconds, 1),
        "ms_a_decision": round(1000 * seconds / counts["decisions"], 2),
        "peak_mb": round(peak),
        "disk_mb": round(size / 2**20),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=10_000)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="only its tokenizer is used")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        usual, tenfold = (pool.submit(measure, n * options.decisions, options.model).result() for n in (1, 10))
    result = {"usual": usual, "tenfold": tenfold, "ratio": round(tenfold["ms_a_decision"] / usual["ms_a_decision"], 3)}
    print(json.dumps(result) if options.json else "\n".join(f"{name}: {value}" for name, value in result.items()))


if __name__ == "__main__":
    main()
