"""This module lays a padded batch out as one row, in which every shared prefix appears once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from mulligan.data_gen.rows import IGNORED
from mulligan.train.prefixes import Ids, branching

States = dict[tuple[int, str], torch.Tensor]
"""States are what later tokens need of earlier ones, by layer and name, such as attention's `key` and `value`."""


@dataclass(frozen=True)
class Branch:
    """A branch is a sequence of `length` tokens. Its last `new` ones are added to the tree, and attend to its path."""

    length: int
    new: int

    @property
    def queries(self) -> int:
        """The number of the branch's last tokens to compute attention for.

        If most tokens are new, computing all is cheaper, since the causal kernel needs no mask and skips half.
        """
        return self.length if 2 * self.new > self.length else self.new


class Tree:
    """A tree holds a batch's distinct tokens, or nodes, branch after branch, with the indices that the layers need.

    It is no dataclass, so that FSDP and DeepSpeed pass it through the layers as it is.
    """

    def __init__(
        self,
        input_ids: torch.Tensor,
        labels: torch.Tensor,
        header: States | None = None,
        known: int = 0,
        routed: torch.Tensor | None = None,
    ) -> None:
        """Builds the tree of a padded batch.

        The first `known` nodes are the header's. They are not computed again, since `header` has their states.

        `routed` marks the tokens over which a mixture of experts balances its load, if that loss is asked for.
        """
        self.header, self._known, self._device = header or {}, known, input_ids.device
        self.kept: States | None = None
        """If this is set, the layers store the states of the tree's own tokens in it."""
        self.router_logits: tuple[torch.Tensor, ...] = ()
        self.scanned: set[int] = set()
        """These are the indices of the recurrent layers that have followed the tree."""
        ids, targets = input_ids.cpu().numpy(), labels[:, 1:].cpu().numpy()
        labelled = targets != IGNORED
        # What follows the last token that predicts a label, padding included, has no part in any other loss.
        needed = labelled if routed is None else routed.bool().cpu().numpy()
        sequences = [row[: np.flatnonzero(own).max(initial=0) + 1] for row, own in zip(ids, needed, strict=True)]
        nodes = np.zeros(ids.shape, int)
        self.branches: list[Branch] = []
        self._paths: list[Ids] = []
        tokens, positions, size = [], [], known
        path: Ids = np.arange(known)
        for index, common in branching(sequences):
            length, shared = len(sequences[index]), max(common, known)
            path = np.concatenate([path[:shared], size + np.arange(length - shared)])
            nodes[index, :length] = path
            if length > shared:
                self.branches.append(Branch(length, length - shared))
                tokens.append(sequences[index][shared:])
                positions.append(np.arange(shared, length))
                self._paths.append(path)
                size += length - shared
        # A label that several rows have at one node, as pairs with the same `chosen` do, is scored once.
        predictions = np.stack([nodes[:, :-1][labelled], targets[labelled]])
        scored, slots = np.unique(predictions, axis=1, return_inverse=True)
        self.tokens, self.positions, self.key_nodes = map(self._joined, (tokens, positions, self._paths))
        self.scored_nodes, self.scored_labels = self._joined([scored[0] - known]), self._joined([scored[1]])
        self.labelled, self._slots = labels[:, 1:] != IGNORED, self._joined([slots.ravel()])
        self.repeats = None if routed is None else self._joined([np.bincount(nodes[needed], minlength=size)])
        """This counts the routed tokens that each node stands for, including the header's nodes."""
        self._masks: dict[tuple[Branch, int | None], torch.Tensor] = {}
        self._runs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def _joined(self, parts: Sequence[Ids]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(self._device)

    def keep(self, layer: int, **states: torch.Tensor) -> None:
        if self.kept is not None:
            self.kept |= {(layer, name): one for name, one in states.items()}

    @cached_property
    def bounds(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The offsets of the branches among the tree's own tokens, and in `key_nodes`. Each ends with the total."""
        sizes = np.array([(0, 0), *((branch.new, branch.length) for branch in self.branches)])
        queries, keys = (self._joined([np.cumsum(column, dtype=np.int32)]) for column in sizes.T)
        return queries, keys

    @cached_property
    def query_nodes(self) -> torch.Tensor:
        """The nodes of each branch's `queries`.

        Queries that fall in the header only fill the causal square, so any node serves for them.
        """
        asked = [path[-branch.queries :] for path, branch in zip(self._paths, self.branches, strict=True)]
        return (self._joined(asked) - self._known).clamp(min=0)

    def mask(self, branch: Branch, window: int | None) -> torch.Tensor | None:
        """Returns the mask of the keys that each of a branch's queries sees, or None for plain causal attention."""
        if branch.queries == branch.length and branch.length <= (window or branch.length):
            return None
        if (branch, window) not in self._masks:
            keys = torch.arange(branch.length, device=self._device)
            behind = keys[-branch.queries :, None] - keys
            self._masks[branch, window] = ((behind >= 0) & (behind < (window or branch.length)))[None, None]
        return self._masks[branch, window]

    def _with_lead(self, lead: int) -> list[Ids]:
        """Returns each branch's new nodes, after the `lead` nodes that precede them on its path.

        The tree's own nodes are numbered from 0, and earlier ones are negative.
        """
        before = np.arange(-lead, 0)
        paths = zip(self._paths, self.branches, strict=True)
        return [np.concatenate([before, path])[-branch.new - lead :] - self._known for path, branch in paths]

    def runs(self, lead: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns a row in which each branch follows the `lead` tokens before it, and the places of the tree's own.

        The row indexes the `lead` tokens before the tree, and then the tree's.
        """
        if lead not in self._runs:
            runs = self._with_lead(lead)
            own = np.flatnonzero(np.concatenate([np.arange(len(run)) >= lead for run in runs]))
            self._runs[lead] = self._joined(runs) + lead, self._joined([own])
        return self._runs[lead]

    @cached_property
    def segments(self) -> list[tuple[int, range]]:
        """The tree's own nodes, cut into ranges at every fork. Each range comes with the node before it, or with -1."""
        parents = {int(run[1]): int(run[0]) for run in self._with_lead(1)}
        cuts = sorted({*parents, *(parent + 1 for parent in parents.values()), len(self.tokens)})
        return [(parents.get(start, start - 1), range(start, end)) for start, end in pairwise(cuts)]

    def spread(self, values: torch.Tensor) -> torch.Tensor:
        """Spreads one value for each scored label over the padded batch's layout, with zeros where it has no label."""
        return values.new_zeros(self.labelled.shape).masked_scatter(self.labelled, values.flatten()[self._slots])
