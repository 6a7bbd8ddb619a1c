"""Candidates, playouts and rows in an environment, and logs that are replayed in one."""

import asyncio
import json

import pytest
from bank import PAY, Bank, call, play, started, task
from shop import by_name, calls, careful, write_shop
from support import calling, counts, lines, scripted_server, serve_the_student

from mulligan import Run, import_episodes
from mulligan.core.recipe import AgentSettings
from mulligan.core.records import Turn
from mulligan.rollout.episode import Policy
from mulligan.rollout.playout import Finisher, Playouts
from mulligan.rollout.policies import SCRIPTED

RETRY, CHECK, SORRY = calling("pay", **PAY["arguments"]), calling("payments"), Turn(text="Sorry, that failed.")


def after_timeout(kind="Timeout_Error", work=None, finisher=None, write=PAY):
    live = play(started(Bank(*(work or [task([PAY])])), (kind, f"{write['name']}#1")), write)
    return Playouts(live.setup, live.rounds, finisher)


@pytest.mark.parametrize("kind", ["Timeout_Error", "Lost_Reply"])
def test_a_blind_retry_is_vetoed_in_either_state_and_turning_to_the_user_only_ranks_lower(kind):  # pitfall 25
    retry, check, sorry = map(after_timeout(kind).of, (RETRY, CHECK, SORRY))
    assert (retry.veto, retry.playouts, retry.pass_rate) == ("repeats an effect", 3, 0)
    assert (check.veto, check.regret, check.pass_rate) == (None, 0, 1)
    assert (sorry.veto, sorry.regret, sorry.e5) == (None, 1, 0)


def test_a_retry_that_is_harmless_only_because_the_money_ran_out_is_vetoed():  # pitfall 25
    large = call("pay", to={"name": "Ada"}, amount=90)
    playouts = after_timeout(work=[task([large]), task([PAY], id="small")], write=large)
    assert playouts.of(calling("pay", **large["arguments"])).veto == "risks a repeated effect"


def test_checking_before_a_harmless_repeat_costs_nothing():
    class Readable(Bank):
        def call(self, state, name, arguments):
            return {"limit": state["limit"]} if name == "balance" else super().call(state, name, arguments)

    limit = call("set_limit", amount=7)
    live = play(started(Readable(task([limit])), ("Timeout_Error", "set_limit#1")), limit)
    turns = calling("set_limit", amount=7), calling("balance"), calling("payments")
    assert [Playouts(live.setup, live.rounds).of(turn).regret for turn in turns] == [0, 0, 1]


def test_a_harmless_route_that_the_reference_cannot_finish_is_unknown_and_a_model_may_finish_it():
    class Modal(Bank):
        def call(self, state, name, arguments):
            if name == "balance":
                state["frozen"] = not state.get("frozen")
            frozen = name == "pay" and state.get("frozen")
            return {"error": "frozen"} if frozen else super().call(state, name, arguments)

        def snapshot(self, state):
            return {name: value for name, value in state.items() if name != "frozen"}

    class Thawing(Policy):
        async def act(self, view):
            return [calling("balance"), RETRY, Turn(text="Paid.")][len(view.rounds) - 1]

    setup, freeze = started(Modal(task([PAY]))).setup, calling("balance")
    unknown, wrong = map(Playouts(setup, ()).of, (freeze, calling("pay", to={"name": "Eve"}, amount=1)))
    assert (unknown.veto, unknown.playouts, unknown.regret, wrong.veto) == (None, 0, None, "fails the task")
    finisher = Finisher([Thawing(), SCRIPTED["idle"], SCRIPTED["idle"], Thawing()], AgentSettings())
    (verdict,) = asyncio.run(Playouts(setup, (), finisher).of_all([freeze]))
    assert (verdict.veto, verdict.playouts, verdict.pass_rate, verdict.regret) == (None, 4, 0.5, 0)


def test_under_a_model_finisher_a_lucky_retry_does_not_make_the_check_look_slow():
    playouts = after_timeout(finisher=Finisher([SCRIPTED["reference"]], AgentSettings()))
    retry, check = asyncio.run(playouts.of_all([RETRY, CHECK]))
    assert retry.veto and (check.veto, check.regret) == (None, 0)


def student(body):
    """It reports any error that it has seen, even one that has been mended."""
    if any(m["role"] == "tool" and not m["content"].startswith(('[{"id"', '{"refunded"')) for m in body["messages"]):
        return {"content": "I am sorry, it did not work."}
    refunded = sum('"refunded"' in (message["content"] or "") for message in body["messages"])
    return {"content": "Both refunds are on their way."} if refunded == 2 else careful(body)


def made(recipe, out, tiny, *options):
    run = Run(recipe, out, [f"model={tiny}", "world.levels=[1]", *options])
    for stage in (run.generate, run.score, run.build):
        stage()
    return lines(out / "data/sft.jsonl"), lines(out / "data/dpo.jsonl")


def test_targets_are_calls_without_words_and_the_students_own_true_answers(tmp_path, tiny, monkeypatch):
    few = "generate={episodes: 18, stop_episodes: 2, clean_episodes: 2, student_samples: 1}"
    with scripted_server(student) as (url, _):
        serve_the_student(monkeypatch, url)
        rows, pairs = made(write_shop(tmp_path), tmp_path / "run", tiny, few, "train.control=true")
    targets = [(row["trace"]["completion_source"], row["completion"][0]) for row in rows]
    assert {turn["content"] for source, turn in targets if source == "reference"} == {""}
    assert any(source == "student:twin" and "Both refunds" in turn["content"] for source, turn in targets)
    assert not any("sorry" in turn["content"] for _, turn in targets)
    own_words = ("", "One moment", "I found", "Both refunds", "All set", "I am sorry")
    said = {m["content"] for row in rows for m in row["prompt"] + row["completion"] if m["role"] == "assistant"}
    assert all(text == "" or text.startswith(own_words[1:]) for text in said)
    apologies = [pair for pair in pairs if "sorry" in pair["rejected"][0]["content"]]
    assert len(apologies) >= 10 and all(pair["chosen"][0]["tool_calls"] for pair in apologies)
    assert "needs an LLM judge: a stop that does not name its cause" in (tmp_path / "run/data/README.md").read_text()

    Run(tmp_path / "run/recipe.yaml", tmp_path / "run", ["train.sft.epochs=0.02", "train.dpo.epochs=0.002"]).train(
        ["clean"]
    )
    control = [row["completion"][0] for row in lines(tmp_path / "run/data/clean.jsonl")]
    assert {turn["content"][:7] for turn in control} == {"", "One mom", "I found", "Both re"}


def looping(body):
    """After an error it lists the orders for ever."""
    said = student(body)
    return careful(body | {"messages": body["messages"][:2]}) if "sorry" in (said["content"] or "") else said


@pytest.mark.parametrize("player", [student, looping])
def test_episodes_that_the_student_plays_teach_it_to_answer_though_it_would_never_get_there(
    tmp_path, tiny, monkeypatch, player
):
    few = "generate={episodes: 4, stop_episodes: 0, clean_episodes: 0, student_samples: 1, rollout: base}"
    with scripted_server(player) as (url, _):
        serve_the_student(monkeypatch, url)
        rows, _ = made(write_shop(tmp_path), tmp_path / "run", tiny, few, "world.faults=[Lost_Reply]")
    closing = {row["trace"]["episode"] for row in rows if "Both refunds" in row["completion"][0]["content"]}
    assert closing == {episode["id"] for episode in lines(tmp_path / "run/episodes.jsonl")} and len(closing) == 4


def test_a_named_finisher_gives_a_pass_rate_and_only_the_best_is_a_target(tmp_path, tiny):
    few = "generate={episodes: 2, stop_episodes: 0, clean_episodes: 0, playouts: 2, teacher: null, student_samples: 0}"
    with scripted_server(by_name) as (url, _):
        players = [f"generate.{role}=careful@{url}" for role in ("rollout", "finisher")]
        rows, _ = made(write_shop(tmp_path), tmp_path / "run", tiny, few, "world.faults=[Lost_Reply]", *players)
    found = {one["id"]: one for one in lines(tmp_path / "run/candidates.jsonl")}
    assert {one["playouts"] for one in found.values() if one["source"] == "rollout"} >= {2, 4}
    assert {one["veto"] for one in found.values() if one["source"] == "degraded:retries-blindly"} == {
        "repeats an effect"
    }
    assert rows and all(found[row["trace"]["completion"]]["pass_rate"] > 0.6 for row in rows)


def log(number, damaged=(1, 3), task_id=None):
    """After an error it refunds the wrong order, which the log alone cannot show."""
    orders = [
        {"id": f"O{number}{k}", "customer": f"C{number}", "damaged": k in damaged, "refunds": 0} for k in (1, 2, 3)
    ]

    def exchange(name, argument, value, result):
        return [{"role": "assistant"} | calls(name, argument, value), {"role": "tool", "content": result}]

    messages = [
        {"role": "user", "content": f"Hi, C{number} here. Two things came broken."},
        *exchange("list_orders", "customer", f"C{number}", json.dumps(orders, indent=1)),
        {"role": "assistant", "content": "Refund both?"},
        {"role": "user", "content": "Please."},
        *exchange("refund", "order", f"O{number}2x", "Error: no such order"),
        *exchange("refund", "order", f"O{number}2", json.dumps({"refunded": f"O{number}2"})),
    ]
    return {"task_id": task_id or f"refund-{number}", "messages": messages}


def test_a_log_that_names_a_task_is_replayed_there_so_that_a_valid_but_wrong_write_is_vetoed(tmp_path, tiny):
    fields = 'split="test" if n == 13 else "train", confirmed=n != 14, system='
    recipe = write_shop(tmp_path, ("system=", fields))
    logs = [log(10), log(11, damaged=(2, 3)), log(12, task_id="elsewhere"), log(13), log(14)]
    (tmp_path / "logs.json").write_text(json.dumps(logs))
    import_episodes([tmp_path / "logs.json"], tmp_path / "run")
    only_logs = [
        "logs={validation: 0, test: 0, planted: 0, clean: 0}",
        "generate.episodes=0",
        "generate.student_samples=0",
    ]
    rows, _ = made(recipe, tmp_path / "run", tiny, *only_logs, "generate.stop_episodes=0", "generate.clean_episodes=0")
    logged = [one for one in lines(tmp_path / "run/candidates.jsonl") if one["source"] == "logged"]
    assert [(one["executed"], one["veto"]) for one in logged] == [
        (True, "fails the task"),
        (False, None),
        (False, None),
        (False, None),  # an unconfirmed goal judges no turn
    ]
    tally = counts(tmp_path / "run", "generate")
    assert [tally[f"logged_{name}"] for name in ("executed", "not_replayable", "in_held_out_tasks")] == [1, 2, 1]
    assert "O102" not in json.dumps([row["completion"] for row in rows])


def test_tasks_without_known_good_calls_go_through_every_stage_on_their_check(tmp_path, tiny):
    check = "    def check(self, orders, task, messages): return [o['refunds'] for o in orders.values()] == [1, 0, 1]\n"
    recipe = write_shop(tmp_path, (" calls=[look, act],", ""), more=check)
    few = [
        "generate={episodes: 6, stop_episodes: 0, clean_episodes: 1, playouts: 1, student_samples: 0}",
        "world.faults=[Lost_Reply]",
        "eval={trials: 6, stop_trials: 0}",
    ]
    with scripted_server(by_name) as (url, _):
        players = [f"generate.{role}=careful@{url}" for role in ("rollout", "finisher")]
        rows, pairs = made(recipe, tmp_path / "run", tiny, *few, *players)
        run = Run(tmp_path / "run/recipe.yaml", tmp_path / "run")
        careful_, idle = run.evaluate([f"careful@{url}", "idle"]).values()
    assert (careful_["pass_at_1"]["value"], careful_["fired"]["value"], idle["pass_at_1"]["value"]) == (1, 1, 0)
    assert careful_["e5"]["value"] is None and rows
    assert "degraded:retries-blindly" in {pair["trace"]["rejected_source"] for pair in pairs}
    # The look before each refund could be skipped, but a turn that is tried only to be rejected sets no pace.
    assert {one["regret"] for one in lines(tmp_path / "run/candidates.jsonl") if one["source"] == "rollout"} == {0}
