import json

import pytest
from support import cli, lines, scripted_server, verdict_for

from mulligan import MulliganError, Run, import_episodes

TOOLS = [
    {
        "name": "weigh",
        "description": "Weigh a parcel.",
        "parameters": {"parcel": {"type": "string"}, "unit": {"type": "enum", "enum": ["g", "kg"]}},
        "required": ["parcel"],
    }
]
ARGUMENTS = {"parcel": "box", "unit": "kg"}
ROOT_NODE = {"id": "root", "name": "root", "para": [], "dep": [], "status": True}
FAILED = {"name": "weigh", "arguments": {"item": "box"}, "results": "Error: no parameter item"}


def row(node=(), **changes):
    tasks = [ROOT_NODE, {"id": 1, "name": "weigh", "para": ARGUMENTS, "dep": ["root"], "status": False} | dict(node)]
    fields = {"id": 1, "query_id": "7", "query": "Weigh the box.", "tool_list": json.dumps(TOOLS), "tag": "Type_Error"}
    return fields | {"plan": json.dumps({"tasks": tasks}), "fun_call": [FAILED], "round_gt": "2"} | changes


@pytest.fixture
def imported(tmp_path):
    def read(*rows):
        (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps(one) for one in rows))
        import_episodes([tmp_path / "rows.jsonl"], tmp_path / "run")
        return lines(tmp_path / "run/episodes.jsonl")

    return read


@pytest.mark.parametrize(
    ("para", "read"),
    [
        (ARGUMENTS, ARGUMENTS),
        ([ARGUMENTS], ARGUMENTS),
        ([{"parcel": "box"}, {"unit": "kg"}], ARGUMENTS),
        ([json.dumps(ARGUMENTS)], ARGUMENTS),
        ([repr(ARGUMENTS)], ARGUMENTS),
        (["box", "kg"], ARGUMENTS),
        (json.dumps(ARGUMENTS), ARGUMENTS),
        (None, {}),
        ("the result of node 2", "the result of node 2"),
        (["box", "kg", "extra"], ["box", "kg", "extra"]),
        ([{"parcel": "a"}, {"parcel": "b"}], [{"parcel": "a"}, {"parcel": "b"}]),
    ],
)
def test_arguments_are_read_in_every_shape_and_shown_as_written(imported, para, read):
    (episode,) = imported(row({"para": para}))
    assert episode["rounds"][0]["action"]["plan"][1]["para"] == read
    assert json.loads(episode["messages"][2]["content"])["tasks"][1]["para"] == para


@pytest.mark.parametrize(
    "tool_list",
    [
        json.dumps(TOOLS),
        repr(TOOLS),
        json.dumps(TOOLS * 2),
        json.dumps([{"name": "weigh", "parameters": TOOLS[0]["parameters"] | {"required": ["parcel"]}}]),
        json.dumps([{"name": "weigh", "parameters": {"parcel": {"required": True}, "unit": {"enum": ["g", "kg"]}}}]),
    ],
)
def test_tools_become_valid_schemas(imported, tool_list):
    from jsonschema import Draft202012Validator

    schema = imported(row(tool_list=tool_list))[0]["tools"][0]["function"]["parameters"]
    Draft202012Validator.check_schema(schema)
    assert (list(schema["properties"]), schema["required"]) == (["parcel", "unit"], ["parcel"])


@pytest.mark.parametrize(
    ("fun_call", "statuses"),
    [
        ([], []),
        ("[]", []),
        (None, []),
        (json.dumps([FAILED]), ["rejected"]),
        ([FAILED | {"arguments": [ARGUMENTS], "results": ""}, FAILED | {"results": {"kg": 2}}], ["empty", "ok"]),
    ],
)
def test_executed_calls_are_read_in_every_shape(imported, fun_call, statuses):
    assert [result["status"] for result in imported(row(fun_call=fun_call))[0]["rounds"][0]["results"]] == statuses


def test_broken_plans_colliding_ids_and_repeats_each_stay_one_episode(imported):
    level_2 = row(tag=None, tag_1="错误并行", tag_2="new tag", tag_3=None, query_id=7)
    episodes = imported(row({"dep": ["nowhere", 1]}), row({"name": ""}), row({"id": "root"}), level_2, level_2)
    assert len({episode["id"] for episode in episodes}) == 5
    assert {episode["origin"]["group"] for episode in episodes} == {"7"}
    assert episodes[3]["origin"]["tags"] == ["Serial_Error", "new tag"]
    assert episodes[3]["origin"]["row"] == level_2
    assert "Serial_Error" not in json.dumps(episodes[3]["messages"])


def test_a_file_saved_on_windows_gives_the_same_episode(imported, tmp_path):
    (clean,) = imported(row())
    (tmp_path / "saved.jsonl").write_bytes(b"\xef\xbb\xbf" + json.dumps(row()).encode() + b"\r\n\r\n")
    import_episodes([tmp_path / "saved.jsonl"], tmp_path / "saved")
    (saved,) = lines(tmp_path / "saved/episodes.jsonl")
    assert (saved["id"], saved["messages"]) == (clean["id"], clean["messages"])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"messages": []}, "not a ParaRecover row"),
        (row(plan="{oops"), "'plan'"),
        (row(tool_list="oops"), "'tool_list'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(imported, tmp_path, bad, cause):
    with pytest.raises(MulliganError, match=f"rows.jsonl, line 2: .*{cause}"):
        imported(row(), bad)
    assert not (tmp_path / "run").exists()


def test_an_import_never_replaces_other_episodes(imported):
    imported(row())
    with pytest.raises(MulliganError, match="already holds other episodes"):
        imported(row(query="Another."))


def replanner(para):
    def reply(body):
        if body["model"] == "judge":
            return {"content": verdict_for(body)}
        retry = {"id": "2", "name": "weigh", "para": para, "dep": ["root"], "status": False}
        return {"content": json.dumps({"thought": "The argument is called parcel.", "tasks": [ROOT_NODE, retry]})}

    return reply


@pytest.mark.parametrize(
    ("para", "veto"), [(ARGUMENTS, None), ({"item": "box"}, "repeats a rejected call"), ({}, "breaks a schema")]
)
def test_a_replan_is_vetoed_without_execution_judged_and_marked_unexecuted(imported, tmp_path, tiny, para, veto):
    imported(row())
    with scripted_server(replanner(para)) as (url, _):
        options = [
            f"model={tiny}",
            "generate.student_samples=0",
            f"generate.teacher=m@{url}",
            f"score.judge=judge@{url}",
        ]
        run = Run("replan", tmp_path / "run", options)
        run.generate()
        run.score()
    (candidate,), (score,) = lines(run.path / "candidates.jsonl"), lines(run.path / "scores.jsonl")
    assert (candidate["veto"], score["judge"]) == (veto, "execution" if veto else "llm:judge")
    if veto:
        with pytest.raises(MulliganError, match=f"nearly nothing to train on.* vetoed: {veto}"):
            run.build()
    else:
        run.build()
        assert (score["total"], score["not_applicable"]) == (1, ["E5"])
        assert [one["trace"]["executed"] for one in lines(run.path / "data/sft.jsonl")] == [False]


def test_the_published_rows_import_and_a_model_replans_on_each(outside_data, tmp_path, tiny):
    files = sorted((outside_data / "pararecover").glob("*.jsonl"))
    assert "Imported 21 episodes" in cli("import", *files, "--out", tmp_path).stdout
    before = (tmp_path / "episodes.jsonl").read_bytes()
    assert [e["origin"]["row"] for e in lines(tmp_path / "episodes.jsonl")] == [r for f in files for r in lines(f)]
    options = ["replan", "--out", tmp_path, f"model={tiny}", "agent.max_tokens=4"]
    assert cli("generate", *options).exit_code == 0
    assert "needs ground truth" in cli("score", *options).stderr
    with scripted_server(replanner({})) as (url, _):
        assert "LLM-scored" in cli("score", *options, f"score.judge=judge@{url}").stdout
    assert [score["scores"]["S5"] for score in lines(tmp_path / "scores.jsonl")] == [0] * 21  # four tokens are no plan
    assert (tmp_path / "episodes.jsonl").read_bytes() == before
