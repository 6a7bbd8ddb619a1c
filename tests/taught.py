"""A run that teaches SmolLM2-135M-Instruct one turn of two calls, for the tests that serve it."""

import json
import sys
from pathlib import Path

import openai
from support import SMOL, played, workflow_setup

from mulligan import Run
from mulligan.core.files import write_records
from mulligan.core.history import context
from mulligan.data_gen.control import episode_rows
from mulligan.data_gen.rows import DpoRow

EPISODE = played(workflow_setup("storage/share_with_user", distractors=0), "reference").record()


def taught_run(folder):
    options = [
        f"model={SMOL}",
        "generate={voice: none, student_samples: 0, episodes: 3, stop_episodes: 0, clean_episodes: 0}",
        "world.composed=0",
    ]
    run = Run("smoke", folder, [*options, "train={sft: {epochs: 24, learning_rate: 0.001, gradient_accumulation: 1}}"])
    for stage in (run.generate, run.score, run.build):
        stage()
    row, idle = episode_rows(EPISODE)[0], [{"role": "assistant", "content": "Done."}]
    write_records(folder / "data/sft.jsonl", [row])
    write_records(folder / "data/dpo.jsonl", [DpoRow(**row.model_dump(), chosen=row.completion, rejected=idle)])
    run.train()
    return run


def assert_the_plain_client_gets_the_calls(url, model):
    with openai.OpenAI(base_url=url, api_key="none") as client:
        reply = client.chat.completions.create(
            model=model, messages=context(EPISODE, 0), tools=EPISODE.tools, temperature=0, max_tokens=120
        )
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in reply.choices[0].message.tool_calls]
    assert calls == [(call.name, call.arguments) for call in EPISODE.rounds[0].turn.calls] and len(calls) == 2
    assert reply.choices[0].finish_reason == "tool_calls"


if __name__ == "__main__":
    taught_run(Path(sys.argv[1]))
