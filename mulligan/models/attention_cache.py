"""The attention cache of a batch that rows join and leave at any step."""

from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

States = list[tuple[torch.Tensor, torch.Tensor]]
"""The keys and values of one sequence, layer by layer."""

_ROOM = 192


class _Layer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values, written in place.

    The stock layer copies all it holds for every token, which is most of a step.
    """

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self.stores = [states[:0, :, :0] for states in (keys, values)]
        self.rows = self.start = self.end = 0
        self.dtype, self.device, self.is_initialized = keys.dtype, keys.device, True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        for store, states in zip(self.stores, (keys, values), strict=True):
            store[: self.rows, :, self.end] = states[:, :, 0]
        self.end += 1
        return tuple(store[: self.rows, :, self.start : self.end] for store in self.stores)

    def get_seq_length(self) -> int:
        return self.end - self.start


class RollingCache:
    """The keys and values of a running batch.

    All rows end in the same column, so to the model they are an ordinary batch padded on the left.
    """

    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._layers: list[_Layer] = []
        self._lengths: list[int] = []
        self._end = self._rows = self._columns = 0

    def add(self, states: States) -> None:
        self._layers = self._layers or [_Layer(*layer) for layer in states]
        row, length = len(self._lengths), states[0][0].shape[2]
        if row == self._rows or length > self._end:
            self._make_room(min(self._most_rows, max(8, 2 * row)), length)
        self._lengths.append(length)
        self._write(row, states)

    def row(self, row: int) -> States:
        """A view of one row's states, which holds until a row is added or removed."""
        place = (slice(row, row + 1), slice(None), slice(self._end - self._lengths[row], self._end))
        return [(layer.stores[0][place], layer.stores[1][place]) for layer in self._layers]

    def remove(self, row: int) -> None:
        """Removes a row. The last row takes its place."""
        if row < len(self._lengths) - 1:
            self._lengths[row] = self._lengths[-1]
            self._write(row, self.row(len(self._lengths) - 1))
        self._lengths.pop()

    def extended(self) -> tuple[Cache, torch.Tensor]:
        """The cache and the attention mask for a forward pass that adds one token to every row."""
        if self._end == self._columns:
            self._make_room(self._rows, 0)
        width = max(self._lengths)
        for layer in self._layers:
            layer.rows, layer.start, layer.end = len(self._lengths), self._end - width, self._end
        mask = torch.arange(width + 1) >= width - torch.tensor(self._lengths)[:, None]
        self._lengths, self._end = [length + 1 for length in self._lengths], self._end + 1
        return Cache(layers=self._layers), mask.long().to(self._layers[0].device)

    def _write(self, row: int, states: States) -> None:
        for places, sources in zip(self.row(row), states, strict=True):
            for place, source in zip(places, sources, strict=True):
                place.copy_(source)

    def _make_room(self, rows: int, length: int) -> None:
        """Grows the cache a layer at a time, so that the whole of it is never held twice."""
        used, width = len(self._lengths), max(self._lengths, default=0)
        end = max(width, length) + _ROOM // 2
        for layer in self._layers:
            for side, old in enumerate(layer.stores):
                new = layer.stores[side] = old.new_zeros(rows, old.shape[1], end + _ROOM, old.shape[3])
                new[:used, :, end - width : end] = old[:used, :, self._end - width : self._end]
        self._end, self._rows, self._columns = end, rows, end + _ROOM
