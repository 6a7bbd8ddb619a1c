"""The header is the tokens that all batches of an optimizer step start with. It is computed once a step on each rank.

Every batch but the last attends to detached copies of the header's keys and values, in which its gradients gather. The
last attends to the real ones and hands those gradients on, so the step has no backward pass but its batches' own.
"""

from collections.abc import Callable, Sequence

import torch

from mulligan.core.records import Json
from mulligan.data_gen.rows import IGNORED
from mulligan.train.prefixes import header_length
from mulligan.train.tree import States


def _labels(batch: Json) -> torch.Tensor:
    if "labels" in batch:
        return torch.as_tensor(batch["labels"])
    return torch.as_tensor(batch["input_ids"]).masked_fill(batch["completion_mask"] == 0, IGNORED)


class Header:
    """This class holds the header's states during a step.

    A pass without gradients is taken for DPO's reference. Its weights never change, so its states outlast the step.
    """

    def __init__(self) -> None:
        self.tokens = torch.empty(0, dtype=torch.long)
        self._batches_left = 0
        self._real: States = {}
        self._copies: States = {}
        self._reference: States = {}

    def begin_step(self, batches: Sequence[Json]) -> None:
        rows = [row for one in batches for row in zip(one["input_ids"].cpu(), _labels(one).cpu(), strict=True)]
        length = header_length((ids.numpy(), labels.numpy()) for ids, labels in rows) if len(batches) > 1 else 0
        self._batches_left, self._real, self._copies = len(batches) if length else 0, {}, {}
        if length and not torch.equal(rows[0][0][:length], self.tokens):
            self.tokens, self._reference = rows[0][0][:length], {}

    def states(self, compute: Callable[[torch.Tensor], States]) -> States:
        """Returns the header's states for a forward pass to attend to. They are empty outside a step with a header."""
        if not self._batches_left:
            return {}
        if not torch.is_grad_enabled():
            self._reference = self._reference or compute(self.tokens)
            return self._reference
        if not self._real:
            self._real = compute(self.tokens)
            self._copies = {name: one.detach().requires_grad_(one.requires_grad) for name, one in self._real.items()}
        self._batches_left -= 1
        if self._batches_left:
            return self._copies
        real, copies, self._real, self._copies = self._real, self._copies, {}, {}
        for name, copy in copies.items():
            if copy.grad is not None:
                real[name].register_hook(copy.grad.add)
        return real
