"""The recipes and the check that are meant for GPUs, at a size for a CPU."""

import json
import subprocess
import sys

import pytest
from support import FP32, ROOT, cli, counts, scripted_server, verdict_for, with_template
from transformers import AutoConfig, AutoModelForCausalLM

from mulligan import run_study
from mulligan.core.methods import ARMS
from mulligan.core.recipe_file import load_recipe
from mulligan.eval.study import PAIR_ARMS
from mulligan.models.loading import load_tokenizer

pytestmark = pytest.mark.slow


def approving(body):
    """A judge that leaves every right turn a target, since these runs have only a few."""
    return {"content": verdict_for(body)}


def student(recipe, tiny, folder):
    """Tiny, with the architecture and the template of the recipe's model."""
    if recipe.startswith("qwen3"):
        return with_template(tiny, "qwen3", folder)
    shape = {k: v for k, v in AutoConfig.from_pretrained(tiny).to_dict().items() if isinstance(v, int)}
    tokenizer = load_tokenizer(str(with_template(tiny, "llama3_1", folder)))
    tokenizer.add_special_tokens({"eos_token": "<|eot_id|>"})
    tokenizer.save_pretrained(folder)
    config = AutoConfig.for_model("llama", **shape | {"vocab_size": len(tokenizer)})
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("recipe", ["qwen3-8b", "qwen3-8b-qlora", "qwen3-8b-8gpu", "qwen3-8b-grpo", "llama-3.1-8b"])
def test_a_gpu_recipe_runs_to_an_export_with_small_models_in_place_of_its_own(recipe, tiny, tmp_path):
    arms = load_recipe(recipe).train.arms
    small = [f"model={student(recipe, tiny, tmp_path / 'model')}", "runtime.backend=transformers", FP32]
    small += ["generate.episodes=6", "generate.stop_episodes=0", "generate.clean_episodes=2", "world.composed=0"]
    small += [
        "agent.max_tokens=16",
        "eval={regression_tasks: 0, trials: 2, waste_trials: 0, stop_trials: 0}",
        "build.min_score=0.3",
        "train.grpo={groups: 2, samples: 2, gradient_accumulation: 2}",
    ]
    small += ["world.tools=needed"]  # the tiny model's tokenizer would make BFCL's whole tool lists too long
    small += ["train.processes=2"] if "8gpu" in recipe else []
    with scripted_server(approving) as (url, _):
        options = [recipe, "--out", tmp_path / "run", *small, f"score.judge=judge@{url}"]
        result = cli("run", *options)
    assert result.exit_code == 0, result.output
    assert result.stdout.split("\n")[0].split()[1:] == ["base", *(arm for arm in ARMS if arm in arms)]
    for arm in arms:
        assert counts(tmp_path / "run", arm)["processes"] == (2 if "8gpu" in recipe else 1)
        assert any((tmp_path / "run/logs" / arm).iterdir())
    assert (
        f"--tool-call-parser {'hermes' if recipe.startswith('qwen') else 'llama3_json'}"
        in cli("export", *options).stdout
    )


@pytest.mark.parametrize("recipe", ["study", "study-8b"])
def test_a_study_recipe_runs_every_arm_with_a_small_qwen3(recipe, tiny, tmp_path):
    study = load_recipe(recipe).study
    small = [f"model={with_template(tiny, 'qwen3', tmp_path / 'model')}", "runtime.backend=transformers", FP32]
    small += ["generate.episodes=4", "generate.stop_episodes=0", "generate.clean_episodes=1", "world.composed=0"]
    small += [
        "agent.max_tokens=8",
        "eval={regression_tasks: 0, trials: 2, waste_trials: 1, stop_trials: 1}",
        "build={min_score: 0.3, max_pairs: 4}",
        "agent.max_rounds=4",
    ]
    with scripted_server(approving) as (url, _):
        judge = [f"score.judge=judge@{url}"] if load_recipe(recipe).score.judge.in_process else []
        pool = f"study.pool=[generate.episodes=2, 'score.judge=judge@{url}']"
        small += [*judge, pool, "world.tools=needed", "world.max_steps=1"]
        run_study(recipe, tmp_path / "study", small, seeds=[0])
        found = run_study(recipe, tmp_path / "study", small, arms=[arm for arm in PAIR_ARMS if arm in study.arms])
    assert set(found["arms"]) == {*study.arms, *study.baselines}


def test_the_gpu_check_runs_small_and_finds_the_memory_estimate_close():
    done = subprocess.run([sys.executable, "benchmarks/gpu.py", "--small", "--json"], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = json.loads(done.stdout.splitlines()[-1])
    assert "stages/eval" in found and "agreement" in found
    for arm in ("sft", "dpo"):
        assert 0.6 < found[f"stages/{arm}"]["peak_over_estimate"] <= 1.1
        assert found[f"speed/{arm}"]["token_ratio_timed"] > 1.5
