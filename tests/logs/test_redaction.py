"""Pseudonyms for credentials and personal values. Every secret here is made up when the tests run."""

import base64
import json
import random
import re
import string
from datetime import date
from urllib.parse import quote, quote_plus

import phonenumbers
import pytest
from logged import ALL_TRAINED, LOOK, NO_WORLD, REFUSED, exchanges, imported, log, tool, write_logs
from stdnum import iban, luhn
from support import CALLS_ONLY, FP32, ROOT, cli, lines, scripted_server, verdict_for

from mulligan import MulliganError, Run, import_episodes, write_report

RNG = random.Random(0)


def made_up(length, signs=string.ascii_letters + string.digits):
    return "".join(RNG.choices(signs, k=length - 1)) + "7"


def card(start, length=16):
    body = start + made_up(length - len(start) - 1, string.digits)
    return body + luhn.calc_check_digit(body)


ACCOUNT = made_up(18, string.digits)
IBAN, CARD = f"DE{iban.calc_check_digits(f'DE00{ACCOUNT}')}{ACCOUNT}", card("4")
SPACED = " ".join(re.findall("....", CARD))
CREDENTIALS = [
    ("Use {} for it", f"sk-{'proj'}-{made_up(48)}"),
    ("{}", f"sk-{'ant'}-api03-{made_up(60)}"),
    ("key {}.", "AKI" + "A" + made_up(16, string.ascii_uppercase)),
    ("git clone https://{}@host.example/a", "gh" + "p_" + made_up(36)),
    ("({})", f"sk_{'live'}_{made_up(30)}"),
    ("{}", ".".join(["ey" + "J" + made_up(20), made_up(30), made_up(40)])),
    ("Authorization: Bearer {}", made_up(24)),
    ("-H 'Authorization: Basic {}'", base64.b64encode(f"me:{made_up(10)}".encode()).decode()),
    ("postgres://app:{}@db.example.org:5432/shop", made_up(10)),
    ("https://host.example/a?user=me&password={}&next=1", made_up(10)),
    ("export DB_PASSWORD={}", made_up(10)),
    ('{{"client_secret": "{}"}}', made_up(12)),
    ("{{'apiKey': '{}'}}", made_up(12)),
    ("My password is {}, thanks.", made_up(8) + "!x"),
    ("-----BEGIN RSA " + "PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", made_up(64)),
]
PERSONAL = [
    ("Mail {}.", "Ana.B+x@mail.example.org"),
    ("邮箱是{}谢谢", "ana@example.org"),
    (r"{{'to': 'x\n{}'}}", r"ann\u0040mail.example"),
    ("<b>{}</b>", "bea&#64;mail.example"),
    ("/find?q={}", quote("cy+shop@mail.example")),
    ("Pay with {}", SPACED),
    ("/pay?x={}", quote(" ".join(re.findall("....", card("55"))))),
    ("/pay?x={}&y=1", quote_plus(" ".join(re.findall("....", card("51"))))),
    ("/sms?to={}", quote("+1 (415) 867-5309")),
    ("Call {}", "+44 20 7946 0958"),
    ("Call {} or not", "138-0013-8000"),
    ('{{"billingPhone": "{}"}}', "4158675310"),
    ("SSN {}", "536-90-4399"),
    ('{{"ssn": {}}}', "536904398"),
    ("Send it to {} please", IBAN),
    ("Send it to {} TODAY", " ".join(re.findall(".{1,4}", IBAN))),
    ('{{"first_name": "{}"}}', "Ingeborg"),
    ('{{"customer": {{"name": "{}"}}}}', "Oswaldo"),
    ("Hi, my name is {} and I need help", "Quentin"),
    ('{{"dob": "{}"}}', "1987-11-23"),
    ("I was born on {}.", "March 17, 1961"),
    ('{{"shipping_address": {{"line1": "{}", "country": "US"}}}}', "742 Evergreen Terrace"),
]


def said(tmp_path, *texts, **options):
    _, episodes = imported(tmp_path, *(log(LOOK, request=text) for text in texts), **options)
    return [episode["messages"][1]["content"] for episode in episodes]


def test_each_value_is_replaced_and_the_text_around_it_stays(tmp_path):
    cases = [*CREDENTIALS[:-1], *PERSONAL]
    for (form, value), text in zip(cases, said(tmp_path, *(f.format(v) for f, v in cases)), strict=True):
        before, _, after = form.format("\0").partition("\0")
        assert value not in text and text.startswith(before) and text.endswith(after), text
        assert not any(
            value[at : at + 8] in text
            for at in range(len(value) - 7)
            if value[at : at + 8].isalnum() and "example" not in value
        ), text


def test_without_redaction_personal_values_stay_and_credentials_do_not(tmp_path):
    cases = [*CREDENTIALS, ("The CVV is {}", "737"), *PERSONAL]
    texts = said(tmp_path, *(form.format(value) for form, value in cases), redact=False)
    assert [value in text for (_, value), text in zip(cases, texts, strict=True)] == [one in PERSONAL for one in cases]


def test_dates_amounts_ids_and_words_about_secrets_stay(tmp_path):
    stamps = [
        f"2025{RNG.randint(1, 12):02}{RNG.randint(1, 28):02}{RNG.randint(0, 23):02}{n % 60:02}{n // 2:02}"
        for n in range(100)
    ]
    texts = [
        "On 2024-05-15 at 15:00:00 +0100, 1,234.50 for 4242424242424241, 1715785200002, 10.0.0.1, HAT139, 03-04-2024.",
        "react@18.2.0 logo@2x.png git@host.example:a/b +12345678.90 100 200 1000 mobile: yes, 50%20 off",
        "Invalid password: must have 8 signs. The password is incorrect. Basic economy;",
        "bearer bonds; task-1234567890123456789",
        json.dumps(
            {
                "token": "ETH",
                "next_page_token": made_up(20),
                "max_tokens": 4096,
                "name": "Blue Mug",
                "address": "10.0.0.1",
            }
        ),
        json.dumps(
            {"id": "550e8400-e29b-41d4-a716-446655440000", "sha": made_up(40, "0123456789abcdef"), "password": None}
        ),
        " ".join(stamps),
    ]
    assert said(tmp_path, *texts) == texts


def test_a_pseudonym_has_its_values_type_and_format(tmp_path):
    given = {"phone": "+1 (415) 867-5309", "card_number": SPACED, "pan": int(card("37", 15)), "iban": IBAN, "cvv": 737}
    given |= {"ssn": "536-90-4399", "dob": "1987-11-23", "zip": "94107", "email": "Ana@Mail.example", "last_name": "LI"}
    _, (episode,) = imported(tmp_path, log(("save", given, "ok"), tools=None))
    ((_, sent, _),) = exchanges(episode)
    for name, value in given.items():
        assert sent[name] != value and type(sent[name]) is type(value)
        assert name in ("email", "last_name") or re.sub(r"\d", "0", str(sent[name])) == re.sub(r"\d", "0", str(value))
    assert (
        luhn.is_valid(sent["card_number"].replace(" ", ""))
        and iban.is_valid(sent["iban"])
        and date.fromisoformat(sent["dob"])
    )
    assert phonenumbers.is_possible_number(phonenumbers.parse(sent["phone"]))
    assert (sent["email"], sent["last_name"].isupper(), sent["last_name"].isalpha()) == (
        "Person1@example.com",
        True,
        True,
    )


def test_a_repair_of_a_values_format_gives_the_same_decisions_with_redaction_as_without(tmp_path, tiny):
    def decisions(redact):
        out = tmp_path / str(redact)
        import_episodes([ROOT / "tests/cases/privacy/format_repairs.jsonl"], out, redact=redact)
        Run("logs", out, [f"model={tiny}", NO_WORLD, *ALL_TRAINED]).generate()
        found = lines(out / "candidates.jsonl")  # how a turn is spoilt is drawn by the log's text
        return [
            (one["source"], one["round"], one["veto"] if one["source"] == "logged" else one["veto"] and "vetoed")
            for one in found
        ]

    assert decisions(True) == decisions(False) and decisions(True).count(("logged", 1, None)) == 6


@pytest.mark.parametrize(
    "shown",
    [
        "Error: " + json.dumps({"full_name": "José García"}),
        "**Full name**: José García\nPlan: Gold",
        "Found full_name=José García, plan=Gold",
        repr({"fullName": "José García"}),
    ],
)
def test_a_personal_field_is_found_in_text_too_and_its_value_wherever_it_recurs(tmp_path, shown):
    _, (episode,) = imported(
        tmp_path, log((*LOOK[:2], shown), "Hi, José. Bye, Mr GARCÍA.", request="i am josé_garcía_7")
    )
    assert not re.search("jos|garc", json.dumps(episode), re.IGNORECASE)
    first, last = re.fullmatch(r"Hi, (\w+)\. Bye, Mr (\w+)\.", episode["messages"][-1]["content"]).groups()
    assert episode["messages"][1]["content"] == f"i am {first}_{last}_7".lower()


def test_a_name_that_is_a_word_too_and_a_date_in_other_words(tmp_path):
    shown = json.dumps({"first_name": "Will", "dob": "1990-04-25"})
    _, (episode,) = imported(
        tmp_path, log((*LOOK[:2], shown), "I will help, Will. Born 04/25/1990, or April 25th, 1990?")
    )
    assert re.fullmatch(
        r"I will help, Z\w+\. Born \d\d/\d\d/1950, or January \d+, 1950\?", episode["messages"][-1]["content"]
    )


def test_a_named_field_or_a_pattern_is_replaced_wherever_it_occurs_and_calls_still_match_results(tmp_path):
    profile = json.dumps({"Plan": "Gold", "cards": {"ana@example.org": 1}})
    steps = [("get_order", {"customer": "gold_7"}, profile), ("refund", {"order": "Gold", "amount": 9}, "ok")]
    record = log(*steps, "Done (SK-99).", request="I am ann_77.", meta={"city": "Bern"})
    record["messages"][0]["content"], record["messages"][1]["name"] = "The caller is in Bern.", "ann_77"
    options = {"redact_fields": ["plan", "city", "name"], "redact_patterns": [r"SK-\d+"]}
    _, (episode,) = imported(tmp_path, {"request": record}, **options)
    (_, asked, shown), (_, sent, _) = exchanges(episode)
    assert json.loads(shown) == {"Plan": sent["order"], "cards": {"person1@example.com": 1}}
    assert re.fullmatch(r"plan_\d_7", asked["customer"]) and sent["order"].startswith("plan_")
    texts = [episode["messages"][at]["content"] for at in (0, 1, -1)]
    assert texts == ["The caller is in city_1.", "I am zebab_77.", "Done (private_1)."]


def test_a_pseudonym_breaks_no_call_that_was_valid(tmp_path):
    dial = tool("dial", phone="string", line="string")
    for schema in dial["function"]["parameters"]["properties"].values():
        schema["pattern"] = "^(415|2)[0-9]*$"
    found, (episode,) = imported(
        tmp_path, log(("dial", {"phone": "4155550133", "line": "2"}, "Error: busy"), tools=[dial])
    )
    assert (found["tools"]["dial"]["errors"], found["loosened"]) == ({"refused": 1}, ["dial.phone"])
    assert "pattern" in episode["tools"][0]["function"]["parameters"]["properties"]["line"]


def test_neither_redaction_nor_a_tables_floats_move_a_group(tmp_path):
    draws = [
        imported(tmp_path / str(n), log(LOOK, user=user), group_by="user", redact=redact)[1][0]["origin"]["draw"]
        for n, (user, redact) in enumerate([(17, False), (17.0, False), ("17", True), (18, False)])
    ]
    assert draws[0] == draws[1] == draws[2] != draws[3]


@pytest.mark.parametrize("seed", range(4))
def test_spellings_and_pseudonyms_pair_off(tmp_path, seed):
    rng = random.Random(seed)
    forms = ["a@example.com", "A@example.com", "a@Example.com", "person1@example.com", "415-555-0133", "(415) 555-0133"]
    used = [rng.choice([*forms, "+14155550133", "+24155550133", CARD, SPACED]) for _ in range(30)]
    steps = [("get_order", {"customer": one}, json.dumps({"to": one})) for one in used]
    _, (episode,) = imported(tmp_path, log(*steps))
    pseudonyms = [arguments["customer"] for _, arguments, _ in exchanges(episode)]
    assert len(set(zip(used, pseudonyms, strict=True))) == len(set(used)) == len(set(pseudonyms))
    assert [json.loads(result)["to"] for *_, result in exchanges(episode)] == pseudonyms


def test_the_beginning_of_a_log_keeps_no_name_that_only_its_end_labels(tmp_path):
    whole = log((*LOOK[:2], '{"last_name": "Zhukova"}'), "Done.", request="Zhukova here.")
    found, episodes = imported(tmp_path, whole | {"messages": whole["messages"][:3]}, whole)
    assert found["continued"] == 1 and "Zhukova" not in json.dumps(episodes)


def test_a_second_import_weakens_no_redaction_unasked(tmp_path):
    record = log(LOOK, request="Code SK-99, a@b.org.", plan="Gold")
    imported(tmp_path, record, redact_patterns=[r"SK-\d+"])
    with pytest.raises(MulliganError, match="that is now left out"):
        imported(tmp_path, record)
    assert "SK-" not in (tmp_path / "run/manifest.json").read_text()
    imported(tmp_path, record, redact_patterns=[r"SK-\d+"], redact_fields=["plan"])
    assert "a@b.org" in json.dumps(imported(tmp_path, record, redact=False)[1])


def test_no_value_reaches_the_preview_a_judge_the_rows_the_report_or_an_export(tmp_path, tiny):
    cases = [*CREDENTIALS, *PERSONAL]
    everything = "\n".join(form.format(value) for form, value in cases)

    def seeded(n):
        steps = [
            ("get_order", {"customer": everything}, f"Error: {everything}"),
            ("get_order", {"customer": "C1"}, everything),
        ]
        record = log(*steps, everything, request=f"No. {n}\n{everything}", user=f"{n}{PERSONAL[0][1]}")
        record["messages"][0]["content"] = everything
        return record | {
            "tools": json.loads(json.dumps(record["tools"]).replace("Does refund", f"Ask {PERSONAL[0][1]}"))
        }

    path = write_logs(tmp_path / "logs.jsonl", *map(seeded, range(4)), log(REFUSED))
    texts = [
        cli("import", path, *more, "--group-by", "user", "--skip-bad").output
        for more in (["--preview"], ["--out", tmp_path / "run"])
    ]
    with scripted_server(lambda body: {"content": verdict_for(body)}) as (url, seen):
        few = [
            "generate={episodes: 2, stop_episodes: 0, clean_episodes: 0}",
            "eval={trials: 2, waste_trials: 0, stop_trials: 0}",
        ]
        options = [
            f"model={tiny}",
            FP32,
            *few,
            *CALLS_ONLY,
            *ALL_TRAINED,
            f"score.judge=j@{url}",
            "build.max_length=20000",
        ]
        run = Run("logs", tmp_path / "run", options)
        run.generate()
        run.score()
        assert run.build()["sft_rows"]
    run.evaluate(["reference", "retry"])
    write_report(run.path)
    for form in ("parquet", "hub", "openai", "pararecover"):
        run.export(form)
    from pyarrow import parquet

    files = [file for file in run.path.rglob("*") if file.is_file()]
    texts += [json.dumps(seen, ensure_ascii=False), *(file.read_bytes().decode(errors="replace") for file in files)]
    texts += [str(parquet.read_table(file).to_pylist()) for file in files if file.suffix == ".parquet"]
    assert "secret_1" in texts[2] and "secret_1" in (run.path / "recipe.yaml").read_text()
    assert [
        value for _, value in cases if any(value in text or json.dumps(value)[1:-1] in text for text in texts)
    ] == []
