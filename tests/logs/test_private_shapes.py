"""Values of every kind in every shape, on every way out. All of them are made up."""

import json
import random
import re
from itertools import product
from urllib.parse import quote_plus

import pytest
from logged import ALL_TRAINED, LOOK, NO_WORLD, REFUSED, TOOLS, exchanges, imported, log, tool, write_logs
from pyarrow import parquet
from support import FP32, cli, lines, scripted_server, verdict_for

import mulligan
from mulligan import MulliganError, Run, import_episodes, write_report
from mulligan.core.progress import say_once
from mulligan.importers.privacy.recogniser import SETTING, Recogniser

SHAPES = {
    "csv": "id,LABEL,plan\n7,VALUE,gold",
    "csv after words, quoted": 'Found 1 row:\r\n"LABEL","id"\r\n"VALUE","7"\r\n',
    "csv with spaces": "id, LABEL\n7, VALUE",
    "csv of one column": "LABEL\nVALUE",
    "csv of fields": "plan,gold\nLABEL,VALUE",
    "csv of changes": "id,field,old_value,new_value\n7,LABEL,,VALUE",
    "csv with a line break": 'id,notes,LABEL\n7,"two\nlines",VALUE',
    "csv as a list of lines": '{"lines": ["id,LABEL", "7,VALUE"]}',
    "semicolons": "id;LABEL\n7;VALUE",
    "tsv": "id\tLABEL\tplan\n7\tVALUE\tgold",
    "markdown": "Here:\n\n| id | **LABEL** |\n|---|:-:|\n| 7 | `VALUE` |",
    "markdown of fields": "| Field | Value |\n|---|---|\n| Status | Active |\n| LABEL | VALUE |",
    "jira": "||id||LABEL||plan||\n|7|VALUE|gold|",
    "latex": "id & LABEL & plan \\\\\n\\hline\n7 & VALUE & gold \\\\",
    "psql": " id | LABEL\n----+------\n  7 | VALUE\n(1 row)",
    "psql expanded": "-[ RECORD 1 ]--\nid    | 7\nLABEL | VALUE",
    "mysql": "+---+---+\n| id | LABEL |\n+---+---+\n| 7 | VALUE |\n+---+---+",
    "box": "┏━━┳━━┓\n┃ id ┃ LABEL ┃\n┡━━╇━━┩\n│ 7 │ VALUE │\n└──┴──┘",
    "pandas": "   id  LABEL\n0   7  VALUE",
    "lined up": "ID   LABEL                   AGE\n7    VALUE   3d",
    "html table": "<table><tr><th>id</th><th>LABEL</th></tr>\n<tr><td>7</td><td><b>VALUE</b></td></tr></table>",
    "html table of fields": "<table><tr><th>LABEL</th><td>VALUE</td></tr><tr><th>Plan</th><td>Gold</td></tr></table>",
    "html list": "<dl><dt>LABEL</dt><dd>VALUE</dd></dl>",
    "html label": "<li><b>LABEL:</b> VALUE</li>",
    "html input": '<input type="text" name="LABEL" class="wide" value="VALUE">',
    "xml": '<u:row>\n  <u:LABEL checked="1">VALUE</u:LABEL>\n</u:row>',
    "xml escaped": "&lt;LABEL&gt;VALUE&lt;/LABEL&gt;",
    "xml cdata": "<LABEL><![CDATA[VALUE]]></LABEL>",
    "xml attribute": "<row id='7' LABEL='VALUE'/>",
    "xml value": '<LABEL value="VALUE"/>',
    "dash": "* LABEL - VALUE",
    "xml field": '<field name="LABEL">VALUE</field>',
    "xml pair": "<entry><key>LABEL</key><value>VALUE</value></entry>",
    "yaml": "row:\n  LABEL: VALUE  # checked\n  plan: gold",
    "yaml block": "LABEL: |\n  VALUE\nplan: gold",
    "yaml list": "LABEL:\n  - VALUE",
    "yaml pair": "env:\n  - name: LABEL\n    value: VALUE\n",
    "yaml flow": "row: {id: 7, LABEL: VALUE}",
    "ini": "[row]\nLABEL    = VALUE\n",
    "env": "HOME=/root\nAPP_UPPER=VALUE\nDEBUG=1",
    "query": "https://shop.example/save?id=7&LABEL=QUERY&next=1",
    "form": "row[LABEL]=QUERY&row[id]=7",
    "multipart": '--x\nContent-Disposition: form-data; name="LABEL"\n\nVALUE\n--x--',
    "flag": "ran: rowtool --id 7 --FLAG 'VALUE' --force",
    "arguments": '{"argv": ["rowtool", "--FLAG", "VALUE"]}',
    "sql": "INSERT INTO rows (id, LABEL) values (6, NULL), (7, 'VALUE');",
    "arrow": "{:id => 7, 'LABEL' => 'VALUE'}",
    "repr": "Row(id=7, LABEL='VALUE')",
    "tuples": "[('id', 'LABEL'), (7, 'VALUE')]",
    "json": '{"LABEL": "VALUE"}',
    "json wrapped": '{"LABEL": {"S": "VALUE"}}',
    "json by column": '{"id": {"0": 7}, "LABEL": {"0": "VALUE"}}',
    "columns and rows": '{"columns": ["id", "LABEL"], "rows": [[7, "VALUE"]]}',
    "columns and one row": '{"headers": ["id", "LABEL"], "values": [7, "VALUE"]}',
    "columns among words": 'Got {"columns": ["id", "LABEL"], "rows": [[7, "VALUE"], [8, "',
    "typed columns": '{"schema": {"fields": [{"name": "id"}, {"name": "LABEL"}]}, '
    '"rows": [{"f": [{"v": 7}, {"v": "VALUE"}]}]}',
    "header row": '{"values": [["id", "LABEL"], [7, "VALUE"]]}',
    "pairs": '[["LABEL", "VALUE"]]',
    "field and value": '{"value": "VALUE", "field": "LABEL"}',
    "field and value among words": 'Set {"field": "LABEL", "value": "VALUE"} for row 7',
    "value and field printed": "Set {'value': 'VALUE', 'field': 'LABEL'} for row 7",
    "patch": '[{"op": "replace", "path": "/LABEL", "value": "VALUE"}]',
    "table in json": '{"content": [{"type": "csv", "text": "id,LABEL\\n7,VALUE"}]}',
}


def word(number):
    """No model takes it for a name, so only its label can give it away."""
    return "Xq" + "".join("bcdfghjklm"[int(digit)] for digit in f"{number:03}")


VALUES = {
    "password": lambda n: f"fig-{n}-root",
    "api_key": lambda n: f"k{n}e8f1c2b7",
    "pin": lambda n: f"{7000 + n}",
    "last_name": word,
    "date_of_birth": lambda n: f"{1860 + n}-03-19",
    "phone": lambda n: f"4158675{n:03}",
    "passport_number": lambda n: f"PL47{n:03}1",
    "street": lambda n: f"{n + 300} Mill Road",
    "zip": lambda n: f"6{n:03}4",
}
SENTENCES = [
    ("I spoke with {} about the refund.", "Tobias Achterberg"),
    ("{} signed for it.", "Ngozi Adeyemi"),
    ("hi this is {}, where is my parcel", "priya raghunathan"),
    ("PLEASE CALL {} TODAY", "JOHN WHITAKER"),
    ("Dr. {} will ring you.", "Oyelaran"),
    ("Thanks, {}!", "Siobhan"),
    ("It was {}'s order.", "Jürgen Weißmüller"),
    ("Ask {} in billing.", "Anne-Marie van der Linde"),
    ('{{"note": "Left with {} next door"}}', "Fiona McAllister"),
    ('{{"name": "{}", "seat": "4C", "price": 120}}', "Leopold Vasquez"),
    ('{{"id": 7, "name": "{}"}}', "Kwame Boateng"),
    ('{{"{}": 3}}', "Ilse Brandvold"),
    ('{{"customer": "{}"}}', word(901)),
    ('{{"recipients": ["{} <x@y.example>"]}}', f"{word(902)} {word(903)}"),
    ('{{"ship_to": "{}, Leeds"}}', f"{word(904)} {word(905)}"),
    ('{{"bill_to": {{"name": "{}", "country": "GB"}}}}', word(906)),
    ("Signed by: {}\nPlan: Gold", f"{word(907)} {word(908)}"),
    ('{{"customer": "{}"}}', "王秀英"),
    ("Ship it to {}, Springfield.", "742 Evergreen Terrace, Apt 4B"),
    ("It goes to 9 Alder Road, Dayton, OH {}.", "45402"),
    ("we moved to {} last week", "18 larkspur lane"),
    ("Deliver to {}, London.", "221B Fenwick Street"),
    ("I live at {} in Paris.", "12 Rue de Rivoli"),
    ("Send it to {}, 10115 Berlin.", "Lindenstraße 5"),
    ("We are at {}, Leeds.", "9 Hawthorn Close"),
    ("Write to {} instead.", "PO Box 4417"),
    ('{{"ship_to": {{"line1": "{}"}}}}', f"4 {word(909)}"),
    ("ran: dbtool --user app --password {}", "ash-twig-17"),
    ("mysql -u app -p{} shop", "elm-bark-64"),
    ("The password for my account is {}.", "box-root-90"),
    ("user\tpass\nada\t{}", "bay-root-91"),
    ('["password", "{}"]', "gum-root-92"),
    ("Cookie: theme=dark; lang=en; sid={}", "zz99887766"),
    ('{{"customer": "{}"}}', "Hope Green"),
    ('{{"customer": "{}"}}', "alice"),
    ('{{"name": "{}"}}', "marit solheim"),
    ('{{"ship_to": "12 Cedar St\\nDayton OH {}"}}', "45403"),
    ("PGPASSWORD={} psql", "oak,leaf&31"),
    ("I logged in with password {} and failed", "fir-cone-52"),
    ("passphrase: {}\n", "correct yak battery staple"),
    ("CREATE USER app IDENTIFIED BY '{}';", "yew-seed"),
]


def filled(shape, label, value):
    parts = {"LABEL": label, "UPPER": label.upper(), "FLAG": label.replace("_", "-")}
    parts |= {"VALUE": value, "QUERY": quote_plus(value)}
    return re.sub("|".join(parts), lambda found: parts[found[0]], shape)


def planted():
    """Each text with the value in it. No value stands in two of them, so each shape must be understood."""
    for (number, shape), (label, made) in product(enumerate(SHAPES.values()), VALUES.items()):
        yield filled(shape, label, made(number)), made(number)
    yield from ((form.format(value), value) for form, value in SENTENCES)


def telling(value):
    """The part of a value that may not be found anywhere."""
    rare = [
        one for one in re.findall(r"[^\W\d]{5,}", value) if one.lower() not in ("street", "correct", "close", "green")
    ]
    return rf"(?<![^\W_])(?:{'|'.join(map(re.escape, [value, *rare]))})(?![^\W_])"


def results(tmp_path, *texts, **options):
    _, episodes = imported(tmp_path, *(log((*LOOK[:2], text)) for text in texts), **options)
    return [exchanges(episode)[0][2] for episode in episodes]


@pytest.mark.parametrize("name", SHAPES)
def test_a_value_of_each_kind_is_replaced_in_this_shape_and_nothing_else_is(tmp_path, monkeypatch, name):
    monkeypatch.setenv(SETTING, "none")
    shape = SHAPES[name]
    found = results(tmp_path, *(filled(shape, label, made(1)) for label, made in VALUES.items()))
    for (label, made), text in zip(VALUES.items(), found, strict=True):
        around = re.escape(filled(shape, label, "~")).replace(r"\~", "(.+)")
        assert (left := re.fullmatch(around, text)), text
        assert not re.search(telling(made(1)), left[1].replace("+", " ")), text


def test_a_name_or_an_address_is_replaced_in_running_text_and_under_a_role(tmp_path):
    for (form, value), text in zip(SENTENCES, results(tmp_path, *(f.format(v) for f, v in SENTENCES)), strict=True):
        assert not re.search(telling(value), text), text
        assert text.startswith(form.format("\0").partition("\0")[0][:10]), text


def test_a_reply_is_labelled_by_the_question_before_it(tmp_path):
    steps = ["What is your password?", {"user": "It's fig-7-root."}, "And your date of birth?"]
    steps += [{"user": "19 March 1984, and I fly on 2027-05-20."}, "What is your order id?", {"user": "A-77123"}]
    _, (episode,) = imported(tmp_path, log(LOOK, *steps))
    assert [one["content"] for one in episode["messages"][5::2]] == [
        "It's secret_1.",
        "02 January 1950, and I fly on 2027-05-20.",
        "A-77123",
    ]


def test_ids_products_tools_choices_and_talk_of_fields_stay(tmp_path):
    texts = [
        '{"customer": "C-1042", "recipient": "acct_77", "owner": "Platform Team", "sender": "ACME", "user": "Guest"}',
        '[{"customer": "New Customer"}, {"user": "postgres"}, {"name": "fern pots"}, {"name": "Mechanical Keyboard"}]',
        '{"product": "Tommy Hilfiger jacket", "city": "Austin", "carrier": "Hermes", "to": "New York"}',
        '{"items": [{"name": "Ralph Lauren Shirt", "price": 80}], "assistant": "Alexa"}',
        "The Tommy Hilfiger jacket and the Ralph Lauren Shirt ship with Hermes; ask_claude knows more.",
        "I bought 2 Seagate Hard Drive units and 1 one way ticket.",
        "There are 2 flights to New York via Boston from Terminal 4.",
        "Reserve two fern pots; the sku fern is unknown. It is a 5 minute drive. Will you mark it? May I?",
        "Please give your first name, last name, and date of birth\nThanks, then, we go on",
        '{"missing": ["password", "username"], "required": [["first_name", "last_name", "dob"]]}',
        "| column | type |\n|---|---|\n| password | varchar(64) |\n| dob | date |",
        "usage: dbtool --password PASSWORD\nUse --password to set it. password: must be longer",
        "Customer: Refund please",
        "id,status,total\n7,shipped,10115",
        "<ul><li>Password</li><li>Billing</li></ul><p>Reset your password here.</p>",
        "def login(password):\n    return check(password, user_name)\n",
    ]
    helper = tool("ask_claude", assistant="string")
    helper["function"]["parameters"]["properties"]["assistant"]["enum"] = ["Alexa", "Siri"]
    steps = [("ask_claude", {"assistant": "Alexa"}, text) for text in texts]
    found, (episode,) = imported(tmp_path, log(*steps, tools=[helper]))
    assert exchanges(episode) == steps and episode["tools"] == [helper] and not found["redacted"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_value_that_one_log_shows_to_be_private_has_the_same_pseudonym_in_every_log(tmp_path, order):
    shown = {"last_name": word(1), "password": "fig-1-root", "dob": "April 5, 1990", "phone": "(415) 867-5309"}
    shown |= {"street": f"4 {word(2)}", "zip": "94107", "plan": "Gold"}
    bare = [word(1), "fig-1-root", "1990-04-05", "4158675309", f"4 {word(2)}", "94107", "Gold", "achterberg"]
    records = [
        log((*LOOK[:2], json.dumps(shown)), request="Tobias Achterberg sent me."),
        log(("get_order", {"customer": "C1", "tags": bare}, "ok"), request=f"{word(1).lower()}_7"),
    ]
    _, episodes = imported(tmp_path, *records[::order], redact_fields=["plan"])
    labelling, other = episodes[::order]
    fake, tags = json.loads(exchanges(labelling)[0][2]), exchanges(other)[0][1]["tags"]
    assert not {*tags} & {*bare} and other["messages"][1]["content"] == f"{fake['last_name'].lower()}_7"
    assert (fake["dob"], tags[2]) == ("January 2, 1950", "1950-01-02")
    assert tags[:2] + tags[4:7] == [fake[key] for key in ("last_name", "password", "street", "zip", "plan")]
    assert tags[3] == re.sub(r"\D", "", fake["phone"]) and tags[7].title() in labelling["messages"][1]["content"]


def test_what_its_form_or_a_pattern_gives_away_in_one_log_is_replaced_where_it_stands_bare(tmp_path):
    texts = ["536904399, 4158675309, XK42Z", "Noted 536-90-4399, +1 415 867 5309 and ticket XK42Z"]
    assert results(tmp_path, *texts, redact_patterns=[r"(?<=ticket )\w+"]) == [
        "900000001, 4555550001, private_1",
        "Noted 900-00-0001, +1 455 555 0001 and ticket private_1",
    ]


def test_someones_name_in_one_log_spoils_no_word_place_product_or_amount_in_another(tmp_path):
    people = [("Will", "Brown"), ("May", "Klein"), ("Mia", "Austin")]
    known = json.dumps([{"first_name": first, "last_name": last, "zip": "10115"} for first, last in people])
    others = [
        "Will you send the brown one on May 20? I fly from MIA to Austin, and paid $10115.",
        '{"product_name": "Calvin Klein jeans", "color": "Brown", "order_id": 10115}',
    ]
    found = results(tmp_path, known, *others, "I am will_brown_7.", "Klein called.")
    assert found[1:3] == others and not re.search("will|brown|Klein", found[3] + found[4])


def test_a_key_a_schema_a_files_name_and_a_bad_records_cause_keep_no_value(tmp_path):
    mail = tool("mail")
    mail["function"]["description"] = f"Sends mail as Tobias Achterberg, or as {word(1)}."
    steps = [("share", {"ana@mail.example": "edit"}, json.dumps({"last_name": word(1)}))]
    bad = {"messages": [{"role": "Ask Ngozi Adeyemi at b@mail.example", "content": "x"}], "password": "fig-1-root"}
    path = write_logs(tmp_path / "ana@mail.example.jsonl", log(*steps, request="fig-1-root", tools=[mail]), bad)
    with pytest.raises(MulliganError, match=r"line 2: .*the role 'Ask Z\w+ Z\w+ at person1@example.com'"):
        import_episodes([path], tmp_path / "run")
    for _ in range(2):
        import_episodes([path], tmp_path / "run", skip_bad=True)
    stored = "".join(file.read_text() for file in (tmp_path / "run").rglob("*") if file.is_file())
    assert not re.search(f"mail.example|Achterberg|Adeyemi|{word(1)}|fig-1", stored)
    assert "Sends mail as Z" in stored and lines(tmp_path / "run/episodes.jsonl")[0]["origin"]["file"].endswith(
        ".jsonl"
    )


def test_private_values_in_a_schema_get_the_pseudonyms_that_the_calls_have(tmp_path):
    send = tool("send", recipient="string", password="string", speed="string")
    send["function"]["description"] = "Logs in with password=fig-1-root.\nlast_name: Name of the customer"
    arguments = send["function"]["parameters"]["properties"]
    arguments["recipient"]["enum"], arguments["speed"]["enum"] = ["Tobias Achterberg", "Ngozi Adeyemi"], ["Hermes"]
    arguments["password"]["default"] = "fig-2-root"
    given = {"recipient": "Ngozi Adeyemi", "password": "fig-2-root", "speed": "Hermes"}
    found, (episode,) = imported(tmp_path, log(("send", given, "ok"), tools=[send]))
    ((_, sent, _),), function = exchanges(episode), episode["tools"][0]["function"]
    kept = function["parameters"]["properties"]
    assert [*sent.values()] == [kept["recipient"]["enum"][1], kept["password"]["default"], "Hermes"]
    assert not found["loosened"] and function["description"].endswith("last_name: Name of the customer")
    assert not re.search("Achterberg|Adeyemi|fig-", json.dumps(episode) + (tmp_path / "run/tools.json").read_text())


def test_no_planted_value_reaches_a_file_of_the_run_a_request_or_the_terminal(tmp_path, tiny):
    texts, values = zip(*planted(), strict=True)
    steps = [("get_order", {"customer": f"C{at}"}, text) for at, text in enumerate(texts)]
    recall = " | ".join(value for value in values if not value.isdecimal() or len(value) > 4)
    records = [log(steps[at::4], REFUSED, "Sorry.", request=f"No. {at}") for at in range(4)]
    records.append(log(("refund", {"order": recall, "amount": 1}, f"Error: {recall}"), recall, request=recall))
    path = write_logs(tmp_path / "logs.jsonl", *records)
    mix = write_logs(tmp_path / "mix.jsonl", log(recall, {"user": "More."}, steps, *[LOOK] * 8))
    seen = [cli("import", path, *more).output for more in (["--preview"], ["--out", tmp_path / "run"])]
    options = [f"model={tiny}", FP32, NO_WORLD, *ALL_TRAINED, "logs.planted=0", "agent.max_tokens=2"]
    options += ["build.max_length=100000", f"build.mix_file={mix}", "build.mix_share=0.5"]

    def reply(body):
        return {"content": verdict_for(body) if body["model"] == "j" else "That was refused."}

    with scripted_server(reply) as (url, requests):
        run = Run("logs", tmp_path / "run", [*options, f"score.judge=j@{url}", f"generate.teacher=t@{url}"])
        run.generate()
        run.write_batch(tmp_path / "run/batch.jsonl")
        run.score()
        assert run.build()["mixed_in"] >= 5
        asked = len(requests)
        mulligan.score(log(steps, recall)["messages"], TOOLS, judge=f"j@{url}")
    assert 0 < asked < len(requests) and lines(tmp_path / "run/batch.jsonl")
    write_report(run.path)
    for form in ("parquet", "hub", "openai"):
        run.export(form)
    files = [file for file in run.path.rglob("*") if file.is_file() and "tiny" not in str(file.relative_to(run.path))]
    seen += [json.dumps(requests, ensure_ascii=False), *(file.read_bytes().decode(errors="replace") for file in files)]
    seen += [str(parquet.read_table(file).to_pylist()) for file in files if file.suffix == ".parquet"]
    everything = "\n".join({part for text in seen for part in re.split(r'\\+[nrt"]|["\n]', text)})
    # A bare number of four digits may be anything, such as a count of tokens. The test of each shape covers PINs.
    wanted = "|".join(telling(value) for value in values if len(value) > 4 or not value.isdecimal())
    assert "secret_1" in everything and set(re.findall(wanted, everything)) == set()


@pytest.mark.parametrize("seed", range(3))
def test_no_mix_of_shapes_and_their_pieces_breaks_an_import_or_its_json(tmp_path, monkeypatch, seed):
    monkeypatch.setenv(SETTING, "none")
    rng, texts = random.Random(seed), [text for text, _ in planted()]

    def piece():
        text = rng.choice(texts)
        return text[rng.choice([0, rng.randrange(len(text))]) : rng.choice([None, rng.randrange(len(text))])]

    def value(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([piece(), piece() + piece(), rng.choice([*VALUES, "", " "]), 1e300, -7, 0.5, None, True])
        if rng.random() < 0.5:
            return [value(depth - 1) for _ in range(rng.randrange(4))]
        names = [*VALUES, "columns", "rows", "field", "value", "customer", "name", "product", "address2", ""]
        return {rng.choice(names): value(depth - 1) for _ in range(rng.randrange(4))}

    held = [[value(4)] for _ in range(150)]
    found = results(
        tmp_path, *map(json.dumps, held), *(rng.choice("\n ,|").join([piece(), piece()]) for _ in range(150))
    )
    assert [type(json.loads(text)[0]) for text in found[:150]] == [type(one[0]) for one in held]


def test_two_values_that_open_alike_and_differ_in_length_are_both_replaced(tmp_path):
    (text,) = results(tmp_path, json.dumps([{"address2": "Unit 4"}, {"address2": "Unit 410"}, "Unit 4", "Unit 41"]))
    short, long, again, other = json.loads(text)
    assert "Unit" not in short["address2"] + long["address2"] and (again, other) == (short["address2"], "Unit 41")


def test_without_the_model_nothing_is_written_or_sent_unless_the_user_does_without_it(tmp_path, monkeypatch, capsys):
    record = log(LOOK, "Done.", request="Ask Tobias Achterberg at t@mail.example.")
    monkeypatch.setenv(SETTING, str(tmp_path))
    with pytest.raises(MulliganError, match=f"cannot be redacted, since the model .* cannot be loaded.*{SETTING}"):
        imported(tmp_path, record, skip_bad=True)
    with scripted_server(lambda body: {"content": "?"}) as (url, seen), pytest.raises(MulliganError, match=SETTING):
        mulligan.score(record["messages"], TOOLS, judge=f"j@{url}")
    assert not seen and not (tmp_path / "run").exists() and mulligan.score(record["messages"], TOOLS)
    monkeypatch.setenv(SETTING, "none")
    say_once.cache_clear()
    found, (episode,) = imported(tmp_path, record)
    assert episode["messages"][1]["content"] == "Ask Tobias Achterberg at person1@example.com."
    assert found["name_model"] == "none" and "without a label are not redacted" in capsys.readouterr().err

    monkeypatch.delenv(SETTING)
    assert "Tobias" not in json.dumps(imported(tmp_path, record)[1])
    monkeypatch.setenv(SETTING, "none")
    with pytest.raises(MulliganError, match="now turns that off"):
        imported(tmp_path, record)


def test_the_model_reads_only_what_could_be_a_name_and_each_such_passage_once(tmp_path, monkeypatch):
    read, entities = [], Recogniser.entities
    monkeypatch.setattr(
        Recogniser, "entities", lambda self, passages: read.extend(passages) or entities(self, passages)
    )
    plain = "The order was refunded in full. " * 50
    results(tmp_path, *(f"{plain}Parcel {n} went to Tobias Achterberg." for n in range(30)), plain)
    assert read == ["Parcel 0 went to Tobias Achterberg."]


def test_score_sends_personal_values_only_on_request_and_a_pseudonym_makes_no_flaw():
    dial = tool("dial", phone="string")
    dial["function"]["parameters"]["properties"]["phone"]["pattern"] = "^415"
    messages = log(("dial", {"phone": "4158675309"}, "password=fig-1-root"), "Done.")["messages"]
    for redact in (True, False):
        with scripted_server(lambda body: {"content": verdict_for(body)}) as (url, seen):
            found = mulligan.score(messages, [dial], judge=f"j@{url}", redact=redact)
        assert ("4158675309" in json.dumps(seen)) != redact and "fig-1" not in json.dumps(seen)
        assert [one["flaws"] for one in found] == [[], []]
