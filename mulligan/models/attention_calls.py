"""Which of a forward pass's tokens attend together, and which places of the attention cache they read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from mulligan.models.attention import BLOCK, mask_of

Places = NDArray[np.int64]
_KEYS_AT_ONCE = 64
"""The keys of a call are padded to a multiple of this, since a CPU compiles a kernel for every new shape."""
_READING = 10
"""On a CPU, reading a key costs about as much as multiplying it with this many queries."""


class Addition(NamedTuple):
    """New tokens at the end of a sequence, and the places of the whole sequence, theirs included."""

    tokens: Sequence[int]
    path: Places

    @property
    def start(self) -> int:
        return len(self.path) - len(self.tokens)


class _Queries(NamedTuple):
    """The last tokens of a path, by their indices in the row that goes through the model."""

    indices: range
    path: Places


def _common(one: Places, other: Places) -> int:
    """Two paths that have parted share no later place."""
    length = min(len(one), len(other))
    return int(np.count_nonzero(one[:length] == other[:length]))


def _laid_out(group: list[_Queries]) -> tuple[Places, NDArray[np.int32]]:
    """The places that some sequences read, each once, and how far each is behind each query. It is -1 off its path."""
    places, columns = np.unique(np.concatenate([one.path for one in group]), return_inverse=True)
    rows = []
    for one in group:
        own, columns, length = columns[: len(one.path)], columns[len(one.path) :], len(one.path)
        positions = np.full(len(places), length, np.int32)
        positions[own] = np.arange(length)
        rows.append(np.arange(length - len(one.indices), length, dtype=np.int32)[:, None] - positions)
    behind = np.concatenate(rows)
    seen_by_all_first = np.argsort((behind < 0).any(0), kind="stable")
    return places[seen_by_all_first], behind[:, seen_by_all_first]


class AttentionCall:
    """One call of attention, the same in every layer. Each group is one row of its batch."""

    def __init__(self, groups: list[list[_Queries]], device: torch.device) -> None:
        self.tokens = torch.tensor([[at for one in group for at in one.indices] for group in groups], device=device)
        places, behind = zip(*map(_laid_out, groups), strict=True)
        width = -(-max(map(len, places)) // _KEYS_AT_ONCE) * _KEYS_AT_ONCE
        padded = [np.pad(one, ((0, 0), (0, width - one.shape[1])), constant_values=-1) for one in behind]
        self._behind = torch.from_numpy(np.stack(padded))[:, None]
        self._places = torch.from_numpy(np.stack([np.pad(one, (0, width - len(one))) for one in places])).to(device)
        self._masks: dict[int | None, torch.Tensor] = {}
        self._flat: dict[int, torch.Tensor] = {}

    def mask(self, window: int | None, like: torch.Tensor) -> torch.Tensor:
        if window not in self._masks:
            unmasked = 0 if window else int((self._behind >= 0).all(2).all(0).cumprod(-1).sum())
            self._masks[window] = mask_of(self._behind[..., unmasked:], window, like)
        return self._masks[window]

    def read(self, store: torch.Tensor) -> torch.Tensor:
        """Its keys or values, as (rows, heads, places, width). Whole rows of a matrix are the quickest to gather."""
        heads, size, width = store.shape
        if heads not in self._flat:
            offsets = size * torch.arange(heads, device=store.device)[:, None]
            self._flat[heads] = (self._places[:, None] + offsets).flatten()
        return store.view(-1, width).index_select(0, self._flat[heads]).view(len(self._places), heads, -1, width)


def _is_batched(device: torch.device) -> bool:
    """A GPU wants few calls. On a CPU, padding sequences to one length costs more than it saves."""
    return device.type != "cpu"


def _sharing_their_keys(blocks: list[_Queries]) -> Iterator[list[_Queries]]:
    """Groups sequences that start alike, wherever reading their common keys once saves more than the rest wastes."""
    group, keys, queries = list[_Queries](), 0, 0
    for one in sorted(blocks, key=lambda one: one.path.tobytes()):
        length, count = len(one.path), len(one.indices)
        more = length - (_common(group[-1].path, one.path) if group else 0)
        apart = keys * (_READING + queries) + length * (_READING + count)
        if group and ((keys + more) * (_READING + queries + count) > apart or queries + count > BLOCK):
            yield group
            group, keys, queries, more = [], 0, 0, length
        group, keys, queries = [*group, one], keys + more, queries + count
    yield group


def attention_calls(additions: Sequence[Addition], device: torch.device) -> list[AttentionCall]:
    blocks, first = list[_Queries](), 0
    for one in additions:
        indices, first = range(first, first + len(one.tokens)), first + len(one.tokens)
        size = len(indices) if _is_batched(device) else BLOCK
        for at in range(0, len(indices), size):
            blocks.append(_Queries(indices[at : at + size], one.path[: one.start + at + size]))
    if not _is_batched(device):
        return [AttentionCall([group], device) for group in _sharing_their_keys(blocks)]
    alike = defaultdict(list)
    for block in blocks:
        alike[len(block.indices)].append([block])
    return [AttentionCall(groups, device) for groups in alike.values()]
