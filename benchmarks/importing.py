"""Whether memory stays flat as an import of JSON Lines grows tenfold.

The logs are those of `mulligan init`, each with a customer of its own, and are redacted. Each size is imported in a new
process. `ratio` is the peak memory at the full count over that at a tenth of it.
Usage: python benchmarks/importing.py [--logs N] [--json]
"""

import argparse
import json
import resource
import runpy
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from mulligan import import_episodes
from mulligan.core.files import shipped


def measure(count: int) -> dict[str, float]:
    shop, script = (runpy.run_path(str(shipped("examples", name))) for name in ("shop/tools.py", "shop_logs.py"))
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "logs.jsonl"
        with path.open("w") as file:
            for number, log in enumerate(script["logs"](shop, count)):
                print(json.dumps(log).replace("@example.org", f"@shop{number}.example"), file=file)
        started = time.perf_counter()
        found = import_episodes([path], Path(scratch) / "run", outcome="solved", group_by="customer", redact=True)
        seconds, size = time.perf_counter() - started, path.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    figures = {"file_mb": round(size / 2**20), "seconds": round(seconds, 1), "peak_mb": round(peak)}
    return {name: found[name] for name in ("episodes", "calls", "errors")} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=50_000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        tenth, full = (pool.submit(measure, count).result() for count in (options.logs // 10, options.logs))
    result = {"tenth": tenth, "full": full, "ratio": round(full["peak_mb"] / tenth["peak_mb"], 3)}
    print(json.dumps(result) if options.json else "\n".join(f"{name}: {value}" for name, value in result.items()))


if __name__ == "__main__":
    main()
