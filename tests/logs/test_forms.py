"""Logs in each form that people have: read whole, or refused."""

import csv
import io
import json
import random

import pytest
from logged import LOOK, REFUND, REFUSED, TOOLS, exchanges, imported, log, write_logs
from support import ROOT, cli, lines

from mulligan import MulliganError, import_episodes

CASES = ROOT / "tests/cases/logs"
EXPECTED = json.loads((CASES / "expected.json").read_text())
REFUSED_FORMS = {
    "bash_in_text.json": "opens with ```mswea_bash_command",
    "openhands_events.json": "only 'id', 'source'",
}
READ = [name for name in EXPECTED if name not in REFUSED_FORMS]
DECLARED = ("gemini", "hermes", "sharegpt", "llamafactory_v1.", "swift", "langfuse", "litellm")


def episodes_of(path, out):
    return import_episodes([path], out), lines(out / "episodes.jsonl")


@pytest.mark.parametrize("name", READ)
def test_each_form_gives_its_calls_errors_and_words(tmp_path, name):  # pitfalls 28 and 29
    (found, episodes), wanted = episodes_of(CASES / name, tmp_path), EXPECTED[name]
    assert [found[key] for key in ("episodes", "calls", "errors")] == [
        wanted[key] for key in ("episodes", "calls", "errors")
    ]
    assert [tool for tool, own in found["tools"].items() if own["errors"]] == wanted["error_tools"]
    assert found["tasks"] == wanted["episodes"] and not found["parts_without_text"]
    assert not (name.startswith(DECLARED) and any(tool["inferred"] for tool in found["tools"].values()))
    if wanted["calls"] >= 3 and wanted["error_tools"] == ["reserve_plant"]:
        assert [(tool, arguments) for tool, arguments, _ in exchanges(episodes[0])] == [
            ("reserve_plant", {"sku": "fern", "count": 2}),
            ("find_plant", {"name": "fern"}),
            ("reserve_plant", {"sku": "P-118", "count": 2}),
        ]
        assert (
            "sku fern is unknown" in exchanges(episodes[0])[0][2] and exchanges(episodes[0])[1][2] == '{"sku": "P-118"}'
        )
        said = [m["content"] for m in episodes[0]["messages"] if m["role"] in ("user", "assistant") and m["content"]]
        usual = ["Reserve two fern pots for bay 4.", "Reserved as R-9."]
        assert [text for text in said if text not in ("Hello.", "I will look up the code.")] == usual


def test_prompts_outcomes_reasoning_and_weights_come_along(tmp_path):
    def first(name):
        return episodes_of(CASES / name, tmp_path / name)[1][0]

    for tau2 in map(first, ("tau2_results.json", "tau2_simulations.jsonl")):
        assert (tau2["messages"][0]["content"], tau2["origin"]["passed"]) == ("Confirm before any change.", True)
    assert {one["turn"]["reasoning"] for one in first("reasoning_in_content.jsonl")["rounds"]} == {"Private musing."}
    assert first("llamafactory_v1_calls_only.jsonl")["rounds"][0]["turn"]["reasoning"] == "Pick a tool."
    assert [one.get("untrained") for one in first("weight_zero.jsonl")["rounds"]] == [True, None]
    assert "20250301003700" in json.dumps(first("redact_timestamp.jsonl"))


@pytest.mark.parametrize("name", READ)
def test_each_form_as_people_save_it_gives_the_same_episodes(tmp_path, name):
    text = (CASES / name).read_text(encoding="utf-8")
    saved = {name.upper(): "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n"}
    if name.endswith(".jsonl"):
        saved["list.json"] = json.dumps([json.loads(line) for line in text.splitlines()], indent=2)
    clean = [episode["id"] for episode in episodes_of(CASES / name, tmp_path / "clean")[1]]
    for file, content in saved.items():
        (tmp_path / file).write_bytes(content.encode())
        assert [episode["id"] for episode in episodes_of(tmp_path / file, tmp_path / f"{file}.out")[1]] == clean


def places_in(value, path=()):
    yield path
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places_in(item, (*path, key))


@pytest.mark.parametrize("name", [name for name in READ if not name.startswith(("errors_", "table"))])
def test_a_record_with_any_field_spoilt_is_read_or_refused_and_never_crashes(tmp_path, name):
    text, rng, refused = (CASES / name).read_text(encoding="utf-8"), random.Random(name), 0
    for _ in range(25):
        record = holder = json.loads(text.splitlines()[0] if name.endswith(".jsonl") else text)
        *path, last = rng.choice(list(places_in(record))[1:])
        for key in path:
            holder = holder[key]
        holder[last] = rng.choice([None, 7, "x", [], [None], [[1]], {}, {"a": [1]}, True])
        (tmp_path / "spoilt.json").write_text(json.dumps(record))
        try:
            import_episodes([tmp_path / "spoilt.json"])
        except MulliganError as error:
            refused += "spoilt.json" in str(error)
    assert refused


ASK, SYSTEM = "Refund me.", "Be kind."
ARGUMENTS = [json.dumps(call[1]) for call in (LOOK, REFUSED)]
BARE = "amount is too high"
SCHEMAS = [tool["function"] for tool in TOOLS]


def otlp(*spans):
    def typed(attributes):
        return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]

    listed = [{"traceId": "t", "attributes": typed(own), "status": {"code": code}} for own, code in spans]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}


def otel_messages():
    calls = [
        {"type": "tool_call", "id": f"c{n}", "name": c[0], "arguments": c[1]} for n, c in enumerate((LOOK, REFUSED))
    ]
    results = [{"type": "tool_call_response", "id": f"c{n}", "response": r} for n, r in ((1, BARE), (0, LOOK[2]))]
    said = [("user", [{"type": "text", "content": ASK}]), ("assistant", calls), ("tool", results)]
    return [{"role": role, "parts": parts} for role, parts in said]


OPENAI = log([LOOK, (*REFUSED[:2], BARE)], "No.")
OPENAI["messages"][4]["is_error"] = True
PARALLEL = {
    "responses": {
        "instructions": SYSTEM,
        "tools": [{"type": "function"} | one for one in SCHEMAS],
        "input": [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASK}]},
            *(
                {"type": "function_call", "call_id": n, "name": c[0], "arguments": a}
                for n, c, a in zip("ab", (LOOK, REFUSED), ARGUMENTS, strict=True)
            ),
            {"type": "function_call_output", "call_id": "b", "output": BARE, "status": "failed"},
            {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": LOOK[2]}]},
        ],
        "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "No."}]}],
    },
    "bedrock": {
        "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
        "toolConfig": {
            "tools": [
                {"toolSpec": one | {"parameters": None, "inputSchema": {"json": one["parameters"]}}} for one in SCHEMAS
            ]
        },
        "messages": [
            {"role": "user", "content": [{"text": ASK}]},
            {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": c[0], "name": c[0], "input": c[1]}} for c in (LOOK, REFUSED)],
            },
            {
                "role": "user",
                "content": [
                    {"toolResult": {"toolUseId": "refund", "status": "error", "content": [{"text": BARE}]}},
                    {"toolResult": {"toolUseId": "get_order", "content": [{"json": json.loads(LOOK[2])}]}},
                ],
            },
        ],
        "output": {"message": {"role": "assistant", "content": [{"text": "No."}]}},
    },
    "opentelemetry": otlp(
        (
            {
                "gen_ai.system_instructions": json.dumps([{"type": "text", "content": SYSTEM}]),
                "gen_ai.tool.definitions": json.dumps(SCHEMAS),
                "gen_ai.input.messages": json.dumps(otel_messages()),
                "gen_ai.output.messages": json.dumps(
                    [{"role": "assistant", "parts": [{"type": "text", "content": "No."}]}]
                ),
            },
            0,
        ),
        ({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "c1"}, 2),
    ),
    "langfuse": {
        "id": "t",
        "observations": [
            {
                "type": "GENERATION",
                "input": {"messages": OPENAI["messages"][:end], "tools": TOOLS},
                "output": OPENAI["messages"][end],
            }
            for end in (2, 5)
        ]
        + [{"type": "TOOL", "input": {}}],
    },
    "tau2": {
        "info": {"environment_info": {"policy": SYSTEM}},
        "simulations": [
            {
                "tools": TOOLS,
                "messages": [
                    {
                        "role": "user",
                        "content": None,
                        "tool_calls": [{"id": "u", "name": "look", "arguments": {}, "requestor": "user"}],
                    },
                    {"role": "tool", "id": "u", "content": "Seen.", "requestor": "user"},
                    *OPENAI["messages"][1:3],
                    {
                        "role": "tool",
                        "tool_messages": [
                            {"role": "tool", "id": "c1", "content": BARE, "error": True},
                            OPENAI["messages"][3],
                        ],
                    },
                    OPENAI["messages"][-1],
                ],
            }
        ],
    },
}


@pytest.mark.parametrize("form", PARALLEL)
def test_parallel_calls_a_flagged_error_and_the_schemas_are_the_same_in_another_form(tmp_path, form):
    (_, (clean,)), (found, (episode,)) = imported(tmp_path / "a", OPENAI), imported(tmp_path / "b", PARALLEL[form])
    assert list(found["formats"]) == [form] and found["errors"] == 1
    assert [episode[key] for key in ("messages", "rounds", "tools")] == [
        clean[key] for key in ("messages", "rounds", "tools")
    ]


def test_hermes_tags_give_their_schemas_and_sharegpt_splits_one_observation_among_its_calls(tmp_path):
    listed = "\n".join(map(json.dumps, TOOLS))
    prompt = f"{SYSTEM}\n\n# Tools\n\nYou may call one or more functions.\n<tools>\n{listed}\n</tools>\n"
    prompt += "As <tool_call>x</tool_call>"
    made = [{"name": name, "arguments": arguments} for name, arguments, _ in (LOOK, REFUSED)]
    results = [
        f"<tool_response>\n{json.dumps({'name': c[0], 'content': c[2]})}\n</tool_response>" for c in (REFUSED, LOOK)
    ]
    hermes = [
        ("system", prompt),
        ("human", ASK),
        ("gpt", "".join(f"<tool_call>{c!r}</tool_call>" for c in made)),
        ("tool", "\n".join(results)),
    ]
    listing = [*hermes[:2], ("function_call", json.dumps(made)), ("observation", json.dumps([LOOK[2], REFUSED[2]]))]
    _, (clean,) = imported(tmp_path / "clean", log([LOOK, REFUSED]))
    for name, turns in (("hermes", hermes), ("listing", listing)):
        _, (episode,) = imported(
            tmp_path / name, {"conversations": [{"from": who, "value": text} for who, text in turns]}
        )
        assert (episode["messages"], episode["tools"]) == (clean["messages"], clean["tools"])


@pytest.mark.parametrize(("delimiter", "written"), [(",", json.dumps), (";", json.dumps), (",", repr)])
def test_a_table_as_a_spreadsheet_or_pandas_saves_it(tmp_path, delimiter, written):
    record, text = log(LOOK, REFUSED, "Nein, tut mir leid."), io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [["", " Messages", "User"], [0, written(record["messages"]), "7.0"], []]
    )
    (tmp_path / "logs.csv").write_text(text.getvalue(), encoding="utf-8-sig", newline="")
    import_episodes([tmp_path / "logs.csv"], tmp_path / "table", group_by="user", redact=False)
    (episode,), (clean,) = lines(tmp_path / "table/episodes.jsonl"), imported(tmp_path, record)[1]
    assert (episode["messages"], episode["origin"]["group"]) == (clean["messages"], "7")
    (tmp_path / "cut.csv").write_text('messages\n"[{""role"": ""user"", ""content"": ""Ref"\n')
    with pytest.raises(MulliganError, match=r"row 2: .*cut short"):
        import_episodes([tmp_path / "cut.csv"])


@pytest.mark.parametrize("name", REFUSED_FORMS)
def test_an_unknown_form_is_refused_with_what_was_found_and_skipping_is_not_advised(name):
    said = cli("import", CASES / name, "--preview").stderr
    assert REFUSED_FORMS[name] in said and "--reader" in said and "--skip-bad" not in said


@pytest.mark.parametrize("part", [{"type": "action", "value": "x"}, {"callTool": {}}, {"type": "text"}, ["x"]])
def test_a_part_of_an_unknown_kind_is_a_bad_record(tmp_path, part):
    record = log(LOOK, "Done.")
    record["messages"][-1]["content"] = [part]
    with pytest.raises(MulliganError, match=r"line 3: message 5: .*part.*--skip-bad"):
        imported(tmp_path, log(LOOK), log(REFUND), record)


def test_a_file_without_a_call_is_refused_even_beside_another(tmp_path):
    files = [write_logs(tmp_path / "a.jsonl", log(LOOK)), write_logs(tmp_path / "b.jsonl", log("CALL get_order"))]
    with pytest.raises(MulliganError, match=r"b\.jsonl has no tool call"):
        import_episodes(files, skip_bad=True)


def test_the_manuals_reader_of_ones_own_imports_an_event_stream(tmp_path):
    page = (ROOT / "docs/importing.md").read_text(encoding="utf-8")
    (tmp_path / "events.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    shown = cli(
        "import", CASES / "openhands_events.json", "--out", tmp_path / "run", "--reader", tmp_path / "events.py"
    )
    assert "1 episodes (openai) in 1 groups, with 3 calls and 1 errors" in shown.stdout
    (tmp_path / "events.py").write_text("def read(path):\n    yield {}['messages']")
    assert (
        "raised KeyError" in cli("import", CASES / "atif.json", "--preview", "--reader", tmp_path / "events.py").stderr
    )


def test_an_indented_list_is_read_whatever_the_file_is_called(tmp_path):
    (tmp_path / "logs.jsonl").write_text(json.dumps([log(LOOK), log(REFUSED)], indent=2))
    assert import_episodes([tmp_path / "logs.jsonl"])["calls"] == 2
