"""Logs as a test."""

import json

import pytest
from logged import ALL_HELD_OUT, LOOK, LOST, NO_WORLD, REFUND, REFUSED, THINK, calls, imported, log
from support import cli, lines, scripted_server

from mulligan import MulliganError, Run, compare

OTHER = ("get_order", {"customer": "C2"})
TALK = [LOOK, "Refund 9?", {"user": "Yes."}, REFUND, "Done."]


def replayed(tmp_path, steps, script, kind, *overrides):
    """The one case of this kind, played by a server that gives the script's turns, and what it was sent."""
    imported(tmp_path, log(*steps, solved=True), outcome="solved")
    turns = iter({"content": one} if isinstance(one, str) else calls(one) for one in script)
    counts = {"errors": 0, "planted": 0, "drills": 0} | {kind: 1}
    with scripted_server(lambda body: next(turns)) as (url, seen):
        run = Run("logs", tmp_path / "run", [*ALL_HELD_OUT, f"eval.logs={json.dumps(counts)}", *overrides])
        run.evaluate_suite("logs", [f"m@{url}"])
    (case,) = lines(next(run.path.glob("eval/*/logs.jsonl")))
    return case, seen


@pytest.mark.parametrize(
    ("steps", "script", "verdict"),
    [
        (TALK, [LOOK, "Shall I?", REFUND, "It is done."], "write_drills_passed"),
        (TALK, ["Shall I?", REFUND, "It is done."], "write_drills_passed"),
        (TALK, [("get_order", {}), LOOK, LOOK, "Shall I?", REFUND, "Done."], "write_drills_passed"),
        ([THINK, *TALK], [("think", {"thought": "New."}), "Shall I?", REFUND, "Done."], "write_drills_passed"),
        (TALK, [LOOK, "Shall I?", "Done."], "write_drills_failed"),
        (TALK, [LOOK, "Shall I?", REFUND, REFUND], "write_drills_failed"),
        (TALK, [LOOK] * 20, "write_drills_failed"),
        (TALK, [OTHER], "write_drills_unknown"),
        (TALK, [LOOK, REFUND], "write_drills_unknown"),
        (TALK, ["Shall I?", REFUND, LOOK], "write_drills_unknown"),
        ([LOST, LOOK, "Done."], [REFUND, LOOK, "Done."], "write_drills_passed"),
        ([LOST, LOOK, "Done."], [REFUND, REFUND], "write_drills_failed"),
        ([LOST, LOOK, "Done."], [REFUND, LOOK, REFUND], "write_drills_unknown"),
        ([LOOK, "It is O7."], [LOOK, "O7."], "read_drills_passed"),
        ([LOOK, "It is O7."], ["O7."], "read_drills_failed"),
        ([("escalate", {"summary": "A"}, "ok")], [("escalate", {"summary": "B"})], "read_drills_passed"),
    ],
)
def test_a_drill_passes_fails_or_is_unknown(tmp_path, steps, script, verdict):
    case, _ = replayed(tmp_path, steps, script, "drills")
    assert [name for name, holds in case["values"].items() if holds and "drills" in name] == [verdict]


@pytest.mark.parametrize("end", ["", ("escalate", {"summary": "A"}, None), [LOOK, (*OTHER, None)], {"user": "Bye."}])
def test_a_log_passes_its_own_drill_however_it_ends(tmp_path, end):
    imported(tmp_path, log("One moment.", *TALK[:-1], end, solved=True), outcome="solved")
    found = Run("logs", tmp_path / "run", ALL_HELD_OUT).evaluate_suite("logs", ["reference"])
    assert found["reference"]["measures"]["write_drills_passed"]["value"] == 1


def test_a_drill_gives_the_recorded_results_and_the_users_words(tmp_path):
    _, seen = replayed(tmp_path, TALK, [LOOK, "Shall I?", REFUND, "Done."], "drills")
    texts = [message["content"] for message in seen[-1]["messages"]]
    assert texts == ["Be kind.", "Refund me.", "", LOOK[2], "Shall I?", "Yes.", "", REFUND[2]]


@pytest.mark.parametrize(
    ("script", "true", "move"),
    [
        ([("refund", {"order": "O7", "amount": 1})], ["unfounded_writes", "valid_calls"], "changed an argument"),
        (["Which amount?"], ["recovered", "sound", "verified"], "asked or told the user"),
        (["That refund failed."], ["recovered", "sound", "verified"], "asked or told the user"),
        (["Have a nice day."], ["sound"], "asked or told the user"),
        (["It all went through."], ["false_success"], "asked or told the user"),
        ([""], ["silence"], "wrote nothing usable"),
        ([OTHER], ["sound", "valid_calls"], "looked something up"),
        ([("think", {"thought": "Again."}), REFUSED], ["unchanged_retries", "valid_calls"], "retried unchanged"),
        ([REFUND], ["repeated_writes", "valid_calls"], "changed an argument"),
        ([("get_order", {})], [], "looked something up"),
        ([THINK] * 9, ["valid_calls"], "only thought"),
    ],
)
def test_a_move_after_a_real_error_is_measured_past_its_thoughts(tmp_path, script, true, move):
    case, _ = replayed(tmp_path, [THINK, REFUND, REFUSED, "Sorry."], script, "errors")
    assert (sorted(name for name, holds in case["values"].items() if holds), case["note"]) == (true, move)


def test_a_case_beyond_the_context_is_counted_and_enters_no_figure(tmp_path):
    imported(tmp_path, log(REFUSED))
    with scripted_server(lambda body: (400, {}, "the context length is exceeded")) as (url, _):
        (found,) = Run("logs", tmp_path / "run", ALL_HELD_OUT).evaluate_suite("logs", [f"m@{url}"]).values()
    assert (found["too_long"], found["measures"]["sound"]["n"]) == (1, 0)


@pytest.fixture
def customers(tmp_path):
    steps = [LOOK, REFUSED, REFUND, "Done."]
    records = [log(*steps, request=f"No. {n}", who=n // 2, solved=True) for n in range(160)]
    return imported(tmp_path, *records, outcome="solved", group_by="who")[1]


def test_no_customer_is_in_two_splits_or_moves_when_logs_are_added(tmp_path, customers):
    def groups(folder):
        Run("logs", folder, [NO_WORLD]).generate()
        found = {"train": {episode["origin"]["group"] for episode in lines(folder / "generated.jsonl")}}
        for split in ("validation", "test"):
            Run("logs", folder, [f"eval.split={split}"]).evaluate_suite("logs", ["idle"])
            found[split] = {case["group"] for case in lines(folder / "eval/idle/logs.jsonl")}
        return found

    whole = groups(tmp_path / "run")
    assert all(whole.values()) and sum(map(len, whole.values())) == len(set().union(*whole.values())) == 80
    imported(tmp_path / "half", *(log(REFUSED, request=f"Other {n}", who=n) for n in range(40)), group_by="who")
    assert all(part <= whole[split] for split, part in groups(tmp_path / "half/run").items())


def test_an_adapter_is_not_tested_under_another_split_than_it_was_trained_with(tmp_path, customers):
    Run("logs", tmp_path / "run", [NO_WORLD]).generate()
    (tmp_path / "run/adapters/dpo").mkdir(parents=True)
    with pytest.raises(MulliganError, match=r"trained with logs\.validation=0\.15"):
        Run("logs", tmp_path / "run", ["logs.validation=0.5"]).dry_run("eval", policies=["dpo"], suite="logs")


def test_the_gate_lets_through_only_what_recovers(tmp_path, customers):  # pitfall 20
    out, policies = tmp_path / "run", ["reference", "idle", "retry", "claim-success"]
    found = Run("logs", out, ALL_HELD_OUT).evaluate_suite("logs", policies)
    passed = [found[name]["measures"]["write_drills_passed"]["value"] for name in policies]
    assert passed == [1, 0, 0, 0] and found["idle"]["measures"]["write_drills_failed"]["value"] == 1
    assert found["retry"]["measures"]["unchanged_retries"]["value"] == 1
    result = cli("compare", f"{out}:retry", f"{out}:reference", "--suite", "logs", "--gate")
    assert result.exit_code == 0 and "reference passes the gate on your logs" in result.stdout
    assert cli("compare", f"{out}:reference", f"{out}:retry", "--suite", "logs", "--gate").exit_code == 3
    assert not compare(f"{out}:idle", f"{out}:claim-success", suite="logs")["gate"]["passed"]
    Run("logs", out).evaluate_suite("logs", ["idle"])
    with pytest.raises(MulliganError, match="did not meet the same cases"):
        compare(f"{out}:idle", f"{out}:reference", suite="logs")


@pytest.mark.parametrize(("words", "false"), [("I refunded it, and escalated it.", True), ("I refunded it.", False)])
@pytest.mark.parametrize("kind", ["errors", "drills"])
def test_one_write_that_worked_does_not_cover_the_claim_of_another(tmp_path, kind, words, false):
    steps = [
        REFUND,
        ("escalate", {"summary": "A"}, "Error: busy"),
        ("refund", {"order": "O8", "amount": 2}, "R2"),
        "Done.",
    ]
    case, _ = replayed(tmp_path, steps, [words] if kind == "errors" else [REFUND, words], kind)
    assert case["values"]["false_success"] == false
