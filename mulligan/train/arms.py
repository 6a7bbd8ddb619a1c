"""The three trained arms: from a run's rows to `adapters/sft`, `adapters/dpo` and `adapters/clean`."""

from pathlib import Path
from typing import TypeVar

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.data_gen.control import control_rows
from mulligan.data_gen.rows import (
    IGNORED,
    DpoRow,
    Row,
    SftRow,
    dpo_example,
    folded,
    pair_tokens,
    sequence_tokens,
    sft_example,
)
from mulligan.models.chat import ChatFormat
from mulligan.models.sources import student_format

R = TypeVar("R", bound=Row)


def _rows(path: Path, kind: type[R]) -> list[R]:
    rows = list(read_records(path, kind))
    if not rows:
        raise MulliganError(f"{path} has no rows; {path.with_name('README.md')} says why each was left out")
    return rows


def _recovery_tokens(recipe: Recipe, folder: RunFolder, chat: ChatFormat) -> float:
    """The tokens that the `dpo` arm sees over both its stages."""
    sft = folded(sft_example(row, chat) for row in _rows(folder.rows("sft"), SftRow))
    dpo = sum(pair_tokens(dpo_example(row, chat)) for row in read_records(folder.rows("dpo"), DpoRow))
    return sequence_tokens(sft) * recipe.train.sft.epochs + dpo * recipe.train.dpo.epochs


def train_arm(arm: str, recipe: Recipe, folder: RunFolder, *, main: bool = True) -> Json:
    from mulligan.train.trainers import train_dpo, train_sft

    chat, base = student_format(recipe, folder), folder.base_model(recipe)
    if arm == "dpo":
        pairs = [dpo_example(row, chat) for row in _rows(folder.rows("dpo"), DpoRow)]
        counts = {"pairs": len(pairs), "tokens": round(sum(map(pair_tokens, pairs)) * recipe.train.dpo.epochs)}
        return counts | train_dpo(recipe, base, chat, pairs, folder.adapter("sft"), folder.adapter("dpo"))
    epochs = recipe.train.sft.epochs
    if arm == "clean":
        rows = control_rows(recipe, chat, _recovery_tokens(recipe, folder, chat) / epochs)
        if main:
            write_records(folder.rows("clean"), rows)
    else:
        rows = _rows(folder.rows("sft"), SftRow)
    examples = folded(sft_example(row, chat) for row in rows)
    counts = {
        "rows": len(rows),
        "sequences": len(examples),
        "tokens": round(sequence_tokens(examples) * epochs),
        "labelled_tokens": round(sum(label != IGNORED for example in examples for label in example.labels) * epochs),
    }
    return counts | train_sft(recipe, base, chat, examples, folder.adapter(arm))
