"""Limits how many rows and pairs of each kind are kept, so that the commonest situations do not drown the others."""

from collections import Counter
from collections.abc import Mapping
from itertools import cycle

OVER_ITS_SHARE = "its situation has more than its share"
NO_TRAP = "enough other pairs reject no trap"
PARALLEL = "parallel"
_OTHERS_A_TRAP, _LEAST_PARALLEL = 1.5, 0.15
_MOST = {"proceed": 0.6}
"""Most rows that answer are `proceed` rows. With fewer of them, a model goes on calling after its work is done."""
_MOST_OF_OTHERS = 0.24
_LEAST_KEPT = 1 / 4
"""This part of a situation's rows is always kept. Otherwise a few rare rows would cap all the others."""


def shares_kept(found: Mapping[str, int]) -> Counter[str]:
    """Returns how many rows of each situation to keep, so that none has more than its share of them."""
    kept = Counter(found)
    most = {name: max(_MOST.get(name, _MOST_OF_OTHERS), 1.5 / len(kept)) for name in kept}
    while True:
        total = kept.total()
        limits = {name: max(int(most[name] * total), round(_LEAST_KEPT * found[name]), 1) for name in kept}
        if all(kept[name] <= limits[name] for name in kept):
            return kept
        kept = Counter({name: min(kept[name], limits[name]) for name in kept})


def other_pairs_kept(traps: int, others: int) -> int:
    """Returns how many pairs to keep of those that reject something other than their situation's trap."""
    return max(int(_OTHERS_A_TRAP * traps), round(_LEAST_KEPT * others)) if traps else others


def trees_to_copy(trees: Mapping[str, Mapping[str, int]], rows: float, with_calls: int) -> Counter[str]:
    """Returns how many renamed copies to make of each tree, so as to add about `rows` rows.

    `trees` has for each situation its trees, with their rows of it, and the same under `PARALLEL`. Up to half of the
    copies' rows go to parallel calls, while those are rare among the targets `with_calls`. For the rest the situations
    take turns, so that a new name tells nothing about the right turn, and the rare ones gain most.
    """
    sizes, copies = sum(map(Counter, trees.values()), Counter[str]()), Counter[str]()
    parallel, reserved = trees.get(PARALLEL, {}), rows / 2
    lacking = _LEAST_PARALLEL * (with_calls + rows) - sum(parallel.values())
    for tree in cycle(sorted(parallel, key=lambda tree: (sizes[tree], tree))):
        if lacking <= 0 or rows - sizes[tree] < reserved:
            break
        copies[tree], rows, lacking = copies[tree] + 1, rows - sizes[tree], lacking - parallel[tree]
    queues = [cycle(sorted(own)) for name, own in sorted(trees.items()) if name not in ("proceed", PARALLEL)]
    for tree in map(next, cycle(queues)):
        if (rows := rows - sizes[tree]) < 0:
            break
        copies[tree] += 1
    return copies
