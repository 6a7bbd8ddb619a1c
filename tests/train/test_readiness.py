"""What `train` would refuse, `run` and its dry run refuse before a model is asked."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from architectures import save_tiny
from support import cli, scripted_server, steady_reply, template
from transformers import AutoConfig
from transformers.quantizers import quantizer_mxfp4

from mulligan import MulliganError
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.models.loading import load_tokenizer
from mulligan.train import readiness


def variant(tiny, folder, family="qwen3", **config):
    """The tiny model's files under another config. No check reads the weights."""
    shutil.copytree(tiny, folder)
    if family != "qwen3":
        AutoConfig.for_model(family).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return folder


def refusals(tmp_path, *overrides):
    with scripted_server(steady_reply) as (url, seen):
        command = ["run", "smoke", "--out", tmp_path / "run", f"generate.teacher=t@{url}", *overrides]
        results = [cli(*command, "--dry-run"), cli(*command)]
    assert not seen and not (tmp_path / "run").exists() and [one.exit_code for one in results] == [1, 1]
    return [one.stderr for one in results]


@pytest.fixture
def with_mxfp4_kernels(monkeypatch):
    """Without them transformers unpacks the weights to 16 bits, and trains those."""
    for probe in ("is_triton_available", "is_kernels_available"):
        monkeypatch.setattr(quantizer_mxfp4, probe, lambda *version: True)


@pytest.mark.parametrize(
    ("quantized", "more"),
    [
        ({"quant_method": "mxfp4"}, []),
        ({"quant_method": "awq", "bits": 4}, []),
        ({"quant_method": "fp8"}, ["train.load_in_4bit=true"]),
        ({"quant_method": "unheard_of"}, []),
    ],
)
def test_a_checkpoint_in_a_format_that_does_not_train(tiny, tmp_path, with_mxfp4_kernels, quantized, more):
    model = variant(tiny, tmp_path / "model", quantization_config=quantized)
    for said in refusals(tmp_path, f"model={model}", *more):
        assert f"is quantized with {quantized['quant_method']}" in said and "a 16-bit checkpoint" in said


@pytest.mark.parametrize("stored", [{"quant_method": "bitsandbytes", "load_in_4bit": True}, {"quant_method": "mxfp4"}])
def test_a_quantized_checkpoint_that_does_train_is_let_through(tiny, tmp_path, monkeypatch, stored):
    monkeypatch.setattr(quantizer_mxfp4, "is_kernels_available", lambda: False)
    model = variant(tiny, tmp_path / "model", quantization_config=stored)
    assert cli("run", "smoke", "--out", tmp_path / "run", f"model={model}", "--dry-run").exit_code == 0


def test_under_vllm_grpo_takes_no_quantized_checkpoint(tiny, tmp_path):
    model = variant(
        tiny, tmp_path / "model", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True}
    )
    recipe = Recipe(model=str(model), runtime={"backend": "vllm"}, train={"method": ["sft", "grpo"]})
    with pytest.raises(MulliganError, match="GRPO sends vLLM"):
        readiness.check_model(recipe, RunFolder(tmp_path))


def test_a_model_whose_weights_alone_do_not_fit(tiny, tmp_path):
    model = variant(tiny, tmp_path / "model", hidden_size=2**20, intermediate_size=2**22)
    assert all("for the weights of" in said for said in refusals(tmp_path, f"model={model}"))


@pytest.mark.parametrize("architecture", ["gemma4_text/experts", "ministral3", "qwen3_5_moe_text"])
def test_a_model_that_also_sees_images_is_let_through(tiny, tmp_path, architecture):
    save_tiny(architecture, model := tmp_path / "model")
    load_tokenizer(tiny).save_pretrained(model)
    readiness.check_model(Recipe(model=str(model)), RunFolder(tmp_path))


def test_a_folder_without_weights(tiny, tmp_path):
    (variant(tiny, tmp_path / "model") / "model.safetensors").unlink()
    assert all("has no weights" in said for said in refusals(tmp_path, f"model={tmp_path / 'model'}"))


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("train.lora.target_modules=[query]", "not found in the base model"),
        ("train.lora.target_modules=[q_proj, lm_head]", "no adapter on the output layer"),
        ("train.dpo.options={bf16: true, fp16: true}", "train.dpo.options: At most one of fp16 and bf16"),
        ("train.dpo.options.model_init_kwargs.attn_implementation=sdap", "sdap"),
        ("train.sft.options.weight_deacy=0.1", "the nearest is weight_decay"),
        ("thinking=true", "thinking"),
    ],
)
def test_settings_that_fail_only_with_the_model_or_in_the_trainers_config(tiny, tmp_path, override, cause):
    model = variant(tiny, tmp_path / "model")
    if cause == "thinking":
        (model / "chat_template.jinja").write_text(template("qwen2_5"))
    assert all(cause in said for said in refusals(tmp_path, f"model={model}", override))


@pytest.fixture
def check_on_gpu(tiny, tmp_path, monkeypatch):
    """Checks a model of gpt-oss-120b's shape in 16 bits, with only the size of the GPU's memory made up."""
    model = variant(tiny, tmp_path / "model", "gpt_oss")

    def check(gib, **train):
        cuda = SimpleNamespace(is_available=lambda: True)
        cuda.get_device_properties = lambda index: SimpleNamespace(total_memory=gib * 2**30)
        monkeypatch.setattr(readiness, "torch", SimpleNamespace(cuda=cuda))
        train |= {"method": "sft", "sft": {"options": {"activation_checkpointing": True}}}
        readiness.check_model(Recipe(model=str(model), runtime={"dtype": "bfloat16"}, train=train), RunFolder(tmp_path))

    return check


@pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU")
def test_weights_are_held_against_one_gpu_unless_they_are_sharded(check_on_gpu, capsys):
    with pytest.raises(MulliganError, match=r"sft needs 218 GiB a process .* this GPU can give it 79\.5"):
        check_on_gpu(80, launch="ddp", processes=8)
    check_on_gpu(141, launch="zero3", processes=8)
    assert "eager" not in capsys.readouterr().err
    check_on_gpu(80, launch="zero3", processes=8)
    assert "trains with eager attention" in capsys.readouterr().err
