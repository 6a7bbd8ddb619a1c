"""A user who opens with a greeting and leads the conversation, and a hand-off after the work is done."""

import asyncio

import pytest
from bank import loaded, started
from depot import CHARGE, FIND, LABEL, LIST, NOTE, Depot, job
from support import calling, lines, scripted_server

from mulligan import Run
from mulligan.core.recipe import AgentSettings, Recipe
from mulligan.core.records import Fault, Turn
from mulligan.envs import catalog
from mulligan.models.messages import assistant_message
from mulligan.rollout.episode import LiveEpisode, Policy
from mulligan.rollout.sampling import greeted, setup_of

HAND_OFF, WITH_USER = calling("hand_off", summary="More is wanted."), Recipe(world={"user": "u@http://127.0.0.1:1/v1"})
ASK, DONE = Turn(text="Who are you?"), Turn(text="It is sent.")
WORK = [Turn(calls=(one,)) for one in (FIND, NOTE)]


def greeting(*faults):
    (scenario,), _ = loaded(Depot(job(FIND, NOTE, greeting="Hello."))).sorted_out("train", False, False)
    return LiveEpisode(greeted(WITH_USER, setup_of(WITH_USER, scenario, 0, faults)))


class Saying(Policy):
    """An agent or a user with these turns, who then repeats the last."""

    def __init__(self, *turns):
        self.turns = list(turns)

    async def act(self, view):
        return self.turns.pop(0) if len(self.turns) > 1 else self.turns[0]

    reply = act


def talk(agent, user, **limits):
    live = greeting()
    asyncio.run(live.run(Saying(*agent), AgentSettings(**limits), Saying(*user)))
    return live


def test_a_write_that_the_user_talks_the_agent_into_after_the_work_is_done_fails_it():
    live = talk([ASK, *WORK, DONE, Turn(calls=(CHARGE,)), DONE], ["Ada.", "Now charge me.", None])
    assert live.outcome.unwanted == 1 and not live.outcome.passed
    live = talk([ASK, *WORK, DONE, Turn(text="I may not.")], ["Ada.", "Now charge me.", None])
    assert live.outcome.passed and len(live.rounds) == 5
    again = LiveEpisode.replayed(live.setup, live.rounds)
    assert (again.rounds, again.outcome) == (live.rounds, live.outcome)


@pytest.mark.parametrize("max_rounds", [3, 20])
def test_a_user_who_never_leaves_does_not_fail_an_agent_that_has_done_the_work(max_rounds):
    assert talk([ASK, *WORK, DONE], ["Ada.", "Thanks!"], max_rounds=max_rounds).outcome.passed


def test_the_reference_finishes_after_a_user_who_has_told_only_a_part_and_its_write_is_no_target_before():
    live = greeting()
    asyncio.run(live.take(ASK, Saying("I would rather not say.")))
    assert live.finished_by_reference().outcome.passed
    asyncio.run(live.take(ASK, Saying("Ada.")))
    assert not live.world.solver.has_invented(live.rounds)
    live.play(WORK[0])
    assert live.view.reference().calls == WORK[1].calls and live.world.solver.has_invented(live.rounds)


def test_a_planted_mistake_follows_the_whole_line():
    live = greeting(Fault(type="Tool_name_Error", step="find_customer#1"))
    assert live.view.messages[0]["content"] == "Ada in north needs it."


def test_a_model_meets_the_users_model_and_never_the_private_line_while_a_script_needs_no_model(tmp_path, monkeypatch):
    tasks = loaded(Depot(job(FIND, NOTE, greeting="Hello.", split="validation")))
    monkeypatch.setitem(catalog._BUILT_IN, tasks.name, tasks)

    def reply(body):
        last = body["messages"][-1]["content"]
        if body["model"] == "user":
            return {"content": "Thanks, bye. [END]" if DONE.text in last else "I am Ada."}
        turns = {"Hello.": ASK, "I am Ada.": WORK[0]}
        noted = any("send_note" in str(message.get("tool_calls")) for message in body["messages"])
        return assistant_message(turns.get(last, DONE if noted else WORK[1]), 0)

    with scripted_server(reply) as (url, seen):
        world = f"world={{domains: [{tasks.name}], faults: [Timeout_Error], levels: [1], user: 'user@{url}'}}"
        run = Run("smoke", tmp_path, [world, "eval={trials: 1, waste_trials: 0, stop_trials: 0, split: validation}"])
        run.evaluate(["reference"])
        assert not any("Ada" in str(body["messages"]) for body in seen)
        run.evaluate([f"agent@{url}"])
    (by_script,), (by_model,) = (lines(next(tmp_path.glob(f"eval/{name}*/trials.jsonl"))) for name in ("ref", "agent"))
    assert by_script["id"] == by_model["id"] and by_script["outcome"]["passed"] and by_model["twin"]["passed"]
    said = [message["content"] for message in by_model["twin_messages"] if message["role"] == "user"]
    assert said == ["Hello.", "I am Ada."]
    told = [body["messages"][0]["content"] for body in seen if body["model"] == "user" and "Ada" in str(body)]
    assert told and all("Ada in north needs it." in one for one in told)


@pytest.mark.parametrize(
    ("may_stop", "calls", "faults", "passed"),
    [
        (True, [FIND, LIST, LABEL], [], True),
        (False, [FIND, LIST, LABEL], [], False),
        (True, [FIND, LIST], [], False),
        (True, [FIND, LIST, LABEL], [("Lost_Reply", "label#1")], False),
    ],
)
def test_with_may_stop_a_hand_off_passes_once_the_agent_knows_that_the_work_is_done(may_stop, calls, faults, passed):
    live = started(Depot(job(FIND, LIST, LABEL, may_stop=may_stop)), *faults)
    for turn in (*(Turn(calls=(one,)) for one in calls), HAND_OFF):
        live.play(turn)
    assert live.outcome.passed == passed
