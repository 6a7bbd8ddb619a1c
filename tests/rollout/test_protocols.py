import asyncio
import json

import pytest
from support import case

from mulligan.core.recipe import AgentSettings
from mulligan.core.records import Call, Turn
from mulligan.models.messages import parse_reply
from mulligan.rollout.episode import Policy
from mulligan.rollout.prefix import stage


def right(live, tool):
    return live.world.progress.graph.steps[f"{tool}#1"].call


def plan(*nodes, **more):
    return Turn(text=json.dumps({"thought": "", "tasks": [{"id": "root", "status": "done"}, *nodes], **more}))


def node(name, call, *dep, **para):
    return {"id": name, "name": call.name, "para": call.arguments | para, "dep": list(dep or ["root"])}


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>{"name": "get_card", "arguments": {"customer": </tool_call>',
        '<tool_call>{"name": "get_card", "arguments": {}}',
        '<tool_call>{"name": "get_card", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "get_card", "arguments": {"customer": NaN}}</tool_call>',
        '<tool_call>{"name": "get_card", "arguments": {"customer": "\\ud83d"}}</tool_call>',
        '<tool_call>["get_card"]</tool_call>',
        '{"name": "get_card", "arguments": {}}',
        '```json\n{"name": "get_card", "arguments": {}}\n```',
    ],
)
def test_a_malformed_call_is_kept_answered_with_an_error_and_counted(reply):  # pitfall 14
    live = stage(case())
    live.play(parse_reply(reply))
    assert live.ending is None
    assert live.view.messages[-2]["content"] == reply
    assert live.view.messages[-1]["content"].startswith("Error:")
    finished = live.finished_by_reference()
    assert (finished.outcome.passed, finished.outcome.malformed) == (True, 1)
    assert finished.record().model_dump_json()


@pytest.mark.parametrize(
    ("turn", "ending", "rounds"),
    [
        (parse_reply("Done, the refund is", cut_off=True), "malformed_cap", 3),
        (Turn(calls=[Call(name="x", arguments={})]), "round_cap", 5),
    ],
)
def test_an_episode_that_goes_nowhere_ends_at_its_cap(turn, ending, rounds):
    class Stuck(Policy):
        async def act(self, view, sample=0):
            return turn

    live = stage(case())
    asyncio.run(live.run(Stuck(), AgentSettings(max_rounds=5)))
    assert (live.outcome.ending, live.outcome.rounds, live.outcome.passed) == (ending, rounds, False)


def test_giving_up_beside_other_calls_runs_them_and_answers_each_call():
    live = stage(case())
    live.play(Turn(calls=(right(live, "refund_card"), Call(name="give_up", arguments={"reason": "down"}))))
    assert (live.ending, len(live.world.effects), live.outcome.passed) == ("gave_up", 1, False)
    *_, asked, first, second = live.view.messages
    assert [call["id"] for call in asked["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]


def test_one_unchanged_plan_runs_wave_by_wave_with_references_resolved():
    live = stage(case(protocol="plan"))
    write = node("c", right(live, "refund_card"), "a", "b", amount="$a.amount", card="$b.card")
    nodes = [node("a", right(live, "get_invoice")), node("b", right(live, "get_card")), write]
    live.play(plan(*nodes))
    live.play(plan(*nodes))
    live.play(plan(*nodes, answer=live.world.progress.graph.answers[0]))
    assert [round_.action.node_ids for round_ in live.rounds] == [("a", "b"), ("c",), ()]
    assert live.outcome.passed


def test_calling_a_node_done_does_not_make_it_so():
    live = stage(case(protocol="plan"))
    live.play(plan(node("a", right(live, "get_card")) | {"status": "done"}, node("b", right(live, "refund_card"), "a")))
    assert "no node is ready" in live.rounds[0].action.problem


@pytest.mark.parametrize(
    ("turn", "problem"),
    [
        (Turn(text="I would refund it."), "no JSON object"),
        (Turn(text='{"tasks": []}'), "empty"),
        (plan({"id": "root"}), "two nodes"),
        (plan({"id": "a", "dep": ["z"]}), "not in the plan"),
        (plan({"id": "a", "dep": ["b"]}, {"id": "b", "dep": ["a"]}), "cycle"),
        (plan({"id": "a", "name": "get_card", "para": "the customer"}), "must be an object"),
    ],
)
def test_a_broken_plan_is_answered_with_its_cause(turn, problem):
    live = stage(case(protocol="plan"))
    live.play(turn)
    assert problem in live.view.messages[-1]["content"]
    assert live.finished_by_reference().outcome.passed
