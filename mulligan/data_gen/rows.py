"""Dataset rows in TRL's conversational forms, and their tokens."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import ConfigDict, Field

from mulligan.agent.episode import context, offered
from mulligan.core.records import Episode, Json, Record, Turn
from mulligan.models.chat import TEMPLATE_OPTIONS, ChatFormat
from mulligan.models.messages import assistant_message, for_template

IGNORED = -100


class Row(Record):
    model_config = ConfigDict(extra="ignore")  # a user may add columns of their own

    prompt: list[Json]
    tools: str = "[]"
    """JSON text: as a column of objects, Arrow would give every tool the other tools' parameters."""
    chat_template_kwargs: Json = TEMPLATE_OPTIONS
    trace: Json = {}

    def prompt_ids(self, chat: ChatFormat) -> list[int]:
        return chat.prompt_ids(self.prompt, json.loads(self.tools))

    def target_ids(self, chat: ChatFormat, side: list[Json]) -> list[int]:
        return chat.target_ids(self.prompt, side[0], json.loads(self.tools))


class SftRow(Row):
    completion: list[Json] = Field(min_length=1, max_length=1)


class DpoRow(Row):
    chosen: list[Json] = Field(min_length=1, max_length=1)
    rejected: list[Json] = Field(min_length=1, max_length=1)


def _without_reasoning(message: Json) -> Json:
    """Rows are rendered with thinking off, which leaves no place for a teacher's reasoning."""
    return {key: value for key, value in for_template(message).items() if key != "reasoning_content"}


def prompt_columns(episode: Episode, round_index: int) -> Json:
    prompt = [_without_reasoning(message) for message in context(episode, round_index)]
    return {"prompt": prompt, "tools": json.dumps(offered(episode), ensure_ascii=False)}


def side(turn: Turn, round_index: int) -> list[Json]:
    return [_without_reasoning(assistant_message(turn, round_index))]


@dataclass(frozen=True)
class Example:
    input_ids: list[int]
    labels: list[int]


def sft_example(row: SftRow, chat: ChatFormat) -> Example:
    prompt, target = row.prompt_ids(chat), row.target_ids(chat, row.completion)
    return Example(prompt + target, [IGNORED] * len(prompt) + target)


def dpo_example(row: DpoRow, chat: ChatFormat) -> dict[str, list[int]]:
    sides = {"chosen_ids": row.target_ids(chat, row.chosen), "rejected_ids": row.target_ids(chat, row.rejected)}
    return {"prompt_ids": row.prompt_ids(chat), **sides}


def sequence_tokens(examples: Iterable[Example]) -> int:
    """The tokens that SFT runs through the model for these examples."""
    return sum(len(example.input_ids) for example in examples)


def pair_tokens(pair: dict[str, list[int]]) -> int:
    """The tokens that DPO runs through the model for a pair: the prompt once for each side."""
    return sum(map(len, pair.values())) + len(pair["prompt_ids"])


def folded(examples: Iterable[Example]) -> list[Example]:
    """Merge each example into one that begins with all its tokens, so that an episode's history is computed once.

    Every label keeps exactly the context it had. Where a template renders past turns differently, nothing merges.
    """
    merged: list[Example] = []
    for example in sorted(examples, key=lambda example: example.input_ids):
        if merged:
            last, length = merged[-1], len(merged[-1].input_ids)
            if example.input_ids[:length] == last.input_ids and set(example.labels[:length]) == {IGNORED}:
                merged[-1] = Example(example.input_ids, last.labels + example.labels[length:])
                continue
        merged.append(example)
    return merged
