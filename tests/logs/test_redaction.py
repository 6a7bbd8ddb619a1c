import json
import random

import pytest
from logged import ALL_TRAINED, NO_WORLD, REFUSED, exchanges, imported, log, write_logs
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
        ("phone: 4155550133", "phone: +15550000001"),
    ],
)
def test_the_default_patterns(tmp_path, text, redacted):
    assert said(tmp_path, text) == redacted


def test_dates_amounts_and_ids_stay(tmp_path):
    text = (
        "On 2024-05-15 at 15:00:00 +0100, 1,234.50 for 4242424242424241, 1715785200002, 10.0.0.1, HAT139, 03-04-2024."
    )
    assert said(tmp_path, text) == text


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
