"""Writes what the release at b04d19c leaves on a user's disk. Run once, on a checkout of that commit:

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/released/make_b04d19c.py tests/released/b04d19c

Its runs use the model that is stored in the folder of 0.1.0, which must lie beside it.
"""

import json
import os
import sys
from pathlib import Path

from make_fixture import served, tidy, write_lines
from shop import careful, write_shop
from support import FP32, cli, scripted_server

from mulligan import Run

MODEL = "model=../0.1.0/run/tiny-random"
COMMANDS = ["stats run:dpo", "compare run:clean run:dpo", "stats shop:retry", "compare shop:retry shop:reference"]


def smoke():
    options = [
        "world={tier: plain, composed: 0, distractors: 0, levels: [1], max_steps: 3}",
        "agent={max_rounds: 8, max_malformed: 1, max_tokens: 8}",
        "generate={voice: reference, episodes: 3, stop_episodes: 0, clean_episodes: 1, student_samples: 1}",
        "generate.degradations=2",
        "build.max_pairs=2",
        "eval={regression_tasks: 0, trials: 2, waste_trials: 0, stop_trials: 0}",
    ]
    run = Run("smoke", "run", [FP32, MODEL, *options])
    for stage in (run.generate, run.score, run.build):
        stage()
    for arm in ("sft", "dpo", "clean"):
        run.train([arm])
        for name in ("adapter_config.json", "README.md"):  # before a later stage records the adapter's hash
            path = run.path / "adapters" / arm / name
            path.write_text(path.read_text().replace(f"{Path.cwd().parent}/", "../"))
    run.evaluate(["clean", "dpo"])


def teacher(body):
    last = body["messages"][-1]["content"]
    return {"content": f"The money is on its way: {last}"} if '"refunded"' in last else careful(body)


def shop(url):
    options = [
        "agent={max_rounds: 10, max_malformed: 1, max_tokens: 8}",
        "generate={episodes: 3, stop_episodes: 0, clean_episodes: 1, student_samples: 1, degradations: 2}",
        f"generate.teacher={served('teacher', url)}",
        "build.max_pairs=2",
        "train={control: true, lora: {r: 4, alpha: 8}}",
        "eval={regression_tasks: 0, trials: 4, waste_trials: 0, stop_trials: 0}",
    ]
    run = Run(write_shop(Path()), "shop", [FP32, MODEL, *options])
    for stage in (run.generate, run.score, run.build):
        stage()
    run.evaluate(["reference", "retry"])


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    smoke()
    with scripted_server(teacher) as (url, _):
        shop(url)
    said = ({"command": line, "printed": json.loads(cli(*line.split(), "--json").stdout)} for line in COMMANDS)
    write_lines("printed.jsonl", said)
    tidy()
