"""What the report, the gate and the data card explain and advise, and the comparison that a folder keeps."""

import json
import re
import shutil

import pytest
from support import FP32, cli, counts, lines

from mulligan import MulliganError, Run, compare, write_report
from mulligan.core.recipe import recipe_keys
from mulligan.data_gen import explanations
from mulligan.data_gen.degradations import DEGRADATIONS
from mulligan.data_gen.explanations import reason_meaning, source_meaning
from mulligan.eval.measures import GROUPS, measure, measure_names
from mulligan.eval.suites.gates import _NO_WORSE, CASE_SUITES
from mulligan.report.gate_advice import ADVICE
from mulligan.report.rounds import of_messages
from mulligan.report.terms import SPLITS, TERMS

FEW = "eval={trials: 2, waste_trials: 0, stop_trials: 0}"


def headline(folder):
    return (folder / "report-tables/report.md").read_text(encoding="utf-8").partition("\n")[0]


def test_every_measure_and_split_is_explained():
    labels = [measure(name).label for name in measure_names(0)]
    labels += [one.label for suite in CASE_SUITES.values() for one in suite.measures.values()]
    assert [label for label in labels if label not in TERMS] == [] and SPLITS.keys() == GROUPS.keys()


def test_every_check_has_advice_which_follows_a_failure_and_names_only_real_keys(scripted):
    out, _ = scripted
    checks = {check["check"] for check in compare(f"{out}:retry", f"{out}:reference")["gate"]["checks"]}
    checks |= {"tokens", "recovered", "conduct_coverage", *(name for own in _NO_WORSE.values() for name in own)}
    assert checks == ADVICE.keys()
    said = " ".join([*ADVICE.values(), *explanations._REASONS.values(), *explanations._SOURCES.values()])
    keys = set(re.findall(r"\b(?:build|generate|score|train|eval)\.\w+", said))
    known = {".".join(key.split(".")[:2]) for key in recipe_keys()}
    assert len(keys) > 5 and keys <= known
    shown = cli("compare", f"{out}:reference", f"{out}:retry").stdout
    assert f'- For "Episodes with a duplicate write": {ADVICE["duplicates"]}' in shown.partition("What to do next:")[2]


def test_the_data_card_explains_every_source_and_reason_and_keeps_a_workflows_name_whole(smoke):
    card, built = (smoke / "data/README.md").read_text(encoding="utf-8"), counts(smoke, "build")
    assert all(map(reason_meaning, [*built["left_out_of_sft"], *built["left_out_of_dpo"]]))
    assert all(source_meaning(one["source"]) for one in lines(smoke / "candidates.jsonl"))
    assert all("on purpose: it" in source_meaning(f"degraded:{name}") for name in DEGRADATIONS)
    assert source_meaning("reference") in card
    table = re.findall(r"^\| \S+ \| (\d+) \| \d+ \|$", card.partition("| Workflow |")[2], re.MULTILINE)
    assert any("+" in row["trace"]["workflow"] for row in lines(smoke / "data/sft.jsonl"))
    assert sum(map(int, table)) == built["sft_rows"]


def test_only_a_person_is_called_the_user():
    texts = ["Refund me.", json.dumps({"results": []}), "Go ahead."]
    messages = [{"role": "user", "content": text} for text in texts]
    speakers = [[one["speaker"] for one in of_messages(messages, logged=logged)] for logged in (False, True)]
    assert speakers == [["User", "The tools' results", "Mulligan, playing the user"], ["User"] * 3]


def test_a_chosen_comparison_stays_until_the_next_report_or_until_its_policy_is_gone(tmp_path):
    run = Run("smoke", tmp_path, [FEW])
    run.evaluate(["idle", "retry", "reference"])
    write_report(tmp_path, baseline="reference", candidate="idle", margins={"cost": None})
    run.evaluate(["give-up"])
    assert headline(tmp_path) == "# idle fails the gate against reference"
    assert "--margin cost=off" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(MulliganError, match="are both idle; name two different policies"):
        write_report(tmp_path, baseline="idle", candidate="idle")
    shutil.rmtree(tmp_path / "eval/idle")
    run.evaluate(["repeat"])
    assert "This is the default comparison, because" in (tmp_path / "report.html").read_text(encoding="utf-8")
    write_report(tmp_path)
    run.evaluate(["idle"])
    assert headline(tmp_path) == "# repeat fails the gate against idle"  # the newest policy against the oldest


def test_the_verdict_of_a_run_does_not_depend_on_an_earlier_report(smoke_copy):
    write_report(smoke_copy, baseline="base", candidate="sft")
    shown = cli("run", "smoke", "--out", smoke_copy, FP32).stdout
    assert "dpo fails the gate against clean" in shown and headline(smoke_copy) == "# sft fails the gate against base"
