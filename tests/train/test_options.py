"""Validation, trackers, checkpoints, and what a recipe passes through to TRL, PEFT and accelerate."""

import gc
import json
import weakref

import pytest
import torch
from support import FP32, cli, counts, lines, snapshot, steps
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mulligan import MulliganError, Run
from mulligan.core.recipe_file import load_recipe
from mulligan.train import fitting
from mulligan.train.checkpoints import MarkWhole
from mulligan.train.launching import Launch, launch_of

GPU = torch.cuda.is_available()
FEW = [
    FP32,
    "train.control=false",
    "train.sft.batch_size=1",
    "train.sft.options.max_steps=4",
    "train.dpo.options.max_steps=2",
]


def test_validation_holds_out_whole_episodes_and_its_loss_reaches_tensorboard(short_copy):
    found = Run(
        "smoke", short_copy, [FP32, "train.validation=0.3", "train.sft.batch_size=2", "train.report_to=tensorboard"]
    ).train()
    assert found["sft"]["rows"] + found["sft"]["validation_rows"] == len(lines(short_copy / "data/sft.jsonl"))
    assert found["dpo"]["pairs"] + found["dpo"]["validation_pairs"] == len(lines(short_copy / "data/dpo.jsonl"))
    assert found["clean"]["validation_rows"] == found["sft"]["validation_rows"] > 0
    for arm in ("sft", "dpo", "clean"):
        events = EventAccumulator(str(short_copy / "logs" / arm)).Reload()
        assert len(events.Scalars("train/loss")) == found[arm]["steps"]
        first, *_, last = events.Scalars("eval/loss")
        assert (first.step, last.step) == (0, found[arm]["steps"])
        assert last.value == pytest.approx(found[arm]["validation_loss"])
        assert arm == "dpo" or last.value < first.value


def test_options_reach_trl_and_peft(short_copy):
    passed = ["train.lora.options={use_rslora: true, rank_pattern: {q_proj: 2}}"]
    passed += ["train.sft.options.lr_scheduler_type=constant", "train.dpo.loss=hinge", "train.dpo.sft_weight=0"]
    Run("smoke", short_copy, [*FEW, *passed, "train.sft.options.gradient_checkpointing=true"]).train()
    config = json.loads((short_copy / "adapters/dpo/adapter_config.json").read_text())
    assert config["use_rslora"] and config["rank_pattern"] == {"q_proj": 2}
    assert [step["learning_rate"] for step in steps(short_copy, "sft")] == [0.005] * 4
    assert steps(short_copy, "dpo")[0]["loss"] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.sft.options.weight_deacy=0.1", "the nearest is weight_decay"),
        ("train.dpo.options.weight_decay=much", "train.dpo.options.weight_decay: Input should be a valid number"),
        ("train.dpo.options.lr_scheduler_type=cosin", "should be 'linear', 'cosine'"),
        ("train.dpo.options.max_length=512", "rows are trained whole"),
        ("train.dpo.options.learning_rate=1e-6", "set train.dpo.learning_rate instead"),
        ("train.lora.options.lora_alpha=4", "set train.lora.alpha instead"),
        ("train.dpo.loss=sigmod", "TRL has no loss 'sigmod'"),
        ("train.sft.options.max_steps=3", "unequal tokens"),
        ("train.report_to=tensorbored", "'tensorbored' is not installed"),
        ("train.launch=zero4", "is not ddp, fsdp, single_gpu, zero2, zero3 or an accelerate config"),
        ("train.launch=recipes/smoke.yaml", "as an accelerate config: distributed_type"),
        pytest.param("train.launch=fsdp", "runs FSDP only on GPUs", marks=pytest.mark.skipif(GPU, reason="has a GPU")),
        ("train={launch: zero3, load_in_4bit: true}", "does not go with zero3"),
    ],
)
def test_a_wrong_option_stops_a_run_before_any_data_is_made(tmp_path, override, message):
    result = cli("run", "smoke", "--out", tmp_path, override)
    assert result.exit_code == 1 and message in result.stderr
    assert not (tmp_path / "episodes.jsonl").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffdistributed_type: DEEPSPEED\r\nnum_processes: '2'\r\ndeepspeed_config: {zero_stage: '3'}", "zero3"),
        ("distributed_type: deepspeed", "distributed_type: Input should be 'NO', 'MULTI_GPU'"),
        ("distributed_type:", "distributed_type: Input should be"),
    ],
)
def test_an_accelerate_config_as_typed_is_read_or_refused_with_its_cause(tmp_path, text, expected):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    recipe = load_recipe("smoke", [f"train.launch={tmp_path / 'mine.yaml'}"])
    if expected == "zero3":
        assert launch_of(recipe) == Launch(torch.cuda.device_count() or 2, "zero3")
    else:
        with pytest.raises(MulliganError, match=expected):
            launch_of(recipe)


def stopped_after(step, folder, overrides, monkeypatch):
    def stop(self, args, state, control, **_):
        if state.global_step == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(MarkWhole, "on_step_begin", stop)
        Run("smoke", folder, overrides).train()


def test_a_checkpoint_is_taken_up_only_if_it_is_whole_and_of_the_same_settings(short_copy, monkeypatch):
    options = [*FEW, "train.checkpoint_steps=1"]
    before = snapshot(short_copy / "adapters")
    stopped_after(3, short_copy, options, monkeypatch)
    assert snapshot(short_copy / "adapters") == before
    next(short_copy.glob("checkpoints/sft/*/checkpoint-3/whole")).unlink()
    assert "going on" not in cli("train", "smoke", "--out", short_copy, *options, "train.lora.alpha=4").stderr
    assert "sft: going on from step 2 of 4" in cli("train", "smoke", "--out", short_copy, *options).stderr
    assert counts(short_copy, "sft")["steps"] == len(steps(short_copy, "sft")) == 4


def test_an_arms_model_is_gone_before_the_next_is_loaded(short_copy, monkeypatch):
    load, loaded = fitting.load_weights, []

    def watched(*arguments, **options):
        assert all(weights() is None for weights in loaded)
        model = load(*arguments, **options)
        loaded.append(weakref.ref(model.get_input_embeddings().weight))
        return model

    monkeypatch.setattr(fitting, "load_weights", watched)
    gc.disable()
    try:
        Run("smoke", short_copy, [FP32, "train.sft.epochs=0.1", "train.dpo.epochs=0.1"]).train()
    finally:
        gc.enable()
    assert len(loaded) == 3
