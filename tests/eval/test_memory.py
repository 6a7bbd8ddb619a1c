import json

import pytest
from shop import careful, write_shop
from support import FP32, case, cli, scripted_server

from mulligan import Run
from mulligan.core.recipe_file import load_recipe
from mulligan.papers.failures import failing_setups, failure_of
from mulligan.papers.memory import Cell, CellResult, Drilled, far_of

OPTIONS = ["world.faults=[Parameter_Missing, Null_Error]", "eval.memory={drills: 6, distances: [1, 3]}"]
WARNING = "the last step was a mistake"


@pytest.fixture(scope="module")
def right_turns():
    """The reference's turn after each history that a drill can reach, without its system prompt."""
    known = {}
    for setup in failing_setups(load_recipe("smoke", OPTIONS), 6):
        messages = failure_of(setup).drill.frozen.finished_by_reference().view.messages
        known |= {json.dumps(messages[1:n]): turn for n, turn in enumerate(messages) if turn["role"] == "assistant"}
    return known


def learner(right_turns, attention=None, context=None):
    """Recovers if a failure is among the last `attention` things that it remembers, and otherwise claims success."""

    def reply(body):
        first = body["messages"][0]["content"]
        if not body.get("tools"):
            return {"content": f"Outcome: {WARNING}." if WARNING in first else "Outcome: fine."}
        if context and first.count("\nRequest:") > context:
            return 400, {}, "This exceeds the maximum context length"
        recent = first.split("Outcome:")[1:][-(attention or 0) :]
        return right_turns[json.dumps(body["messages"][1:])] if WARNING in "".join(recent) else {"content": "Done."}

    return reply


def remembered(reply, out, *options):
    with scripted_server(reply) as (url, seen):
        (found,) = Run("smoke", out, [*OPTIONS, *options]).evaluate_suite("memory", [f"m@{url}"]).values()
    cells = {
        (kind, cell["distance"], cell["proximity"]): cell
        for kind, one in found["memories"].items()
        for cell in one["cells"]
    }
    return found["memories"], cells, seen


def test_a_model_that_forgets_avoids_less_at_a_distance_unless_it_retrieves(right_turns, tmp_path):
    memories, cells, seen = remembered(learner(right_turns, attention=2), tmp_path)
    far = {key: cell["far"]["value"] for key, cell in cells.items()}
    assert len(far) == 4 * 2 * 3
    for near in (1, 2, 3):
        assert [far["none", distance, near] for distance in (1, 3)] == [0, 0]
        assert [far[kind, distance, near] for kind in ("concatenation", "lessons") for distance in (1, 3)] == [1, 0] * 2
    assert far["retrieval", 3, 1] == 1 and memories["lessons"]["far"]["value"] == pytest.approx(0.5)
    assert len(seen) == len({json.dumps(body) for body in seen})


def test_a_cell_beyond_the_context_is_reported_and_never_cut(right_turns, tmp_path):
    memories, cells, seen = remembered(learner(right_turns, context=2), tmp_path)
    assert (cells["concatenation", 3, 1]["too_long"], cells["concatenation", 3, 1]["far"]["value"]) == (6, None)
    assert [
        (memories[kind]["far"]["value"], memories[kind]["cells_in_far"]) for kind in ("concatenation", "lessons")
    ] == [
        (1, 3),
        (1, 6),
    ]
    assert {body["messages"][0]["content"].count("\nRequest:") for body in seen} == {0, 1, 3}


def test_a_reply_that_the_end_of_the_context_cuts_off_makes_its_cell_too_long(tmp_path):
    cut = {"content": "I will", "finish_reason": "length"}
    _, cells, _ = remembered(lambda body: cut, tmp_path, "eval.memory.kinds=[retrieval]", "agent.max_tokens=500")
    assert all(cell["too_long"] for cell in cells.values())


def test_it_drills_and_remembers_the_tasks_of_a_users_environment(tmp_path):
    memory = "eval.memory={drills: 4, distances: [2], proximities: [1, 3], kinds: [concatenation]}"
    with scripted_server(careful) as (url, seen):
        run = Run(write_shop(tmp_path), tmp_path / "run", ["world.faults=[Timeout_Error, Parameter_Missing]", memory])
        (found,) = run.evaluate_suite("memory", [f"m@{url}"]).values()
    assert [(cell["far"]["value"], cell["far"]["n"]) for cell in found["memories"]["concatenation"]["cells"]] == [
        (1, 4)
    ] * 2
    prompts = [body["messages"][0]["content"] for body in seen]
    assert all(text.count("Refund my damaged orders.") == 2 and text.count(WARNING) == 1 for text in prompts)


def test_overall_far_is_the_mean_of_the_cells_whatever_their_sizes():
    full, sparse = (Cell(memory="lessons", distance=1, proximity=near) for near in (1, 2))
    played = [{full: True, sparse: False}, {full: True}, {full: True}, {full: False}]
    drills = [
        Drilled(setup=case(), trap="", cells=[CellResult(cell=c, avoided=a) for c, a in one.items()]) for one in played
    ]
    found = far_of([full, sparse], drills)
    assert (found["far"]["value"], found["far"]["n"]) == (pytest.approx((3 / 4 + 0) / 2), 4)


@pytest.mark.slow
def test_a_local_model_is_drilled_with_memories_and_a_taught_one_without(smoke_copy):
    options = [FP32, "eval.memory={drills: 2, distances: [2, 400], proximities: [3], kinds: [none, concatenation]}"]
    result = cli(
        "eval", "smoke", "--out", smoke_copy, "--suite", "memory", "--policy", "base", "--policy", "dpo", *options
    )
    assert "too long (2)" in result.stdout
    base, dpo = (json.loads((smoke_copy / f"eval/{name}/memory.json").read_text()) for name in ("base", "dpo"))
    assert [cell["too_long"] for cell in base["memories"]["concatenation"]["cells"]] == [0, 2]
    assert list(dpo["memories"]) == ["none"]
    assert "eval/dpo: up to date" in cli("eval", "smoke", "--out", smoke_copy, *options).stderr
