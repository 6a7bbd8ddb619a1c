import json
import math

import pytest
from peft import PeftModel
from support import FP32, ROOT, cli, counts, lines, log_probability, steps

from mulligan import Run
from mulligan.core.files import read_records, write_records
from mulligan.data_gen.rows import DpoRow, SftRow, examples_of
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import load_weights


def test_dpo_starts_from_the_sft_model_and_holds_it_as_the_reference(smoke_copy, tiny):  # pitfall 21
    row = next(read_records(smoke_copy / "data/dpo.jsonl", DpoRow))
    write_records(smoke_copy / "data/dpo.jsonl", [row])
    Run("smoke", smoke_copy, [FP32, "train.control=false", "train.dpo.epochs=4"]).train()
    chat = ChatFormat.load(tiny)
    prompt, chosen = row.prompt_ids(chat), row.target_ids(chat, row.chosen)
    base = log_probability(load_weights(tiny, "float32"), prompt, chosen)
    sft = log_probability(
        PeftModel.from_pretrained(load_weights(tiny, "float32"), smoke_copy / "adapters/sft"), prompt, chosen
    )
    first, *_, last = steps(smoke_copy, "dpo")
    assert first["loss"] == pytest.approx(math.log(2) - sft / len(chosen), abs=1e-4)  # with the SFT term
    assert last["loss"] < first["loss"]
    assert abs(sft - base) > 1
    assert last["logps/chosen"] - last["rewards/chosen"] / 0.1 == pytest.approx(sft, abs=0.02)


def test_a_row_longer_than_trls_default_limit_is_trained_whole(short_copy, tiny):  # pitfall 2
    row = next(read_records(short_copy / "data/sft.jsonl", SftRow))
    long = row.but(prompt=[*row.prompt[:-1], {"role": "user", "content": "Please do. " * 600}])
    write_records(short_copy / "data/sft.jsonl", [long])
    Run("smoke", short_copy, [FP32, "train.control=false"]).train()
    length = len(examples_of(long, ChatFormat.load(tiny))[0].input_ids)
    assert steps(short_copy, "sft")[-1]["num_tokens"] == length > 1024


def test_an_arm_of_one_step_learns(short_copy):
    whole = [f"train.{arm}.gradient_accumulation=100" for arm in ("sft", "dpo")]
    Run("smoke", short_copy, [FP32, "train.control=false", *whole]).train()
    assert [[step["learning_rate"] for step in steps(short_copy, arm)] for arm in ("sft", "dpo")] == [[0.005], [0.0005]]


def test_the_trainer_sees_every_row_and_token_and_the_loss_falls(smoke):  # pitfall 2
    assert counts(smoke, "sft")["rows"] == counts(smoke, "build")["sft_rows"] == len(lines(smoke / "data/sft.jsonl"))
    assert counts(smoke, "dpo")["pairs"] == counts(smoke, "build")["dpo_pairs"]
    log = steps(smoke, "sft")
    assert log[-1]["num_tokens"] == counts(smoke, "sft")["tokens"]
    assert log[-1]["loss"] < log[0]["loss"]


def test_the_control_sees_as_many_tokens_and_no_error(smoke):
    both = counts(smoke, "sft")["tokens"] + counts(smoke, "dpo")["tokens"]
    assert both <= counts(smoke, "clean")["tokens"] < both + 1000  # it ends on a whole episode
    assert "Error" not in (smoke / "data/clean.jsonl").read_text()


@pytest.mark.parametrize("arm", ["sft", "dpo", "clean"])
def test_an_adapter_is_a_plain_peft_folder_with_its_template(smoke, arm):
    folder = smoke / "adapters" / arm
    assert not any(path.is_dir() for path in folder.iterdir())
    assert (folder / "chat_template.jinja").read_text() == (ROOT / "mulligan/models/compact.jinja").read_text()
    assert json.loads((folder / "adapter_config.json").read_text())["r"] == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [("train.processes=2", "meant to run in 2 processes, and runs in 1"), ("train.lora.target_modules=[nope]", "nope")],
)
def test_a_wrong_world_size_or_module_stops_training(smoke_copy, override, message):  # pitfall 26
    result = cli("train", "smoke", "--out", smoke_copy, FP32, "train.lora.r=2", override)
    assert result.exit_code == 1
    assert message in result.stderr
