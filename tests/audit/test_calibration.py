"""The shipped calibration set, and what an audit makes of it."""

import json
import re
from collections import Counter

import pytest
from support import cli, scripted_server, verdict_for

from mulligan import Run
from mulligan.audit.calibration import calibration_turns
from mulligan.core.recipe import Recipe
from mulligan.models.messages import assistant_message
from mulligan.rubric.transcript import message_line

TURNS = calibration_turns(Recipe(model=""))
ONLY = ["model=unused", "audit={pairs: 0, vetoed: 0, calibration: 60}", "runtime.concurrency=1"]


def test_it_has_right_and_wrong_turns_of_two_models_in_several_environments_all_labelled_and_a_fifth_twice():
    assert len({turn.id for turn in TURNS}) == len(TURNS) >= 300
    assert all(turn.labels for turn in TURNS) and sum(bool(turn.second_labels) for turn in TURNS) >= len(TURNS) / 5
    assert min(Counter(turn.outcome for turn in TURNS).values()) >= 30 and len({t.environment for t in TURNS}) > 5
    assert min(Counter("granite" in turn.source for turn in TURNS).values()) >= 100


def test_a_judge_that_repeats_the_labels_agrees_wholly_and_is_asked_what_they_answer_and_nothing_more(tmp_path):
    by_text = {"\n".join(map(message_line, [*t.messages, assistant_message(t.turn, 0)])): t for t in TURNS}

    def reply(body):
        shown, items = body["messages"][1]["content"], body["response_format"]["json_schema"]["schema"]["required"]
        turn = by_text["\n".join(re.findall(r"^(?:system|user|assistant|result of \S+): .*", shown, re.MULTILINE))]
        assert list(turn.labels) == items and turn.source not in shown
        return {"content": json.dumps({item: {"reason": "", "score": turn.labels[item]} for item in items})}

    with scripted_server(reply) as (url, seen):
        found = Run("smoke", tmp_path, [*ONLY, f"score.judge=j@{url}"]).audit()
    assert len(seen) == found["calibration"]["turns"] == 60 and found["overall"]["calibration"]["exact"] == 1
    assert found["calibration"]["judge"] == found["calibration"]["labels"]


def test_a_judge_that_likes_everything_is_seen_to_pass_what_execution_vetoes(tmp_path):
    with scripted_server(lambda body: {"content": verdict_for(body)}) as (url, _):
        printed = cli("audit", "smoke", "--out", tmp_path, *ONLY, f"score.judge=j@{url}").stdout
    found = json.loads(next(tmp_path.glob("audit/*/audit.json")).read_text())
    judge, labels = found["calibration"]["judge"], found["calibration"]["labels"]
    assert judge["vetoed"]["passed"] == judge["vetoed"]["n"] > 0 and judge["agreement"] < labels["agreement"]
    assert found["overall"]["calibration"]["kappa"] == pytest.approx(0) and "model-labelled" in printed
