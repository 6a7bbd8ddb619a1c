"""A padded batch laid out again as one row, in which every prefix stands once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from mulligan.data_gen.rows import IGNORED
from mulligan.train.prefixes import Ids, branching

States = dict[tuple[int, str], torch.Tensor]
"""The `key` and the `value` of some tokens in each layer."""


@dataclass(frozen=True)
class Branch:
    """A sequence that adds tokens to the tree. They attend to the whole of its path."""

    length: int
    new: int

    @property
    def queries(self) -> int:
        """Where most is new, asking for the rest too is cheaper: the causal kernel needs no mask and skips half."""
        return self.length if 2 * self.new > self.length else self.new


class Tree:
    """No dataclass, so that FSDP and DeepSpeed pass it through the layers as it is."""

    def __init__(self, input_ids: torch.Tensor, labels: torch.Tensor, header: States | None = None) -> None:
        """With the states of a `header`, the first nodes are its tokens, and are not computed again."""
        self.header = header or {}
        known = next((states.shape[2] for states in self.header.values()), 0)
        self.kept: States | None = None
        """If set, attention leaves the states of the tree's own tokens here."""
        ids, targets = input_ids.cpu().numpy(), labels[:, 1:].cpu().numpy()
        labelled = targets != IGNORED
        # What follows the last token that predicts a label, padding included, has no part in the loss.
        sequences = [
            row[: np.flatnonzero(wanted).max(initial=0) + 1] for row, wanted in zip(ids, labelled, strict=True)
        ]
        nodes = np.zeros(targets.shape, int)
        self.branches: list[Branch] = []
        tokens, positions, paths, size = [], [], [], known
        path: Ids = np.arange(known)
        for index, common in branching(sequences):
            length, shared = len(sequences[index]), max(common, known)
            path = np.concatenate([path[:shared], size + np.arange(length - shared)])
            nodes[index, :length] = path
            if length > shared:
                self.branches.append(Branch(length, length - shared))
                tokens.append(sequences[index][shared:])
                positions.append(np.arange(shared, length))
                paths.append(path)
                size += length - shared
        # A label that several rows have at one node, as pairs with the same `chosen` do, is scored once.
        scored, slots = np.unique(np.stack([nodes[labelled], targets[labelled]]), axis=1, return_inverse=True)

        def joined(parts: Sequence[Ids]) -> torch.Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(input_ids.device)

        self.tokens, self.positions, self.key_nodes = joined(tokens), joined(positions), joined(paths)
        asked = [path[-branch.queries :] for path, branch in zip(paths, self.branches, strict=True)]
        self.query_nodes = (joined(asked) - known).clamp(min=0)  # the header's only fill the square, so any will do
        self.scored_nodes, self.scored_labels = joined([scored[0] - known]), joined([scored[1]])
        self.labelled, self._slots = labels[:, 1:] != IGNORED, joined([slots.ravel()])
        self._masks: dict[tuple[Branch, int | None], torch.Tensor] = {}

    def mask(self, branch: Branch, window: int | None) -> torch.Tensor | None:
        """Which of its path each of the branch's queries sees. None stands for plain causal attention."""
        if branch.queries == branch.length and branch.length <= (window or branch.length):
            return None
        if (branch, window) not in self._masks:
            keys = torch.arange(branch.length, device=self.tokens.device)
            behind = keys[-branch.queries :, None] - keys
            self._masks[branch, window] = ((behind >= 0) & (behind < (window or branch.length)))[None, None]
        return self._masks[branch, window]

    def spread(self, values: torch.Tensor) -> torch.Tensor:
        """From one value for each scored label to the padded batch's layout, with zeros where it has no label."""
        return values.new_zeros(self.labelled.shape).masked_scatter(self.labelled, values.flatten()[self._slots])
