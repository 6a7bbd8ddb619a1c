import json

import pytest
from logged import calls, write_logs
from support import cli, lines, scripted_server

from mulligan import MulliganError, Run, import_episodes

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "float"}, "extra": {"type": "dict"}}
FUNCTION = {"name": "sky.look", "parameters": {"type": "dict", "properties": PROPERTIES, "required": ["city"]}}
TASK = {"id": "t1", "question": [[{"role": "user", "content": "Look twice."}]], "function": [FUNCTION]}
TRUTH = [
    {"sky.look": {"city": ["New York", "Oslo"], "days": ["", 2.0]}},
    {"sky.look": {"city": ["New York"], "extra": [{"wind": [True], "rain": ["", False]}]}},
]
FIRST, SECOND = ("sky_look", {"city": "Oslo"}), ("sky_look", {"city": "New York", "extra": {"wind": True}})


@pytest.fixture
def tasks(tmp_path):
    (tmp_path / "possible_answer").mkdir()
    write_logs(tmp_path / "possible_answer/tasks.json", {"id": "t1", "ground_truth": TRUTH})
    import_episodes([write_logs(tmp_path / "tasks.json", TASK)], tmp_path / "tasks")
    return tmp_path / "tasks"


@pytest.mark.parametrize(
    ("made", "right"),
    [
        ([FIRST, SECOND], True),
        ([SECOND, ("sky.look", {"city": "new-york", "days": 2})], True),
        ([FIRST], False),
        ([FIRST, FIRST], False),
        ([FIRST, SECOND, SECOND], False),
        ([("sky_look", {"city": "Oslo", "days": "2"}), SECOND], False),
        ([("sky_look", {"city": "Oslo", "days": 3}), SECOND], False),
        ([FIRST, ("sky_look", {"city": "New York", "extra": {"wind": 1}})], False),
        ([FIRST, ("sky_look", {"city": "New York", "extra": {}})], False),
    ],
)
def test_calls_must_be_an_accepted_answer_in_any_order(tmp_path, tasks, made, right):
    with scripted_server(lambda body: calls(*made)) as (url, seen):
        run = Run("smoke", tmp_path / "run", [f"eval.bfcl.folder={tasks}"])
        (found,) = run.evaluate_suite("bfcl", [f"m@{url}"]).values()
    assert found["measures"]["accuracy"]["value"] == right
    assert "sky.look" not in json.dumps(seen) and '"float"' not in json.dumps(seen)


def test_tasks_need_their_answers_and_are_never_trained_on(tmp_path, tasks):
    assert "only for `mulligan eval --suite bfcl`" in cli("generate", "smoke", "--out", tasks).stderr
    with pytest.raises(MulliganError, match=r"their answers are not in .*possible_answer/other\.json"):
        import_episodes([write_logs(tmp_path / "other.json", TASK)], tmp_path / "other")
    with pytest.raises(MulliganError, match=r"line 2: .* has no list of calls for t2"):
        import_episodes([write_logs(tmp_path / "tasks.json", TASK, TASK | {"id": "t2"})], tmp_path / "other")


def test_the_published_answers_score_all_but_the_faulty_which_are_named(outside_data, tmp_path):
    result = cli("import", outside_data / "bfcl/BFCL_v4_parallel_multiple.json", "--out", tmp_path)
    assert "Imported 200 tasks" in result.stdout and len(lines(tmp_path / "episodes.jsonl")) == 200
    found = Run("smoke", tmp_path).evaluate_suite("bfcl", ["reference", "retry", "idle"])
    faulty = [f"parallel_multiple_{n}" for n in (12, 21, 26, 87, 94, 119)]
    assert found["reference"]["faulty"] == faulty and all(name in result.stdout for name in faulty)
    figures = [[one["measures"][name]["value"] for name in ("accuracy", "repaired")] for one in found.values()]
    assert figures == [[1, 1], [1, 0], [0, 0]] and found["reference"]["cases"] == 194
    gates = [("retry", "reference"), ("reference", "retry")]
    codes = [cli("compare", f"{tmp_path}:{a}", f"{tmp_path}:{b}", "--suite", "bfcl", "--gate") for a, b in gates]
    assert [result.exit_code for result in codes] == [0, 3]
