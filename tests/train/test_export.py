import json
import shlex
import shutil

import pytest
import torch
from architectures import save_tiny
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from support import FP32, case, cli, played, with_template
from transformers import AutoModelForCausalLM, AutoTokenizer

from mulligan import Run
from mulligan.core.folder import content_hash
from mulligan.core.history import context
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import load_tokenizer, load_weights
from mulligan.models.messages import for_template
from mulligan.train.export import _merge
from mulligan.train.serving import save_tokenizer

IDS = torch.arange(5, 69)[None]
EPISODE = played(case(), "reference").record()


def logits(model):
    with torch.no_grad():
        return model(IDS).logits


def tuned(tiny, folder, arm="dpo"):
    return logits(PeftModel.from_pretrained(load_weights(tiny, "float32"), folder / "adapters" / arm))


def test_the_adapter_comes_with_its_template_card_and_serve_line(smoke_copy, tiny, tmp_path):
    to = tmp_path / "my model; true"
    result = cli("export", "smoke", "--out", smoke_copy, FP32, "--to", to)
    assert result.exit_code == 0, result.output
    name = f"tiny-random-dpo-{content_hash(smoke_copy / 'adapters/dpo/adapter_model.safetensors')[:8]}"
    assert shlex.split(result.stdout) == [
        *["vllm", "serve", str(smoke_copy / "tiny-random"), "--enable-lora", "--lora-modules", f"{name}={to}"],
        *["--max-lora-rank", "8", "--chat-template", str(to / "chat_template.jinja")],
        *["--enable-auto-tool-choice", "--tool-call-parser", "hermes"],
        *["--generation-config", "vllm", "--host", "127.0.0.1"],
    ]
    assert torch.equal(logits(AutoPeftModelForCausalLM.from_pretrained(to)), tuned(tiny, smoke_copy))
    assert AutoTokenizer.from_pretrained(to).chat_template == ChatFormat.load(tiny).tokenizer.chat_template
    card = (to / "README.md").read_text()
    assert "rule-scored" in card and "| | base | clean | dpo |" in card and str(tmp_path) not in card


@pytest.mark.parametrize("quantized", [False, True])
def test_a_merged_model_is_16_bit_and_has_the_adapters_logits(smoke_copy, tiny, quantized):  # pitfall 11
    run = Run("smoke", smoke_copy, [FP32, "train.control=false", f"train.load_in_4bit={quantized}"])
    run.train()
    run.export("merged", arm="sft")
    folder = smoke_copy / "export/merged-sft"
    assert json.loads((folder / "config.json").read_text())["dtype"] == "bfloat16"
    merged = logits(AutoModelForCausalLM.from_pretrained(folder, dtype="float32"))
    expected, base = tuned(tiny, smoke_copy, "sft"), logits(load_weights(tiny, "float32"))
    assert (merged - expected).norm() < 0.02 * (expected - base).norm()
    assert ("It has not been evaluated" in (folder / "README.md").read_text()) == quantized


def test_a_merged_model_that_also_sees_images_keeps_its_processor(tiny, tmp_path):
    save_tiny("qwen3_5_text", base := tmp_path / "model")
    (base / "preprocessor_config.json").write_text('{"patch_size": 16}')
    lora = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(load_weights(str(base), "float32"), lora).save_pretrained(tmp_path / "adapter")
    _merge(str(base), tmp_path / "adapter", ChatFormat.load(tiny), merged := tmp_path / "merged")
    assert json.loads((merged / "config.json").read_text())["architectures"] == ["Qwen3_5ForConditionalGeneration"]
    assert (merged / "preprocessor_config.json").read_text() == '{"patch_size": 16}'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.lora.r=2"], "was run with train.lora.r=4, not 2"),
        (["--arm", "base"], "the arms are clean, sft, dpo"),
        (["--format", "parquet", "--arm", "sft"], "parquet holds data"),
    ],
)
def test_what_cannot_be_exported_is_refused(smoke_copy, arguments, message):
    result = cli("export", "smoke", "--out", smoke_copy, FP32, *arguments)
    assert result.exit_code == 1 and message in result.stderr
    assert not (smoke_copy / "export").exists()


def test_a_moved_run_exports_an_adapter_that_finds_its_base(smoke_copy):
    moved = shutil.move(smoke_copy, smoke_copy.with_name("moved"))
    Run("smoke", moved, [FP32]).export("adapter")
    config = json.loads((moved / "export/adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(moved / "tiny-random")


@pytest.mark.parametrize("thinking", [False, True])
def test_a_client_that_says_nothing_of_thinking_gets_the_prompt_of_training(tiny, tmp_path, thinking):  # pitfall 3
    model, messages = str(with_template(tiny, "qwen3", tmp_path / "model")), context(EPISODE, 1)
    save_tokenizer(ChatFormat.load(model, thinking=thinking), tmp_path / "export")
    served = load_tokenizer(str(tmp_path / "export"))

    def prompt(**options):
        plain = list(map(for_template, messages))
        return served.apply_chat_template(plain, EPISODE.tools, add_generation_prompt=True, **options)["input_ids"]

    on, off = (ChatFormat.load(model, thinking=t).prompt_ids(messages, EPISODE.tools) for t in (thinking, not thinking))
    assert prompt() == on != off == prompt(enable_thinking=not thinking)
