"""This module shuffles an epoch, while keeping the units that share a long header in the same optimizer steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mulligan.core.hashing import rng_of
from mulligan.train.data import Unit
from mulligan.train.prefixes import header_key


class Order:
    """This sampler shuffles whole batches of `together` units each. An optimizer step has `step` units."""

    def __init__(self, units: Sequence[Unit], together: int, step: int, seed: int) -> None:
        self._units, self._runs_a_step, self._seed, self._epoch = len(units), step // together, seed, 0
        self._left_over = range(len(units) - len(units) % together, len(units))
        groups: dict[object, list[range]] = defaultdict(list)
        for start in range(0, self._left_over.start, together):
            run = range(start, start + together)
            key = header_key([example for index in run for example in units[index]])
            groups[run if key is None else key].append(run)
        self._groups = list(groups.values())

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._units

    def __iter__(self) -> Iterator[int]:
        rng, size = rng_of(self._seed, self._epoch), self._runs_a_step
        runs = [run for group in rng.sample(self._groups, len(self._groups)) for run in rng.sample(group, len(group))]
        whole = len(runs) // size
        for step in [*rng.sample(range(whole), whole), whole]:
            for run in runs[step * size : (step + 1) * size]:
                yield from run
        yield from self._left_over
