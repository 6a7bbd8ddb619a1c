"""Tokens that are mapped from disk."""

import random
import tracemalloc
from array import array

import pytest

from mulligan.core.errors import MulliganError
from mulligan.data_gen.rows import IGNORED, Example, SftRow, folded
from mulligan.models.row_format import UnknownFormat
from mulligan.train.data import split_rows
from mulligan.train.token_file import TokenFile


@pytest.mark.parametrize("seed", range(5))
def test_mapped_examples_are_the_same_and_fold_the_same_also_after_their_file_is_closed(seed, tmp_path):
    rng, tokens = random.Random(seed), array("i", range(200_000))
    ends = [rng.choice([5, 300, 70_000, 200_000]) - rng.randrange(3) for _ in range(8)]
    examples = [Example(tokens[:end], array("i", [IGNORED]) * (end - 2) + tokens[end - 2 : end]) for end in ends]
    mapped = [*map(TokenFile(tmp_path).stored, examples)]
    assert mapped == examples and folded(mapped) == folded(examples) and len(folded(mapped)) < len(mapped)
    assert {example.labelled for example in mapped} == {2} and not any(tmp_path.iterdir())


def test_an_arms_units_hold_next_to_none_of_their_tokens_in_memory(tmp_path):
    turn = {"role": "assistant", "content": "Done."}
    rows = (SftRow(prompt=[{"role": "user", "content": f"{n} " * 20_000}], completion=[turn]) for n in range(30))
    tracemalloc.start()
    try:
        units = split_rows(rows, UnknownFormat(thinking=False), folder=tmp_path).training.sft_units(4096)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 8 * sum(len(example.input_ids) for unit in units for example in unit) / 10


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(MulliganError, match=r"cannot write .*missing"):
        TokenFile(tmp_path / "missing").stored(Example(array("i", [1]), array("i", [1])))
