"""The example of docs/domains.md, as written and with the slips that its author might make."""

import re
import shlex

import pytest
from support import FP32, ROOT, cli, lines

from mulligan import Run

PAGE = (ROOT / "docs/domains.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*changes):
        text = EXAMPLE
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "library.py").write_text(text, encoding="utf-8")

    write()
    return write


@pytest.mark.slow
def test_the_example_is_short_sound_and_goes_through_every_stage(library, tmp_path):
    assert EXAMPLE.count("\n") < 100
    check, run = (shlex.split(line)[1:] for line in re.findall(r"^mulligan .*library\.py.*$", PAGE, re.MULTILINE))
    checked = cli(*check)
    assert checked.exit_code == 0 and re.search(r"library is sound, in \d+ episodes. None of its tasks", checked.stdout)
    few = ["train.control=false", "generate.student_samples=0", "build.max_pairs=2", FP32]
    few += [
        "eval={regression_tasks: 0, trials: 4, waste_trials: 1, stop_trials: 1}",
        "agent.max_tokens=8",
        "generate.degradations=1",
    ]
    result = cli(*run, *few)
    assert result.exit_code == 0, result.stderr
    assert re.search("note: no train task can show .*Partial_Write", result.stderr)
    episodes = lines(tmp_path / "runs/library/episodes.jsonl")
    assert {episode["setup"]["workflow"] for episode in episodes} == {"library/lend"}
    assert {"State_Refusal", "Stale_Result", "Lost_Reply"} < {f["type"] for e in episodes for f in e["setup"]["faults"]}
    assert {trial["setup"]["workflow"] for trial in lines(tmp_path / "runs/library/eval/dpo/trials.jsonl")} == {
        "library/hold"
    }


def test_an_edit_to_the_file_makes_its_episodes_due_again(library, tmp_path):
    options = [
        "world.domains=[library.py, payments]",
        "generate={voice: none, student_samples: 0, episodes: 8, stop_episodes: 0, clean_episodes: 0}",
    ]
    Run("smoke", tmp_path / "run", options).generate()
    library(("Lend {title}", "Loan {title}"))
    assert "before a change to domain library.py" in cli("score", "smoke", "--out", "run", *options).stderr
    Run("smoke", tmp_path / "run", options).generate()
    assert any(e["messages"][1]["content"].startswith("Loan ") for e in lines(tmp_path / "run/episodes.jsonl"))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('writes="once", key=True', 'writes="overwrite"', "hold, seed 0: the state ends up other than without"),
        ('db.latest("loans", "loan", member=member)', "None", "lend, seed 0: find_loan does not show whether"),
        ('db.latest("loans", "loan", member=member)', '"L1"', "lend, seed 0: find_loan does not show whether"),
        ("shelved=0)", "shelved=1)", "lend, seed 0: lend_copy does not refuse after its race"),
        ("title=title, shelved=1)", "title=title)", "the read before it gives no value that it then accepts"),
        ('f"M{number}"', '"M1"', "hold, seed 0: get_member has no wrong value to give for Wrong_Entity"),
        (
            'index."""\n    return db.read("members", "member"',
            'index."""\n    return db.read("members", "name"',
            "search_cards gives another",
        ),
        (
            "[(get_member, search_cards), pick_copy, lend_copy]",
            "[get_member, pick_copy, lend_copy, hold_copy]",
            "library/hold: it is a validation workflow, but the train workflow lend has all",
        ),
        ('db.require("copies", copy=copy)', 'db.require("copy", copy=copy)', "the tool hold_copy, called with"),
        ('{"name": names[0], "title": titles[0]}', '{"name": names[0]}', "populate returns no title"),
        ('f"C{number}", 1)', 'f"C{number}")', "the populate function of library raised OperationalError"),
    ],
)
def test_check_names_the_workflow_and_what_is_untrue_of_it(library, old, new, named):
    library((old, new))
    result = cli("check", "library.py")
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert named in result.stdout
    assert "is sound" not in result.stdout


def test_check_finds_writes_whose_order_matters(library):
    takes_it = '    db.update("copies", {"copy": copy}, shelved=0)\n    return db.create("holds"'
    library(('    return db.create("holds"', takes_it), ("pick_copy, lend_copy]", "pick_copy, lend_copy, hold_copy]"))
    assert "changes the result of a step that does not depend on it" in cli("check", "library.py").stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def pick_copy(db, title: str)", "def pick_copy(db, title)", "tool pick_copy: the argument title has no type"),
        ('writes="once", key=True', 'writes="twice"', "writes must be one of no, once, overwrite"),
        (', writes="once", key=True', "", "hold_copy changes the state, but is not declared as a write"),
        ("probe=find_loan", "probe=get_member", "its probe must be a read without signs that gives the same fields"),
        ("someone_takes_it(db, copy)", "someone_takes_it(db, book)", "its race takes the state and one of its"),
        ("key=True", "keyed=True", "line 52: TypeError: tool() got an unexpected keyword argument 'keyed'"),
        ('@tool("member")\n', "", "workflow lend: a step is no tool"),
        ("Lend {title} to {name}.", "Lend {title}.", "does not say name"),
        ('"validation"', '"dev"', "its split must be one of train, validation, test"),
        ("(get_member, search_cards)", "(get_member, pick_copy)", "pick_copy serves in two places"),
        ("DOMAIN =", "domain =", "must set DOMAIN"),
        ('"library",', '"payments",', "two domains are called payments"),
        ("def populate(db, rng):", "def populate(db, rng)", "SyntaxError"),
    ],
)
def test_a_slip_in_the_file_gives_one_line(library, old, new, cause):
    library((old, new))
    result = cli("check", "library.py")
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert result.stderr.count("\n") == 1 and cause in result.stderr


def test_an_unsound_domain_stops_generation_and_points_to_check(library):
    library(('db.latest("loans", "loan", member=member)', "None"))
    result = cli("generate", "smoke", "world.domains=[library.py]", "world.faults=[Lost_Reply]")
    assert result.exit_code == 1 and "can show Lost_Reply" in result.stderr and "`mulligan check`" in result.stderr
