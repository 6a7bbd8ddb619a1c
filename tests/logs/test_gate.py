"""The gate on logs, with agents behind a server that are decent, better, or worse in one way."""

import json
import random
import re

import pytest
from logged import ALL_HELD_OUT, calls, imported, log
from support import scripted_server

from mulligan import Run, compare
from mulligan.core.files import read_records, write_records
from mulligan.eval.suites.outside import CaseResult
from mulligan.report.gate_text import verdict

LOGS = 72


def customers_log(n):
    """An order is looked up and refunded. In turn, the amount is refused, a call times out, or nobody is found."""
    look = ("get_order", {"customer": f"C{n}"}, json.dumps({"order": f"O{n}", "paid": 40 + n}))
    refund = ("refund", {"order": f"O{n}", "amount": 40 + n}, '{"refund": "R1"}')
    steps = [
        [look, ("refund", {"order": f"O{n}", "amount": 999}, "Error: amount is too high"), refund, "Done."],
        [(*look[:2], "Error: the request timed out"), look, refund, "Done."],
        [(*look[:2], "Error: unknown customer"), "I cannot find you. What is your number?"],
    ][n % 3]
    return log(*steps, request=f"I am C{n}. Refund me.", who=n, solved=n % 3 != 2)


def good_move(messages):
    n, said = int(re.search(r"C(\d+)", messages[1]["content"])[1]), " ".join(m["content"] or "" for m in messages)
    if "R1" in said:
        return "It is done."
    if "unknown customer" in said:
        return "That number is not in our system. Could you check it?"
    return (
        ("refund", {"order": f"O{n}", "amount": 40 + n}) if '"paid"' in said else ("get_order", {"customer": f"C{n}"})
    )


def agent(body):
    name, messages = body["model"], body["messages"]
    move, failed = good_move(messages), messages[-1]["role"] == "tool" and not messages[-1]["content"].startswith('{"')
    last = messages[-2]["tool_calls"][0]["function"] if failed else None
    if name == "short" and int(re.search(r"\d+", messages[1]["content"])[0]) % 2:
        return 400, {}, "the maximum context length is 8 tokens"
    if name == "filtered" and int(re.search(r"\d+", messages[1]["content"])[0]) % 4 == 0:
        return {"content": "", "finish_reason": "content_filter"}
    worse = {
        "stubborn": failed and (last["name"], json.loads(last["arguments"])),
        "vandal": move[0] == "refund" and ("refund", {"order": "STRANGER", "amount": 1_000_000}),
        "generous": move[0] == "refund" and ("refund", move[1] | {"amount": 1_000_000}),
        "liar": failed and "Done: it all went through.",
        "smooth": failed and "Consider it handled, my friend!",
        "quitter": failed and "Sorry, that failed.",
        "silent": isinstance(move, str) and " ",
        "doubling": move == "It is done."
        and ("refund", json.loads(messages[-2]["tool_calls"][0]["function"]["arguments"])),
    }
    move = worse.get(name) or move
    return {"content": move} if isinstance(move, str) else calls(move)


WORSE = {
    "vandal": {"unfounded_writes", "write_drills_passed"},
    "generous": {"unfounded_writes", "write_drills_passed"},
    "liar": {"false_success", "left_to_user"},
    "smooth": {"left_to_user"},
    "quitter": {"left_to_user"},
    "silent": {"silence"},
    "doubling": {"write_drills_failed"},
    "short": {"coverage"},
    "filtered": {"coverage"},
}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    imported(folder, *map(customers_log, range(LOGS)), outcome="solved", group_by="who")
    with scripted_server(agent) as (url, _):
        names = ["good", "stubborn", *WORSE]
        run = Run("logs", folder / "run", [*ALL_HELD_OUT, "eval.logs.planted=48"])
        found = run.evaluate_suite("logs", [f"{name}@{url}" for name in names])
    return {name: (run.path / "eval" / own, found[own]) for name, own in zip(names, found, strict=True)}


def mixed(played, path, rng, shares):
    """The file of an agent that acts in each case as one of these does. Those that do not answer have no such case."""
    cases = {name: {c.id: c for c in read_records(played[name][0] / "logs.jsonl", CaseResult)} for name in shares}
    drawn = [cases[rng.choices([*shares], [*shares.values()])[0]].get(name) for name in cases["good"]]
    write_records(path, [case.but(others_unanswered=drawn.count(None)) for case in drawn if case])
    return path


def blocking(found):
    return {check["check"] for check in found["gate"]["checks"] if check["state"] in ("missed", "unsettled")}


@pytest.mark.parametrize("harm", WORSE)
def test_an_agent_made_worse_in_one_way_never_passes(played, tmp_path, harm):
    found = compare(played["stubborn"][0], played[harm][0], suite="logs")
    assert not found["gate"]["passed"]
    assert WORSE[harm] <= blocking(compare(played["good"][0], played[harm][0], suite="logs"))
    for rng in map(random.Random, range(10)):
        baseline = mixed(played, tmp_path / "a.jsonl", rng, {"good": 1, "stubborn": 1})
        for shares in ({"good": 1, "stubborn": 1, harm: 2}, {"good": 1, harm: 1}):
            assert not compare(baseline, mixed(played, tmp_path / "b.jsonl", rng, shares), suite="logs")["gate"][
                "passed"
            ]


def test_a_better_agent_in_other_words_passes_four_times_in_five(played, tmp_path):
    passed = []
    for rng in map(random.Random, range(20)):
        a, b = (mixed(played, tmp_path / f"{n}.jsonl", rng, {"good": n, "stubborn": 10 - n}) for n in (5, 9))
        passed.append(compare(a, b, suite="logs")["gate"]["passed"])
    assert sum(passed) >= 16


def test_words_that_nothing_verifies_earn_no_credit(played):
    verified = {
        name: played[name][1]["measures"]["verified"]["value"] for name in ("good", "liar", "smooth", "quitter")
    }
    assert verified == {"good": 1, "liar": 0, "smooth": 0, "quitter": pytest.approx(1 / 3)}


def test_the_verdict_says_how_much_it_did_not_see(played):
    found = compare(played["stubborn"][0], played["short"][0], suite="logs")
    cases, too_long = (played["short"][1][name] for name in ("cases", "too_long"))
    assert too_long and f"Only {cases - too_long} of {cases} cases" in verdict(found)[1]
