"""Decoding in a batch that a prompt joins as soon as a row is free, starting from what is known of its tokens."""

import inspect
import random
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from mulligan.models.attention_cache import AttentionCache, logits_after, uses_the_pool
from mulligan.models.attention_calls import Addition, Places
from mulligan.models.guessing import Guesser, as_text

_PROMPT_TOKENS_A_STEP = {"cpu": 384}
"""On a CPU, the activations of more tokens than this no longer fit in its cache."""
_PROMPT_TOKENS_ELSEWHERE = 4096


@dataclass(eq=False)
class Draft:
    """A reply being written. Finished, it ends in an end token unless it ran into its limit."""

    prompt: list[int]
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    reply: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    """Of the reply's tokens, where an engine other than the trainer's own model sampled them."""
    reused: int = 0
    """How many of the prompt's tokens did not have to be computed."""

    def __post_init__(self) -> None:
        self.rng = random.Random(self.seed)


class Decoder:
    """Continuous batching for a transformers model: `add` drafts at any time, and `step` until they come back.

    It reuses earlier prompts only inside `ready_to_decode`, and only for a model without recurrent layers.
    """

    def __init__(self, model: Any, end_ids: frozenset[int], batch_size: int) -> None:
        self._end_ids = end_ids
        self._batch = (_OpenBatch if uses_the_pool(model) else _ClosedBatch)(model, batch_size)
        self._waiting: deque[Draft] = deque()

    def add(self, draft: Draft) -> None:
        self._waiting.append(draft)

    @torch.inference_mode()
    def step(self) -> list[Draft]:
        """Runs one forward pass, and returns the drafts that it has finished.

        A draft keeps each guessed token that it would have chosen anyway, so guesses change no reply.
        """
        logits, guesses = self._batch.advance(self._waiting)
        rows, ended = {draft: row for draft, (row, _) in guesses.items()}, []
        while rows:
            for draft, token in zip(list(rows), _choose(logits[list(rows.values())], list(rows)), strict=True):
                draft.reply.append(token)
                row, (first, guess) = rows.pop(draft), guesses[draft]
                if token in self._end_ids or len(draft.reply) == draft.max_tokens:
                    ended.append(draft)
                elif guess[row - first :][:1] == [token]:
                    rows[draft] = row + 1
        self._batch.settle(ended)
        return ended


def _choose(logits: torch.Tensor, drafts: list[Draft]) -> list[int]:
    """Each draft's next token. Each draws from its own generator, so its sample does not depend on its neighbours."""
    tokens = logits.argmax(-1)
    if rows := [row for row, draft in enumerate(drafts) if draft.temperature]:
        draws = [[drafts[row].temperature, drafts[row].rng.random()] for row in rows]
        temperatures, points = torch.tensor(draws, device=logits.device).split(1, dim=1)
        odds = (logits[rows].float() / temperatures).softmax(-1).cumsum(-1)
        tokens[rows] = torch.searchsorted(odds, points * odds[:, -1:])[:, 0]
    return list(tokens.tolist())


_Guesses = dict[Draft, tuple[int, list[int]]]
"""For each draft that can go on: the row of logits for its next token, and the guessed tokens whose rows follow."""


@dataclass(eq=False)
class _Sequence:
    """A prompt and its reply so far, with their places in the attention cache. The first `computed` hold states."""

    text: str
    path: Places
    computed: int


class _OpenBatch:
    """A batch that drafts may join at any step.

    The states of finished drafts are kept a while, for their episode's next round and for prompts that start alike.
    """

    def __init__(self, model: Any, size: int) -> None:
        self._model, self._size, self._cache, self._guesser = model, size, AttentionCache(), Guesser()
        self._running: dict[Draft, _Sequence] = {}
        self._finished: deque[_Sequence] = deque(maxlen=2 * size)

    def advance(self, waiting: deque[Draft]) -> tuple[torch.Tensor, _Guesses]:
        """Prompts are read in the order of their arrival, so one may share the places of another that is unread."""
        while waiting and len(self._running) < self._size:
            self._admit(waiting.popleft())
        room = _PROMPT_TOKENS_A_STEP.get(self._model.device.type, _PROMPT_TOKENS_ELSEWHERE)
        additions, kept, guesses, length = list[Addition](), list[int](), _Guesses(), 0
        for draft, own in self._running.items():
            tokens = draft.reply[-1:] or draft.prompt[own.computed : own.computed + room]
            if not tokens:
                break
            room -= 0 if draft.reply else len(tokens)
            own.computed += len(tokens)
            if own.computed == len(own.text):
                guess = self._guesser.guess(own.text, draft.max_tokens - len(draft.reply) - 1)
                guesses[draft] = len(kept), guess
                kept += range(length + len(tokens) - 1, length + len(tokens) + len(guess))
                tokens, end = tokens + guess, own.computed + len(guess)
                self._lengthen(own, end)
            else:
                end = own.computed
            additions.append(Addition(tokens, own.path[:end]))
            length += len(tokens)
        return logits_after(self._model, self._cache, additions, kept), guesses

    def _lengthen(self, sequence: _Sequence, length: int) -> None:
        in_use = (one.path for one in (*self._running.values(), *self._finished))
        sequence.path = np.concatenate([sequence.path, self._cache.take(max(0, length - len(sequence.path)), in_use)])

    def _admit(self, draft: Draft) -> None:
        text = as_text(draft.prompt)
        own = _Sequence(text, np.arange(0), 0)
        for other in (*self._running.values(), *self._finished):
            if (shared := _shared(text[:-1], other.text)) > own.computed:
                own.path, own.computed = other.path[:shared], shared
        draft.reused, self._running[draft] = own.computed, own
        self._lengthen(own, len(text))

    def settle(self, ended: list[Draft]) -> None:
        for draft, own in self._running.items():
            if draft.reply:
                own.text += as_text(draft.reply[len(own.text) - len(draft.prompt) :])
                own.computed = len(own.text) - 1
                self._lengthen(own, len(own.text))
        for draft in ended:
            self._guesser.remember(draft.prompt, draft.reply)
            own = self._running.pop(draft)
            own.text = own.text[:-1]
            # An episode keeps only its latest round, so that a quick one cannot push the others out.
            for earlier in [one for one in self._finished if own.text.startswith(one.text)]:
                self._finished.remove(earlier)
            self._finished.append(own)


class _ClosedBatch:
    """A padded batch with the model's own cache: nothing is reused, and nothing joins until all have finished."""

    def __init__(self, model: Any, size: int) -> None:
        self._model, self._size, self._drafts = model, size, list[Draft]()
        plain = model.get_base_model() if hasattr(model, "get_base_model") else model
        # transformers renamed this argument within the range of versions that vLLM and TRL both allow.
        self._cache_name = "cache" if "cache" in inspect.signature(plain.forward).parameters else "past_key_values"

    def advance(self, waiting: deque[Draft]) -> tuple[torch.Tensor, _Guesses]:
        if self._drafts:
            tokens = [draft.reply[-1:] for draft in self._drafts]
            self._mask: torch.Tensor = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        else:
            drafts = self._drafts = [waiting.popleft() for _ in range(min(self._size, len(waiting)))]
            width = max(len(draft.prompt) for draft in drafts)
            tokens = [[0] * (width - len(draft.prompt)) + draft.prompt for draft in drafts]
            self._mask = torch.tensor([[0] * (width - len(d.prompt)) + [1] * len(d.prompt) for d in drafts])
            self._cache: Any = None
        mask = self._mask.to(self._model.device)
        output = self._model(
            input_ids=torch.tensor(tokens, device=mask.device),
            attention_mask=mask,
            position_ids=(mask.cumsum(-1) - 1).clamp(min=0)[:, -len(tokens[0]) :],
            use_cache=True,
            logits_to_keep=1,
            **{self._cache_name: self._cache},
        )
        self._cache = output[self._cache_name]
        return output.logits[:, -1], {draft: (row, []) for row, draft in enumerate(self._drafts)}

    def settle(self, ended: list[Draft]) -> None:
        kept = [row for row, draft in enumerate(self._drafts) if draft not in ended]
        if ended and kept:
            self._cache.reorder_cache(torch.tensor(kept))
        self._mask, self._drafts = self._mask[kept], [self._drafts[row] for row in kept]


def _shared(one: str, other: str) -> int:
    """The length of the two sequences' common prefix."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda at: not one.startswith(other[: at + 1]))
