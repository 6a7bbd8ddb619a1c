"""This module holds what the training benchmarks share: their rows, and a timed epoch of Mulligan or of stock TRL.

Each side runs in a process of its own, so that its peak memory is its own. Only the steps are timed, after a warm-up.
"""

import argparse
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.resources import files
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import datasets
import torch
from peft import PeftModel, get_peft_model
from transformers import PrinterCallback, TrainerCallback
from trl import DPOTrainer, SFTTrainer

from mulligan import Run
from mulligan.core.files import read_records, write_json
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import DpoSettings, GenerateSettings, Recipe
from mulligan.core.records import Episode, Json
from mulligan.data_gen.rows import Row, SftRow, examples_of, folded_rows, prompt_columns, sequence_tokens
from mulligan.data_gen.traces import tree_of
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import load_tokenizer, load_weights, pick_dtype
from mulligan.train import attention
from mulligan.train.data import row_file, split_rows
from mulligan.train.fitting import make_trainer
from mulligan.train.options import config_class, lora_config
from mulligan.train.plan import Plan

GPU = torch.cuda.is_available()
QWEN3_TEMPLATE = (files("trl") / "chat_templates" / "qwen3.jinja").read_text(encoding="utf-8")
_QUIET = {"save_strategy": "no", "disable_tqdm": True}


@dataclass(frozen=True)
class Work:
    """An epoch of one arm over some rows. `start` is the adapter that both sides go on from."""

    arm: str
    model: str
    dtype: str
    qwen3: bool
    rows: list[Row]
    start: Path

    @property
    def chat(self) -> ChatFormat:
        tokenizer = load_tokenizer(self.model)
        if self.qwen3:
            tokenizer.chat_template = QWEN3_TEMPLATE
        return ChatFormat(tokenizer)


def arguments(description: str | None, episodes: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, default=64 if GPU else episodes)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def report(result: Json, as_json: bool) -> None:
    print(json.dumps(result, indent=None if as_json else 2))


def episode_counts(episodes: int) -> Json:
    """The kinds of episode in their default proportions, all played by the script so that no model is asked."""
    kinds = {name: getattr(GenerateSettings(), name) for name in ("episodes", "stop_episodes", "clean_episodes")}
    counts = {name: round(episodes * count / sum(kinds.values())) for name, count in kinds.items()}
    return counts | {"voice": "none", "student_samples": 0}


def answer_rows(folder: RunFolder) -> list[Row]:
    """A script has no words, so its episodes lack the closing row that a model gives. This stands in for that row."""
    answer = [{"role": "assistant", "content": "That is done now. Is there anything else that I can do for you?"}]
    return [
        SftRow(
            **prompt_columns(episode, len(episode.rounds)),
            completion=answer,
            trace={"episode": episode.id, "tree": tree_of(episode)},
        )
        for episode in read_records(folder.episodes, Episode)
        if episode.rounds and episode.outcome and episode.outcome.ending == "unknown"
    ]


def prepare(arm: str, model: str, dtype: str, episodes: int, scratch: Path) -> Callable[[bool], Work]:
    """Build rows with every key at its default."""
    write_json(scratch / "recipe.yaml", {"model": model, "generate": episode_counts(episodes)})
    run = Run(scratch / "recipe.yaml", scratch / "run")
    for step in (run.generate, run.score, run.build):
        step()
    folder = RunFolder(run.path)
    rows = [*read_records(*row_file(folder, arm)), *(answer_rows(folder) if arm == "sft" else [])]
    get_peft_model(load_weights(model, dtype), lora_config(Recipe(model=model))).save_pretrained(scratch / "start")
    return lambda qwen3: Work(arm, model, pick_dtype(dtype), qwen3, rows, scratch / "start")


def plan_of(work: Work, settings: Json) -> Plan:
    trainer = {"batch_size": settings["batch_size"], "gradient_accumulation": settings["gradient_accumulation"]}
    trainer["options"] = _QUIET | {"activation_checkpointing": settings["checkpointing"]} | settings.get("options", {})
    trainer |= {"weigh_tokens": False} if work.arm == "sft" else {}  # so that the gradients are those of stock TRL
    train = {work.arm: trainer, "share_prefixes": settings.get("share_prefixes", True)}
    recipe = Recipe(model=work.model, runtime={"dtype": work.dtype}, train=train)
    chat = work.chat
    return Plan(work.arm, recipe, work.model, chat, split_rows(work.rows, chat))


def mulligan_trainer(work: Work, settings: Json, output: str) -> Any:
    return make_trainer(plan_of(work, settings), work.start, Path(output), "benchmark")


def _stock(work: Work, settings: Json, output: str, rows: list[Json], **more: Any) -> Any:
    if settings.get("padding_free"):
        more["padding_free"] = True
    elif settings["batch_size"] > 1 and work.arm == "sft":
        more["train_sampling_strategy"] = "group_by_length"
    if work.arm == "dpo":  # TRL cannot group pairs by length itself
        rows, more["train_sampling_strategy"] = sorted(rows, key=lambda row: len(json.dumps(row))), "sequential"
        more |= {"loss_type": ["sigmoid", "sft"], "loss_weights": [1.0, DpoSettings().sft_weight]}
    config = config_class(work.arm)(
        output,
        per_device_train_batch_size=settings["batch_size"],
        gradient_accumulation_steps=settings["gradient_accumulation"],
        activation_checkpointing=settings["checkpointing"],
        num_train_epochs=1,
        max_length=None,
        bf16=work.dtype == "bfloat16",
        use_cpu=not GPU,
        pad_to_multiple_of="auto" if GPU else None,
        dataloader_pin_memory=GPU,
        report_to="none",
        **_QUIET | more,
    )
    model = PeftModel.from_pretrained(load_weights(work.model, work.dtype), work.start, is_trainable=True)
    data = datasets.Dataset.from_list(rows, on_mixed_types="use_json")
    kind = DPOTrainer if work.arm == "dpo" else SFTTrainer
    return kind(model, args=config, train_dataset=data, processing_class=work.chat.tokenizer)


def stock_trainer(work: Work, settings: Json, output: str) -> Any:
    """TRL on the rows as the builder writes them."""
    return _stock(work, settings, output, [row.model_dump(exclude={"trace"}) for row in work.rows])


def stock_episode_trainer(work: Work, settings: Json, output: str) -> Any:
    """TRL on one sequence an episode. With the compact template, those have the rows' very labels.

    With Qwen3's, TRL renders them in its own training template, and labels the planted mistakes too.
    """
    episodes: dict[str, list[Any]] = {}
    for row in work.rows:
        episodes.setdefault(row.trace["episode"], []).append(row)
    if work.qwen3:
        lasts = [max(rows, key=lambda row: len(row.prompt)) for rows in episodes.values()]
        whole = [
            row.model_dump(include={"tools", "chat_template_kwargs"}) | {"messages": row.prompt + row.completion}
            for row in lasts
        ]
        return _stock(work, settings, output, whole, assistant_only_loss=True)
    examples = folded_rows(work.rows, work.chat)
    return _stock(
        work, settings, output, [{"input_ids": list(e.input_ids), "labels": list(e.labels)} for e in examples]
    )


def peak_gib() -> float:
    """Of the GPU's tensors, or else of this whole process."""
    rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return round((torch.cuda.max_memory_allocated() if GPU else rss) / 2**30, 2)


class _Clock(TrainerCallback):
    """Leaves out the trainer's set-up, which on a GPU could take as long as one of Mulligan's steps."""

    def on_train_begin(self, *arguments: Any, **options: Any) -> None:
        self._started = time.perf_counter()

    def on_train_end(self, *arguments: Any, **options: Any) -> None:
        if GPU:
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self._started


def _epoch(make: Callable[..., Any], work: Work, settings: Json) -> Json:
    datasets.disable_progress_bars()
    with TemporaryDirectory() as output, redirect_stdout(sys.stderr):
        trainer = make(work, settings, output)
        trainer.remove_callback(PrinterCallback)
        ids = torch.arange(64, device=trainer.model.device)[None]
        with trainer.accelerator.autocast():
            trainer.model(input_ids=ids, labels=ids, fused_lm_head=True).log_probs.sum().backward()
        tokens: list[int] = []
        trainer.model.get_input_embeddings().register_forward_pre_hook(
            lambda _, inputs: tokens.append(inputs[0].numel() * torch.is_grad_enabled())
        )
        trainer.add_callback(clock := _Clock())
        trainer.train()
    speed = {"rows_per_second": round(len(work.rows) / clock.seconds, 4), "seconds": round(clock.seconds, 1)}
    return speed | {"computed_tokens": sum(tokens), "peak_gib": peak_gib()}


class _Gradient(TrainerCallback):
    def on_pre_optimizer_step(self, *arguments: Any, model: Any, **options: Any) -> None:
        self.found = torch.cat([one.grad.flatten() for one in model.parameters() if one.requires_grad]).double()


def agreement(work: Work) -> Json:
    """Takes one step over all the rows, with shared prefixes and on TRL's padded batches, and gives how they differ.

    The differences are relative. `fused_attention_calls` is 0 where FlashAttention cannot run, as on a CPU.
    """
    step = {"batch_size": 2 if work.arm == "dpo" else 1, "gradient_accumulation": len(work.rows), "checkpointing": GPU}
    losses, gradients = [], []
    with redirect_stdout(sys.stderr), patch.object(attention, "varlen_attn", wraps=attention.varlen_attn) as fused:
        for shared in (True, False):
            with TemporaryDirectory() as output:
                settings = step | {"share_prefixes": shared, "options": {"max_grad_norm": 0.0}}
                trainer, gradient = mulligan_trainer(work, settings, output), _Gradient()
                trainer.remove_callback(PrinterCallback)
                trainer.add_callback(gradient)
                losses.append(trainer.train().training_loss)
                gradients.append(gradient.found)
    differences = {
        "loss_difference": abs(losses[0] / losses[1] - 1),
        "gradient_difference": float((gradients[0] - gradients[1]).norm() / gradients[1].norm()),
    }
    rounded = {name: float(f"{value:.2g}") for name, value in differences.items()}
    return rounded | {"dtype": work.dtype, "fused_attention_calls": fused.call_count}


def _epoch_if_it_fits(make: Callable[..., Any], work: Work, settings: Json) -> Json | None:
    try:
        return _epoch(make, work, settings) | {"settings": settings}
    except torch.OutOfMemoryError:
        return None


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function in a new process, so that its peak memory is its own and it leaves nothing on the GPU."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def best_of(make: Callable[..., Any], work: Work, candidates: list[Json]) -> Json:
    """The fastest of a whole epoch under each of the settings. What has fitted is not tried with checkpointing."""
    tried: list[Json] = []
    for settings in candidates:
        if any(found["settings"] == settings | {"checkpointing": False} for found in tried):
            continue
        found = isolated(_epoch_if_it_fits, make, work, settings)
        print(f"{make.__name__}, Qwen3's template {work.qwen3}: {found or f'{settings} does not fit'}", file=sys.stderr)
        tried += [found] if found else []
    if not tried:
        raise MemoryError(f"no setting of {make.__name__} fits this GPU's memory")
    return max(tried, key=lambda found: found["rows_per_second"])


def setting(batch_size: int, *, checkpointing: bool = False, **more: bool) -> Json:
    """Every side takes a step for about eight of its units."""
    sizes = {"batch_size": batch_size, "gradient_accumulation": max(1, 8 // batch_size)}
    return sizes | {"checkpointing": checkpointing} | more


def ratio(ours: Json, stock: Json) -> float:
    return round(ours["rows_per_second"] / stock["rows_per_second"], 2)


def token_ratio(work: Work, ours: Json) -> float:
    chat = work.chat
    stock = sum(sequence_tokens(examples_of(row, chat)) for row in work.rows)
    return round(stock / plan_of(work, ours["settings"]).counts["computed_tokens"], 2)


def hardware(work: Work) -> Json:
    device = torch.cuda.get_device_name() if GPU else f"CPU, {torch.get_num_threads()} threads"
    return {"device": device, "dtype": work.dtype, "rows": len(work.rows)}
