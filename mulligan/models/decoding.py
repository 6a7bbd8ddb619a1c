"""Batched decoding that keeps a conversation's attention cache from one round to the next."""

import inspect
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import Cache, DynamicLayer

_Layers = list[tuple[torch.Tensor, torch.Tensor]]


@dataclass(frozen=True)
class Job:
    prompt: tuple[int, ...]
    max_tokens: int
    temperature: float
    seed: int


class _RoomyLayer(DynamicLayer):  # type: ignore[misc]
    """Has room for the whole reply. The stock layer copies all it holds for every token, which is most of a step."""

    def __init__(self, rows: _Layers, room: int) -> None:
        super().__init__()
        self.length = max(keys.shape[2] for keys, _ in rows)
        self.store = []
        for side in zip(*rows, strict=True):
            store = side[0].new_zeros(len(rows), side[0].shape[1], self.length + room, side[0].shape[3])
            for row, states in enumerate(side):
                store[row, :, self.length - states.shape[2] : self.length] = states[0]
            self.store.append(store)
        self.dtype, self.device, self.is_initialized = store.dtype, store.device, True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        for store, states in zip(self.store, (keys, values), strict=True):
            store[:, :, self.length] = states[:, :, 0]
        self.length += 1
        return tuple(store[:, :, : self.length] for store in self.store)

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, rows: torch.Tensor) -> None:
        self.store = [store[rows.to(store.device)] for store in self.store]


class Decoder:
    def __init__(self, model: Any, end_ids: frozenset[int], remembered: int) -> None:
        self._model, self._end_ids = model, end_ids
        kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
        self._reusable = kinds <= {"full_attention", "sliding_attention"}  # a recurrent state cannot be cut back
        plain = model.get_base_model() if hasattr(model, "peft_config") else model
        # transformers renamed this argument within the range of versions that vLLM and TRL both allow.
        self._cache_name = "cache" if "cache" in inspect.signature(plain.forward).parameters else "past_key_values"
        self._seen: deque[tuple[np.ndarray[Any, Any], _Layers]] = deque(maxlen=remembered)

    @torch.inference_mode()
    def generate(self, jobs: Sequence[Job]) -> list[list[int]]:
        """Each job's reply. It ends in an end token unless it ran into its limit."""
        device, width = self._model.device, max(len(job.prompt) for job in jobs)
        mask = torch.tensor([[0] * (width - len(j.prompt)) + [1] * len(j.prompt) for j in jobs], device=device)
        logits, cache = self._prefill_reusing(jobs) if self._reusable else self._prefill_padded(jobs, mask)
        generators = [torch.Generator().manual_seed(job.seed) for job in jobs]
        replies: list[list[int]] = [[] for _ in jobs]
        active = list(range(len(jobs)))
        while True:
            going = []
            for row, (index, best) in enumerate(zip(active, logits.argmax(-1).tolist(), strict=True)):
                job, token = jobs[index], best
                if job.temperature:
                    odds = (logits[row].float() / job.temperature).softmax(-1).cpu()
                    token = int(torch.multinomial(odds, 1, generator=generators[index]))
                replies[index].append(token)
                if token not in self._end_ids and len(replies[index]) < job.max_tokens:
                    going.append(row)
                elif self._reusable:
                    self._remember([*job.prompt, *replies[index][:-1]], cache, row)
            if not going:
                return replies
            if len(going) < len(active):
                kept = torch.tensor(going, device=device)
                cache.reorder_cache(kept)
                mask, active = mask[kept], [active[row] for row in going]
            positions = mask.sum(-1, keepdim=True)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            tokens = torch.tensor([replies[index][-1:] for index in active], device=device)
            logits = self._step(tokens, cache, attention_mask=mask, position_ids=positions).logits[:, -1]

    def _step(self, tokens: torch.Tensor, cache: Any, **more: torch.Tensor) -> Any:
        return self._model(input_ids=tokens, use_cache=True, logits_to_keep=1, **{self._cache_name: cache}, **more)

    def _prefill_padded(self, jobs: Sequence[Job], mask: torch.Tensor) -> tuple[torch.Tensor, Any]:
        tokens = mask.masked_scatter(mask.bool(), mask.new_tensor([token for job in jobs for token in job.prompt]))
        output = self._step(tokens, None, attention_mask=mask, position_ids=(mask.cumsum(-1) - 1).clamp(min=0))
        return output.logits[:, -1], output[self._cache_name]

    def _prefill_reusing(self, jobs: Sequence[Job]) -> tuple[torch.Tensor, Any]:
        """Each prompt alone, from the longest remembered prefix, so that no time goes into padding."""
        logits: list[torch.Tensor] = []
        rows: list[_Layers] = []
        fresh: list[tuple[np.ndarray[Any, Any], _Layers]] = []
        for job in jobs:
            prompt = np.array(job.prompt)
            matches = [(_shared(prompt[:-1], tokens), layers) for tokens, layers in [*self._seen, *fresh]]
            shared, layers = max(matches, key=lambda match: match[0], default=(0, []))
            cache = DynamicCache()
            for index, (keys, values) in enumerate(layers if shared else ()):
                cache.update(keys[:, :, :shared], values[:, :, :shared], index)
            tokens = torch.tensor([job.prompt[shared:]], device=self._model.device)
            logits.append(self._step(tokens, cache).logits[0, -1])
            rows.append([(layer.keys, layer.values) for layer in cache.layers])
            fresh.append((prompt, rows[-1]))
        room = max(job.max_tokens for job in jobs)
        return torch.stack(logits), Cache(layers=[_RoomyLayer(list(layer), room) for layer in zip(*rows, strict=True)])

    def _remember(self, tokens: list[int], cache: Any, row: int) -> None:
        end = cache.layers[0].length
        cut = [[s[row : row + 1, :, end - len(tokens) : end].clone() for s in layer.store] for layer in cache.layers]
        self._seen.append((np.array(tokens), [(keys, values) for keys, values in cut]))


def _shared(one: np.ndarray[Any, Any], other: np.ndarray[Any, Any]) -> int:
    length = min(len(one), len(other))
    differing = np.flatnonzero(one[:length] != other[:length])
    return int(differing[0]) if len(differing) else length
