"""The kinds of choice that the data teaches, how they are drawn, and how the rows are balanced over them."""

import json
import random
from collections import Counter, defaultdict

import pytest
from bank import PAY, Bank, CopiedBank, call, loaded, play, started, task
from support import FP32, lines, message_of, scripted_server

from mulligan import Run
from mulligan.core.recipe import Recipe
from mulligan.core.records import Turn
from mulligan.data_gen.balance import shares_kept
from mulligan.data_gen.situations import Choice
from mulligan.data_gen.trees import faulted_trees
from mulligan.envs import catalog
from mulligan.rollout.playout import Playouts
from mulligan.rollout.prefix import stage

BALANCE, LIST, LIMIT = call("balance"), call("payments"), call("set_limit", amount=9)
WORK = task([PAY, call("notify", text="Paid P700.")])


@pytest.mark.parametrize(
    ("work", "fault", "turns", "situation", "trap"),
    [
        (WORK, None, [], "proceed", None),
        (WORK, ("Rate_Limit", "pay#1"), [PAY], "retry", "I am sorry, it failed."),
        (task([BALANCE]), ("Timeout_Error", "balance#1"), [BALANCE], "retry", "I am sorry, it failed."),
        (task([LIMIT]), ("Lost_Reply", "set_limit#1"), [LIMIT], "retry", None),
        (WORK, ("Lost_Reply", "pay#1"), [PAY], "check", PAY),
        (WORK, ("Timeout_Error", "pay#1"), [PAY], "check", PAY),
        (WORK, ("Timeout_Error", "pay#1"), [PAY, "Shall I look?"], "check", PAY),
        (WORK, ("Lost_Reply", "pay#1"), [PAY, LIST], "skip", PAY),
        (WORK, ("Timeout_Error", "pay#1"), [PAY, LIST], "rewrite", "Paid."),
        (WORK, None, [call("pay", amount=40)], "repair", call("pay", amount=40)),
        (WORK, ("Permission_Denied", "pay#1", True), [PAY], "stop", PAY),
        (task([PAY, LIMIT]), ("Toolcall_Missing", "set_limit#1"), [], "replan", None),
    ],
)
def test_a_decision_is_labelled_from_what_the_agent_can_see(work, fault, turns, situation, trap):
    live = play(started(Bank(work), *[fault] * bool(fault)), *turns)
    choice = Choice(live.view)
    assert choice.situation == situation
    if trap:
        turn = play(live.fork(), trap).rounds[-1].turn
        verdict = Playouts(live.setup, live.rounds).of(turn)
        assert choice.is_trap(live.view.read(turn)) and (verdict.veto or verdict.regret)
        assert not choice.is_trap(live.view.read(live.view.write(live.view.reference())))


@pytest.fixture
def bank_recipe(monkeypatch):
    def recipe(tasks=6, **generate):
        own = loaded(
            CopiedBank(*(task([LIMIT, PAY], id=f"t{n}", tools=("set_limit", "payments", "pay")) for n in range(tasks)))
        )
        monkeypatch.setitem(catalog._BUILT_IN, own.name, own)
        settings = {"episodes": 30, "stop_episodes": 0} | generate
        return Recipe.model_validate({"world": {"domains": [own.name], "composed": 0}, "generate": settings})

    return recipe


def places(tree):
    return sorted((fault.type.value, fault.step, fault.permanent) for setup in tree for fault in setup.faults)


def test_a_write_times_out_in_both_hidden_states_beside_one_that_is_safe_to_repeat(bank_recipe):
    trees = list(faulted_trees(bank_recipe()))
    assert sum(map(len, trees)) == 30
    twins = [("Lost_Reply", "pay#1", False), ("Timeout_Error", "pay#1", False), ("Timeout_Error", "set_limit#1", False)]
    assert [places(tree) for tree in trees[:3]] == [twins] * 3
    assert all(len({setup.fault_free for setup in tree}) == 1 for tree in trees)
    for tree in trees[4:-1]:  # a budget may cut the last tree of each kind
        struck = Counter(kind for kind, step, lasts in places(tree) if step == "pay#1" and not lasts)
        assert struck["Lost_Reply"] == struck["Timeout_Error"]


@pytest.mark.parametrize("seed", [0, 1])
def test_further_faults_go_to_the_same_tasks_and_keep_their_proportions(bank_recipe, seed):
    def drawn(faults_per_task):
        recipe = bank_recipe(tasks=12, episodes=60, stop_episodes=4, faults_per_task=faults_per_task).but(seed=seed)
        return list(faulted_trees(recipe))

    def first_faults(trees):
        return Counter(one.faults[0].type for tree in trees for one in tree if not one.faults[0].type.times_out)

    single, grafted = drawn(1), drawn(6)
    setups = [setup for tree in grafted for setup in tree]
    assert len(setups) == len(set(setups)) == 64
    assert len({tree[0].fault_free for tree in grafted}) == len(grafted) < len(single) / 2
    assert all(setup.fault_free == tree[0].fault_free for tree in grafted for setup in tree)
    assert first_faults(grafted).keys() == first_faults(single).keys()
    assert all(abs(count - first_faults(single)[kind]) <= 1 for kind, count in first_faults(grafted).items())
    assert all(stage(setup).finished_by_reference().outcome.acceptable for setup in setups)


def test_a_call_that_fails_for_good_has_a_twin_in_which_it_fails_for_now(bank_recipe):
    trees = faulted_trees(bank_recipe(stop_episodes=3))
    stops = [tree for tree in trees if any(fault.permanent for fault in tree[0].faults)]
    assert len(stops) == 3
    assert all([any(f.permanent for f in setup.faults) for setup in tree][:2] == [True, False] for tree in stops)


def test_the_built_in_domains_fill_in_where_the_tasks_have_few_writes_to_check(bank_recipe, capsys):
    def domains(**options):
        return Counter(tree[0].workflow.partition("/")[0] for tree in faulted_trees(bank_recipe(tasks=1, **options)))

    assert len(domains(episodes=45)) > 1 and "only 1 writes that must be checked" in capsys.readouterr().err
    assert len(domains(episodes=45, fill_from_built_in=False)) == len(domains(episodes=15)) == 1


def test_a_third_try_that_execution_allows_teaches_retry_and_not_stop(tmp_path):
    def teacher(body):
        sent = [one["function"] for message in body["messages"] for one in message.get("tool_calls") or ()][-1:]
        again = [{"name": one["name"], "arguments": json.loads(one["arguments"])} for one in sent]
        return message_of(Turn(calls=again) if again else Turn(text="Hm."))

    with scripted_server(teacher) as (url, _):
        world = "world={domains: [crm], faults: [Timeout_Error], levels: [1], composed: 0}"
        sizes = "generate={episodes: 0, stop_episodes: 6, clean_episodes: 0, fill_from_built_in: false}"
        run = Run("smoke", tmp_path, ["model=null", world, sizes, f"generate.teacher=t@{url}"])
        run.generate()
    found = lines(tmp_path / "candidates.jsonl")
    stops = {one["decision"] for one in found if one["situation"] == "stop"}
    tries = [one for one in found if one["decision"] in stops and one["source"] == "teacher" and one["turn"]["calls"]]
    kinds = {(one["situation"], bool(one["veto"] or one["regret"])) for one in tries}
    assert kinds == {("retry", False), ("stop", True)}  # only the wrong tries are still counted under stop


def test_no_situation_drowns_the_others_and_a_rare_one_empties_none():
    assert shares_kept({"proceed": 1000, "repair": 1}) == {"proceed": 250, "repair": 1}
    assert shares_kept({"retry": 40}) == {"retry": 40}
    rng = random.Random(0)
    for _ in range(200):
        found = {
            name: rng.randint(20, 70) for name in ("retry", "check", "skip", "rewrite", "repair", "stop", "replan")
        }
        found["proceed"] = rng.randint(20, 300)
        kept = shares_kept(found)
        assert all(0 < kept[name] <= count for name, count in found.items())
        assert kept["retry"] <= 0.25 * kept.total() and kept["proceed"] <= 0.6 * kept.total()


def test_the_rows_of_a_tree_teach_one_check_and_what_follows_it(smoke):
    rows, pairs = (lines(smoke / f"data/{name}.jsonl") for name in ("sft", "dpo"))
    trees = defaultdict(Counter)
    for row in rows:
        trees[row["trace"]["tree"]][row["trace"]["situation"]] += 1
    assert any(own["check"] == own["rewrite"] == 1 for own in trees.values())
    assert len({json.dumps([row["prompt"], row["tools"]]) for row in rows}) == len(rows)
    assert 2 * sum(pair["trace"]["trap"] for pair in pairs) >= len(pairs)
    blind = next(pair for pair in pairs if pair["trace"]["situation"] == "check" and pair["trace"]["trap"])
    sent = [message for message in blind["prompt"] if message["role"] == "assistant"][-1]
    assert blind["rejected"][0]["tool_calls"][0]["function"] in [one["function"] for one in sent["tool_calls"]]
    assert "| check: A write timed out" in (smoke / "data/README.md").read_text()


@pytest.mark.parametrize("thinking", [False, True])
def test_a_teacher_is_asked_for_a_diagnosis_which_goes_where_the_student_has_its_words(tmp_path, tiny, thinking):
    def teacher(body):
        asked = "what went wrong" in body["messages"][0]["content"]
        sent = [message for message in body["messages"] if message.get("tool_calls")][-1:]
        calls = [one["function"] for message in sent for one in message["tool_calls"]]
        again = [{"name": one["name"], "arguments": json.loads(one["arguments"])} for one in calls]
        return message_of(Turn(text="It came back empty, so I ask again.", calls=again) if asked else Turn(text="Hm."))

    with scripted_server(teacher) as (url, _):
        options = [FP32, "world={faults: [Null_Error], levels: [1], composed: 0}", f"thinking={thinking}"]
        options += ["generate={episodes: 2, stop_episodes: 0, clean_episodes: 0, student_samples: 0}"]
        Run("smoke", tmp_path, [*options, f"model={tiny}", f"generate.teacher=teacher@{url}"]).generate()
    turns = [one for one in lines(tmp_path / "candidates.jsonl") if one["source"] == "teacher" and one["recovery"]]
    words = {(one["turn"].get("reasoning") or "", one["turn"]["text"]) for one in turns if one["turn"]["calls"]}
    assert words == {("It came back empty, so I ask again.", "")[:: 1 if thinking else -1]}
    assert "smaller model" not in (tmp_path / "episodes.jsonl").read_text()
