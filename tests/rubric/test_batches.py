"""A judge that answers through files."""

import json

import pytest
from support import cli, counts, lines, scripted_server, steady_reply

FEW = ["model=unused", "world.composed=0", "generate.episodes=2", "generate.stop_episodes=0"]
FEW += ["generate.clean_episodes=1", "generate.student_samples=0", "audit={pairs: 0, vetoed: 1, calibration: 3}"]
FEW += ["build.use_veto=false"]  # so that every candidate is judged


def answered(request, message=None):
    body = {"choices": [{"index": 0, "finish_reason": "stop", "message": message or steady_reply(request["body"])}]}
    return {"id": "r", "custom_id": request["custom_id"], "response": {"status_code": 200, "body": body}, "error": None}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(name, *words, replies=None, out="run", judge="j@batch"):
        if replies is not None:
            (tmp_path / "replies.jsonl").write_text("".join(json.dumps(reply) + "\n" for reply in replies))
            words += ("--read-batch", "replies.jsonl")
        return cli(name, "smoke", "--out", out, *FEW, f"score.judge={judge}", *words)

    command("generate")
    return command


def test_replies_in_any_order_give_the_scores_of_a_served_judge_and_what_failed_is_asked_again(run, tmp_path):
    assert "--write-batch" in run("score").stderr
    assert "Tokens in" in run("score", "--dry-run").stdout
    assert run("score", "--write-batch", "first.jsonl").exit_code == 0
    failed, unusable, *rest = requests = lines(tmp_path / "first.jsonl")
    assert {(r["method"], r["url"], r["body"]["model"]) for r in requests} == {("POST", "/v1/chat/completions", "j")}
    expired = {"custom_id": failed["custom_id"], "response": None, "error": {"code": "batch_expired"}}
    first = [*map(answered, rest[::-1]), expired, answered(unusable, {"content": "Fine."})]
    assert f"{len(requests) - 1} read, 1 failed" in run("score", replies=first).stderr
    assert counts(tmp_path / "run", "score")["unscored"] == 2

    run("score", "--write-batch", "second.jsonl")
    again = lines(tmp_path / "second.jsonl")
    assert [len(request["body"]["messages"]) for request in again] == [2, 4]
    replies = [answered(again[0]), answered(again[1], steady_reply(unusable["body"]))]
    assert run("score", replies=replies).exit_code == 0
    assert "No request is open" in run("score", "--write-batch", "third.jsonl").stderr
    with scripted_server(steady_reply) as (url, seen):
        for stage in ("generate", "score"):
            run(stage, out="live", judge=f"j@{url}")
    assert lines(tmp_path / "run/scores.jsonl") == lines(tmp_path / "live/scores.jsonl") and len(seen) == len(requests)


def test_an_audit_goes_through_a_batch_too(run, tmp_path):
    run("audit", "--write-batch", "audit.jsonl")
    result = run("audit", replies=map(answered, lines(tmp_path / "audit.jsonl")))
    assert result.exit_code == 0 and "Agreement with the calibration set" in result.stdout


def test_the_wrong_file_is_named_and_no_file_is_replaced(run, tmp_path):
    run("score", "--write-batch", "first.jsonl")
    requests = lines(tmp_path / "first.jsonl")
    assert "first.jsonl exists" in run("score", "--write-batch", "first.jsonl").stderr
    assert "has a custom_id and a response" in run("score", "--read-batch", "first.jsonl").stderr
    assert "answers none of this run's" in run("score", replies=map(answered, requests), judge="other@batch").stderr
    assert "MODEL@batch" in run("score", "--write-batch", "rules.jsonl", judge="rules").stderr


def test_a_batch_beyond_the_providers_limit_is_split(run, tmp_path, monkeypatch):
    monkeypatch.setattr("mulligan.pipeline.batches._MOST_BYTES", 20_000)
    run("score", "--write-batch", "part.jsonl")
    parts = list(tmp_path.glob("part*.jsonl"))
    assert len(parts) > 1 and all(part.stat().st_size <= 20_000 for part in parts)
    assert run("score", replies=[answered(request) for part in parts for request in lines(part)]).exit_code == 0
    assert counts(tmp_path / "run", "score")["unscored"] == 0
