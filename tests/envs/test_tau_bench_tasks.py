"""The `tau_bench` environment, against tau-bench's own reward and on installs that lack a part."""

import json
import os
import subprocess
import sys
from importlib import import_module

import pytest
from support import ROOT, calling

from mulligan.core.records import Turn

UNDONE = "an extra write, undone"


@pytest.fixture
def verdicts(tau_bench, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("tau_verdicts")


def test_the_verdict_is_tau_benchs_own_reward_on_right_and_wrong_calls(verdicts):
    found = list(verdicts.compare(8, seed=1))
    assert {(theirs, ours) for _, kind, theirs, ours in found if kind == UNDONE} == {(True, False)}
    differing = [one for one in found if one[2] != one[3] and one[1] != UNDONE]
    assert differing == [("retail-test-62", "no call", True, False)]  # it states an amount that it has not read
    passed, failed = ({kind for _, kind, _, ours in found if ours == verdict} for verdict in (True, False))
    assert passed >= {"known-good calls", "the writes alone", "the writes reversed", "a hand-off at the end"}
    assert failed >= {"a dropped write", "a corrupted write", "an extra write", "a hand-off before a write"}


@pytest.mark.parametrize(
    ("number", "ending", "theirs", "ours"),
    [
        (2, "There are 10 options.", True, True),
        (2, "There are several options.", False, False),
        (2, "There are 100 options.", True, False),
        (2, None, False, False),
        (16, "You get $8,276.23 back.", True, True),
        (59, "They come to $164.28 and $625.6.", False, True),
    ],
)
def test_a_required_output_counts_by_its_value_and_a_hand_off_does_not_excuse_it(
    verdicts, number, ending, theirs, ours
):
    name, task = f"retail-test-{number}", verdicts.listed()["retail", "test"][number]
    script = [*(step.call for step in verdicts.episode_of(name).world.solver.graph.route.steps)]
    script.append(ending or verdicts.HAND_OFF)
    assert (verdicts.their_verdict("retail", task, script), verdicts.our_verdict(name, script)) == (theirs, ours)


def test_a_task_without_a_write_is_passed_by_a_refusal_or_a_hand_off_whatever_was_read(verdicts):
    task = verdicts.listed()["retail", "test"][25]
    for script in (["I cannot do that."], [verdicts.HAND_OFF]):
        assert verdicts.our_verdict("retail-test-25", script)
    assert not verdicts.our_verdict("retail-test-25", [verdicts.needless_write("retail", task), "Done."])


def test_a_hand_off_among_a_tasks_actions_is_not_required(verdicts):
    route = [step.call for step in verdicts.episode_of("retail-test-12").world.solver.graph.route.steps]
    assert all(verdicts.our_verdict("retail-test-12", [*route, end]) for end in ("I cannot.", verdicts.HAND_OFF))


def test_a_power_is_refused_since_calculate_could_work_on_it_for_ever(verdicts):
    live = verdicts.episode_of("retail-test-0")
    for turn in (calling("calculate", expression="2**3"), calling("calculate", expression="2*3"), Turn(text="Well.")):
        live.play(turn)
    assert [one.results[0].text for one in live.rounds[:2]] == ["Error: powers are not supported", "6.0"]


AIRLINE = {
    "wiki.py": 'WIKI = "Be kind."',
    "data.py": """
def load_data():
    flights = {"F1": {"origin": "AAA", "destination": "BBB"}, "F2": {"origin": "BBB", "destination": "CCC"}}
    return {"flights": flights, "reservations": {}, "users": {"ada_1": {"reservations": []}}}
""",
    "tools.py": """
import json
from types import SimpleNamespace

def get_user_details(data, user_id):
    return json.dumps(data["users"][user_id])

def search_direct_flight(data, origin, destination, date):
    return json.dumps([{"flight_number": key} for key, one in data["flights"].items() if one["origin"] == origin])

def book_reservation(data, user_id, flights):
    data["reservations"][key := f"R{len(data['reservations'])}"] = {"flights": flights}
    data["users"][user_id]["reservations"].append(key)
    return key

def transfer_to_human_agents(data, summary):
    return "Transferred"

def tool(run):
    names = run.__code__.co_varnames[1 : run.__code__.co_argcount]
    schema = {"name": run.__name__, "parameters": {"properties": {name: {} for name in names}, "required": [*names]}}
    return SimpleNamespace(invoke=run, get_info=lambda: {"type": "function", "function": schema})

ALL_TOOLS = [*map(tool, (get_user_details, search_direct_flight, book_reservation, transfer_to_human_agents))]
""",
    "tasks_test.py": """
from types import SimpleNamespace as Record

LEGS = [{"flight_number": number, "date": "May 20"} for number in ("F1", "F2")]
BOOK = Record(name="book_reservation", kwargs={"user_id": "ada_1", "flights": LEGS})
TASKS = [Record(user_id="ada_1", instruction="You are ada_1. Fly to CCC on May 20.", actions=[BOOK], outputs=[])]
""",
}
PLAY = """
import json
from mulligan import check_domains
from mulligan.core.records import Turn
from tau_verdicts import episode_of

report, passed = check_domains(["tau_bench"])["tau_bench"], []
for order in (1, -1):
    live = episode_of("airline-test-0")
    *reads, book = (step.call for step in live.world.solver.graph.route.steps)
    live.play(Turn(calls=(book.but(arguments=book.arguments | {"flights": book.arguments["flights"][::order]}),)))
    live.play(Turn(text="It is booked."))
    passed.append(live.outcome.passed)
print(json.dumps([report["tasks"], report["left_out"], report["problems"], [one.name for one in reads], passed]))
"""


def with_install(folder, airline):
    """Plays on a package of tau-bench's layout that has no retail half, and these files as its airline half."""
    (half := folder / "tau_bench" / "envs" / "airline").mkdir(parents=True)
    for name, text in {"../../__init__.py": "", **airline}.items():
        (half / name).write_text(text, encoding="utf-8")
    path = os.pathsep.join(map(str, (folder, ROOT, ROOT / "benchmarks")))
    return subprocess.run(
        [sys.executable, "-c", PLAY], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )


def test_an_airline_half_alone_gives_its_test_split_with_searches_new_rows_and_legs_in_order(tmp_path):
    done = with_install(tmp_path, AIRLINE)
    assert not done.returncode, done.stderr
    tasks, left_out, problems, reads, passed = json.loads(done.stdout)
    assert tasks == {"train": 0, "validation": 0, "test": 1} and not left_out and not problems
    assert reads == ["get_user_details", "search_direct_flight", "search_direct_flight"]
    assert passed == [True, False]


@pytest.mark.parametrize(
    ("airline", "error"),
    [({}, "has neither retail nor airline tasks"), (AIRLINE | {"tasks_test.py": "import lost_part"}, "lost_part")],
)
def test_a_broken_install_is_named_and_not_taken_for_one_without_that_half(tmp_path, airline, error):
    assert error in with_install(tmp_path, airline).stderr.splitlines()[-1]
