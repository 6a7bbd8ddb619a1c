"""GRPO with the tiny model. It can pass nothing, so a test that needs a signal rewards it for its words."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import torch
from support import FP32, ROOT, cli, counts, free_port, scripted_server, steps, verdict_for, with_template
from transformers import TrainerCallback
from trl.generation.vllm_generation import VLLMGeneration

from mulligan import MulliganError, Run
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import seed_of
from mulligan.core.recipe_file import load_recipe
from mulligan.core.stage_graph import stages
from mulligan.train import playing
from mulligan.train.arms import plan_arm
from mulligan.train.fitting import make_trainer

SMALL = [FP32, "train.control=false", "world={composed: 0, max_steps: 3, distractors: 0}", "agent.max_tokens=12"]
SMALL += ["train.grpo={groups: 4, samples: 3, gradient_accumulation: 2, learning_rate: 0.01, warmup: 0}"]
SMALL += ["eval={trials: 2, waste_trials: 0, stop_trials: 0}", "agent.max_malformed=3"]
ALONE = [*SMALL, "train.method=grpo"]


def by_words(live, start):
    return seed_of([round_.turn for round_ in live.rounds]) % 100 / 100


def judge(body):
    return {"content": verdict_for(body, seed_of(body["messages"]) % 3 / 2)}


@pytest.fixture
def judged():
    with scripted_server(judge) as (url, _):
        yield [f"score.judge=judge@{url}", "train.grpo.rubric_weight=1"]


@pytest.fixture
def trainer_for(tmp_path, monkeypatch):
    """Gives a trainer for one step, and the list that fills with the groups that it plays."""
    groups, play = [], playing.Player.group

    async def recorded(*arguments):
        groups.append(await play(*arguments))
        return groups[-1]

    monkeypatch.setattr(playing.Player, "group", recorded)

    def make(model, *overrides):
        recipe = load_recipe("smoke", [*ALONE, f"model={model}", "train.grpo.groups=2", *overrides])
        folder = RunFolder(tmp_path / "run")
        trainer = make_trainer(plan_arm("grpo", recipe, folder), None, tmp_path / "out", "test")
        return trainer, stages(folder, recipe)["grpo"], groups

    return make


@pytest.mark.parametrize(("template", "shared"), [(None, True), ("qwen3", True), ("qwen3", False)])
def test_the_gradient_is_that_of_the_sampled_tokens_alone_each_after_its_own_prompt(
    template, shared, tiny, trainer_for, tmp_path, monkeypatch
):
    monkeypatch.setattr(playing, "reward", by_words)
    model = with_template(tiny, template, tmp_path / "model") if template else tiny
    options = [f"train.share_prefixes={shared}", "train.grpo.options.max_grad_norm=0", "train.grpo.temperature=0.7"]
    trainer, stage, groups = trainer_for(model, *options)
    found = SimpleNamespace()

    class Compare(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
            objective = 0
            for group in groups:
                mean = sum(one.reward for one in group) / len(group)
                for draft, advantage in ((draft, one.reward - mean) for one in group for draft in one.drafts):
                    logits = model(torch.tensor([draft.prompt + draft.reply])).logits[0, len(draft.prompt) - 1 : -1]
                    objective += advantage * (logits / 0.7).log_softmax(-1)[range(len(draft.reply)), draft.reply].sum()
            found.written = sum(len(draft.reply) for group in groups for one in group for draft in one.drafts)
            found.expected = torch.cat([g.flatten() for g in torch.autograd.grad(-objective / found.written, trained)])
            found.actual = torch.cat([parameter.grad.flatten() for parameter in trained])

    trainer.add_callback(Compare())
    with trainer.working_in(stage):
        trainer.train()
    assert any(len(one.drafts) > 1 for group in groups for one in group)
    assert found.expected.norm() > 0 and (found.actual - found.expected).norm() < 1e-4 * found.expected.norm()
    assert trainer.state.log_history[0]["labelled_tokens"] == found.written


def test_a_group_that_is_all_alike_costs_no_forward_pass(tiny, trainer_for, monkeypatch):
    monkeypatch.setattr(playing, "reward", lambda live, start: 1.0)
    trainer, stage, _ = trainer_for(tiny)
    with_gradients = []
    trainer.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: with_gradients.append(ids[0].numel() * torch.is_grad_enabled())
    )
    with trainer.working_in(stage):
        trainer.train()
    assert (
        sum(with_gradients) == 2 and trainer.state.log_history[0]["alike"] == 1
    )  # a token a batch, for the other ranks


def test_trls_vllm_engine_is_given_the_loops_prompts_and_its_tokens_are_trained_on(tiny, trainer_for, monkeypatch):
    """No vLLM runs here: the stand-in has the real class's signatures."""
    monkeypatch.setattr(playing, "reward", by_words)
    engine, asked = create_autospec(VLLMGeneration, instance=True), []
    engine.generation_kwargs = {}

    def generate(prompts, images, num_generations):
        replies = [[5 + len(asked) + number] * 12 for number in range(len(prompts))]
        asked.extend(zip(prompts, replies, strict=True))
        return prompts, replies, [[[-7.0]] * 12] * len(prompts), None, None

    engine.generate.side_effect = generate
    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", lambda **options: engine)
    trainer, stage, groups = trainer_for(tiny, "runtime.backend=vllm")
    with trainer.working_in(stage):
        trainer.train()
    drafts = [(draft.prompt, draft.reply) for group in groups for one in group for draft in one.drafts]
    assert sorted(drafts) == sorted(asked) and engine.generate.call_count <= 3 < len(asked)
    assert engine.sync_weights.call_count == 1 and trainer.state.log_history[0]["grad_norm"] > 0


def test_from_the_base_model_it_needs_no_data_and_its_adapter_is_evaluated_and_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(playing, "reward", by_words)
    options = ["smoke", "--out", tmp_path, *ALONE]
    result = cli("run", *options)
    assert result.exit_code == 0 and result.stdout.split("\n")[0].split()[-2:] == ["base", "grpo"], result.output
    assert not (tmp_path / "data").exists() and "grpo: reward" in (tmp_path / "report.html").read_text()
    assert cli("export", *options).exit_code == 0
    assert "GRPO on 4 groups" in (tmp_path / "export/adapter/README.md").read_text()
    assert "grpo: up to date" in cli("train", *options).output


def test_it_goes_on_from_sft_or_another_runs_last_adapter_with_a_judges_term(smoke_copy, tiny, judged, tmp_path):
    Run("smoke", tmp_path / "alone", [*ALONE, *judged, f"model={tiny}"]).train()
    assert counts(tmp_path / "alone", "grpo")["groups_alike"] < 4
    after = [FP32, "train.control=false", "train.method=[sft, grpo]", *(one for one in SMALL if "grpo" in one)]
    Run("smoke", smoke_copy, after).train(["grpo"])
    inputs = json.loads((smoke_copy / "manifest.json").read_text())["stages"]["grpo"]["inputs"]
    assert "adapters/sft" in inputs
    later = load_recipe("smoke", [*ALONE, f"previous={smoke_copy}"])
    assert RunFolder(tmp_path / "later").start("grpo", later) == smoke_copy / "adapters/grpo"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.method=[grpo, sft]", "in that order"),
        ("train.method=[ppo]", "one or more of sft, dpo, grpo"),
        ("train.control=true", "control matches the tokens"),
        ("train.grpo.options.num_generations=2", "set train.grpo.samples instead"),
        ("train.launch=zero3", "GRPO needs runtime.backend=vllm"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_is_played(override, message, tmp_path):
    with pytest.raises(MulliganError, match=message):
        Run("smoke", tmp_path, [*ALONE, override]).train()


@pytest.mark.slow
@pytest.mark.parametrize("config", ["ddp", "zero2"])
def test_two_ranks_play_the_groups_of_one_process_and_take_its_steps(config, tiny, judged, tmp_path):
    options = [*ALONE, f"model={tiny}", *judged, "train.grpo.groups=8"]
    Run("smoke", tmp_path / "one", [*options, "train.grpo.gradient_accumulation=4"]).train()
    binaries = Path(sys.executable).parent
    command = [binaries / "accelerate", "launch", "--config_file", f"configs/{config}.yaml", "--num_processes", "2"]
    command += ["--main_process_port", str(free_port()), "train/grpo.py", "smoke", "--out", tmp_path / "two", *options]
    path = {"PATH": f"{binaries}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(command, cwd=ROOT, env=os.environ | path, check=True, timeout=900)
    one, two = (steps(tmp_path / name, "grpo") for name in ("one", "two"))
    assert counts(tmp_path / "two", "grpo")["processes"] == 2 and len(one) == len(two) == 2 and one[0]["grad_norm"] > 0
    for key in ("reward", "alike", "grad_norm"):
        assert two[0][key] == pytest.approx(one[0][key], rel=1e-3)
