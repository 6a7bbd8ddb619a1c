import csv
import io

import pytest
from markdown_it import MarkdownIt
from shop import write_shop
from support import cli, lines, scripted_server

from mulligan import Run, compare, stats, write_report
from mulligan.core.taxonomy import FaultType
from mulligan.report.sheets import as_csv, as_markdown
from mulligan.report.tables import Figure, Table
from mulligan.report.terms import TERMS

FEW = "eval={trials: 6, waste_trials: 0, stop_trials: 0}"


def rows_of(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1"])
def test_a_formula_stays_text_and_a_negative_number_a_number(text):
    table = Table("t", "", [text, "change"], [[text, Figure(-0.25, -0.5, 0.0, 8)], ['a "b",\nc', Figure(None)]])
    assert rows_of(as_csv(table)) == [
        [f"'{text}", "change", "change low", "change high", "change n"],
        [f"'{text}", "-0.25", "-0.5", "0.0", "8"],
        ['a "b",\nc', "", "", "", ""],
    ]


@pytest.mark.parametrize("text", ["a|b", "<img src=x>", "*a* `b` [c](d) _e_ ~~f~~ &amp; \\", "Lost_Reply"])
def test_markup_stays_text_in_markdown(text):
    tokens = MarkdownIt("js-default", {"html": True}).parse(
        as_markdown(Table("t", text, [text, "n"], [[text, 1]], text))
    )
    inline = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    assert inline == [[("text", content)] for content in (text, text, "n", text, "1", text)]


def test_a_models_formula_reaches_the_sheet_as_text_and_the_counts_read_back(tmp_path):
    with scripted_server(lambda body: {"content": '=HYPERLINK("x")'}) as (url, _):
        name, _ = Run("smoke", tmp_path, [FEW]).evaluate([f"m@{url}", "reference"])
    assert cli("report", tmp_path).exit_code == 0
    header, *rows = rows_of((tmp_path / "report-tables/trials.csv").read_text(encoding="utf-8"))
    assert {row[header.index("last words")] for row in rows if row[0] == name} == {'\'=HYPERLINK("x")'}
    assert (
        stats(f"{tmp_path}/report-tables/counts.csv:reference")["control"] == stats(f"{tmp_path}:reference")["control"]
    )


def test_evaluations_on_other_trials_stand_apart_and_outdated_suites_are_named(tmp_path):
    Run("smoke", tmp_path, [FEW]).evaluate_suite("rubric", ["idle", "retry"])
    write_report(tmp_path)
    assert (tmp_path / "report-tables/rubric.csv").exists()
    (tmp_path / "report-tables/mine.csv").write_text("kept")
    (tmp_path / "eval/idle/rubric.json").unlink()
    Run("smoke", tmp_path, [FEW, "eval.seed=1"]).evaluate(["reference", "retry"])
    assert cli("report", "smoke", "--out", tmp_path, "--candidate", "reference").exit_code == 0
    text = (tmp_path / "report-tables/report.md").read_text(encoding="utf-8")
    assert "| Measure | idle |" in text and "rubric suite of retry is out of date" in text
    assert "| Measure | retry | reference |" in text and not (tmp_path / "report-tables/rubric.csv").exists()
    assert (tmp_path / "report-tables/mine.csv").read_text() == "kept"


def test_of_two_checkpoints_the_later_named_is_the_candidate_and_neither_needs_its_hash(tmp_path):
    with scripted_server(lambda body: {"content": "No."}) as (url, _):
        old, new = Run("smoke", tmp_path, [FEW]).evaluate([f"step-500@{url}", f"step-1000@{url}"])
        for cases, name in ((1, "step-500"), (2, "step-1000")):
            Run("smoke", tmp_path, [f"eval.reflection.cases={cases}"]).evaluate_suite("reflection", [f"{name}@{url}"])
    page = write_report(tmp_path).read_text(encoding="utf-8")
    assert f">{new} fails the gate against {old}</h1>" in page and "did not all meet the same cases" in page
    assert compare(f"{tmp_path}:step-500", f"{tmp_path}:step-1000")["candidate"] == new


def faults_shown(folder, *options):
    """The faults of the reference's trials, as its report words them."""
    Run("smoke", folder, [FEW, "world.levels=[1]", "agent.max_rounds=20", *options]).evaluate(["reference"])
    write_report(folder)
    header, *rows = rows_of((folder / "report-tables/trials.csv").read_text(encoding="utf-8"))
    return [row[header.index("faults")] for row in rows]


def test_every_type_of_fault_is_explained():
    assert all(TERMS[f"fault: {kind.value}"] for kind in FaultType)


def test_a_fault_at_a_step_is_named_by_the_tool_that_the_agent_was_offered(tmp_path):
    shown = faults_shown(tmp_path, "world.faults=[Permission_Denied, Late_Commit]")
    assert {text.partition(" on ")[0] for text in shown} == {"permanent Permission_Denied", "Late_Commit"}
    for text, trial in zip(shown, lines(tmp_path / "eval/reference/trials.jsonl"), strict=True):
        assert text.partition(" on ")[2] in {tool["function"]["name"] for tool in trial["tools"]}


def test_a_fault_in_a_task_without_known_good_calls_is_named_by_its_tool(tmp_path):
    check = "    def check(self, orders, task, messages): return [o['refunds'] for o in orders.values()] == [1, 0, 1]\n"
    write_shop(tmp_path, (" calls=[look, act],", ""), more=check)
    shown = faults_shown(tmp_path / "run", f"world.domains=[{tmp_path}/shop.py]", "world.faults=[Rate_Limit]")
    assert set(shown) == {"Rate_Limit on list_orders", "Rate_Limit on refund"}
