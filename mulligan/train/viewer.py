"""This module shows a row as the trainer sees it, for `mulligan view`."""

from itertools import groupby

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_lines, validated
from mulligan.core.folder import RunFolder
from mulligan.core.methods import ARMS, CONTROL, method_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.data_gen.rows import IGNORED, Row, examples_of
from mulligan.models.sources import student_format
from mulligan.train.data import row_file


def _row(folder: RunFolder, arm: str, line: int) -> Row:
    path, kind = row_file(folder, arm)
    if not path.exists():
        raise MulliganError(f"there is no {path}; run `mulligan {'train' if arm == CONTROL else 'build'}` first")
    number = 0
    for number, value in read_lines(path):
        if number == line:
            row: Row = validated(kind, value, f"{path}, line {line}")
            return row
    raise MulliganError(
        f"{path} has no row on line {line}; " + (f"its last is on line {number}" if number else "it is empty")
    )


def view_row(recipe: Recipe, folder: RunFolder, arm: str, line: int) -> Json:
    """Returns a row's `trace` and its `sides`, each decoded into runs of tokens that are `trained` or not."""
    if arm not in (built := [name for name in ARMS if method_of(name).built]):
        raise MulliganError(f"no data '{arm}'; there are {', '.join(built)}")
    row, chat = _row(folder, arm, line), student_format(recipe, folder)
    sides = {}
    for name, example in zip(row.sides, examples_of(row, chat), strict=True):
        runs = groupby(zip(example.input_ids, example.labels, strict=True), key=lambda token: token[1] != IGNORED)
        pieces = [(trained, [token for token, _ in run]) for trained, run in runs]
        sides[name] = [{"text": chat.tokenizer.decode(ids), "tokens": len(ids), "trained": t} for t, ids in pieces]
    return {"trace": row.trace, "sides": sides}
