"""Writes and reads label sheets.

A label sheet is a CSV file with one turn in each row, and ParaRecover's columns: `S1_human`, `S1_model` and so on.

Its other columns are `id`, `tools`, `history` and `turn`. It is read as UTF-8 with commas, semicolons or tabs. Letter
case, decimal commas, the order of rows and further columns do not matter, and `n/a` counts as an empty cell. A row with
`_model` scores needs no `id`.
"""

import csv
import heapq
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mulligan.audit.cases import AuditCase
from mulligan.core.errors import MulliganError
from mulligan.core.files import read_csv, read_records, replacing, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.history import context, offered
from mulligan.core.records import Candidate, Episode, Json
from mulligan.models.messages import assistant_message
from mulligan.rubric.items import Item, Rubric
from mulligan.rubric.judge import applying_items

_NOT_APPLICABLE = "n/a"
_ID = "turn-"  # a spreadsheet would take an id such as 12e45 for a number


@dataclass(frozen=True)
class LabelledRow:
    """A row of a label sheet in which a person has scored at least one item."""

    human: dict[str, float]
    model: dict[str, float]
    """The scores in the row's `_model` columns. If there are none, the judge is asked to score `case`."""
    case: AuditCase | None


def _shown(folder: RunFolder) -> dict[str, AuditCase]:
    """Returns every turn that was ever put on a sheet, by its id.

    These turns are stored separately, so that labels stay usable after the data that they came from has changed.
    """
    path = folder.audit("shown.jsonl")
    return {_ID + case.turns["labelled"].id: case for case in (read_records(path, AuditCase) if path.exists() else ())}


def _readable(message: Json) -> str:
    """Formats a message for a cell. The role comes first, so that a spreadsheet never takes the cell for a formula."""
    calls = [f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls", ())]
    speaker = " ".join(filter(None, [message["role"], message.get("name")]))
    return "\n".join([f"{speaker}: {message['content']}", *calls])


def write_sheet(
    path: Path, folder: RunFolder, rubric: Rubric, turns: Iterable[tuple[Episode, Candidate]], rows: int
) -> int:
    """Writes a blank label sheet with a sample of up to `rows` turns, and returns the number of rows.

    Neither the order of the rows nor their content shows how a turn was made.
    """
    if path.exists():
        raise MulliganError(f"{path} exists, and may hold labels; choose another name")
    chosen = heapq.nsmallest(rows, turns, key=lambda turn: digest("sheet", turn[1].id))
    cases = {
        _ID + candidate.id: AuditCase(episode=episode, turns={"labelled": candidate}) for episode, candidate in chosen
    }
    write_records(folder.audit("shown.jsonl"), (_shown(folder) | cases).values())
    items = [item for item in rubric.items if item.by == "judge"]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow(
            ["id", "tools", "history", "turn", *(f"{i.id}_{who}" for who in ("human", "model") for i in items)]
        )
        for episode, candidate in chosen:
            tools = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in offered(episode))
            history = "\n".join(map(_readable, context(episode, candidate.round)))
            turn = _readable(assistant_message(candidate.turn, candidate.round))
            applying = applying_items(rubric, candidate, episode)
            blanks = ["" if item in applying else _NOT_APPLICABLE for item in items]
            sheet.writerow([_ID + candidate.id, tools, history, turn, *blanks, *[""] * len(items)])
    return len(chosen)


def _level(text: str, item: Item, where: str) -> float:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = -1.0
    if not (0 <= value <= 1 if item.by == "playout" else value in item.levels):
        levels = ", ".join(f"{level:g}" for level in item.levels)
        raise MulliganError(
            f"{where}: '{text}' is not a score of {item.id}; write one of {levels}, or leave the cell empty"
        )
    return value


def read_sheet(path: Path, folder: RunFolder, rubric: Rubric) -> list[LabelledRow]:
    """Returns the rows of a label sheet that have at least one score in a `_human` column."""
    (_, header), *rows = read_csv(path) or [(1, [])]
    names = [name.lower() for name in header]
    known = {f"{item.id}_{who}".lower(): (item, who) for item in rubric.items for who in ("human", "model")}
    if not any(name.endswith("_human") for name in names):
        raise MulliganError(
            f"{path}: its first row must be the header, with columns such as {rubric.items[0].id}_human"
        )
    for name, written in zip(names, header, strict=True):
        if name.endswith("_human") and name not in known:
            raise MulliganError(f"{path}: the rubric has no item for the column {written}; rename or remove it")
        if names.count(name) > 1 and (name == "id" or name in known):
            raise MulliganError(f"{path}: the column {written} appears twice; rename or remove one of the two")
    shown, found = _shown(folder), []
    for number, cells in rows:
        if any(cells[len(names) :]):
            raise MulliganError(
                f"{path}, row {number}: it has more cells than the header; "
                "if a score has a decimal comma, put it in quotes"
            )
        row = dict(zip(names, cells, strict=False))
        scores: dict[str, dict[str, float]] = {"human": {}, "model": {}}
        for name, (item, who) in known.items():
            if row.get(name, "").lower() not in ("", _NOT_APPLICABLE):
                scores[who][item.id] = _level(row[name], item, f"{path}, row {number}")
        case = None if scores["model"] else shown.get(row.get("id", "").lower())
        if scores["human"] and not (scores["model"] or case):
            raise MulliganError(
                f"{path}, row {number}: it has no _model score, and its id is on no sheet written from {folder.root}; "
                "fill in its _model columns, or audit in the run folder that wrote the sheet"
            )
        if scores["human"]:
            found.append(LabelledRow(scores["human"], scores["model"], case))
    if not found:
        raise MulliganError(f"{path} has no label in any _human column; enter your scores in those columns")
    return found
