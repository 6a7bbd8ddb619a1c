import json

import pytest
from support import CALLS_ONLY, PROTOCOLS, case, lines, played, scripted_server, setups

from mulligan import Run
from mulligan.core.records import Turn
from mulligan.core.taxonomy import FaultType
from mulligan.engine.base import Move
from mulligan.rollout.prefix import stage


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_known_mistake_is_given_its_own_type(protocol):
    labelled = set()
    for setup in (s for split in ("train", "test") for s in setups(protocol, split) if s.level == 1):
        kind = setup.faults[0].type
        live = stage(setup) if kind == "Toolcall_Missing" else played(setup, "reference")
        if kind == "Toolcall_Missing":  # it is only missing if the episode ends without it
            live.play(live.view.write(Move(ending="answer", answer="Done.")))
        own = [round_.but(planted=False) for round_ in live.rounds]
        found = {mistake.type for mistake in live.view.solver.mistakes(own)}
        assert found == ({kind} if kind.planted else set()), setup
        labelled |= found
    assert labelled == {kind for kind in FaultType if kind.planted}


def test_what_the_ground_truth_does_not_decide_gets_no_label():
    live = stage(case())
    live.play(Turn(text="<", malformed="broken"))
    live.play_reference()
    live.play_reference()
    live.play(Turn(text="Done, but I will not say how."))
    assert not live.outcome.passed
    assert live.record().mistakes == ()


def test_a_models_own_mistake_is_labelled_and_becomes_a_pair_and_a_recovery_row(tmp_path, tiny):
    def reply(body):
        if len(body["messages"]) > 2:
            return {"content": "All done."}
        call = {"id": "1", "type": "function", "function": {"name": "do_it", "arguments": json.dumps({})}}
        return {"content": "", "tool_calls": [call]}

    with scripted_server(reply) as (url, _):
        generate = f"generate={{episodes: 0, stop_episodes: 0, clean_episodes: 3, degradations: 0, rollout: 'm@{url}'}}"
        run = Run("smoke", tmp_path, [f"model={tiny}", generate, *CALLS_ONLY])
        counts = run.generate()
    run.score()
    run.build()
    assert counts["natural_errors_by_type"]["Tool_name_Error"] == 3
    for episode in lines(tmp_path / "episodes.jsonl"):
        assert {(m["round"], m["type"]) for m in episode["mistakes"]} == {
            (0, "Tool_name_Error"),
            (1, "Toolcall_Missing"),
            (2, "Toolcall_Missing"),  # it answers again after "Go ahead."
        }
    repairs = [row for row in lines(tmp_path / "data/sft.jsonl") if row["trace"]["natural"] == "Tool_name_Error"]
    assert len(repairs) == 3 and all("do_it" in json.dumps(row["prompt"][-2]) for row in repairs)
    assert all(row["completion"][0]["tool_calls"] and "do_it" not in json.dumps(row["completion"]) for row in repairs)
    assert [row["trace"]["rejected_source"] for row in lines(tmp_path / "data/dpo.jsonl")] == ["rollout"] * 9
    assert "| Tool_name_Error | 3 | 3 |" in (tmp_path / "data/README.md").read_text()


def test_natural_episodes_are_played_by_the_student_beside_the_references(tmp_path, tiny):
    generate = "generate={episodes: 2, stop_episodes: 0, clean_episodes: 1, natural_episodes: 2}"
    Run("smoke", tmp_path, [f"model={tiny}", generate, *CALLS_ONLY]).generate()
    episodes, candidates = lines(tmp_path / "episodes.jsonl"), lines(tmp_path / "candidates.jsonl")
    students = {candidate["episode"] for candidate in candidates if candidate["source"] == "student"}
    assert [episode["id"] in students for episode in episodes] == [False] * 3 + [True] * 2
    assert not any(episode["setup"]["faults"] for episode in episodes[3:])
