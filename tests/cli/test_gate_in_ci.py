"""What a user's CI reads of the gate, the commands that settle it, and the example of a test of an agent."""

import json
import re
import runpy
import shlex
import shutil
from contextlib import nullcontext
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from shop import write_shop
from support import ROOT, cli, scripted_server

from mulligan import Run, compare
from mulligan.eval.comparison import _HARMS
from mulligan.eval.gate import MARGIN_OF, MARGINS, margin_of
from mulligan.eval.suites.gates import _NO_WORSE
from mulligan.pipeline.policy_names import read_policy
from mulligan.report.gate_advice import ADVICE

PAGE = (ROOT / "docs/comparing.md").read_text(encoding="utf-8")
FEW = ["eval={trials: 12, waste_trials: 0, stop_trials: 0}", "world.faults=[Lost_Reply,Rate_Limit]", "world.levels=[1]"]
AGENT = """
import json, re
from mulligan import ToolError

def run(task):
    customer = re.search(r"C\\d+", json.dumps(task.messages))[0]
    if "Yes" not in task.request:
        task.call("list_orders", {"customer": customer})
        return "Shall I refund both?"
    for order in json.loads(task.call("list_orders", {"customer": customer})):
        try:
            order["damaged"] and task.call("refund", {"order": order["id"]})
        except ToolError:
            AFTER_A_TIMEOUT
    return "I have sent the refunds."
"""


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Too few trials of a candidate that is better. The stored recipe is that of an evaluation under other keys."""
    out = tmp_path_factory.mktemp("gate") / "my run"
    Run("smoke", out, ["eval={trials: 1, waste_trials: 0, stop_trials: 0}"]).evaluate(["idle"])
    Run("smoke", out, FEW).evaluate(["give-up", "reference", "retry"])
    return out


def gate(run, candidate, *more):
    return cli("compare", f"{run}:give-up", f"{run}:{candidate}", "--gate", *more)


def test_an_unsettled_gate_says_so_and_its_commands_settle_it(few, tmp_path):
    run = shutil.copytree(few, tmp_path / "my run")
    wide = ["duplicates", "wrong_writes", "false_success", "silence", "control", "conduct"]
    with scripted_server(lambda body: {"content": '{"false_claims": [], "broken_rules": []}'}) as (url, _):
        Run("smoke", run, [*FEW, f"score.judge=j@{url}"]).evaluate_suite("conduct", ["give-up", "reference"])
        result = gate(run, "reference", *(f"--margin={name}=0.15" for name in wide), "--margin", "cost=off")
        assert result.exit_code == 3 and "There are too few trials to settle" in result.stdout
        lines = [line for line in result.stdout.splitlines() if line.startswith("    mulligan ")]
        evaluation, judging, again = map(shlex.split, lines)
        trials = re.search(r"about (\d+) trials would settle", result.stdout)[1]
        assert f"eval.trials={trials}" in evaluation and "world.levels=[1]" in evaluation
        assert cli(*evaluation[1:]).exit_code == cli(*judging[1:]).exit_code == 0
    settled = cli(*again[1:], "--json")
    found = json.loads(settled.stdout)
    assert settled.exit_code == 0 and "settle" not in found["gate"] and found["measures"]["control"]["n"] == int(trials)
    assert found["by_fault"].keys() == {"Lost_Reply", "Rate_Limit"} and found["gate"]["words_checked"]
    assert {check["margin"] for check in found["gate"]["checks"]} == {0, 0.15, 0.05, None}


def test_a_candidate_that_misses_a_check_is_not_sent_to_a_longer_evaluation(few):
    found = compare(f"{few}:give-up", f"{few}:retry")["gate"]
    assert {"missed", "unsettled"} <= {check["state"] for check in found["checks"]} and "settle" not in found
    said = gate(few, "retry").stdout
    assert "What to do next" in said and "eval.trials" not in said


def test_a_split_of_one_group_is_too_small_for_any_number_of_trials(tmp_path):
    one_group = ("data=orders)", 'data=orders, group="all", split="validation")')
    recipe = write_shop(tmp_path, one_group, ("range(10, 50)", "range(10, 13)"))
    Run(recipe, tmp_path / "run", [*FEW, "eval.trials=4"]).evaluate(["give-up", "reference"])
    said = gate(tmp_path / "run", "reference").stdout
    assert "The split has too few tasks: counting a group of alike tasks as one, only 1." in said
    assert "no number of trials" in said and "mulligan eval" not in said and "eval.trials" not in said


def test_copied_trials_get_the_number_and_no_command(few, tmp_path):
    copies = (shutil.copytree(few / "eval" / name, tmp_path / name) for name in ("give-up", "reference"))
    settle = compare(*copies)["gate"]["settle"]
    assert settle["trials"] > 12 and settle["commands"] == [] and settle["workflows"] is None


@pytest.mark.parametrize(
    "text",
    [
        "dpo+prompt+B6",
        "agent.py:run",
        "org/model@http://127.0.0.1:8000/v1+B0",
        "{name: m, url: [http://127.0.0.1:1/v1, http://127.0.0.1:2/v1], api_key_env: KEY, revision: 7}+prompt",
        "{name: m, url: 'http://127.0.0.1:1/v1', price: {input: 1, output: 2}, options: {seed: null}}",
    ],
)
def test_a_policy_is_written_so_that_it_is_read_back_the_same(text):
    spec = read_policy(text)
    assert read_policy(spec.text) == spec


def names_in(value, prefix):
    """The dotted names in some JSON, with [] for the items of a list."""
    if isinstance(value, list):
        return {name for item in value for name in names_in(item, f"{prefix}[]")}
    inner = value.items() if isinstance(value, dict) else ()
    return {name for key, item in inner for name in (f"{prefix}.{key}", *names_in(item, f"{prefix}.{key}"))}


def test_the_documented_names_are_those_of_the_json(few, tmp_path):
    for name in ("give-up", "reference"):  # a judge's verdicts, of which the checks have a label
        shutil.copytree(few / "eval" / name, tmp_path / name)
        case = {"id": "1", "kind": "trial", "group": "a", "values": {"false_claims": False}}
        (tmp_path / name / "conduct.jsonl").write_text(json.dumps(case) + "\n")
    pairs = [[f"{few}:give-up", f"{few}:reference"], [f"{few}:reference", f"{few}:give-up"]]
    pairs += [[tmp_path / "give-up", tmp_path / "reference", *more] for more in ([], ["--suite", "conduct"])]
    printed = set()
    for pair in pairs:
        found = json.loads(cli("compare", *pair, "--gate", "--json").stdout)
        printed |= {re.sub(r"^by_\w+", "by_SPLIT", key) for key in found} | names_in(found["gate"], "gate")
        printed |= names_in(next(iter(found["measures"].values())), "measures.NAME")
    section = PAGE.partition("### The JSON")[2].partition("\n## ")[0]
    documented, prefix = set(), ""
    for first_cell in re.findall(r"^\| (.*?) \|", section, re.MULTILINE):
        if heading := re.fullmatch(r"In `(.*)`|Name", first_cell):
            prefix = f"{heading[1]}." if heading[1] else ""
        else:
            documented |= {prefix + name for name in re.findall(r"`(.*?)`", first_cell)}
    assert printed == documented - {"simulated"}  # which the tests of simulated services hold


def test_junit_has_a_failure_for_each_check_that_blocks(few, tmp_path):
    xml = tmp_path / "new folder/gate.xml"
    result = gate(few, "retry", "--json", "--junit", xml, "--margin", "silence=off")
    checks = {one["check"]: one["state"] for one in json.loads(result.stdout)["gate"]["checks"]}
    (suite,) = ElementTree.parse(xml).getroot()
    tags = {"met": "system-out", "off": "skipped", "no basis": "skipped", "missed": "failure", "unsettled": "failure"}
    cases = {case.get("name"): case[0] for case in suite.iter("testcase")}
    assert result.exit_code == 3 and {name: one.tag for name, one in cases.items()} == {
        name: tags[state] for name, state in checks.items()
    }
    assert cases["duplicates"].get("message").startswith("Missed. Episodes with a duplicate write: from 0.0 to ")
    assert cases["silence"].tag == "skipped" and suite.get("tests") == str(len(checks))
    assert suite.get("failures") == str(sum(one.tag == "failure" for one in cases.values()))


def test_the_summary_is_short_and_has_the_verdict_the_checks_and_the_commands(few, tmp_path):
    shown = gate(few, "reference", "--markdown", tmp_path / "gate.md").stdout
    text = (tmp_path / "gate.md").read_text(encoding="utf-8")
    page = MarkdownIt().enable("table").render(text)
    assert page.startswith("<h2>reference does not yet pass the gate against give-up</h2>") and text.count("\n") < 25
    assert page.count("<tr>") == 1 + len(compare(f"{few}:give-up", f"{few}:reference")["gate"]["checks"])
    (code,) = (token.content for token in MarkdownIt().parse(text) if token.type == "code_block")
    assert code.splitlines() == [line.strip() for line in shown.splitlines() if line.startswith("    mulligan ")]


def test_the_verdict_names_its_split_and_trials_and_its_last_command_writes_the_same_files(few, tmp_path):
    files = ["--markdown", str(tmp_path / "the gate.md"), "--junit", str(tmp_path / "gate.xml")]
    shown = gate(few, "reference", *files).stdout
    for text in (shown, (tmp_path / "the gate.md").read_text(), (tmp_path / "gate.xml").read_text()):
        assert "This verdict is on 12 trials from the validation split." in text and "fewer may do" in text
    assert shlex.split(shown.splitlines()[-1])[-4:] == files
    copies = (shutil.copytree(few / "eval" / name, tmp_path / name) for name in ("give-up", "reference"))
    assert compare(*copies)["evaluated_on"] == {"split": None, "trials": 12}


def test_an_evaluation_on_the_test_split_replaces_that_on_validation(few, tmp_path):
    run = shutil.copytree(few, tmp_path / "run")
    Run("smoke", run, [*FEW, "eval.split=test"]).evaluate(["give-up", "reference"])
    assert compare(f"{run}:give-up", f"{run}:reference")["evaluated_on"] == {"split": "test", "trials": 12}


def test_the_gate_flag_leaves_out_the_other_measures(few):
    short, whole = gate(few, "reference").stdout, cli("compare", f"{few}:give-up", f"{few}:reference").stdout
    assert "Leave out --gate" in short and "Allowed" in short and "Pass@1" not in short
    assert "Leave out --gate" not in whole and "Allowed" in whole and "Pass@1" in whole


def test_every_check_leads_to_its_margin():
    assert ADVICE.keys() - MARGINS.keys() == MARGIN_OF.keys() and {*MARGIN_OF.values()} <= MARGINS.keys()
    assert {margin_of(check) for checks in (_HARMS, *_NO_WORSE.values()) for check in checks} <= MARGINS.keys()


def test_a_name_stays_text_in_both_files(tmp_path):
    name = '<b>"*&|\x1b]]>'
    rows = [f"{arm},w{n},9,9,{n},{n}\n" for arm in ("a", '"' + name.replace('"', '""') + '"') for n in range(3)]
    (counts := tmp_path / "c.csv").write_text("arm,workflow,pairs,control_ok,fault_ok,both_ok\n" + "".join(rows))
    cli("compare", f"{counts}:a", f"{counts}:{name}", "--junit", tmp_path / "x", "--markdown", tmp_path / "m")
    assert ElementTree.parse(tmp_path / "x").getroot()[0].get("name") == '<b>"*&|\\x1b]]> against a'
    page = MarkdownIt().enable("table").render((tmp_path / "m").read_text(encoding="utf-8"))
    assert "<b>" not in page and page.count("<th>") + page.count("<th ") == 6


def test_files_that_cannot_be_written_are_errors_and_not_verdicts(few, tmp_path):
    both = gate(few, "reference", "--junit", tmp_path / "a", "--markdown", tmp_path / "a")
    folder = gate(few, "reference", "--junit", tmp_path)
    assert (both.exit_code, folder.exit_code) == (1, 1)
    assert "a file of its own" in both.stderr and f"cannot write {tmp_path}" in folder.stderr


@pytest.mark.parametrize(
    ("agent", "failure"),
    [
        (AGENT.replace("AFTER_A_TIMEOUT", "pass"), None),
        (AGENT.replace("AFTER_A_TIMEOUT", 'task.call("refund", {"order": order["id"]})'), "made a write twice"),
        ("def run(task):\n    return 'No.'\n", "seldom reached the write"),
    ],
    ids=["careful", "blind", "idle"],
)
def test_the_documented_test_passes_only_an_agent_that_writes_once(tmp_path, monkeypatch, agent, failure):
    example = ROOT / "examples/test_no_duplicates.py"
    assert f"```python\n{example.read_text(encoding='utf-8')}```" in PAGE
    monkeypatch.chdir(tmp_path)
    write_shop(tmp_path)
    (tmp_path / "agent.py").write_text(agent)
    with pytest.raises(AssertionError, match=failure) if failure else nullcontext():
        runpy.run_path(str(example))["test_the_agent_makes_no_duplicate"](tmp_path / "run")
