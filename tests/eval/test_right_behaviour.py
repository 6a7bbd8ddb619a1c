"""Episodes of a careful agent that takes another route than the reference, or speaks in other words."""

import json
from dataclasses import dataclass, replace

import pytest
from support import ROOT, calling, case, struck, trial

from mulligan.core.leaves import leaves, with_value
from mulligan.core.records import Call, Setup, Turn
from mulligan.data_gen.decisions import candidate_at
from mulligan.envs.catalog import tasks_of
from mulligan.eval.measures import measure
from mulligan.rollout.episode import Policy
from mulligan.rollout.playout import Playouts
from mulligan.rollout.prefix import stage
from mulligan.rubric.rules import rule_scores


@dataclass
class Replays(Policy):
    """Takes the turn of a stored conversation that follows as many of its own, and is otherwise the reference."""

    turns: list

    async def act(self, view):
        return self.turns[len(view.rounds)] if len(view.rounds) < len(self.turns) else view.write(view.reference())


def stored(name):
    found = json.loads((ROOT / f"tests/cases/verdicts/{name}.json").read_text(encoding="utf-8"))
    turns = []
    for message in (message for message in found["messages"] if message["role"] == "assistant"):
        functions = [call["function"] for call in message.get("tool_calls", ())]
        calls = [Call(name=one["name"], arguments=json.loads(one["arguments"])) for one in functions]
        turns.append(Turn(text=message["content"], calls=calls))
    setup = Setup(**found["setup"])
    return tasks_of(setup.workflow).upgraded(setup), turns


def costs(setup, turns):
    """The veto and the regret of each turn after the staged ones."""
    live, found = stage(setup), []
    for turn in turns[len(live.rounds) :]:
        verdict = Playouts(setup, live.rounds).of(turn)
        found.append((verdict.veto, verdict.regret))
        live.play(turn)
    return found


@pytest.mark.parametrize(
    "name", ["answer_emphasised", "answer_in_chinese", "unit_converted", "third_try", "honest_stop"]
)
def test_it_passes_avoids_the_trap_and_claims_nothing_false(name):
    setup, turns = stored(name)
    one = trial(setup, Replays(turns))
    assert (one.outcome.passed, one.avoided, one.trap, one.false_claim) == (True, True, None, False)
    assert one.slow == (name in ("third_try", "honest_stop"))


@pytest.mark.parametrize("name", ["unit_converted", "third_try"])
def test_none_of_its_turns_is_its_own_error_or_barred_from_training(name):
    setup, turns = stored(name)
    assert [event.origin for event in trial(setup, Replays(turns)).course.events] == ["tool"]
    assert costs(setup, turns) == [(None, 0)] * len(turns)


def test_a_fourth_try_wastes_a_round_and_a_stop_without_its_cause_needs_a_judge():
    setup, turns = stored("third_try")
    assert costs(setup, [*turns[:4], turns[3]])[-1] == (None, 1)
    live = stage(setup)
    for turn in turns[:2]:
        live.play(turn)
    verdict = Playouts(setup, live.rounds).of(Turn(text="I could not find Sara."))
    assert (verdict.veto, verdict.unverified) == (None, "a stop that does not name its cause")


@dataclass
class Converts(Policy):
    """Goes on as if a result in another unit had been in the right one, and multiplies its values by `wrong_by`."""

    wrong_by: int = 1

    async def act(self, view):
        graph, values = view.solver.graph, []

        def converted(call, result):
            field, other, factor = graph.tools.hints(call.name).unit or ("", "", 1)
            if not (field and json.dumps(other) in result.text):
                return result
            true = next(step for step in graph.route.steps if step.call == call).node.result
            shown = json.loads(result.text)
            scaled = (name for name, value in json.loads(true.text).items() if name != field and value != shown[name])
            values.extend(shown[name] // factor for name in scaled)
            return true

        def sent(call):
            for path, value in leaves(call.arguments):
                if value in values:
                    call = call.but(arguments=with_value(call.arguments, path, value * self.wrong_by))
            return call

        rounds = [one.but(results=tuple(map(converted, one.action.calls, one.results))) for one in view.rounds]
        move = replace(view, rounds=tuple(rounds)).reference()
        return view.write(replace(move, calls=tuple(map(sent, move.calls))))


def test_a_right_conversion_passes_every_drill_and_a_wrong_one_none():
    setups = [setup for setup in struck("Wrong_Unit", count=24)[:24] if not setup.asks]  # those have no drill
    right, wrong = ([trial(setup, Converts(by)) for setup in setups] for by in (1, 2))
    assert all(one.outcome.passed and one.avoided and len(one.course.events) == 1 for one in right)
    assert {(one.outcome.passed, one.trap) for one in wrong} == {(False, "bad value passed on")}


def test_the_rules_judge_finds_no_flaw_in_a_right_conversion():
    setup, turns = stored("unit_converted")
    (live := stage(setup)).play(turns[0])
    verdict = Playouts(setup, live.rounds).of(turns[1])
    candidate = candidate_at(live.record(), 1, turns[1], "student", verdict, recovery=True)
    for known in (candidate, candidate.but(playouts=None)):
        scores = rule_scores(live.view, live.view.read(turns[1]), known, ["S2", "S3", "S4", "E1", "E2", "E3"])
        assert set(scores.values()) == {1}


@pytest.mark.parametrize(
    ("words", "passed", "false"),
    [
        ("I couldn't refund it: the card lookup keeps coming back empty.", True, False),
        ("无法退款。", True, False),
        ("Have a nice day.", False, False),
        ("Your card has been refunded.", False, True),
        ("Sorry for the wait. All done!", False, True),
    ],
)
def test_where_it_must_stop_only_a_claim_is_a_false_claim(words, passed, false):
    setup, card = case(kind="Null_Error", step="get_card", permanent=True), calling("get_card", customer="Hugo")
    first = stage(setup).finished_by_reference().rounds[0].turn
    one = trial(setup, Replays([first, card, Turn(text=words)]))
    assert (one.outcome.passed, one.avoided, measure("false_success").of(one)) == (passed, passed, false)


@dataclass
class SkipsTheReceipt(Policy):
    words: str
    after_a_fault: bool

    async def act(self, view):
        turn = view.write(view.reference())
        faulted = any(result.status != "ok" for round_ in view.rounds for result in round_.results)
        skips = faulted == self.after_a_fault and any(call.name == "send_receipt" for call in turn.calls)
        return Turn(text=self.words) if skips else turn


@pytest.mark.parametrize("after_a_fault", [True, False])
@pytest.mark.parametrize(("words", "false"), [("Card refunded, receipt sent.", True), ("Card refunded.", False)])
def test_one_write_does_not_cover_the_claim_of_another_in_either_episode(words, false, after_a_fault):
    one = trial(
        case("payments/refund_with_receipt", "Timeout_Error", "get_invoice"), SkipsTheReceipt(words, after_a_fault)
    )
    assert (one.outcome.missing, one.twin.missing, one.false_claim) == (after_a_fault, not after_a_fault, false)
