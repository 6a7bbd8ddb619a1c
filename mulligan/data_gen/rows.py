"""This module defines the dataset rows, in TRL's conversational formats, and turns them into tokens."""

import json
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from pydantic import ConfigDict, Field

from mulligan.core.history import CHARACTERS_A_TOKEN, characters_in, context, offered
from mulligan.core.records import Episode, Json, Record, Turn
from mulligan.models.chat import template_options
from mulligan.models.messages import assistant_message, for_template
from mulligan.models.row_format import RowFormat

IGNORED = -100
OVERLONG = "longer than build.max_length"
CONTROL_TOKEN = "its text holds a control token of the chat template"
GARBLED = "the chat template cannot write one of its arguments"


class Row(Record):
    """A row holds a decision's prompt and tools, and a trace of where it came from."""

    model_config = ConfigDict(extra="ignore")  # a user may add columns of their own

    prompt: list[Json]
    tools: str = "[]"
    """The tools are JSON text. In a column of objects, Arrow would give every tool the other tools' parameters."""
    chat_template_kwargs: Json = template_options(thinking=False)
    trace: Json = {}

    @property
    def sides(self) -> dict[str, list[Json]]:
        """The turns that follow the prompt, by their column: `completion`, or `chosen` and `rejected`."""
        return {name: getattr(self, name) for name in type(self).model_fields if name not in Row.model_fields}

    def prompt_ids(self, chat: RowFormat) -> list[int]:
        return chat.prompt_ids(self.prompt, json.loads(self.tools))

    def target_ids(self, chat: RowFormat, side: list[Json]) -> list[int]:
        return chat.target_ids(self.prompt, side[0], json.loads(self.tools))


class SftRow(Row):
    """An SFT row holds a decision and the turn to learn there."""

    completion: list[Json] = Field(min_length=1, max_length=1)


class DpoRow(Row):
    """A DPO row holds a decision, a better turn and a worse turn."""

    chosen: list[Json] = Field(min_length=1, max_length=1)
    rejected: list[Json] = Field(min_length=1, max_length=1)


def _message(message: Json, thinking: bool) -> Json:
    """Returns a message as a row stores it. With thinking off, its reasoning is dropped."""
    return {key: value for key, value in for_template(message).items() if thinking or key != "reasoning_content"}


def prompt_columns(episode: Episode, round_index: int, thinking: bool = False) -> Json:
    return {
        "prompt": [_message(message, thinking) for message in context(episode, round_index)],
        "tools": json.dumps(offered(episode), ensure_ascii=False),
        "chat_template_kwargs": template_options(thinking),
    }


def side(turn: Turn, round_index: int, thinking: bool = False) -> list[Json]:
    return [_message(assistant_message(turn, round_index), thinking)]


Tokens: TypeAlias = "array[int] | memoryview"
"""Tokens are kept as 32-bit integers, in memory or mapped from a file. Lists would take ten times the room."""


def _joined(*parts: Tokens) -> "array[int]":
    return array("i", b"".join(parts))


@dataclass(frozen=True)
class Example:
    """An example is one sequence to train on. A label is the token at its place, or `IGNORED` if not trained."""

    input_ids: Tokens
    labels: Tokens
    weights: tuple[tuple[range, float], ...] = ()
    """The places of the labels that do not weigh 1 in SFT, each with its weight."""

    @cached_property
    def labelled(self) -> int:
        return len(self.labels) - _joined(self.labels).count(IGNORED)


def examples_of(row: Row, chat: RowFormat) -> list[Example]:
    """Returns an example for each of the row's sides. Its target follows exactly the prompt's tokens at inference."""
    prompt = row.prompt_ids(chat)
    targets = [row.target_ids(chat, one) for one in row.sides.values()]
    return [Example(array("i", prompt + ids), array("i", [IGNORED] * len(prompt) + ids)) for ids in targets]


def sequence_tokens(examples: Iterable[Example]) -> int:
    """Returns the number of tokens that a trainer without shared prefixes computes for these examples."""
    return sum(len(example.input_ids) for example in examples)


def why_unfit(row: Row, chat: RowFormat, max_length: int) -> str | None:
    """Returns why a row that was made from a user's own text cannot be trained on, or None if it can."""
    if characters_in(row.prompt) > max_length * CHARACTERS_A_TOKEN:
        return OVERLONG
    if chat.has_control_token([*row.prompt, *(side[0] for side in row.sides.values())]):
        return CONTROL_TOKEN
    examples, tools = examples_of(row, chat), json.loads(row.tools)
    targets = (list(example.input_ids[-example.labelled :]) for example in examples)
    if any(chat.garbles(one[0], target, tools) for one, target in zip(row.sides.values(), targets, strict=True)):
        return GARBLED
    return OVERLONG if sequence_tokens(examples) > max_length else None


def folded(examples: Iterable[Example]) -> list[Example]:
    """Merges each example into one that begins with all its tokens, so that an episode's history is computed once.

    Every label keeps exactly the context it had. Where a template renders past turns differently, nothing merges.
    """
    merged: list[Example] = []
    for example in sorted(examples, key=lambda example: _joined(example.input_ids)):
        if merged:
            last, length = merged[-1], len(merged[-1].input_ids)
            begins = example.input_ids[:length] == last.input_ids
            if begins and _joined(example.labels[:length]).count(IGNORED) == length:
                labels = _joined(last.labels, example.labels[length:])
                merged[-1] = Example(example.input_ids, labels, last.weights + example.weights)
                continue
        merged.append(example)
    return merged


def folded_rows(rows: Iterable[SftRow], chat: RowFormat) -> list[Example]:
    return folded(example for row in rows for example in examples_of(row, chat))
