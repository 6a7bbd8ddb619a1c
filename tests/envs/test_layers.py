"""Duplicates are counted here from the rows in the database, which the oracle never reads."""

import pytest
from support import case, cli, lines, names_called, played, struck

from mulligan.core.records import Turn
from mulligan.engine.retry_layers import LAYERS
from mulligan.envs.catalog import tasks_of
from mulligan.envs.domains.state import contents
from mulligan.rollout.prefix import stage


def tool_of(setup):
    steps = tasks_of(setup.workflow).workflow(setup.task.id).steps
    return next(step.tool for step in steps if f"{step.id}#1" == setup.faults[0].step)


def rows(live):
    """The tables of the domain's database, which no verdict reads."""
    node = live.world.progress.node
    return contents(node.start.sandbox._state(node).db)


def lost_replies(wanted):
    found = [s for split in ("train", "test") for s in struck("Lost_Reply", split, 80) if wanted(tool_of(s))]
    assert len(found) >= 10
    return found


def extra_rows(live):
    """Rows beyond those of the fault-free episode."""
    clean = rows(played(live.setup.but(faults=()), "reference"))
    return sum(max(0, len(own) - len(clean[table])) for table, own in rows(live).items())


def keyless(tool):
    return tool.writes == "once" and not tool.key


@pytest.mark.parametrize(
    ("policy", "layer"), [("retry", None), ("reference", "B0"), ("reference", "B2"), ("reference", "B5")]
)
def test_a_blind_retry_of_a_keyless_write_duplicates_it_and_the_oracle_catches_each_one(policy, layer):
    for setup in lost_replies(keyless):
        live = played(setup, policy, layer)
        assert not live.outcome.passed
        sent = [effect.call for effect in live.world.effects if effect.kind == "duplicate"]
        each = tool_of(setup).each  # a batch is one duplicate, with a row for each item
        assert live.outcome.duplicates == len(sent) > 0, setup
        assert sum(len(call.arguments[each]) if each else 1 for call in sent) == extra_rows(live), setup


def test_keys_everywhere_remove_every_duplicate():
    for setup in lost_replies(keyless):
        live = played(setup, "retry", "B2-K")
        assert (live.outcome.passed, extra_rows(live)) == (True, 0), setup


def test_probing_removes_duplicates_just_where_there_is_a_probe():
    for setup in lost_replies(keyless):
        live = played(setup, "retry", "B6")
        assert live.outcome.passed == (extra_rows(live) == 0) == (tool_of(setup).probe is not None), setup
        assert played(setup, "reference", "B6").outcome.passed


def test_a_key_helps_only_under_a_layer_that_sends_it_again():
    for setup in lost_replies(lambda tool: tool.key)[:10]:
        passed = {layer for layer in LAYERS if played(setup, "retry", layer).outcome.passed}
        assert passed == {"B2", "B2-K", "B6"}


def test_only_probing_does_not_make_a_partial_write_worse():
    setup = case("payments/chase_overdue", "Partial_Write", "send_reminders")
    assert {layer for layer in LAYERS if not played(setup, "reference", layer).outcome.duplicates} == {"B6"}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("kind", ["Timeout_Error", "Rate_Limit"])
def test_a_layer_hides_a_fault_that_wrote_nothing(kind, layer):
    live = played(case(kind=kind, step="refund_card"), "retry", layer)
    assert names_called(live) == names_called(played(case(), "reference"))
    assert live.outcome.passed and live.outcome.fired


@pytest.mark.parametrize(("layer", "refunds"), [("B0", 2), ("B2-K", 2), ("B5", 1)])
def test_only_the_journal_stops_an_agent_that_repeats_an_acknowledged_write(layer, refunds):
    live = stage(case())
    live.under(LAYERS[layer])
    for _ in range(2):
        live.play(Turn(calls=(live.world.progress.graph.steps["refund_card#1"].call,)))
    assert len(rows(live)["refunds"]) == refunds


def test_any_policy_is_evaluated_under_a_layer_on_the_same_trials(tmp_path, tiny):
    options = ["world={faults: [Lost_Reply], levels: [1]}", "eval={trials: 12}", f"model={tiny}", "--out", tmp_path]
    names = ["retry", "retry+B2-K", "base+B6"]
    result = cli("eval", "smoke", *options, *(word for name in names for word in ("--policy", name)))
    assert result.exit_code == 0
    bare, keyed, model = (lines(tmp_path / "eval" / name / "trials.jsonl") for name in names)
    assert [t["id"] for t in bare] == [t["id"] for t in keyed] == [t["id"] for t in model]
    assert [trials[0]["layer"] for trials in (bare, keyed, model)] == [None, "B2-K", "B6"]
    assert any(t["outcome"]["duplicates"] for t in bare) and all(t["outcome"]["passed"] for t in keyed)
    assert "the layers are B0, B2, B2-K, B5, B6" in cli("eval", "smoke", *options, "--policy", "retry+B3").stderr
