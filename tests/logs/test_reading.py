import gzip
import json
import random
import re
import tracemalloc

import pyarrow
import pytest
from logged import LOOK, REFUND, REFUSED, THINK, TOOLS, exchanges, imported, log, tool, write_logs
from pyarrow import parquet
from support import cli, lines

from mulligan import MulliganError, import_episodes
from mulligan.core.records import Call
from mulligan.core.schemas import violation
from mulligan.importers import files

LOGS = [log(LOOK, REFUSED, REFUND, "Done.", request="Верните деньги 退款\u2028please"), log([LOOK, REFUND], "Done.")]


def content(episodes):
    return [{key: episode[key] for key in ("id", "messages", "tools", "rounds")} for episode in episodes]


def as_lines(records, end="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records).encode()


def as_parquet(records):
    sink = pyarrow.BufferOutputStream()
    parquet.write_table(pyarrow.Table.from_pylist(records), sink)
    return sink.getvalue().to_pybytes()


def as_anthropic(record):
    system, *rest = record["messages"]
    messages = []
    for message in rest:
        if message["role"] == "tool":
            text = [{"type": "text", "text": message["content"]}]
            block = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
            if messages[-1]["role"] != "user":
                messages.append({"role": "user", "content": []})
            messages[-1]["content"].insert(0, block)
            continue
        uses = [
            {"type": "tool_use", "id": c["id"], "name": f["name"], "input": json.loads(f["arguments"])}
            for c in message.get("tool_calls", ())
            for f in [c["function"]]
        ]
        messages.append({"role": message["role"], "content": uses or [{"type": "text", "text": message["content"]}]})
    functions = [dict(one["function"]) for one in TOOLS]
    tools = [{"input_schema": function.pop("parameters"), **function} for function in functions]
    return {"system": [{"type": "text", "text": system["content"]}], "messages": messages, "tools": tools}


def as_request(record):
    *asked, answer = record["messages"]
    return {"request": record | {"messages": asked}, "response": {"choices": [{"message": answer}]}}


SAVED = {
    "windows.JSONL": b"\xef\xbb\xbf\r\n" + as_lines(LOGS, "\r\n\r\n"),
    "joined.jsonl": b"".join(b"\xef\xbb\xbf" + as_lines([record]) for record in LOGS),
    "lines.json": as_lines(LOGS),
    "list.json": b"\xef\xbb\xbf" + json.dumps(LOGS, indent=2).replace("\n", "\r\n").encode(),
    "tight.json": json.dumps(LOGS).encode(),
    "logs.jsonl.gz": gzip.compress(as_lines(LOGS)),
    "list.json.gz": gzip.compress(json.dumps(LOGS, indent=1).encode()),
    "text.parquet": as_parquet([{key: json.dumps(value) for key, value in record.items()} for record in LOGS]),
    "nested.parquet": as_parquet(LOGS),
    "anthropic.jsonl": as_lines(map(as_anthropic, LOGS)),
    "batch.jsonl": as_lines(r | {"response": {"body": r["response"]}} for r in map(as_request, LOGS)),
    "text-reply.jsonl": as_lines(r | {"response": "Done."} for r in map(as_request, LOGS)),
    "requests.jsonl": as_lines(map(as_request, LOGS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_logs_as_people_save_them_give_the_clean_files_episodes(tmp_path, name):
    _, clean = imported(tmp_path, *LOGS)
    (tmp_path / name).write_bytes(SAVED[name])
    import_episodes([tmp_path / name], tmp_path / "saved")
    assert content(lines(tmp_path / "saved/episodes.jsonl")) == content(clean)
    assert exchanges(clean[0]) == [LOOK, REFUSED, REFUND]


def test_a_json_file_may_be_one_conversation(tmp_path):
    (tmp_path / "one.json").write_text(json.dumps(LOGS[0]["messages"], indent=1))
    assert import_episodes([tmp_path / "one.json"], tmp_path / "run")["calls"] == 3


@pytest.mark.parametrize("seed", range(8))
def test_each_result_finds_its_call_whatever_the_ids_and_the_order(tmp_path, seed):  # pitfall 22
    rng = random.Random(seed)
    turns = [
        [("get_order", {"customer": f"{t}.{n}"}, f"for {t}.{n}") for n in range(rng.randint(1, 3))] for t in "abcd"
    ]
    record, ordered = log(*turns), []
    for message in record["messages"]:  # every turn uses the ids c0, c1 and c2 again
        first = max((at for at, one in enumerate(ordered) if one["role"] != "tool"), default=0) + 1
        ordered.insert(rng.randint(first, len(ordered)) if message["role"] == "tool" else len(ordered), message)
    _, (episode,) = imported(tmp_path, record | {"messages": ordered})
    assert exchanges(episode) == [call for turn in turns for call in turn]


def test_empty_results_gaps_and_a_cut_off_end_are_kept_and_counted(tmp_path):  # pitfall 22
    unanswered = (*LOOK[:2], None)
    record = log(THINK, unanswered, LOOK, (*REFUND[:2], None))
    record["messages"][1]["content"] = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {}}]
    found, (episode,) = imported(tmp_path, record)
    assert [result for *_, result in exchanges(episode)] == ["", "(no result was logged)", LOOK[2], None]
    assert (found["errors"], found["calls_without_result"], found["parts_without_text"]) == (0, 2, {"image_url": 1})
    assert episode["messages"][1]["content"] == "See\n[image_url]"


def test_arguments_that_are_no_json_are_kept(tmp_path):
    record = log(("refund", {}, "Error: bad JSON"))
    record["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{"order": "O'
    found, (episode,) = imported(tmp_path, record)
    assert exchanges(episode)[0][1] == {"(not an object)": '{"order": "O'}
    assert found["tools"]["refund"]["errors"] == {"malformed arguments": 1}


@pytest.mark.parametrize(
    ("result", "kind"),
    [
        ("Error: no such order", "refused"),
        ("KeyError: 'O7'", "refused"),
        ("HTTP 429: slow down", "rate limit"),
        ("HTTP 503 Service Unavailable", "unavailable"),
        ("HTTP/1.1 503", "unavailable"),
        ('{"statusCode": 503, "body": ""}', "unavailable"),
        ("Error: the service is temporarily unavailable", "unavailable"),
        ('{"type": "error", "error": {"type": "overloaded_error"}}', "unavailable"),
        ("Error: the server is currently overloaded", "unavailable"),
        ("Error: overloaded", "unavailable"),
        ("ConnectionRefusedError: [Errno 111]", "unavailable"),
        ("HTTP 503: too many requests", "rate limit"),
        ("HTTP 502", "connection lost"),
        ("Error: Bad Gateway", "connection lost"),
        ("ConnectionResetError: [Errno 104]", "connection lost"),
        ("ConnectionError: ('Connection aborted.', RemoteDisconnected())", "connection lost"),
        ("HTTP 503: connection reset before headers", "connection lost"),
        ("HTTP 503: upstream timed out", "timeout"),
        ("KeyError: 503", "refused"),
        ("Error: no order 502", "refused"),
        ("Error: seat 4A is unavailable", "refused"),
        ("Error: service unavailable in your region", "refused"),
        ("Error: the truck is overloaded", "refused"),
        ('{"error": {"message": "upstream timed out"}}', "timeout"),
        ('{"success": false, "detail": "no"}', "refused"),
        ('{"status": "error", "detail": "no"}', "refused"),
        ("{'error': 'corporate limit exceeded'}", "refused"),
        ('{"errors": [{"message": "timeout must be positive"}]}', "refused"),
        ('{"error": null, "order": "O7"}', None),
        ("Errors are listed in the manual", None),
        ("The ticket says Error: timeout", None),
        ("[]", None),
        ("An error occurred while running the tool.", "refused"),
        ("Tool 'refund' timed out after 30 seconds.", "timeout"),
        ("ApiError: no reply in time", "timeout"),
        ("<tool_use_error>File has not been read yet</tool_use_error>", "refused"),
        ("make: *** [all] stopped\n[Command finished with exit code 2]", "refused"),
        ("Exit code 1\nno such file", "refused"),
        ("Exit code: 0\nError: this line is the file's", None),
        ('{"stdout": "", "exit_code": 127}', "refused"),
        ('{"statusCode": 429, "body": ""}', "rate limit"),
        (json.dumps({"content": [{"type": "text", "text": "Error: no"}]}), "refused"),
        (json.dumps({"result": json.dumps({"error": "no"})}), "refused"),
        ('{"isError": false, "content": [{"type": "text", "text": "Error: a line of a log"}]}', None),
        ('{"job": "J7", "status": "failed"}', None),
        ('{"code": 404, "city": "Atlanta"}', None),
        ('{"error": "none", "error_code": 0}', None),
        ('[{"id": 1, "error": "an earlier run failed"}]', None),
    ],
)
def test_errors_are_told_by_their_usual_marks(tmp_path, result, kind):
    found, _ = imported(tmp_path, log((*LOOK[:2], result)))
    assert found["tools"]["get_order"]["errors"] == ({kind: 1} if kind else {})


def test_a_mark_of_ones_own_adds_to_the_usual_ones(tmp_path):
    flagged = as_anthropic(log((*LOOK[:2], "nope")))
    flagged["messages"][-1]["content"][0]["is_error"] = True
    found, _ = imported(tmp_path, log((*LOOK[:2], "Nein: O7"), REFUSED), flagged, errors=["^Nein"])
    assert [found["tools"][name]["errors"] for name in ("get_order", "refund")] == [{"refused": 2}, {"refused": 1}]


def test_the_preview_shows_each_tools_commonest_errors_and_its_doubtful_results(tmp_path):
    steps = [(*LOOK[:2], f"Order {n} was not found") for n in (7, 18)]
    path = write_logs(tmp_path / "logs.jsonl", log(*steps, REFUSED, LOOK))
    assert import_episodes([path])["results"] == {
        "get_order": {
            "errors": {},
            "doubtful": {"Order # was not found": 2},
            "others": {re.sub(r"\d+", "#", LOOK[2]): 1},
        },
        "refund": {"errors": {REFUSED[2]: 1}, "doubtful": {}, "others": {}},
    }
    errors, _, doubts = cli("import", path, "--preview").stdout.partition("Results that read like errors")
    assert REFUSED[2] in errors and "Order # was not found" in doubts


def test_the_kind_of_an_error_and_the_next_move_are_counted(tmp_path):
    wrong, failure = ("refund", {"order": "O7"}, "Error: bad call"), ("get_orders", {}, "Error: unknown tool")
    hand_off = ("escalate", {"summary": "Stuck."}, "ok")
    steps = [wrong, THINK, REFUSED, REFUSED, LOOK, failure, "Sorry.", {"user": "Again."}, REFUSED, hand_off, REFUSED]
    found, _ = imported(tmp_path, log(*steps))
    assert found["tools"]["refund"]["errors"] == {"refused": 4, "missing argument": 1}
    assert found["tools"]["get_orders"]["errors"] == {"unknown tool": 1}
    moves = ["changed an argument", "retried unchanged", "looked something up", "asked or told the user", "handed off"]
    assert found["next_moves"] == dict.fromkeys([*moves, "nothing: the log ends"], 1)


def test_schemas_are_inferred_from_the_calls_that_worked_and_marked(tmp_path):
    noted = ("refund", {"order": "O8", "amount": 1.5, "note": "x"}, "ok")
    failures = [("refund", {"id": 1}, "Error: no"), ("refnud", {}, "Error: unknown tool refnud")]
    found, (episode,) = imported(tmp_path, log(REFUND, noted, *failures, tools=None))
    (schema,) = (one["function"]["parameters"] for one in episode["tools"])
    assert {name: one["type"] for name, one in schema["properties"].items()} == {
        "order": "string",
        "amount": "number",
        "note": "string",
    }
    assert (schema["required"], episode["origin"]["inferred"]) == (["order", "amount"], ["refund"])
    assert found["tools"]["refund"]["inferred"]
    again = import_episodes([tmp_path / "logs.jsonl"], tmp_path / "again", tools=tmp_path / "run/tools.json")
    assert again["tools"]["refund"]["inferred"] and lines(tmp_path / "again/episodes.jsonl") == [episode]


def test_a_tools_file_gives_schemas_and_roles_and_options_come_first(tmp_path):
    listed = [{"name": "refund", "inputSchema": TOOLS[1]["function"]["parameters"], "annotations": {"readOnlyHint": 1}}]
    (tmp_path / "tools.json").write_text(json.dumps({"tools": listed}))
    found, (episode,) = imported(tmp_path, log(LOOK, REFUND, tools=None), tools=tmp_path / "tools.json")
    assert episode["origin"]["inferred"] == ["get_order"] and found["tools"]["refund"]["role"] == "read"
    _, (episode,) = imported(tmp_path / "b", log(LOOK), writes=["get_*"], thinks=["escalate"], handoffs=["think"])
    assert episode["origin"]["roles"] == {
        "get_order": "write",
        "refund": "read",
        "escalate": "think",
        "think": "handoff",
    }


def test_an_unclear_name_is_a_write_and_a_providers_own_tool_is_inferred(tmp_path):
    reads, writes = ["getOrder", "shop__find_user", "orders.list"], ["search_and_book", "cancel_query", "bash"]
    steps = [(name, {"command": "ls"}, "ok") for name in reads + writes]
    _, (episode,) = imported(tmp_path, log(*steps, tools=[{"type": "bash_20250124", "name": "bash"}]))
    assert episode["origin"]["roles"] == dict.fromkeys(reads, "read") | dict.fromkeys(writes, "write")
    assert "bash" in episode["origin"]["inferred"]


def test_a_schema_may_refer_to_its_own_parts_and_allow_more_arguments():
    schema = tool("ship")
    schema["function"]["parameters"] |= {
        "properties": {"to": {"$ref": "#/$defs/a"}},
        "$defs": {"a": {"type": "object"}},
    }
    assert violation(Call(name="ship", arguments={"to": {}}), [schema]) is None
    assert violation(Call(name="ship", arguments={"to": 1}), [schema]).kind == "wrong_type"
    assert violation(Call(name="ship", arguments={"by": 1}), [schema]).kind == "unknown_argument"
    schema["function"]["parameters"]["additionalProperties"] = {"type": "integer"}
    assert [bool(violation(Call(name="ship", arguments={"by": by}), [schema])) for by in (1, "air")] == [False, True]


def test_outcomes_and_groups_are_read_at_their_paths(tmp_path):
    records = [log(LOOK, meta={"user": n % 2, "state": state}) for n, state in enumerate(["Solved", "open", None])]
    _, episodes = imported(tmp_path, *records, outcome="meta.state=solved", group_by="meta.user", redact=False)
    assert [(e["origin"]["passed"], e["origin"]["group"]) for e in episodes] == [(True, "0"), (False, "1"), (None, "0")]


def nested(depth):
    return "[" * depth + "]" * depth


ORPHAN = {"messages": [{"role": "user", "content": "Hi."}, {"role": "tool", "tool_call_id": "z", "content": "1"}]}
REMOTE = {"name": "a", "parameters": {"properties": {"b": {"$ref": "other.json"}}}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [', "not one whole JSON value"),
        ('{"Messages": []}', "it has no 'messages', only 'Messages'"),
        ('{"role": "user", "content": "Hi."}', "this is one message"),
        ('{"messages": [{"role": "robot"}]}', "message 1: the role 'robot'"),
        (json.dumps(ORPHAN), "message 2: a tool result answers no call with the id 'z'"),
        (json.dumps(log(request="\ud83d")), "half of a character"),
        (json.dumps(log(tools=[tool("a", b="text")])), "the schema of a is not valid at $.properties.b.type"),
        (json.dumps(log(tools=[REMOTE])), "refers to other.json, which is not inside it"),
        (json.dumps(log(response=[{"choices": []}])), "a stream must be joined first"),
        ('[{"role": "assistant", "content": [{"toolUse": {}}]}]', "a tool call has no name"),
        (nested(102), "nested more than 100 levels"),
        (nested(200_000), "nested more than 100 levels"),
        (json.dumps(log(LOOK)).replace('\\"C1\\"', nested(5000)), "nested more than 100 levels"),
        (json.dumps(log(request="x" * files.MOST_RECORD)), "more than 32,000,000 characters"),
    ],
    ids=range(14),
)
def test_a_bad_record_is_named_with_its_line_and_either_stops_all_or_is_listed(tmp_path, line, cause):
    path = tmp_path / "logs.jsonl"
    path.write_bytes(as_lines(LOGS[:1]) + f"\n{line}\n".encode() + as_lines(LOGS[1:]))
    result = cli("import", path, "--out", tmp_path / "run")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1) and not (tmp_path / "run").exists()
    assert "logs.jsonl, line 3: " in result.stderr and cause in result.stderr
    assert "Left out 1 " in cli("import", path, "--out", tmp_path / "run", "--skip-bad").stdout
    (skipped,) = lines(tmp_path / "run/skipped.jsonl")
    assert cause in skipped["cause"] and len(lines(tmp_path / "run/episodes.jsonl")) == 2


@pytest.mark.parametrize(
    ("name", "saved", "cause"),
    [
        ("a.jsonl", as_lines(LOGS).decode().encode("utf-16"), "not UTF-8"),
        ("a.jsonl", b"\n\n", "is empty"),
        ("a.jsonl.gz", gzip.compress(as_lines(LOGS))[:-20], "cut short"),
        ("a.jsonl.gz", as_lines(LOGS), "Not a gzipped file"),
        ("a.parquet", as_lines(LOGS), "not a readable Parquet file"),
        ("a.json", b'[\n{"messages": []},\n]', "line 3: not valid JSON"),
        ("a.json", json.dumps([LOGS[0], {}], indent=1).encode(), "record 2: not a log"),
        ("a.json", nested(200_000).encode(), "nested more than 100 levels"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, name, saved, cause):
    (tmp_path / name).write_bytes(saved)
    with pytest.raises(MulliganError, match=f"{name}.*{cause}"):
        import_episodes([tmp_path / name], tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"writes": ["refnud"]}, "'refnud' is given as a write tool"),
        ({"errors": ["("]}, "not a valid regular expression"),
        ({"outcome": "solved"}, "no log has a value at solved"),
        ({"outcome": "state"}, "as --outcome state=VALUE"),
        ({"group_by": "user"}, "line 1: it has no user"),
        ({"redact_fields": ["adress"]}, "no log has a field called adress"),
        ({"writes": "refund"}, "are lists"),
    ],
)
def test_an_option_that_cannot_be_meant_is_refused(tmp_path, options, cause):
    with pytest.raises(MulliganError, match=re.escape(cause)):
        imported(tmp_path, log(LOOK, state="open"), **options)
    assert not (tmp_path / "run").exists()


def test_an_import_replaces_no_file_of_the_users(tmp_path):
    (tmp_path / "tools.json").write_text("[]")
    with pytest.raises(MulliganError, match=r"would replace .*tools\.json"):
        import_episodes([write_logs(tmp_path / "logs.jsonl", *LOGS)], tmp_path)


def test_memory_does_not_grow_with_the_size_of_the_logs(tmp_path):
    peaks = []
    for count in (10, 100, 600):
        path = write_logs(tmp_path / f"{count}.jsonl", *(log(REFUSED, request=f"{n:049} " * 400) for n in range(count)))
        tracemalloc.start()
        assert import_episodes([path], tmp_path / str(count))["errors"] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 500 < 1000  # bytes a log, of its 20,000
