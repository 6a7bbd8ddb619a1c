"""Times how long a report of two policies takes to open in headless Chromium, at 100 trials and at 10,000.

The ratio is the time to open the larger over that to open the smaller. It needs the `dev` extra, and Chromium.

The time runs until the first trial is drawn. Beyond 500, the trials are copies. A model's longer texts make a larger
file, but only the episodes on view are unpacked.
"""

import argparse
import json
import shutil
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from mulligan import Run, write_report
from mulligan.core.files import read_records, write_records
from mulligan.core.hashing import digest
from mulligan.core.trials import Trial

_PLAYED = 500
"""Further trials are copies under other ids, which scatter them over the page's packs."""


def measure(trials: int, folder: Path, browser: str) -> dict[str, float]:
    size = f"eval={{trials: {min(trials, _PLAYED)}, waste_trials: 0, stop_trials: 0, composed: 5}}"
    Run("smoke", folder, [size, "agent.max_rounds=20"]).evaluate(["believe", "retry"])
    for path in folder.glob("eval/*/trials.jsonl"):
        played = cycle(list(read_records(path, Trial)))
        write_records(path, (next(played).but(id=digest(number)) for number in range(trials)))
    report, opened = write_report(folder), []
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=browser, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        for _ in range(3):
            page, started = chromium.new_page(), time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector("#sides article")  # the first trial is unpacked and drawn
            opened.append(time.perf_counter() - started)
    return {"trials": trials, "open_seconds": median(opened), "mb": report.stat().st_size / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--browser", default=shutil.which("chromium"))
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            measure(n, Path(folder) / str(n), arguments.browser)
            for n in (max(1, arguments.trials // 100), arguments.trials)
        )
    result = {"small": small, "large": large, "ratio": large["open_seconds"] / small["open_seconds"]}
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
