"""The preflight, the viewer, and the order of DPO's pairs."""

import json
import random
import shutil
from array import array
from collections import Counter

import pytest
import torch
from support import FP32, cli, counts, lines, snapshot

from mulligan import Run
from mulligan.core.files import read_records, write_records
from mulligan.data_gen.rows import IGNORED, DpoRow, Example, SftRow, examples_of
from mulligan.models.chat import ChatFormat
from mulligan.train import sharing
from mulligan.train.data import Part, split_rows
from mulligan.train.prefixes import header_of, tree_tokens


def test_the_plan_is_what_training_did_and_changes_nothing(smoke_copy, tiny, monkeypatch):
    before = snapshot(smoke_copy)
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", None)
    plans = Run("smoke", smoke_copy, [FP32]).plan_training()
    assert snapshot(smoke_copy) == before
    for arm, plan in plans.items():
        assert all(plan[name] == counts(smoke_copy, arm)[name] for name in ("steps", "tokens", "labelled_tokens"))
    chat = ChatFormat.load(tiny)
    examples = [examples_of(row, chat)[0] for row in read_records(smoke_copy / "data/sft.jsonl", SftRow)]
    assert plans["sft"]["lengths"]["longest"] == max(len(example.input_ids) for example in examples)
    assert plans["sft"]["labelled_tokens"] == sum(example.labelled for example in examples)


def test_dpo_computes_the_planned_tokens_and_each_reference_once(smoke_copy, monkeypatch):
    seen = Counter()

    class Counted(sharing.Tree):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            seen[torch.is_grad_enabled()] += len(self.tokens)

    monkeypatch.setattr(sharing, "Tree", Counted)
    found = Run("smoke", smoke_copy, [FP32, "train.control=false", "train.dpo.epochs=2"]).train()["dpo"]
    assert seen[True] == 2 * seen[False] == found["computed_tokens"] < 0.55 * found["tokens"]


def test_the_dry_run_shows_overlong_rows_and_the_stock_path(smoke_copy):
    longest = Run("smoke", smoke_copy, [FP32]).plan_training(["sft"])["sft"]["lengths"]["longest"]
    options = [FP32, f"build.max_length={longest - 1}", "train.share_prefixes=false"]
    built = Run("smoke", smoke_copy, options).build()
    result = cli("train", "smoke", "--out", smoke_copy, "--dry-run", *options)
    (overlong,) = (line.split()[-3:] for line in result.stdout.splitlines() if "overlong" in line)
    assert int(overlong[0]) == built["left_out_of_sft"]["longer than build.max_length"] > 0
    assert "dpo takes TRL's stock path, because train.share_prefixes is off" in result.stdout


def test_a_row_beyond_the_models_context_stops_training(tiny, tmp_path):
    config = shutil.copytree(tiny, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 300}))
    few = [
        f"model={config.parent}",
        "generate={voice: none, student_samples: 0, episodes: 2, stop_episodes: 0, clean_episodes: 0}",
        "world.composed=0",
    ]
    result = cli("run", "smoke", "--out", tmp_path / "run", *few)
    assert result.exit_code == 1 and "set build.max_length=300" in result.stderr


def test_the_viewer_marks_exactly_the_trained_tokens_and_obeys_no_markup(smoke_copy):
    rows = list(read_records(smoke_copy / "data/dpo.jsonl", DpoRow))
    odd = rows[1].but(rejected=[{"role": "assistant", "content": "[bold]Done[/bold] \x1b[2J :smile:"}])
    write_records(smoke_copy / "data/dpo.jsonl", [rows[0], odd])
    shown = cli("view", "smoke", "--out", smoke_copy, "--data", "dpo", "--line", 2).stdout
    assert "<|im_start|>assistant\n⟦[bold]Done[/bold] \\x1b[2J :smile:<|im_end|>⟧" in shown
    prompt, chosen = Run("smoke", smoke_copy).view_row("dpo", 2)["sides"]["chosen"]
    assert not prompt["trained"] and chosen["trained"] and chosen["text"].startswith(odd.chosen[0]["content"])
    missing = cli("view", "smoke", "--out", smoke_copy, "--line", 9999)
    assert f"its last is on line {len(lines(smoke_copy / 'data/sft.jsonl'))}" in missing.stderr


@pytest.mark.parametrize("limit", [1, 700, 4096])
def test_sft_units_keep_every_label_and_stay_within_their_limit(smoke, tiny, limit):
    part = split_rows(read_records(smoke / "data/sft.jsonl", SftRow), ChatFormat.load(tiny)).training
    units = part.sft_units(limit)
    assert sum(e.labelled for unit in units for e in unit) == sum(e.labelled for (e,) in part.rows)
    assert all(len(unit) == 1 or tree_tokens(unit) <= header_of(unit) + limit for unit in units)


@pytest.mark.parametrize("seed", range(50))
def test_dpo_batches_hold_every_pair_once_and_part_no_decision_that_fits_them(seed):
    rng, part, size = random.Random(seed), Part(), 2 ** (seed % 4 + 1)
    for episode in range(rng.randint(1, 12)):
        for decision in range(rng.randint(1, 3)):
            pairs = [array("i", [episode % 2] * 1100 + [episode, decision, pair]) for pair in range(2)]
            part.episodes[episode][decision] = [
                [Example(ids, array("i", [IGNORED] * 1102) + ids[-1:])] for ids in pairs
            ]
    units = [tuple(example.input_ids[-3:]) for (example,) in part.dpo_units(size, seed)]
    assert sorted(units) == sorted(tuple(example.input_ids[-3:]) for (example,) in part.rows)
    assert len({(pair[:2], index // size) for index, pair in enumerate(units)}) == len(units) // 2


def test_an_episodes_late_decisions_share_a_batch_so_that_one_batch_alone_computes_its_whole_history():
    part = Part()
    for length in (1000, 10, 990, 20):
        sides = (array("i", [*range(length), token]) for token in (5000, 5001))
        part.episodes["log"][length] = [[Example(ids, array("i", [IGNORED] * length) + ids[-1:]) for ids in sides]]
    units = part.dpo_units(2, seed=0)
    assert sorted(tree_tokens(units[at] + units[at + 1]) for at in (0, 2)) == [20, 1000]
