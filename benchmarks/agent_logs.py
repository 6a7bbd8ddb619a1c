"""Compares Mulligan with stock TRL at its best on an agent's logs, which all start with one long header.

`ratio` is the smaller of SFT's and DPO's time ratios, and SFT's is against whole episodes, stock's fastest. The
ratios of tokens carry over to any hardware. Every side takes steps of the `qwen3-8b` recipe's size, and Mulligan has
that recipe's batches. `agreement` is how far a step's loss and gradients are from those of TRL's padded batches.

Without --logs, the logs are episodes of a built-in domain. Their system prompt is lengthened until the header has
--header tokens. Without a GPU and --model, the model has random weights and a few narrow layers.
`--tokens` only counts tokens, with that header and with the logs' own. `token_ratio_limit` computes every prefix once.

The logs are imported without redaction, and their rows include planted mistakes. Without a GPU, the time is that of one
step, in which stock TRL takes one episode or pair at a time without checkpointing. On a CPU, stock TRL also computes
logits at every position, so the ratios of time do not carry over to a GPU. Gradients are compared on a few rows in
float32.

Usage: python benchmarks/agent_logs.py [--logs FILE] [--header N] [--episodes N] [--model NAME] [--dtype DTYPE]
       [--tokens] [--json]
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from peft import get_peft_model
from training import (
    GPU,
    Json,
    Row,
    Work,
    agreement,
    best_of,
    episode_counts,
    hardware,
    isolated,
    mulligan_trainer,
    plan_of,
    ratio,
    report,
    setting,
    stock_episode_trainer,
    stock_trainer,
)
from transformers import AutoModelForCausalLM, LlamaConfig
from trl.trainer.async_grpo_trainer import TreeRow

from mulligan import Run, import_episodes
from mulligan.core.files import read_records, write_json, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import TINY_MODEL, Recipe
from mulligan.core.records import Episode
from mulligan.data_gen.rows import examples_of, folded_rows, sequence_tokens
from mulligan.models.loading import load_tokenizer, load_weights, pick_dtype
from mulligan.train.data import Unit, row_file
from mulligan.train.options import lora_config
from mulligan.train.prefixes import header_of, tree_tokens

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NARROW = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 2}
NARROW |= {"num_key_value_heads": 1, "head_dim": 64, "vocab_size": 4096, "max_position_embeddings": 32768}
"""The vocabulary is small because on a CPU stock TRL computes logits at every position, which it does not on a GPU."""
BATCH, STEP = {"sft": 2, "dpo": 8}, {"sft": 16, "dpo": 32}
HEADER, DOMAIN = 4000, "ticketing"
RULE = "Rule {0}: an order of kind {0} may be changed only after the customer has confirmed all of its details.\n"


def world_logs(scratch: Path, episodes: int) -> Path:
    """Episodes as the logs of one agent, which has one system prompt and the tools of all its tasks."""
    world = {"domains": [DOMAIN], "vary_names": False}
    write_json(scratch / "world.yaml", {"model": TINY_MODEL, "world": world, "generate": episode_counts(episodes)})
    Run(scratch / "world.yaml", scratch / "world").generate()
    played = list(read_records(RunFolder(scratch / "world").episodes, Episode))
    tools = list({tool["function"]["name"]: tool for one in played for tool in one.tools}.values())
    logs = [{"messages": [played[0].messages[0], *one.messages[1:]], "tools": tools} for one in played]
    write_records(scratch / "logs.jsonl", logs)
    return scratch / "logs.jsonl"


def tokenizer_for(logs: list[Path], like: str) -> Any:
    """Trained on the logs, so that a small vocabulary gives about as many tokens as a real one."""
    texts = [path.read_text(encoding="utf-8").replace("\\n", "\n").replace("\\", "") for path in logs]
    return load_tokenizer(like).train_new_from_iterator([*texts, RULE * 100], NARROW["vocab_size"], show_progress=False)


def narrow_model(scratch: Path, logs: Path) -> str:
    tokenizer = tokenizer_for([logs], SMOL)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(scratch / "model")
    AutoModelForCausalLM.from_config(LlamaConfig(**NARROW)).save_pretrained(scratch / "model")
    return str(scratch / "model")


def built_rows(scratch: Path, logs: Path, model: str) -> dict[str, list[Row]]:
    """By the `logs` recipe, with the logged agent's own turns as targets. Redaction would download a model."""
    import_episodes([logs], scratch / "run", redact=False)
    only_logs = "generate={episodes: 0, stop_episodes: 0, clean_episodes: 0, voice: none, student_samples: 0}"
    run = Run("logs", scratch / "run", [f"model={json.dumps(model)}", only_logs])
    for step in (run.generate, run.score, run.build):
        step()
    return {arm: list(read_records(*row_file(RunFolder(run.path), arm))) for arm in STEP}


def by_log(work: Work) -> list[list[Row]]:
    logs: dict[str, list[Row]] = {}
    for row in work.rows:
        logs.setdefault(row.trace["log"], []).append(row)
    return list(logs.values())


def with_header(work: Work, tokens: int) -> Work:
    def lengthened(row: Row, rules: int) -> Row:
        system, *rest = row.prompt
        more = "".join(map(RULE.format, range(rules)))
        return row.but(prompt=[system | {"content": f"{more}{system['content']}"}, *rest])

    chat, ends, rules = work.chat, [rows[0] for rows in by_log(work)[:2]], 0
    while header_of(example for row in ends for example in examples_of(lengthened(row, rules), chat)) < tokens:
        rules += 2
    return replace(work, rows=[lengthened(row, rules) for row in work.rows])


def settings(arm: str, size: int, *, checkpointing: bool = GPU) -> Json:
    return {"batch_size": size, "gradient_accumulation": STEP[arm] // size, "checkpointing": checkpointing}


def one_step(whole: Work) -> Work:
    """The rows of the first logs that fit into one of Mulligan's steps."""
    work, ours = replace(whole, rows=[]), settings(whole.arm, BATCH[whole.arm])
    for rows in by_log(whole):
        if work.rows and plan_of(replace(work, rows=work.rows + rows), ours).steps > 1:
            break
        work = replace(work, rows=work.rows + rows)
    return work


def few_rows(whole: Work) -> Work:
    """Enough rows for two batches that share a header, and for branches within them."""
    return replace(whole, rows=[row for rows in by_log(whole)[:2] for row in (rows[0], rows[-1])])


def timed(work: Work, stock_sizes: tuple[int, ...] = (1,)) -> Json:
    """Sequences this long keep a device busy one at a time, so a larger batch gains stock TRL little but padding."""
    arm = work.arm
    tried = [settings(arm, size, checkpointing=on) for size in stock_sizes for on in (False, True)]
    stock = best_of(stock_episode_trainer if arm == "sft" else stock_trainer, work, tried)
    ours = best_of(mulligan_trainer, work, [settings(arm, BATCH[arm])])
    tokens = round(stock["computed_tokens"] / ours["computed_tokens"], 2)
    return {"ratio": ratio(ours, stock), "token_ratio_timed": tokens, "stock": stock, "mulligan": ours} | hardware(work)


def in_trls_trees(units: list[Unit], size: int) -> int:
    """The tokens of these batches as TRL's `AsyncGRPOTrainer` would pack them. No other trainer of TRL's can."""
    tokens = 0
    for start in range(0, len(units), size):
        tree = TreeRow()
        for example in chain(*units[start : start + size]):
            tree.add({"input_ids": np.asarray(example.input_ids), "group_id": 0, "completion_mask": np.zeros(0)})
        tokens += len(tree.tokens)
    return tokens


def token_ratios(work: Work) -> Json:
    """Against whole episodes in SFT. DPO's reference pass is counted on neither side."""
    arm, chat = work.arm, work.chat
    if arm == "sft":
        stock = sequence_tokens(folded_rows(work.rows, chat))
    else:
        stock = sum(sequence_tokens(examples_of(row, chat)) for row in work.rows)
    plan = plan_of(work, settings(arm, BATCH[arm]))
    tokens = {
        "token_ratio": plan.counts["computed_tokens"],
        "token_ratio_in_batches_of_2": plan_of(work, settings(arm, 2)).counts["computed_tokens"],
        "token_ratio_at_steps_of_8": plan_of(work, setting(2)).counts["computed_tokens"],
        "token_ratio_in_trls_trees": in_trls_trees(plan.units, BATCH[arm]),
        "token_ratio_limit": tree_tokens(chain(*plan.units)),
    }
    ratios = {name: round(stock / count, 2) for name, count in tokens.items()}
    return ratios | {"header": header_of(chain(*plan.units))}


def compare(whole: Work) -> Json:
    """Tokens are counted over all rows. Without a GPU, the time is that of one step."""
    times = timed(whole, (1, 2, 4)) if GPU else timed(one_step(whole))
    agreed = isolated(agreement, replace(few_rows(whole), dtype=whole.dtype if GPU else "float32"))
    return times | token_ratios(whole) | {"agreement": agreed, "all_rows": len(whole.rows), "logs": len(by_log(whole))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--header", type=int, default=HEADER)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--model", default="Qwen/Qwen2.5-0.5B-Instruct" if GPU else None)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--tokens", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as name, redirect_stdout(sys.stderr):  # DeepSpeed prints as it is imported
        scratch, dtype = Path(name), pick_dtype(options.dtype)
        logs = options.logs or world_logs(scratch, options.episodes)
        model = options.model or narrow_model(scratch, logs)
        get_peft_model(load_weights(model, dtype), lora_config(Recipe(model=model))).save_pretrained(scratch / "start")
        found: Json = {}
        for arm, rows in built_rows(scratch, logs, model).items():
            whole = with_header(logged := Work(arm, model, dtype, False, rows, scratch / "start"), options.header)
            found[arm] = (
                token_ratios(whole) | {"own_header": token_ratios(logged)} if options.tokens else compare(whole)
            )
    least = min(one["token_ratio" if options.tokens else "ratio"] for one in found.values())
    report({"ratio": least} | found, options.json)


if __name__ == "__main__":
    main()
