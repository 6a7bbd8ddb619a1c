"""What a user wrote for 0.1.0: the domain of its manual, and the project of its `mulligan init`."""

import pytest
from support import FP32, cli, lines

pytestmark = pytest.mark.usefixtures("released")

SMALL = [FP32, "model=run/tiny-random", "agent={max_rounds: 10, max_malformed: 1, max_tokens: 4}", "build.max_pairs=2"]
SMALL += ["generate={episodes: 4, stop_episodes: 0, clean_episodes: 1}", "train.control=false", "world.levels=[1]"]
SMALL += ["eval={regression_tasks: 0, trials: 4, waste_trials: 0, stop_trials: 0, baselines: [reference]}"]


def succeeds(*words):
    result = cli(*words)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_ran(folder, domain):
    assert lines(folder / "data/sft.jsonl") and (folder / "report.html").exists()
    assert len(lines(folder / "eval/dpo/trials.jsonl")) == 4
    for trial in lines(folder / "eval/reference/trials.jsonl"):
        assert trial["outcome"]["passed"] and trial["setup"]["workflow"].startswith(f"{domain}/")


def test_the_manuals_domain_is_sound_and_runs(released):
    assert "library is sound" in succeeds("check", "library.py")
    succeeds("run", "smoke", "--out", "library", "world.domains=[library.py]", *SMALL)
    assert_ran(released / "library", "library")


def test_the_project_is_sound_and_its_commands_run(released):
    assert "shop is sound" in succeeds("check", "project/domain.py", "--seeds", 1, "--composed", 2)
    how = ["--outcome", "solved", "--group-by", "customer", "--redact"]
    assert "Imported 24 episodes" in succeeds("import", "project/logs.jsonl", "--out", "shop", *how)
    succeeds("run", "project/recipe.yaml", "--out", "shop", *SMALL, "logs.planted=2", "logs.clean=2")
    assert_ran(released / "shop", "shop")
    assert "the gate" in succeeds("compare", "shop:base", "shop:dpo", "--suite", "logs")
