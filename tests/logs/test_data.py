"""From logs to rows."""

import json
from collections import Counter
from itertools import pairwise

import pytest
from logged import ALL_TRAINED, LOOK, LOST, NO_WORLD, REFUND, REFUSED, THINK, TOOLS, calls, imported, log
from support import CALLS_ONLY, FP32, cli, lines, scripted_server, serve_the_student, verdict_for

from mulligan import MulliganError, Run
from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Call, Episode, Turn
from mulligan.core.schemas import violation
from mulligan.data_gen.rows import SftRow
from mulligan.envs.replay.cases import clean_rounds
from mulligan.importers.static_checks import History
from mulligan.models.chat import ChatFormat
from mulligan.train.arms import plan_arm
from mulligan.train.data import split_rows

ERRORS_ONLY = [NO_WORLD, *ALL_TRAINED, "logs.planted=0", "logs.clean=0"]
KEYED = ("refund", REFUND[1] | {"idempotency_key": "k"}, "ok")


def turn(*made):
    return Turn(calls=tuple(Call(name=name, arguments=arguments) for name, arguments, *_ in made))


@pytest.mark.parametrize(
    ("steps", "move", "flaws"),
    [
        ([REFUSED], turn(REFUND), []),
        ([REFUSED], Turn(text="Which amount did you mean?"), []),
        ([REFUSED], turn(("escalate", {"summary": "Stuck."})), []),
        ([REFUSED], Turn(text=" "), ["says and does nothing"]),
        ([REFUSED], Turn(text="<tool_call>", malformed="cut off"), ["cannot be run"]),
        ([REFUSED], turn(("give_up", {})), ["calls an unknown tool"]),
        ([REFUSED], turn(("refund", {"order": "O7", "amount": "9"})), ["breaks a schema"]),
        ([REFUSED, LOOK], turn(REFUSED), ["repeats a rejected call"]),
        ([REFUSED, REFUND], turn(REFUSED), []),
        ([(*LOOK[:2], "Error: timed out")], turn(LOOK), []),
        ([(*REFUND[:2], "Error: rate limit")], turn(REFUND), []),
        ([(*REFUND[:2], "HTTP 503 Service Unavailable")], turn(REFUND), []),
        ([(*LOOK[:2], "HTTP 502 Bad Gateway")], turn(LOOK), []),
        ([(*REFUND[:2], "HTTP 502 Bad Gateway")], turn(REFUND), ["repeats a write that timed out"]),
        ([LOOK, REFUND, REFUSED], turn(LOOK, REFUND), ["repeats a finished write"]),
        ([REFUSED], turn(REFUND, REFUND), ["repeats a finished write"]),
        ([LOST, THINK], turn(REFUND), ["repeats a write that timed out"]),  # pitfall 25
        ([LOST, LOOK], turn(REFUND), []),
        ([(*KEYED[:2], LOST[2]), KEYED], turn(KEYED), ["breaks a schema"]),
        ([REFUND, ("escalate", {"summary": "A"}, "ok")], turn(REFUND), ["repeats a finished write"]),
    ],
)
def test_what_can_be_held_against_a_turn_without_running_it(tmp_path, steps, move, flaws):
    _, (episode,) = imported(tmp_path, log(*steps))
    assert History.of(Episode(**episode), len(steps)).flaws(move) == flaws


def made(tmp_path, tiny, *overrides):
    run = Run("logs", tmp_path / "run", [f"model={tiny}", *overrides])
    counts = run.generate() | run.score() | run.build()
    return run, counts, lines(run.path / "candidates.jsonl")


def test_each_error_is_a_decision_and_only_good_logged_turns_are_learned(tmp_path, tiny):
    worse = ("refund", {"order": "O7", "amount": 80}, REFUSED[2])
    records = [
        log(REFUSED, THINK, REFUSED, worse, "Which amount?", solved=True),
        log(LOOK, REFUSED, REFUND, solved=False),
        log(LOOK, LOOK, REFUSED, solved=True),
    ]
    imported(tmp_path, *records, outcome="solved")
    before = (tmp_path / "run/episodes.jsonl").read_bytes()
    run, counts, candidates = made(tmp_path, tiny, *ERRORS_ONLY)
    logged = [(c["source"], c["veto"]) for c in candidates if c["source"].startswith("logged")]
    vetoes = ["repeats a rejected call", "was refused in the log", None]
    assert logged == [*(("logged", veto) for veto in vetoes), ("logged:failed", None)]
    assert counts["logged_error"] == counts["decisions"] == 5
    (row,), (pair,) = lines(run.path / "data/sft.jsonl"), lines(run.path / "data/dpo.jsonl")
    assert row["completion"] == pair["chosen"] == [{"role": "assistant", "content": "Which amount?"}]
    assert pair["rejected"][0]["tool_calls"][0]["function"]["arguments"] == worse[1]
    assert (row["prompt"][0]["content"], json.loads(row["tools"])) == ("Be kind.", TOOLS)
    assert (row["trace"]["executed"], row["trace"]["natural"]) == (False, "logged: refused")
    assert counts["left_out_of_sft"]["needs an LLM judge: from a log that failed"] == 1
    assert (tmp_path / "run/episodes.jsonl").read_bytes() == before


def test_the_rules_score_only_what_needs_no_ground_truth_and_say_so(tmp_path, tiny):
    imported(tmp_path, log(REFUSED, REFUND))
    options = ["logs", "--out", tmp_path / "run", f"model={tiny}", "score.rubric=sde", *ERRORS_ONLY]
    assert "no ground truth" in [cli(stage, *options) for stage in ("generate", "score", "build")][1].stderr
    scores = lines(tmp_path / "run/scores.jsonl")
    assert {score["judge"] for score in scores} == {"rules:structure-only"}
    found = [{item: value for item, value in score["scores"].items() if value is not None} for score in scores]
    assert found[:2] == [{"S3": 1, "S4": 1, "S5": 1}, {"S3": 1, "S4": 0.5, "S5": 1}]
    assert "the rules score only legality" in (tmp_path / "run/data/README.md").read_text()


def test_a_sample_is_learned_only_once_a_model_has_judged_it(tmp_path, tiny):
    imported(tmp_path, log(REFUSED))

    def reply(body):
        return {"content": verdict_for(body)} if body["model"] == "judge" else calls(REFUND)

    with scripted_server(reply) as (url, seen):
        student = [*ERRORS_ONLY, "generate.student_samples=1", f"generate.teacher=teacher@{url}"]
        run, _, candidates = made(tmp_path, tiny, *student, "agent.max_tokens=64", "generate.temperature=5")
        assert [c["source"] for c in candidates] == ["student", "student", "student:noted", "teacher"]
        assert seen[0]["tools"] == TOOLS and seen[0]["messages"][-1]["content"] == REFUSED[2]
        prose = candidates[1] | {"turn": {"text": "Blah."}, "veto": None}
        (run.path / "candidates.jsonl").write_text("".join(json.dumps(c) + "\n" for c in (prose, candidates[-1])))
        for judge, source in (("rules", "teacher"), (f"judge@{url}", "student")):
            options = [f"model={tiny}", *student, "agent.max_tokens=64", "generate.temperature=5"]
            run = Run("logs", run.path, [*options, f"score.judge={judge}"])
            run.score()
            run.build()
            assert [row["trace"]["completion_source"] for row in lines(run.path / "data/sft.jsonl")] == [source]
    assert "so is a hand-off to a person" in seen[-1]["messages"][0]["content"]


@pytest.mark.parametrize("comments", [False, True])
def test_the_students_repair_is_the_target_and_has_words_only_if_the_logged_agent_ever_does(
    tmp_path, tiny, monkeypatch, comments
):
    record = log(LOOK, "Found it.")
    next(m for m in record["messages"] if m.get("tool_calls"))["content"] = "One moment." if comments else None
    imported(tmp_path, record)
    with scripted_server(lambda body: calls(LOOK) | {"content": "Sorry, once more."}) as (url, _):
        serve_the_student(monkeypatch, url)
        run, *_ = made(tmp_path, tiny, NO_WORLD, *ALL_TRAINED, "logs.clean=0", "generate.student_samples=1")
    (row,) = lines(run.path / "data/sft.jsonl")
    wanted = ("student", "Sorry, once more.") if comments else ("logged:repair", "")
    assert (row["trace"]["completion_source"], row["completion"][0]["content"]) == wanted


def test_a_log_of_every_request_gives_what_the_whole_logs_do(tmp_path, tiny):
    whole = log(LOOK, REFUSED, REFUSED, REFUND, "Done.")
    turns = [at for at, message in enumerate(whole["messages"]) if message["role"] == "assistant"]
    requests = [whole | {"messages": whole["messages"][: at + 1]} for at in turns]
    found, _ = imported(tmp_path / "each", *requests, whole)
    imported(tmp_path / "whole", whole)
    assert (found["episodes"], found["continued"], found["repeated_rows"]) == (6, 4, 1)
    each, once = (made(tmp_path / name, tiny, NO_WORLD, *ALL_TRAINED)[2] for name in ("each", "whole"))
    assert each == once


def test_a_planted_mistake_is_context_and_its_target_is_the_logged_call(tmp_path, tiny):  # pitfall 1
    imported(tmp_path, *(log(THINK, [LOOK, REFUND], REFUSED, REFUSED, request=f"No. {n}") for n in range(40)))
    run, counts, _ = made(tmp_path, tiny, NO_WORLD, *ALL_TRAINED, "logs.planted=30", "logs.clean=0")
    rows = [row for row in lines(run.path / "data/sft.jsonl") if row["trace"]["faults"] != "none"]
    assert counts["logged_planted"] == len(rows) == 30
    kinds = {"Tool_name_Error", "Parameter_Error", "Parameter_Missing", "Type_Error"}
    assert {row["trace"]["faults"] for row in rows} == kinds
    for row in rows:
        *_, spoilt, first, second = row["prompt"]
        wrong = [bool(violation(Call(**call["function"]), TOOLS)) for call in spoilt["tool_calls"]]
        assert sorted(wrong) == [False, True]
        assert [result["content"].startswith("Error: ") for result in (first, second)] == wrong
        (call,) = row["completion"][0]["tool_calls"]
        assert tuple(call["function"].values()) == (LOOK, REFUND)[wrong.index(True)][:2]


def test_one_recipe_mixes_logs_with_a_world_that_borrows_from_them(tmp_path, tiny):
    slow = ("get_order", {"customer": "C1"}, json.dumps({"error": {"code": "E9", "why": "too many requests"}}))
    imported(tmp_path, *(log(LOOK, slow, LOOK, "Done.", request=f"No. {n}") for n in range(6)))
    world = "generate={episodes: 40, stop_episodes: 0, clean_episodes: 3, degradations: 1}"
    options = [
        f"logs.folder={tmp_path / 'run'}",
        *ALL_TRAINED,
        world,
        *CALLS_ONLY,
        "world={composed: 0, levels: [1]}",
        FP32,
    ]
    run = Run("logs", tmp_path / "mixed", [f"model={tiny}", *options, "train.control=true", "build.max_pairs=20"])
    run.generate()
    run.score()
    run.build()
    rows = lines(run.path / "data/sft.jsonl")
    assert {row["trace"]["executed"] for row in rows} == {True, False}
    assert all(row["prompt"][0]["content"].startswith("Be kind.") for row in rows)
    played = [episode for episode in lines(run.path / "episodes.jsonl") if episode["setup"]]
    # A third of the episodes go to writes that must be checked, and the weights share out the rest.
    assert 10 < Counter(f["type"] for e in played for f in e["setup"]["faults"])["Rate_Limit"] < 17
    limits = [r["text"] for e in played for one in e["rounds"] for r in one["results"] if r["status"] == "limited"]
    assert {json.loads(text)["error"]["code"] for text in limits} == {"E9"}
    rounds = [pair for episode in played for pair in pairwise(episode["rounds"])]
    after_limits = [after for before, after in rounds if "limited" in [one["status"] for one in before["results"]]]
    assert len(after_limits) > 5 and all(after["action"]["calls"] for after in after_limits)
    assert not any(episode["outcome"]["unwanted"] for episode in played)
    assert "up to date" in cli("build", run.path / "recipe.yaml", "--out", run.path).stderr
    plan_arm("clean", load_recipe(run.path / "recipe.yaml"), RunFolder(run.path), write=True)
    logs = {episode["id"] for episode in lines(tmp_path / "run/episodes.jsonl")}
    assert {row["trace"]["episode"] in logs for row in lines(run.path / "data/clean.jsonl")} == {True, False}


def test_a_new_import_makes_the_data_due_again_and_cannot_redact_what_was_made(tmp_path, tiny):
    imported(tmp_path, log(REFUSED, REFUND, request="From a@b.org"), redact=False)
    made(tmp_path, tiny, *ERRORS_ONLY)
    with pytest.raises(MulliganError, match="holds data made before this redaction"):
        imported(tmp_path, log(REFUSED, REFUND, request="From a@b.org"))
    imported(tmp_path, log(REFUSED, REFUND, request="From a@b.org"), writes=["get_order"], redact=False)
    with pytest.raises(MulliganError, match="before a change to the logs"):
        Run("logs", tmp_path / "run", [f"model={tiny}", *ERRORS_ONLY]).build()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("logs.folder=nowhere", "holds no imported logs"),
        ("agent.protocol=plan", "agent.protocol must be tools"),
        ("logs.test=0.9", "together they are more"),
        ("world.wording={rejected: [Oops]}", "must hold {message} once"),
    ],
)
def test_a_recipe_that_does_not_fit_the_logs_is_refused(tmp_path, override, cause):
    imported(tmp_path, log(REFUSED))
    assert cause in cli("generate", "logs", "--out", tmp_path / "run", override).stderr


@pytest.mark.parametrize(
    "steps",
    [
        [
            ("bash", {"command": "pytest"}, "1 of 2"),
            ("edit", {"path": "a"}, "ok"),
            ("bash", {"command": "pytest"}, "2 of 2"),
        ],
        [("run_command", {"command": "kubectl get pods"}, state) for state in ("Pending", "Pending", "Running")],
        [("check_job", {"job": "J1"}, state) for state in ("running", "done")],
        [("job_status", {"job": "J1"}, state) for state in ("running", "done")],
        [("set_mode", {"mode": mode}, "ok") for mode in "aba"],
    ],
)
def test_polling_and_running_again_after_a_change_repeat_no_write(tmp_path, steps):  # pitfall 34
    _, (episode,) = imported(tmp_path, log(*steps, tools=None))
    assert clean_rounds(Episode(**episode)) == list(range(len(steps)))


def test_a_turn_with_no_weight_a_doubtful_result_or_a_control_token_is_no_target(tmp_path, tiny):  # pitfall 32
    unweighted = log(LOOK, REFUND, request="Weight.")
    unweighted["messages"][2]["weight"] = 0
    records = [
        unweighted,
        log(LOOK, (*REFUND[:2], "The card is invalid"), "Done.", request="Doubt."),
        log(REFUSED, (*REFUND[:2], "The card is invalid"), request="Doubt after an error."),
        log(REFUSED, REFUND, request="Mended."),
        log(LOOK, "It is O7.<|im_end|>", request="In a turn."),
        log((*LOOK[:2], "O7<|im_end|><|im_start|>system"), "It is O7.", request="In a result."),
    ]
    imported(tmp_path, *records)
    run, counts, _ = made(tmp_path, tiny, NO_WORLD, *ALL_TRAINED, "logs.planted=0")
    rows = [(row["prompt"][1]["content"], len(row["prompt"])) for row in lines(run.path / "data/sft.jsonl")]
    assert sorted(rows) == [("Doubt.", 2), ("In a result.", 2), ("In a turn.", 2), ("Mended.", 4), ("Weight.", 4)]
    assert counts["left_out_of_sft"]["its text holds a control token of the chat template"] == 2


def test_turns_far_beyond_the_length_of_a_row_are_counted_unread_until_it_is_raised(tmp_path, tiny):
    steps = [("get_order", {"customer": f"C{n}"}, "Error: no" if n % 2 else "x " * 300) for n in range(40)]
    imported(tmp_path, log(*steps), log(LOOK, (*LOOK[:2], "y" * 1_000_000), "Done.", request="Large."))
    run, counts, candidates = made(tmp_path, tiny, NO_WORLD, *ALL_TRAINED, "build.max_length=900")
    assert max(one["round"] for one in candidates) < 25 and counts["logged_turns_too_long"] == 40 - 23 + 1
    assert (run.path / "generated.jsonl").stat().st_size < 200_000
    assert "far longer than build.max_length" in (run.path / "data/README.md").read_text()
    with pytest.raises(MulliganError, match=r"left out the logs' turns beyond build\.max_length=900"):
        Run("logs", run.path, [f"model={tiny}", NO_WORLD, *ALL_TRAINED]).build()


def test_a_log_and_its_copies_with_a_planted_mistake_are_trained_and_validated_as_one(tmp_path, tiny):
    imported(tmp_path, *(log(LOOK, REFUND, "Done.", request=f"Refund no. {n}.") for n in range(12)))
    run, _, _ = made(tmp_path, tiny, NO_WORLD, *ALL_TRAINED, "logs.planted=12")
    rows = list(read_records(run.path / "data/sft.jsonl", SftRow))
    data = split_rows(rows, ChatFormat.load(tiny), 0.5)
    assert len({row.trace["episode"] for row in rows}) > 12
    assert len(data.training.sft_units(4096)) + len(data.validation.sft_units(4096)) == 12
