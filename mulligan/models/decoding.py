"""Decoding in a batch that a prompt joins as soon as a row is free, starting from what is known of its tokens."""

import inspect
import random
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from mulligan.models.attention_cache import RollingCache, States

_Tokens = np.ndarray[Any, Any]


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
    """Continuous batching for a transformers model: `add` drafts at any time, and `step` until they come back."""

    def __init__(self, model: Any, end_ids: frozenset[int], batch_size: int) -> None:
        self._end_ids, self._batch_size = end_ids, batch_size
        kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
        reusable = kinds <= {"full_attention", "sliding_attention"}  # a recurrent state cannot be cut back
        self._batch = _OpenBatch(_Forward(model), batch_size) if reusable else _ClosedBatch(_Forward(model))
        self._waiting: deque[Draft] = deque()

    def add(self, draft: Draft) -> None:
        self._waiting.append(draft)

    @torch.inference_mode()
    def step(self) -> list[Draft]:
        """Give each running draft one more token, and start those for which there is room. Returns the finished."""
        batch = self._batch
        room = self._batch_size - len(batch.drafts) if batch.open else 0
        logits = batch.advance([self._waiting.popleft() for _ in range(min(room, len(self._waiting)))])
        for draft, token in zip(batch.drafts, _choose(logits, batch.drafts), strict=True):
            draft.reply.append(token)
        ended = [d for d in batch.drafts if d.reply[-1] in self._end_ids or len(d.reply) == d.max_tokens]
        if ended:
            batch.drop(ended)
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


class _Forward:
    """A model's forward pass with a cache, whatever the model calls that argument."""

    def __init__(self, model: Any) -> None:
        self._model = model
        plain = model.get_base_model() if hasattr(model, "get_base_model") else model
        # transformers renamed this argument within the range of versions that vLLM and TRL both allow.
        self._cache_name = "cache" if "cache" in inspect.signature(plain.forward).parameters else "past_key_values"

    def __call__(self, tokens: list[list[int]], cache: Any, mask: torch.Tensor | None) -> tuple[torch.Tensor, Any]:
        """The logits of each row's next token, and the cache."""
        inputs = {"input_ids": torch.tensor(tokens, device=self._model.device), self._cache_name: cache}
        if mask is not None:
            mask = mask.to(self._model.device)
            inputs |= {"attention_mask": mask, "position_ids": (mask.cumsum(-1) - 1).clamp(min=0)[:, -len(tokens[0]) :]}
        output = self._model(**inputs, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1], output[self._cache_name]


class _OpenBatch:
    """A batch that drafts may join at any step.

    Reuses the states of an episode's earlier rounds, and those of running drafts that share a prompt's start.
    """

    open = True

    def __init__(self, forward: _Forward, size: int) -> None:
        self._forward, self._cache = forward, RollingCache(size)
        self._finished: deque[tuple[_Tokens, States]] = deque(maxlen=size)
        self._prompts: dict[Draft, _Tokens] = {}
        self.drafts: list[Draft] = []

    def advance(self, joining: list[Draft]) -> torch.Tensor:
        tokens = [draft.reply[-1:] for draft in self.drafts]
        running = [self._forward(tokens, *self._cache.extended())[0]] if tokens else []
        return torch.cat([*running, *map(self._prefill, joining)])

    def _prefill(self, draft: Draft) -> torch.Tensor:
        """Computes a prompt and adds it to the batch. Each goes alone, so that no time goes into padding."""
        prompt = np.array(draft.prompt)
        known = [*(self._prompts[other] for other in self.drafts), *(tokens for tokens, _ in self._finished)]
        draft.reused, best = max(((_shared(prompt[:-1], tokens), n) for n, tokens in enumerate(known)), default=(0, 0))
        cache = DynamicCache()
        if draft.reused:
            states = self._cache.row(best) if best < len(self.drafts) else self._finished[best - len(self.drafts)][1]
            for index, (keys, values) in enumerate(states):
                cache.update(keys[:, :, : draft.reused], values[:, :, : draft.reused], index)
        logits, cache = self._forward([draft.prompt[draft.reused :]], cache, None)
        self._cache.add([(layer.keys, layer.values) for layer in cache.layers])
        self._prompts[draft] = prompt
        self.drafts.append(draft)
        return logits

    def drop(self, ended: list[Draft]) -> None:
        for draft in ended:
            row, tokens = self.drafts.index(draft), np.array(draft.prompt + draft.reply[:-1])
            # An episode keeps only its latest round, so that a quick one cannot push the others out.
            earlier = [n for n, (old, _) in enumerate(self._finished) if _shared(tokens, old) == len(old)]
            for index in reversed(earlier):
                del self._finished[index]
            self._finished.append((tokens, [(keys.clone(), values.clone()) for keys, values in self._cache.row(row)]))
            self._cache.remove(row)
            self.drafts[row] = self.drafts[-1]
            del self.drafts[-1], self._prompts[draft]


class _ClosedBatch:
    """A batch for models with recurrent layers: nothing is reused, and nothing joins until all have finished."""

    def __init__(self, forward: _Forward) -> None:
        self._forward = forward
        self.drafts: list[Draft] = []

    @property
    def open(self) -> bool:
        return not self.drafts

    def advance(self, joining: list[Draft]) -> torch.Tensor:
        if joining:
            width = max(len(draft.prompt) for draft in joining)
            tokens = [[0] * (width - len(draft.prompt)) + draft.prompt for draft in joining]
            self._mask = torch.tensor([[0] * (width - len(d.prompt)) + [1] * len(d.prompt) for d in joining])
            self._cache: Any = None
            self.drafts = joining
        else:
            tokens = [draft.reply[-1:] for draft in self.drafts]
            self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        logits, self._cache = self._forward(tokens, self._cache, self._mask)
        return logits

    def drop(self, ended: list[Draft]) -> None:
        kept = [row for row, draft in enumerate(self.drafts) if draft not in ended]
        if kept:
            self._cache.reorder_cache(torch.tensor(kept))
        self._mask, self.drafts = self._mask[kept], [self.drafts[row] for row in kept]


def _shared(one: _Tokens, other: _Tokens) -> int:
    """The length of the two sequences' common prefix."""
    length = min(len(one), len(other))
    differing = np.flatnonzero(one[:length] != other[:length])
    return int(differing[0]) if len(differing) else length
