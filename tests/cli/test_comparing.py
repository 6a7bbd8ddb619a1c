import json
import shutil

import pytest
from support import cli, lines

from mulligan import MulliganError, Run, compare, stats

COUNTS = "task_id,pairs,control_ok,fault_ok,both_ok\na,10,10,8,8\nb,10,6,3,2\nc,20,14,5,5\n"
STUDY = "arm,seed,workflow,pairs,control_ok,fault_ok,both_ok\n" + "".join(
    f"{arm},{seed},w{w},20,20,{passed + w % 3},{passed + w % 3}\n"
    for arm, passed in (("clean", 4), ("dpo", 14))
    for seed in (0, 1)
    for w in range(12)
)
SIZE = "eval={trials: 80, waste_trials: 2, stop_trials: 6}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    Run("smoke", out, [SIZE]).evaluate(["reference", "believe", "retry", "reference+B0", "give-up"])
    return out


@pytest.fixture
def written(tmp_path):
    def write(content):
        (tmp_path / "counts.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "counts.csv"

    return write


def states(found):
    return {check["check"]: check["state"] for check in found["gate"]["checks"]}


def test_undobenchs_counts_give_its_published_figures(outside_data):
    arguments = ["stats", outside_data / "undobench/task_counts.csv", "--method", "percentile"]
    found = json.loads(cli(*arguments, "--json").stdout)
    assert [round(100 * found[name]["value"], 2) for name in ("control", "rsr", "crsr")] == [83.54, 39.03, 46.72]
    assert [round(100 * found["wilson"]["crsr"][end], 2) for end in ("low", "high")] == [44.73, 48.71]
    # Each end of a bootstrap of 10,000 draws varies by 0.35 points here, in the paper's as in ours.
    assert [found["crsr"]["low"], found["crsr"]["high"]] == pytest.approx([0.208, 0.728], abs=0.015)
    assert all(figure in cli(*arguments).stdout for figure in ("83.54", "39.03", "46.72 [44.73,48.71]"))


def test_counts_are_pooled(written):
    found = stats(written(COUNTS))
    assert [(found[name]["value"], found[name]["n"]) for name in ("control", "pass_at_1", "crsr")] == [
        (30 / 40, 40),
        (16 / 40, 40),
        (15 / 30, 30),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + COUNTS.replace("\n", "\r\n") + "\r\n,,,,\r\n",
        COUNTS.replace(",", ";").replace("task_id", "Task ID").replace("fault_ok", " FAULT_OK"),
        COUNTS.replace(",", "\t").replace("task_id", "workflow").replace("\t10\t", "\t10.0\t"),
        COUNTS.replace(",20,", ",2.0E+01,").replace(",10,", ",1.00e1,"),
        'note,both_ok,fault_ok,control_ok,pairs,task_id\n"x, y",5,5,14,20,c\n,8,8,10,10,a\n任务,2,3,6,10,b',
    ],
)
def test_counts_as_people_save_them(written, saved):
    assert stats(written(saved), method="percentile") == stats(written(COUNTS), method="percentile")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lacks workflow or task_id, pairs"),
        (COUNTS.replace("both_ok", "both"), "lacks both_ok"),
        (COUNTS.partition("\n")[0], "no row below its header"),
        (COUNTS.replace("both_ok", "both_ok,pairs"), "pairs appears twice"),
        (COUNTS.replace("b,10,6,3,2", "b,10,6,,2"), "row 3: fault_ok is ''"),
        (COUNTS.replace("b,10,6,3,2", "b,10,6"), "row 3: fault_ok is ''"),
        (COUNTS.replace("b,10,", "b,1.000,"), "row 3: pairs is '1.000'"),
        (COUNTS.replace("b,10,", "b,1.2E+02,"), "row 3: pairs is '1.2E+02'"),
        (COUNTS.replace("b,10,", "b,1.05E+01,"), "row 3: pairs is '1.05E+01'"),
        (COUNTS.replace("b,10,", "b,1,000,"), "row 3: it has more cells"),
        (COUNTS.replace("b,10,6,3,2", "b,10,6,-3,2"), "row 3: fault_ok is '-3'"),
        (COUNTS.replace("b,10,6,3,2", "b,10,6,3,4"), "row 3: of 10 pairs"),
        (COUNTS.replace("b,10,6,3,2", "b,10,9,9,2"), "row 3: of 10 pairs"),
        (COUNTS + "a,10,10,8,8\n", "row 5: a has a row already"),
        (COUNTS + "Total,40,30,16,15\n", "row 5: it names no task_id"),
        (COUNTS.encode("utf-16"), "not UTF-8"),
        (STUDY, "has the arms clean, dpo; name one"),
    ],
)
def test_bad_counts_get_one_line_that_names_the_cause(written, content, cause):
    result = cli("stats", written(content))
    assert result.exit_code == 1 and cause in result.stderr and result.stderr.count("\n") == 1


def test_stats_of_trials_are_their_metrics_however_they_are_named(run):
    stored = json.loads((run / "eval/retry/metrics.json").read_text())
    del stored["unanswered"]
    for name in (run / "eval/retry/trials.jsonl", run / "eval/retry", f"{run}:retry"):
        assert json.loads(cli("stats", name, "--json").stdout) == stored
    assert "Lost_Reply" in cli("stats", f"{run}:retry", "--by", "fault").stdout


def test_a_better_policy_passes_the_gate_and_the_comparison_says_where(run):
    result = cli("compare", f"{run}:believe", f"{run}:reference", "--gate")
    assert result.exit_code == 0 and "reference passes the gate" in result.stdout
    found = compare(f"{run}:believe", f"{run}:reference")
    assert found["by_axis"]["silent"]["verdict"] == "better"
    assert found["by_axis"]["planted"]["value"] < 0.2 < found["by_axis"]["silent"]["value"]
    assert found["measures"]["control"]["verdict"] == "equivalent"
    passed, avoided = found["measures"]["pass_at_1"], found["measures"]["far"]
    assert passed["p_holm"] == passed["p"] and avoided["p_holm"] > 10 * avoided["p"]


def test_a_worse_policy_has_its_losses_listed(run):
    shown = cli("compare", f"{run}:reference", f"{run}:believe").stdout
    worse = shown.partition("What got worse")[2].partition("The gate")[0]
    assert "axis: silent" in worse and "axis: planted" not in worse and "believe fails the gate" in shown


def test_an_equal_policy_does_not_pass_and_only_the_gate_changes_the_exit_code(run):
    both = [f"{run}:reference", run / "eval/reference"]
    assert cli("compare", *both).exit_code == 0
    result = cli("compare", *both, "--gate", "--json")
    assert result.exit_code == 3
    assert {name: state for name, state in states(json.loads(result.stdout)).items() if state != "met"} == {
        "recovery": "missed"
    }


def test_better_recovery_does_not_excuse_duplicates_unless_the_margin_does(run):
    pair = f"{run}:give-up", f"{run}:reference+B0"
    found = compare(*pair)
    assert {item for item in states(found).items() if item[1] != "met"} == {
        ("duplicates", "missed"),
        ("calls", "no basis"),
    }
    assert cli("compare", *pair, "--gate", "--margin", "duplicates=0.3").exit_code == 0
    assert cli("compare", *pair, "--gate", "--margin", "duplicates=0.3", "--margin", "recovery=0.95").exit_code == 3


def test_cost_is_compared_where_both_pass(run, tmp_path):
    def wasteful(trial):
        return trial | {side: trial[side] | {"calls": 2 * trial[side]["calls"]} for side in ("outcome", "twin")}

    rows = lines(run / "eval/reference/trials.jsonl")
    (tmp_path / "dear.jsonl").write_text("".join(json.dumps(wasteful(row)) + "\n" for row in reversed(rows)))
    found = compare(f"{run}:believe", tmp_path / "dear.jsonl")
    assert states(found)["calls"] == "missed" and found["gate"]["checks"][3]["value"] == pytest.approx(1)
    assert compare(f"{run}:believe", tmp_path / "dear.jsonl", margins={"cost": None})["gate"]["passed"]


def test_runs_on_other_trials_are_refused(run, tmp_path):
    Run("smoke", tmp_path / "other", [SIZE, "eval.seed=1", "eval.trials=4"]).evaluate(["reference"])
    result = cli("compare", f"{run}:retry", tmp_path / "other", "--gate")
    assert result.exit_code == 1 and "did not meet the same trials: 88 trials are only in retry" in result.stderr
    edited = shutil.copytree(run / "eval/reference", tmp_path / "edited") / "trials.jsonl"
    first, *rest = lines(edited)
    for rows in (rest, [first | {"tools": first["tools"][1:]}, *rest]):  # one is lacking; its domain has changed
        edited.write_text("".join(json.dumps(row) + "\n" for row in rows))
        with pytest.raises(MulliganError, match="1 trials are only in retry"):
            compare(f"{run}:retry", edited)


def test_arms_of_counts_compare_and_the_gate_asks_for_what_they_lack(written, run):
    clean, dpo = (f"{written(STUDY)}:{arm}" for arm in ("clean", "dpo"))
    found = compare(clean, dpo)
    assert (found["measures"]["pass_at_1"]["value"], found["measures"]["pass_at_1"]["n"]) == (0.5, 480)
    assert not found["gate"]["passed"] and states(found)["duplicates"] == states(found)["calls"] == "not measured"
    assert cli("compare", clean, dpo, "--gate", "--margin", "duplicates=off", "--margin", "cost=off").exit_code == 0
    assert compare(clean, dpo, method="percentile")["measures"]["pass_at_1"]["low"] == pytest.approx(0.5)
    with pytest.raises(MulliganError, match="one is trials and the other per-task counts"):
        compare(clean, f"{run}:retry")
    written(STUDY.replace("dpo,1,w3,20,20", "dpo,1,w3,30,30"))
    with pytest.raises(MulliganError, match="did not meet the same trials"):
        compare(clean, dpo)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["stats", "{run}"], "name one, as"),
        (["stats", "{run}:dpo"], "no evaluation of 'dpo', but of reference, believe"),
        (["stats", "{run}/nothing.csv"], "cannot read"),
        (["stats", "{run}/cache"], "holds no evaluation"),
        (["stats", "{run}/eval/retry/metrics.json"], "give a trials.jsonl"),
        (["stats", "{run}:retry", "--method", "bca"], "no method 'bca'"),
        (["stats", "{run}:retry", "--by", "colour"], "can be split by need, fault"),
        (["compare", "{run}:retry", "{run}:believe", "--margin", "control=5"], "fraction of 1"),
        (["compare", "{run}:retry", "{run}:believe", "--margin", "cost=nan"], "fraction of 1"),
        (["compare", "{run}:retry", "{run}:believe", "--margin", "control=5%"], "write NAME=FRACTION"),
        (["compare", "{run}:retry", "{run}:believe", "--margin", "duplicate=0"], "nearest known one is 'duplicates'"),
        (["compare", "{run}:retry", "{run}:believe", "--margin", "clean_harm=0.1"], "is called 'wrong_writes'"),
        (["compare", "{run}:retry", "{run}:believe", "--margin", "recovery=off"], "cannot be switched off"),
        (["report", "{run}", "--baseline", "clean"], "no evaluation of 'clean'"),
        (["report", "{run}/cache"], "holds nothing to report"),
        (["eval", "smoke", "--out", "{run}", "--suite", "recof"], "the suites are logs"),
    ],
)
def test_a_users_mistake_gives_one_line(run, arguments, cause):
    result = cli(*(argument.format(run=run) for argument in arguments))
    assert result.exit_code == 1 and cause in result.stderr and result.stderr.count("\n") == 1
