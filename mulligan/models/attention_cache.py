"""The keys and values of many sequences in one pool, and a forward pass that adds any number of tokens to each.

Each token has one place in the pool, and sequences that start alike share those places. The new tokens of all
sequences go through the model as one row without padding, and only attention tells them apart.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from mulligan.models.attention import attend
from mulligan.models.attention_calls import Addition, Places, attention_calls

_NAME = "attention_over_a_pool"
_SPARE = 2048


class AttentionCache:
    """Each layer's keys and values, as tensors of (heads, places, width) that grow when they must."""

    def __init__(self) -> None:
        self._size, self._free = 0, np.arange(0)
        self._stores: list[torch.Tensor] = []

    def take(self, number: int, in_use: Iterable[Places]) -> Places:
        """Returns free places. When they run out, every place that is not `in_use` becomes free again."""
        if number > len(self._free):
            used = np.unique(np.concatenate([np.arange(0), *in_use]))
            if (wanted := len(used) + number + _SPARE) > self._size:
                self._grow(3 * wanted // 2)
            self._free = np.setdiff1d(np.arange(self._size), used, assume_unique=True)
        taken, self._free = self._free[:number], self._free[number:]
        return taken

    def _grow(self, size: int) -> None:
        """Grows one tensor at a time, so that the whole cache is never held twice."""
        for index, old in enumerate(self._stores):
            self._stores[index] = torch.nn.functional.pad(old, (0, 0, 0, size - self._size))
        self._size = size

    def write(self, index: int, states: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """Stores the states of a row of new tokens in one of the tensors, and returns that tensor."""
        if index == len(self._stores):
            self._stores.append(states.new_zeros(states.shape[1], self._size, states.shape[3]))
        self._stores[index][:, places] = states[0]
        return self._stores[index]


class _Pass:
    """One forward pass. It is no dataclass, so that hooks which move arguments to a device leave it as it is."""

    def __init__(self, cache: AttentionCache, additions: Sequence[Addition], device: torch.device) -> None:
        self._cache, self._stored, self._calls = cache, count(), attention_calls(additions, device)
        self._places = torch.from_numpy(np.concatenate([one.path[one.start :] for one in additions])).to(device)

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: Mapping[str, Any]
    ) -> torch.Tensor:
        keys, values = (self._cache.write(next(self._stored), states, self._places) for states in (key, value))
        asked = query[0].transpose(0, 1)
        output = asked.new_empty(*asked.shape[:2], value.shape[3])
        for call in self._calls:
            mask = call.mask(options.get("sliding_window"), query)
            found = attend(asked[call.tokens].transpose(1, 2), call.read(keys), call.read(values), mask, options)
            output[call.tokens] = found.transpose(1, 2)
        return output[None]


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *mask: Any, over: _Pass, **options: Any
) -> Any:
    return over.attend(query, key, value, options), None


AttentionInterface.register(_NAME, _attend)


def logits_after(model: Any, cache: AttentionCache, additions: Sequence[Addition], kept: list[int]) -> torch.Tensor:
    """Adds the tokens to the cache, and returns the logits at the `kept` indices of the row that they form."""

    def row(values: Iterable[int]) -> torch.Tensor:
        return torch.tensor([list(values)], device=model.device)

    output = model(
        row(token for one in additions for token in one.tokens),
        position_ids=row(position for one in additions for position in range(one.start, len(one.path))),
        logits_to_keep=row(kept or [0])[0],
        use_cache=False,
        over=_Pass(cache, additions, model.device),
    )
    logits: torch.Tensor = output.logits[0]
    return logits


def uses_the_pool(model: Any) -> bool:
    return bool(model.config._attn_implementation == _NAME)


@contextmanager
def attending_over_a_pool(model: Any) -> Iterator[None]:
    """Meanwhile the model works only in `logits_after`, if its tokens meet in nothing but causal attention.

    Any other model is left as it is. A recurrent state, for one, cannot be cut back to an earlier token.
    """
    kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if not (kinds <= {"full_attention", "sliding_attention"} and model.is_backend_compatible()):
        yield
        return
    own = model.config._attn_implementation
    model.set_attn_implementation(_NAME)
    try:
        yield
    finally:
        model.set_attn_implementation(own)
