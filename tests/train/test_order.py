import random
from array import array

import pytest

from mulligan.data_gen.rows import IGNORED, Example
from mulligan.train.order import Order


def unit(header, number):
    ids = [header] * 1100 + [number, 1, 2]
    return [Example(array("i", ids), array("i", [IGNORED] * 1102 + [2]))]


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_has_each_unit_once_and_few_steps_mix_headers(seed):
    rng, together = random.Random(seed), 1 + seed % 2
    headers = [header for _ in range(40) for header in [rng.randrange(3)] * together] + [0] * (seed % 3)
    order = Order([unit(header, number) for number, header in enumerate(headers)], together, 4, seed)
    first = list(order)
    order.set_epoch(1)
    assert sorted(first) == sorted(order) == list(range(len(headers))) and first != list(order)
    steps = [first[start : start + 4] for start in range(0, len(first), 4)]
    assert sum(len({headers[index] for index in step}) > 1 for step in steps) <= 3
    assert sum(step == sorted(step) for step in steps) < len(steps)  # the file's order may be by kind of fault
