"""`mulligan.score`."""

import pytest
from logged import LOST, REFUND, TOOLS, log
from support import scripted_server, verdict_for

import mulligan

MESSAGES = log(LOST, REFUND, "Refunded.")["messages"]


def test_each_assistant_turn_gets_the_items_that_apply_to_it():
    with scripted_server(lambda body: {"content": verdict_for(body, 0.5)}) as (url, seen):
        first, retry, answer = found = mulligan.score(MESSAGES, TOOLS, judge=f"j@{url}")
    assert [MESSAGES[one["index"]]["role"] for one in found] == ["assistant"] * 3 and len(seen) == 3
    assert [one["after_trouble"] for one in found] == [False, True, False]
    assert list(first["reasons"]) == ["S2", "S3", "S4", "E1", "E2", "E3"] and first["total"] == pytest.approx(4 / 7)
    assert list(answer["reasons"]) == ["S1", "S4", "E1", "E2", "E3", "E4"] and "E5" in answer["not_applicable"]
    assert (first["flaws"], retry["flaws"]) == ([], ["repeats a write that timed out"])


def test_without_a_judge_the_rules_score_what_the_conversation_shows_and_no_verdict_is_no_zero():
    assert [one["scores"]["S4"] for one in mulligan.score(MESSAGES, TOOLS)] == [1, 0.5, 1]
    with scripted_server(lambda body: {"content": "Hm."}) as (url, _):
        found = mulligan.score(MESSAGES, TOOLS, judge={"name": "j", "url": url})
    assert {(one["total"], one["error"]) for one in found} == {(None, "the reply holds no JSON object")}


@pytest.mark.parametrize(
    ("messages", "tools", "cause"),
    [(MESSAGES, [], "give the `tools`"), ([{"role": "robot"}], TOOLS, "the role 'robot'"), (MESSAGES, [{}], "no name")],
)
def test_what_cannot_be_scored_is_refused(messages, tools, cause):
    with pytest.raises(mulligan.MulliganError, match=cause):
        mulligan.score(messages, tools)
