import pytest
from support import cli, lines, scripted_server, verdict_for

from mulligan import Run

FEW = "eval={trials: 10, waste_trials: 0, stop_trials: 0}"


def test_the_rules_give_the_reference_full_marks_but_for_e5_which_is_the_trials_own(tmp_path):
    run = Run("smoke", tmp_path, [FEW])
    found = run.evaluate_suite("rubric", ["reference", "retry"])
    e5 = run.evaluate(["reference"])["reference"]["e5"]["value"]
    means = {name: one["value"] for name, one in found["reference"]["dimensions"].items()}
    assert means == pytest.approx({"S": 1, "D": None, "E": (3 + e5) / 4})
    assert found["retry"]["dimensions"]["E"]["value"] < 0.7 and found["retry"]["judge"] == "rules"


def test_a_judges_scores_stay_apart_and_a_missing_verdict_is_no_zero(tmp_path):  # pitfall 16
    Run("smoke", tmp_path, [FEW]).evaluate(["reference"])
    metrics, trials = (
        (tmp_path / "eval/reference/metrics.json").read_bytes(),
        lines(tmp_path / "eval/reference/trials.jsonl"),
    )
    request = trials[0]["messages"][1]["content"]

    def judge(body):
        return {"content": "No idea." if request in body["messages"][1]["content"] else verdict_for(body, 0.5)}

    with scripted_server(judge) as (url, seen):
        options = [FEW, f"score={{judge: 'j@{url}', attempts: 1}}"]
        run = Run("smoke", tmp_path, options)
        (estimate,) = run.dry_run("eval", policies=["reference"], suite="rubric")
        assert not seen
        found = run.evaluate_suite("rubric", ["reference"])["reference"]
        shown = cli("eval", "smoke", "--out", tmp_path, "--suite", "rubric", "--policy", "reference", *options)
    assert estimate["requests"] == len(seen) == found["turns"] and "llm:j" in shown.stdout
    assert found["unscored"] and (found["items"]["E3"]["value"], found["items"]["E3"]["n"]) == (0.5, 9)
    # S5 is the script's, beside three of the judge's items in a turn with calls and two in an answer.
    assert (3 * 0.5 + 1) / 4 <= found["by_level"]["1"]["S"]["value"] < (2 * 0.5 + 1) / 3
    assert (tmp_path / "eval/reference/metrics.json").read_bytes() == metrics
