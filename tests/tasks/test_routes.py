"""Which calls of some plays are kept, and which routes become alternatives."""

import copy
import importlib

import pytest
from support import ROOT

from mulligan import Environment, Task
from mulligan.core.records import Call, Setup, Turn
from mulligan.engine.listed_tasks import ListedTasks
from mulligan.rollout.finding.agreement import NoTask, agreeing, task_from
from mulligan.rollout.finding.plays import RequestEpisode

TOOLS = ["login", "find", "search", "price", "clock", "add", "remove", "add_all", "show"]


class Store(Environment):
    """No snapshot shows the login, without which nothing can be added."""

    def __init__(self, *lines):
        self.lines = lines

    def tasks(self):
        tools = [{"name": name, "parameters": {"properties": {"of": {}}}} for name in TOOLS]
        return [Task(id="one", tools=tools, user=self.lines)]

    def reset(self, task):
        return {"cart": [], "logged_in": False}

    def call(self, state, name, arguments):
        of = arguments.get("of")
        state["logged_in"] |= name == "login"
        if name.startswith("add"):
            assert state["logged_in"], "log in first"
            state["cart"] += [of] if name == "add" else of
        elif name == "remove":
            state["cart"].remove(of)
        replies = {"find": {"item": "I77"}, "search": ["I77"], "price": {"price": f"{of}9.50"}, "clock": "12h30"}
        return (replies | {"show": {"shown": of}}).get(name, {"ok": True})

    def snapshot(self, state):
        return {"cart": state["cart"]}

    def copy(self, state):
        return copy.deepcopy(state)


def routes(lines, *scripts):
    """The routes of the task that these plays give. In a script, `add:I77` is a call and `"Done."` a turn in words."""
    tasks = ListedTasks(Store(*lines))
    setup, plays = tasks.whole("one").setup(Setup(workflow="", seed=0)), []
    for script in scripts:
        live = RequestEpisode(setup, tasks.world(setup))
        for word in script.split():
            name, _, of = word.partition(":")
            arguments = {"of": [of] if name == "add_all" else of} if of else {}
            live.play(
                Turn(text=word.strip('"')) if word[0] == '"' else Turn(calls=(Call(name=name, arguments=arguments),))
            )
        plays.append(live.as_play())
    task = task_from(agreeing(plays, len(plays), "plays"), tasks.tasks["one"], tasks).task
    return [" | ".join(" ".join(c.name for c in calls) for calls in one) for one in (task.calls, *task.alternatives)]


@pytest.mark.parametrize(
    ("lines", "script", "kept"),
    [
        (["Buy a lamp."], 'clock find add:I77 login find nothing add:I77 clock "Done."', "login find add"),
        (["Buy a lamp."], 'login find add:I1 remove:I1 add:I77 "Done."', "login find add"),
        (["Buy I5."], 'login price:I5 add:I5 "Done."', "login add"),
        (["Buy I5 if it is cheap."], 'login price:I5 add:I5 "Done."', "login price add"),
        (["Buy I5, and tell me the time."], 'login add:I5 find clock "12h30"', "login add clock"),
        (["What is the price of I5?"], 'find price:I5 clock "Cheap."', "price"),
        (["Show the price of lamp I5."], 'price:I5 show:lamp "Cheap."', "price"),
        (["Show the lamp."], 'clock show:lamp "Done."', "show"),
        (["The price of I5?", "Buy a lamp."], 'price:I5 find "I59.50" login add:I77 "Done."', "price | find login add"),
        (["Buy I5.", "Take it out."], 'login add:I5 "Done." remove:I5 "Done."', "login add | remove"),
    ],
)
def test_a_play_is_cut_to_the_calls_that_it_needs(lines, script, kept):
    assert routes(lines, script) == [kept]


def test_the_commonest_route_is_the_usual_one_and_only_another_way_is_an_alternative():
    usual, other = 'login find add:I77 "Done."', 'login search add_all:I77 "Done."'
    guess, wrong = 'login add:I77 "Done."', 'login search add:I1 "Done."'
    assert routes(["Buy a lamp."], other, guess, usual, wrong, f"clock {usual}") == [
        "login find add",
        "login search add_all",
    ]


def test_a_play_that_reads_less_or_about_another_thing_gives_no_route():
    right = 'find price:I77 "I779.50"'
    assert routes(["What does a lamp cost?"], '"No."', 'search price:I1 "I19.50"', right, right, right) == [
        "find price"
    ]


def test_half_of_the_plays_are_not_enough():
    with pytest.raises(NoTask, match=r"At most 2 of 4 agree. In one, cart gets \"I1\". In another, cart gets \"I2\""):
        routes(["Buy one."], *(f'login add:I{n} "Done."' for n in (1, 1, 2, 2)))


def test_bfcl_tasks_that_are_rebuilt_from_plays_with_detours_give_the_published_verdicts(monkeypatch):
    pytest.importorskip("bfcl_eval")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = importlib.import_module("rebuilt_tasks")
    counts = benchmark.measure(["train"], 3, ["check"])["check"]
    assert counts["made"] == 3 and counts["same"] >= benchmark.GOAL * counts["trials"] > 40
    assert counts["calls"] < 0.7 * counts["played_calls"] and counts["passed cheat"] < counts["cheat"] / 2
