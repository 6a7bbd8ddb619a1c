import json
import random

import pytest
from logged import ALL_TRAINED, LOOK, NO_WORLD, REFUSED, exchanges, imported, log, tool, write_logs
from support import cli, scripted_server, verdict_for

from mulligan import Run


def said(tmp_path, text, **options):
    return imported(tmp_path, log(request=text), redact=True, **options)[1][0]["messages"][1]["content"]


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("Mail Ana.B+x@mail.example.org.", "Mail person1@example.com."),
        ("邮箱是ana@example.org谢谢", "邮箱是person1@example.com谢谢"),
        ("josé@example.org or JOSÉ@example.org", "person1@example.com or person1@example.com"),
        ("(415) 555-0133, or +1 415.555.0133", "+15550000001, or +15550000001"),
        ("Call +44 20 7946 0958 or 020 7946 0018", "Call +15550000001 or +15550000002"),
        ("4242 4242 4242 4242 is 4242424242424242", "4000000000000001 is 4000000000000001"),
        ("Phone number: 4155550133 (home)", "Phone number: +15550000001 (home)"),
        ("138-0013-8000, 98765 43210, 8 (495) 123-45-67", "+15550000001, +15550000002, +15550000003"),
        ("+33\u00a06\u00a012\u00a034\u00a056\u00a078", "+15550000001"),
        (
            "sean.o'brien@b.org, 'ann%40b.org', 张三@例子.中国",
            "person1@example.com, 'person2@example.com', person3@example.com",
        ),
        (r"{'a': 'x\nann@b.org\n415-555-0133'}", r"{'a': 'x\nperson1@example.com\n+15550000001'}"),
    ],
)
def test_the_default_patterns(tmp_path, text, redacted):
    assert said(tmp_path, text) == redacted


def test_dates_amounts_and_ids_stay(tmp_path):
    text = (
        "On 2024-05-15 at 15:00:00 +0100, 1,234.50 for 4242424242424241, 1715785200002, 10.0.0.1, HAT139, 03-04-2024."
    )
    text += " react@18.2.0 logo@2x.png git@host.example:a/b +12345678.90 100 200 1000 mobile: yes"
    assert said(tmp_path, text) == text


@pytest.mark.parametrize(
    "shown",
    [
        "Error: " + json.dumps({"full_name": "José García"}),
        "**Full name**: José García\nPlan: Gold",
        "Found full_name=José García, plan=Gold",
        repr({"fullName": "José García"}),
    ],
)
def test_a_field_is_found_in_text_too(tmp_path, shown):
    _, (episode,) = imported(tmp_path, log((*LOOK[:2], shown), "Hi, José García."), redact_fields=["full_name"])
    assert "Garc" not in json.dumps(episode) and episode["messages"][-1]["content"] == "Hi, full_name_1."


def test_a_field_is_found_in_a_request_and_as_a_messages_name(tmp_path):
    record = log(request="Ann Lee, or ann_77.", metadata={"client": "Ann Lee"})
    record["messages"][1]["name"] = "ann_77"
    _, (episode,) = imported(tmp_path, {"request": record}, redact_fields=["client", "name"])
    assert episode["messages"][1]["content"] == "client_1, or name_1."


def test_a_pseudonym_breaks_no_call_that_was_valid(tmp_path):
    dial = tool("dial", phone="string", line="string")
    for schema in dial["function"]["parameters"]["properties"].values():
        schema["pattern"] = "^[0-9]+$"
    record = log(("dial", {"phone": "4155550133", "line": "2"}, "Error: busy"), tools=[dial])
    found, (episode,) = imported(tmp_path, record, redact=True)
    assert (found["tools"]["dial"]["errors"], found["loosened"]) == ({"refused": 1}, ["dial.phone"])
    assert "pattern" in episode["tools"][0]["function"]["parameters"]["properties"]["line"]


def test_neither_redaction_nor_a_tables_floats_move_a_group(tmp_path):
    draws = [
        imported(tmp_path / str(n), log(LOOK, user=user), group_by="user", redact=redact)[1][0]["origin"]["draw"]
        for n, (user, redact) in enumerate([(17, False), (17.0, False), ("17", True), (18, False)])
    ]
    assert draws[0] == draws[1] == draws[2] != draws[3]


def test_a_named_field_is_replaced_wherever_its_value_occurs_and_calls_still_match_results(tmp_path):
    profile = json.dumps({"LastName": "Müller", "cards": {"ana@example.org": 4242424242424242}, "plan": "Gold"})
    steps = [("get_order", {"customer": "müller_7"}, profile), ("refund", {"order": "Müller", "amount": 9}, "ok")]
    record = log(*steps, "Done, Ms MÜLLER (SK-99).", request="I am Müller.", meta={"city": "Bern"})
    record["messages"][0]["content"] = "The caller is in Bern."
    _, (episode,) = imported(tmp_path, record, redact_fields=["last_name", "city"], redact_patterns=[r"SK-\d+"])
    (_, asked, shown), (_, sent, _) = exchanges(episode)
    cards = {"person1@example.com": 4000000000000001}
    assert json.loads(shown) == {"LastName": "last_name_1", "cards": cards, "plan": "Gold"}
    assert (asked, sent) == ({"customer": "last_name_1_7"}, {"order": "last_name_1", "amount": 9})
    texts = [episode["messages"][at]["content"] for at in (0, 1, -1)]
    assert texts == ["The caller is in city_1.", "I am last_name_1.", "Done, Ms last_name_1 (private_1)."]


@pytest.mark.parametrize("seed", range(4))
def test_values_and_pseudonyms_pair_off_across_all_logs(tmp_path, seed):
    rng = random.Random(seed)
    used = [rng.choice(["a", "b", "aa", "a.b", "person1"]) + rng.choice(["@example.com", "@b.org"]) for _ in range(30)]
    records = [log(("get_order", {"customer": one}, json.dumps({"to": one})), request=one) for one in used]
    _, episodes = imported(tmp_path, *records, redact=True)
    pseudonyms = [episode["messages"][1]["content"] for episode in episodes]
    assert len(set(zip(used, pseudonyms, strict=True))) == len(set(used)) == len(set(pseudonyms))
    for episode, pseudonym in zip(episodes, pseudonyms, strict=True):
        assert exchanges(episode) == [("get_order", {"customer": pseudonym}, json.dumps({"to": pseudonym}))]


def test_no_value_reaches_the_preview_a_judge_or_any_file(tmp_path, tiny):
    address, found = "ana@mail.example", ("get_order", {"customer": "ana@mail.example"}, "Error: no ana@mail.example")
    record = log(found, REFUSED, f"I cannot find {address}.", request=f"I am {address}", user=address)
    record["tools"] = json.loads(json.dumps(record["tools"]).replace("Does refund", f"Ask {address}"))
    path, options = write_logs(tmp_path / "logs.jsonl", record), ["--redact", "--group-by", "user"]
    preview = cli("import", path, "--out", tmp_path / "run", "--preview", *options).stdout
    assert "I cannot find person1@example.com." in preview and address not in preview
    assert not (tmp_path / "run").exists()
    assert cli("import", path, "--out", tmp_path / "run", *options).exit_code == 0
    with scripted_server(lambda body: {"content": verdict_for(body)}) as (url, seen):
        run = Run("logs", tmp_path / "run", [f"model={tiny}", NO_WORLD, *ALL_TRAINED, f"score.judge=j@{url}"])
        run.generate()
        run.score()
        assert run.build()["sft_rows"]
    assert "person1@example.com" in json.dumps(seen) and address not in json.dumps(seen)
    assert not [file for file in run.path.rglob("*") if file.is_file() and address.encode() in file.read_bytes()]
