import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from support import ROOT, snapshot

pytestmark = pytest.mark.slow


def sh(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_smoke_runs_outside_the_clone_and_a_second_time_redoes_nothing(tmp_path, source):
    clone = shutil.copytree(
        ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".venv*", ".git", "runs", ".*_cache")
    )
    pip, alone = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        sh(*pip, "wheel", *alone, "--wheel-dir", tmp_path / "dist", clone)
        package = next((tmp_path / "dist").glob("*.whl"))
    else:
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], [*who, "commit", "-m", "Test"]):
            sh("git", *step, cwd=clone)
        package = f"git+{clone.as_uri()}"
    site = tmp_path / "site"
    sh(*pip, "install", *alone, "--target", site, package)
    shutil.rmtree(clone)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"mulligan", "bin"}

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = sh(sys.executable, "-c", "from mulligan.core.files import shipped; print(shipped('configs'))", **outside)
    assert where.strip() == str(site / "mulligan/_data/configs")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert sh(site / "bin/mulligan", "--version", **outside) == f"mulligan {declared}\n"
    assert "Pass@1" in sh(site / "bin/mulligan", "run", "smoke", **outside)
    before = snapshot(tmp_path / "runs/smoke")
    assert "Pass@1" in sh(site / "bin/mulligan", "run", "smoke", **outside)
    assert snapshot(tmp_path / "runs/smoke") == before
    sh(site / "bin/mulligan", "init", "shop", **outside)
    assert "shop: 65 sound tasks" in sh(site / "bin/mulligan", "check", "shop/domain.py", **outside)


def test_the_python_example_runs(tmp_path):
    assert "reference: Pass@1 1.00" in sh(sys.executable, ROOT / "examples/python_api.py", tmp_path)


def test_the_benchmark_runs_and_both_sides_agree(tiny):
    output = sh(sys.executable, ROOT / "benchmarks/generation.py", "--model", tiny, "--episodes", 2, "--json")
    result = json.loads(output.splitlines()[-1])
    assert "ratio" in result and result["identical"] == result["replies"] > 0


def test_the_rollout_benchmark_runs():
    few = ["--episodes", 12, "--lock-step-episodes", 4, "--concurrency", 4, "--latency", 0.02]
    rollouts = json.loads(sh(sys.executable, ROOT / "benchmarks/rollouts.py", *few, "--json").splitlines()[-1])
    assert rollouts["requests"] > rollouts["episodes"] == 12 and 0 < rollouts["ratio"] < 1


def test_the_report_benchmark_runs():
    browser = ["--browser", path] if (path := os.environ.get("MULLIGAN_TEST_BROWSER")) else []
    result = json.loads(sh(sys.executable, ROOT / "benchmarks/report.py", "--trials", 20, *browser, "--json"))
    assert result["large"]["mb"] > result["small"]["mb"] > 0 and "ratio" in result


def test_the_benchmark_of_the_commands_runs():
    groups = [f"--only={name}" for name in ("start", "evaluation", "own_tools", "python_api")]  # those without torch
    steps = json.loads(sh(sys.executable, ROOT / "benchmarks/commands.py", *groups, "--scale", 0.02, "--json"))["steps"]
    assert [steps["stats"][size]["input"] for size in ("usual", "tenfold")] == ["7 trials", "58 trials"]
    assert steps["serve"]["tenfold"]["peak_mb"] > 0 and steps["check"]["growth"] > 0 and "growth" not in steps["--help"]


def test_the_benchmark_of_timeouts_tells_a_check_from_a_blind_retry():
    def counts(policy):
        return json.loads(sh(sys.executable, ROOT / "benchmarks/timeouts.py", "quickstart", policy, "--safe", 3))

    checked, retried = counts("reference"), counts("retry")
    assert all(one["episodes"] == one["sound"] == one["passed"] > 0 == one["duplicated"] for one in checked.values())
    assert retried["unwritten"] == checked["unwritten"]
    assert retried["written"]["duplicated"] > retried["written"]["passed"] == 0
