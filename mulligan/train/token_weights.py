"""Weighs the tokens of an SFT target, so that the model learns what to do before it learns how to word it.

A turn is decided by a few of its tokens: the one that opens a call or an answer, and the name of the tool. The wording
of an answer has some thirty tokens, which are far harder to predict. With equal weights the wording takes most of the
gradient, and the model learns little more than that calls are common. It then goes on calling after the work is done.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from mulligan.core.records import Call, Turn
from mulligan.data_gen.mixing import MIXED_IN
from mulligan.data_gen.rows import Example, SftRow, side
from mulligan.models.chat import ChatFormat
from mulligan.train.prefixes import common_length

if TYPE_CHECKING:
    import torch

_DECIDING, _WORDING = 3.0, 0.1
"""The weights of a deciding token, and of an answer's other tokens. Every other token weighs 1."""
_DECIDING_BY_SITUATION = {"check": 9.0, "skip": 6.0, "stop": 9.0}
"""In these situations the wrong turn is to send a call again, which is the right turn in most others. That mistake
repeats a write or never ends, so the deciding tokens weigh more here."""


@cache
def _deciding_places(chat: ChatFormat) -> tuple[int, int]:
    """Returns where in a target the template first tells a call from an answer, and where it has the tool's name."""
    names, prompt = ("look", "pay"), [{"role": "user", "content": "Go."}]
    tools = [{"type": "function", "function": {"name": name, "description": "", "parameters": {}}} for name in names]
    turns = [Turn(text="Done."), *(Turn(calls=(Call(name=name, arguments={}),)) for name in names)]
    answer, call, other_call = (np.array(chat.target_ids(prompt, side(turn, 0)[0], tools)) for turn in turns)
    return common_length(answer, call), common_length(call, other_call)


def with_weights(example: Example, row: SftRow, chat: ChatFormat) -> Example:
    """Returns the row's example with the weights of its target.

    A turn that thinks or speaks before its calls decides at no fixed place, and neither does a turn of the `plan`
    protocol, which offers no tools. Those keep equal weights, as do the rows of `build.mix_file`.
    """
    (turn,), end = row.completion, len(example.input_ids)
    calls = turn.get("tool_calls")
    if row.tools == "[]" or row.trace.get("workflow") == MIXED_IN:
        return example
    if turn.get("reasoning_content") or (calls and turn.get("content")):
        return example
    opening, name = (end - example.labelled + place for place in _deciding_places(chat))
    deciding = _DECIDING_BY_SITUATION.get(row.trace.get("situation", ""), _DECIDING)
    if calls:
        length = len(chat.tokenizer.encode(calls[0]["function"]["name"], add_special_tokens=False))
        rest = range(name, name + length), deciding
    else:
        rest = range(opening + 1, end), _WORDING
    return replace(example, weights=((range(opening, opening + 1), deciding), rest))


def weights_of(examples: Sequence[Example], labels: "torch.Tensor") -> "torch.Tensor":
    """Returns a weight for each of the `labels`, which are those of the examples padded on the right."""
    weights = labels.new_ones(labels.shape).float()
    for row, example in zip(weights, examples, strict=True):
        for places, weight in example.weights:
            row[places.start : places.stop] = weight
    return weights


@contextmanager
def weighing(model: Any, weights: "torch.Tensor") -> Iterator[None]:
    """Multiplies the gradient of each label's log-probability by its weight. The reported loss stays TRL's own."""

    def weigh(module: Any, arguments: Any, output: Any) -> None:
        if (log_probs := output.get("log_probs")) is not None and log_probs.requires_grad:
            log_probs.register_hook(lambda gradient: gradient * weights[:, 1:].to(gradient))

    with model.register_forward_hook(weigh):
        yield
