"""Training on an agent's logs, which all start with one long header, against stock TRL at its best.

`ratio` is the smaller of SFT's and DPO's time ratios, and SFT's is against whole episodes, stock's fastest. The
ratios of tokens carry over to any hardware. Every side takes steps of the `qwen3-8b` recipe's size.

Without --logs, the logs are episodes of the built-in domains. Their system prompt is lengthened until the header has
--header tokens. Without a GPU and --model, the model has random weights and a few narrow layers.
Usage: python benchmarks/agent_logs.py [--logs FILE] [--header N] [--episodes N] [--model NAME] [--dtype DTYPE] [--json]
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from peft import get_peft_model
from training import (
    GPU,
    Json,
    Row,
    Work,
    best_of,
    episode_counts,
    hardware,
    mulligan_trainer,
    plan_of,
    ratio,
    report,
    stock_episode_trainer,
    stock_trainer,
)
from transformers import AutoModelForCausalLM, LlamaConfig

from mulligan import Run, import_episodes
from mulligan.core.files import read_records, write_json, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode
from mulligan.data_gen.rows import examples_of, folded_rows, sequence_tokens
from mulligan.models.loading import load_tokenizer, load_weights, pick_dtype
from mulligan.train.data import row_file
from mulligan.train.options import lora_config
from mulligan.train.prefixes import header_of

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NARROW = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 2}
NARROW |= {"num_key_value_heads": 1, "head_dim": 64, "vocab_size": 4096, "max_position_embeddings": 32768}
"""The vocabulary is small because on a CPU stock TRL computes logits at every position, which it does not on a GPU."""
STEP, TIMED = {"sft": 16, "dpo": 32}, 16
RULE = "Rule {0}: an order of kind {0} may be changed only after the customer has confirmed all of its details.\n"


def world_logs(scratch: Path, episodes: int) -> Path:
    """One agent has the tools of all its tasks."""
    world = {"domains": ["retail"]}
    write_json(scratch / "world.yaml", {"model": SMOL, "world": world, "generate": episode_counts(episodes)})
    Run(scratch / "world.yaml", scratch / "world").generate()
    played = list(read_records(RunFolder(scratch / "world").episodes, Episode))
    tools = list({tool["function"]["name"]: tool for one in played for tool in one.tools}.values())
    write_records(scratch / "logs.jsonl", [{"messages": one.messages, "tools": tools} for one in played])
    return scratch / "logs.jsonl"


def narrow_model(scratch: Path, logs: Path) -> str:
    """Its tokenizer is trained on the logs, so that a small vocabulary gives about as many tokens as a real one."""
    texts = [logs.read_text(encoding="utf-8").replace("\\n", "\n").replace("\\", ""), RULE * 100]
    tokenizer = load_tokenizer(SMOL).train_new_from_iterator(texts, NARROW["vocab_size"], show_progress=False)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(scratch / "model")
    AutoModelForCausalLM.from_config(LlamaConfig(**NARROW)).save_pretrained(scratch / "model")
    return str(scratch / "model")


def built_rows(scratch: Path, logs: Path, model: str) -> dict[str, list[Row]]:
    """By the `logs` recipe, with the logged agent's own turns as targets."""
    import_episodes([logs], scratch / "run")
    only_logs = "generate={episodes: 0, stop_episodes: 0, clean_episodes: 0, voice: none, student_samples: 0}"
    run = Run("logs", scratch / "run", [f"model={json.dumps(model)}", only_logs])
    for step in (run.generate, run.score, run.build):
        step()
    return {arm: list(read_records(*row_file(RunFolder(run.path), arm))) for arm in STEP}


def with_header(work: Work, tokens: int) -> Work:
    def lengthened(row: Row, rules: int) -> Row:
        system, *rest = row.prompt
        more = "".join(map(RULE.format, range(rules)))
        return row.but(prompt=[system | {"content": f"{more}{system['content']}"}, *rest])

    chat, ends, rules = work.chat, [work.rows[0], work.rows[-1]], 0
    while header_of(example for row in ends for example in examples_of(lengthened(row, rules), chat)) < tokens:
        rules += 2
    return replace(work, rows=[lengthened(row, rules) for row in work.rows])


def settings(arm: str, *sizes: int) -> list[Json]:
    return [{"batch_size": size, "gradient_accumulation": STEP[arm] // size, "checkpointing": GPU} for size in sizes]


def token_ratio(work: Work, ours: Json) -> float:
    """Against whole episodes in SFT. DPO's reference pass is counted on neither side."""
    chat = work.chat
    if work.arm == "sft":
        stock = sequence_tokens(folded_rows(work.rows, chat))
    else:
        stock = sum(sequence_tokens(examples_of(row, chat)) for row in work.rows)
    return round(stock / plan_of(work, ours).counts["computed_tokens"], 2)


def compare(whole: Work) -> Json:
    """Tokens are counted over all rows. Without a GPU, the time is that of some logs, or of as many pairs."""
    arm, work = whole.arm, whole
    if not GPU:
        timed = list(dict.fromkeys(row.trace["log"] for row in whole.rows))[:TIMED]
        rows = [row for log in timed for row in whole.rows if row.trace["log"] == log]
        work = replace(whole, rows=rows if arm == "sft" else rows[:TIMED])
    sizes = (1, 2, 4) if GPU else (1,)  # a CPU gains nothing from a batch of sequences this long, and pays for padding
    stock = best_of(stock_episode_trainer if arm == "sft" else stock_trainer, work, settings(arm, *sizes))
    ours = best_of(mulligan_trainer, work, settings(arm, *(2 * size for size in sizes)))
    ratios = {"ratio": ratio(ours, stock)}
    ratios["token_ratio"] = token_ratio(whole, ours["settings"])
    ratios["token_ratio_timed"] = token_ratio(work, ours["settings"])
    ratios["token_ratio_at_steps_of_8"] = token_ratio(whole, {**settings(arm, 2)[0], "gradient_accumulation": 4})
    return ratios | {"stock": stock, "mulligan": ours, "all_rows": len(whole.rows)} | hardware(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--header", type=int, default=4000)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--model", default="Qwen/Qwen2.5-0.5B-Instruct" if GPU else None)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as name, redirect_stdout(sys.stderr):  # DeepSpeed prints as it is imported
        scratch, dtype = Path(name), pick_dtype(options.dtype)
        logs = options.logs or world_logs(scratch, options.episodes)
        model = options.model or narrow_model(scratch, logs)
        get_peft_model(load_weights(model, dtype), lora_config(Recipe(model=model))).save_pretrained(scratch / "start")
        found = {
            arm: compare(with_header(Work(arm, model, dtype, False, rows, scratch / "start"), options.header))
            for arm, rows in built_rows(scratch, logs, model).items()
        }
    report({"ratio": min(one["ratio"] for one in found.values())} | found, options.json)


if __name__ == "__main__":
    main()
