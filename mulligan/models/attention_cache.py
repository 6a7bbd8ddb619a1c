"""The keys and values of many sequences, and a forward pass that adds any number of tokens to each of them.

The new tokens of all sequences go through the model as one row without padding. Only attention tells them apart.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface

from mulligan.models.attention import BLOCK, Queries

_NAME = "attention_over_slots"
_KEYS_AT_ONCE = 64
"""Lengths are rounded up to a multiple of this, since a CPU compiles a kernel for every new shape."""
_GROWTH = 1.5


class Addition(NamedTuple):
    """New tokens for the sequence in one slot, from the position `start` on."""

    slot: int
    start: int
    tokens: Sequence[int]


def _rounded(length: int) -> int:
    return -(-length // _KEYS_AT_ONCE) * _KEYS_AT_ONCE


class AttentionCache:
    """Each layer's keys and values, as tensors of (slots, heads, positions, width) that grow when they must."""

    def __init__(self, most_slots: int) -> None:
        self._most_slots, self._slots, self._length = most_slots, 0, 0
        self._stores: list[torch.Tensor] = []

    def make_room(self, slot: int, length: int) -> None:
        """Grows the cache a tensor at a time, so that the whole of it is never held twice."""
        if slot < self._slots and length <= self._length:
            return
        if slot >= self._slots:
            self._slots = min(self._most_slots, 4 * slot + 8)
        if length > self._length:
            self._length = _rounded(max(length, int(_GROWTH * self._length)))
        for index, old in enumerate(self._stores):
            self._stores[index] = self._empty_like(old)
            self._stores[index][: len(old), :, : old.shape[2]] = old

    def _empty_like(self, states: torch.Tensor) -> torch.Tensor:
        return states.new_zeros(self._slots, states.shape[1], self._length, states.shape[3])

    def copy(self, source: int, target: int, length: int) -> None:
        for store in self._stores:
            store[target, :, :length] = store[source, :, :length]

    def write(self, index: int, states: torch.Tensor, slots: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Stores the states of a row of new tokens in one of the tensors, and returns that tensor."""
        if index == len(self._stores):
            self._stores.append(self._empty_like(states))
        self._stores[index][slots, :, positions] = states[0].transpose(0, 1)
        return self._stores[index]


def _attends_together(device: torch.device) -> bool:
    """Whether sequences share one call of attention. On a CPU, padding them to one length costs more than it saves."""
    return device.type != "cpu"


class _Pass:
    """One forward pass. It is no dataclass, so that hooks which move arguments to a device leave it as it is."""

    def __init__(self, cache: AttentionCache, additions: Sequence[Addition], device: torch.device) -> None:
        self._cache, self._stored = cache, count()
        slots = torch.tensor([one.slot for one in additions for _ in one.tokens])
        positions = torch.tensor([one.start + at for one in additions for at in range(len(one.tokens))])
        self.slots, self.positions = slots.to(device), positions.to(device)
        self._calls: list[tuple[Any, Any, Queries]] = []
        """For each call of attention: its tokens in the row, their slots, and their positions."""
        alike: dict[int, list[range]] = defaultdict(list)
        places = range(len(slots))
        for one in additions:
            own, places = places[: len(one.tokens)], places[len(one.tokens) :]
            if _attends_together(device):
                alike[len(own)].append(own)
                continue
            for block in (slice(at, min(at + BLOCK, own.stop)) for at in own[::BLOCK]):
                queries = Queries(positions[None, block], _rounded(int(positions[block.stop - 1]) + 1), device)
                self._calls.append(((None, block), slice(one.slot, one.slot + 1), queries))
        for tokens in (torch.tensor([list(own) for own in group]) for group in alike.values()):
            queries = Queries(positions[tokens], int(positions[tokens].max()) + 1, device)
            self._calls.append((tokens.to(device), slots[tokens[:, 0]].to(device), queries))

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: Mapping[str, Any]
    ) -> torch.Tensor:
        keys, values = (self._cache.write(next(self._stored), one, self.slots, self.positions) for one in (key, value))
        asked = query[0].transpose(0, 1)
        output = asked.new_empty(*asked.shape[:2], value.shape[3])
        for tokens, slots, queries in self._calls:
            found = queries.attend(asked[tokens].transpose(1, 2), keys[slots], values[slots], options)
            output[tokens] = found.transpose(1, 2)
        return output[None]


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *mask: Any, over: _Pass, **options: Any
) -> Any:
    return over.attend(query, key, value, options), None


AttentionInterface.register(_NAME, _attend)


def logits_after(model: Any, cache: AttentionCache, additions: Sequence[Addition], kept: list[int]) -> torch.Tensor:
    """Adds the tokens to the cache, and returns the logits at the `kept` places of the row that they form."""
    for one in additions:
        cache.make_room(one.slot, one.start + len(one.tokens))
    over = _Pass(cache, additions, model.device)
    tokens = torch.tensor([[token for one in additions for token in one.tokens]], device=model.device)
    places = torch.tensor(kept or [0], device=model.device)
    output = model(tokens, position_ids=over.positions[None], use_cache=False, logits_to_keep=places, over=over)
    logits: torch.Tensor = output.logits[0]
    return logits


def uses_slots(model: Any) -> bool:
    return bool(model.config._attn_implementation == _NAME)


@contextmanager
def attending_over_slots(model: Any) -> Iterator[None]:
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
