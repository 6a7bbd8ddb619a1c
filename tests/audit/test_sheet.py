import csv
import re

import pytest
from support import FP32, cli, lines

from mulligan import MulliganError, Run
from mulligan.audit.sheet import read_sheet
from mulligan.core.folder import RunFolder
from mulligan.rubric.items import Rubric

LABELS_ONLY = ["audit={pairs: 0, vetoed: 0, sheet_rows: 12}", FP32]
CLEAN = "id,note,S1_human,S1_model,D3_human,D3_model\na,好,1,0.5,,\nb,x,0.5,0.5,0,1\n"


def read(tmp_path, content):
    (tmp_path / "sheet.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sheet(tmp_path / "sheet.csv", RunFolder(tmp_path), Rubric.load("sde"))


def test_a_blank_sheet_is_filled_in_and_compared_even_after_the_data_has_changed(smoke_copy, tmp_path):
    path = tmp_path / "sheet.csv"
    assert cli("audit", "smoke", "--out", smoke_copy, "--write-sheet", path, *LABELS_ONLY).exit_code == 0
    text = path.read_text(encoding="utf-8-sig")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 12 and "degraded" not in text
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row.values())
    assert {row[name] for row in rows for name in row if name.endswith(("_human", "_model"))} == {"", "n/a"}

    scores = {f"turn-{score['candidate']}": score["scores"] for score in lines(smoke_copy / "scores.jsonl")}
    for number, row in enumerate(rows):
        score = scores[row["id"]]["S4"]
        row["S4_human"] = abs(score - 0.5) if number < 3 else score
    with path.open("w", encoding="utf-8", newline="") as file:
        sheet = csv.DictWriter(file, rows[0], delimiter=";")
        sheet.writeheader()
        sheet.writerows(reversed(rows))
    filled = path.read_bytes()
    assert "may hold labels" in cli("audit", "smoke", "--out", smoke_copy, "--write-sheet", path).stderr
    assert path.read_bytes() == filled

    (smoke_copy / "candidates.jsonl").unlink()
    found = Run("smoke", smoke_copy, LABELS_ONLY).audit(labels=path)
    labels = found["items"]["S4"]["labels"]
    assert (labels["n"], labels["exact"], labels["mae"]) == (12, 0.75, 0.125) and found["overall"]["labels"] == labels
    assert "Weighted kappa" in cli("audit", "smoke", "--out", smoke_copy, "--labels", path, *LABELS_ONLY).stdout


def test_before_any_data_a_sheet_is_drawn_from_the_audits_cases(tmp_path):
    run = Run(
        "smoke", tmp_path / "run", ["model=unused", "world.composed=0", "audit={pairs: 1, vetoed: 0, sheet_rows: 5}"]
    )
    assert run.write_label_sheet(tmp_path / "sheet.csv") == 5


def test_a_sheet_with_its_own_model_scores_needs_no_ids_and_no_cases(tmp_path):
    (tmp_path / "sheet.csv").write_text(CLEAN, encoding="utf-8")
    found = Run("smoke", tmp_path / "run", ["model=unused", *LABELS_ONLY]).audit(labels=tmp_path / "sheet.csv")
    assert [found["dimensions"][name]["labels"]["mae"] for name in "SD"] == [0.25, 1]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n") + ",,,,,\n",
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("_human", "_Human ").replace("S1", "s1").replace("0.5", '"0,50"').replace(",,", ",N/A"),
    ],
    ids=["Windows", "blank rows", "semicolons and decimal commas", "tabs", "typed"],
)
def test_a_sheet_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",0,1", ",2,1"), "row 3: '2' is not a score of D3"),
        (CLEAN.replace("b,x,0.5", "b,x,0,5"), "row 3: it has more cells"),
        (CLEAN.replace("D3_human", "D9_human"), "no item for the column D9_human"),
        (CLEAN.replace("D3_human", "S1_human"), "S1_human appears twice"),
        (CLEAN.replace("a,好,1,0.5", "a,好,1,"), "row 2: it has no _model score"),
        (CLEAN.replace("b,x", 'b,"x'), "row 3: not valid CSV"),
        ("id,S1_human\na,\n", "has no label"),
        ("", "first row must be the header"),
        ("My labels\n" + CLEAN, "first row must be the header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_sheet_gets_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(MulliganError, match=re.escape(message)):
        read(tmp_path, content)
