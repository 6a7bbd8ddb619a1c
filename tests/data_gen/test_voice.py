"""Whose words and whose mistakes the data holds, with students and teachers that are served on loopback."""

import json
import re
from collections import Counter
from functools import partial

import pytest
from support import (
    CALLS_ONLY,
    PROTOCOLS,
    case,
    cli,
    counts,
    lines,
    message_of,
    played,
    scripted_server,
    serve_the_student,
    until_fault,
    verdict_for,
)

from mulligan import MulliganError, Run
from mulligan.core.records import Turn
from mulligan.data_gen.candidates import REPEAT, SKIP, TRAP
from mulligan.data_gen.notes import mentions, note_after
from mulligan.engine.base import Move
from mulligan.envs.domains.tools import flattened
from mulligan.rollout.episode import View
from mulligan.rollout.playout import Playouts

SCRIPT = re.compile(
    r"I will (call|stop|carry)|The job takes|I see |Done: |is done\.|failed as|keeps failing|do you mean"
)
FEW = [
    "world={levels: [1], composed: 0, max_steps: 3}",
    "agent.max_rounds=9",
    "agent.max_tokens=4",
    "build={balance: false}",
]


@pytest.fixture
def views(monkeypatch):
    """Every view whose messages have been read, by those. A test's model plays from the reference's move there."""
    seen, messages = {}, View.messages.fget

    def remembering(view):
        seen[json.dumps([found := messages(view), view.tools])] = view
        return found

    monkeypatch.setattr(View, "messages", property(remembering))
    return seen


def view_of(views, body):
    """And whether a note follows it. A teacher's advice is taken off first."""
    first, *rest = body["messages"]
    messages = [first | {"content": first["content"].partition("\n\nYour turns will be examples")[0]}, *rest]
    plain, noted = (json.dumps([messages[:end], body.get("tools", [])]) for end in (None, -1))
    return (views[plain], False) if plain in views else (views[noted], True)


def in_own_words(view, beside="Right, let me see to that."):
    move = view.reference()
    if move.asks:
        return view.write(Move(ending="answer", answer="Sure. Which one is it?"))
    if move.ending == "answer":
        ids = " / ".join(map(str, flattened({"": move.answer.replace(",", "").split()[1:]})))
        return view.write(Move(ending="answer", answer=f"That went through, with {ids}"))
    return view.write(Move(move.calls, move.ending, "It cannot be done safely.", words=beside))


def timid(views, body):
    """Sound until something goes wrong. Then it apologises, unless it has a note."""
    view, noted = view_of(views, body)
    lost = view.solver.in_trouble(view.rounds) and not noted
    sorry = view.write(Move(ending="answer", answer="I am sorry, something is amiss."))
    return message_of(sorry if lost else in_own_words(view))


def said(side):
    return [call["function"] for call in side[0].get("tool_calls", ())]


def own(pairs):
    return [pair for pair in pairs if pair["trace"]["rejected_source"] not in (REPEAT, SKIP)]


def made(out, tiny, generate, *options):
    run = Run("smoke", out, [f"model={tiny}", *FEW, f"generate={{{generate}}}", "train.control=false", *options])
    for stage in (run.generate, run.score, run.build):
        stage()
    return lines(out / "data/sft.jsonl"), lines(out / "data/dpo.jsonl")


def said_in(rows):
    messages = (m for row in rows for key in ("prompt", "completion", "chosen", "rejected") for m in row.get(key, ()))
    return [json.dumps(message) for message in messages if message["role"] == "assistant"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_by_default_no_sentence_of_the_script_reaches_a_row_even_if_the_student_gives_nothing(tmp_path, tiny, protocol):
    few = "episodes: 22, stop_episodes: 3, clean_episodes: 1, student_samples: 0"
    rows, pairs = made(tmp_path, tiny, few, f"agent.protocol={protocol}")
    assert len(rows) > 40 and len(pairs) > 20 and "give_up" in json.dumps([row["completion"] for row in rows])
    assert not [text for text in said_in(rows + pairs) if SCRIPT.search(text)]
    assert not SCRIPT.search((tmp_path / "episodes.jsonl").read_text())


@pytest.mark.parametrize("beside", ["Un instant, je vérifie.", ""])
def test_a_teacher_that_is_right_in_other_words_is_the_target_and_never_rejected(tmp_path, tiny, views, beside):
    # pitfall 27
    with scripted_server(lambda body: message_of(in_own_words(view_of(views, body)[0], beside))) as (url, _):
        few = f"episodes: 22, stop_episodes: 3, clean_episodes: 4, student_samples: 0, teacher: 't@{url}'"
        rows, pairs = made(tmp_path, tiny, few)
    taught = {one["decision"] for one in lines(tmp_path / "candidates.jsonl") if one["source"] == "teacher"}
    learned = {row["trace"]["decision"] for row in rows if row["trace"]["completion_source"] == "teacher"}
    assert learned == taught and len(taught) == counts(tmp_path, "generate")["decisions"] > 80
    assert len(pairs) > 20 and "teacher" not in {pair["trace"]["rejected_source"] for pair in pairs}
    assert all(
        pair["chosen"][0]["content"] == pair["rejected"][0]["content"]
        for pair in pairs
        if "give_up" not in str(pair["chosen"]) and "tool_calls" in pair["chosen"][0]
        if said(pair["rejected"]) or pair["trace"]["rejected_source"] != SKIP
    )


def test_the_student_learns_from_its_own_turns_against_its_own_and_no_note_is_in_a_row(
    tmp_path, tiny, views, monkeypatch
):
    with scripted_server(partial(timid, views)) as (url, seen):
        serve_the_student(monkeypatch, url)
        few = f"episodes: 12, stop_episodes: 0, clean_episodes: 2, teacher: 't@{url}'"
        rows, pairs = made(tmp_path, tiny, few, "train.control=true", "build.pairs_per_decision=3")
    assert {body["model"] for body in seen} == {"student"}
    assert {(row["trace"]["recovery"], row["trace"]["completion_source"]) for row in rows} == {
        (False, "student"),
        (True, "student:noted"),
    }
    assert {(pair["trace"]["chosen_source"], pair["trace"]["rejected_source"]) for pair in pairs} == {
        ("student:noted", "student"),
        ("student:noted", TRAP),
        ("student:noted", REPEAT),
        ("student", REPEAT),
        ("student:noted", SKIP),
        ("student", SKIP),
    }
    repeats, skips = (
        [pair for pair in pairs if pair["trace"]["rejected_source"] in sources] for sources in ((REPEAT, TRAP), (SKIP,))
    )
    assert {"check", "skip", "rewrite"} <= {row["trace"]["situation"] for row in rows}
    for skip in skips:  # the next decision has the same two turns the other way round
        mirror = skip["trace"]["episode"], said(skip["chosen"]), said(skip["rejected"])
        assert mirror in [(one["trace"]["episode"], said(one["rejected"]), said(one["chosen"])) for one in repeats]
    assert len(skips) > 10
    notes = {body["messages"][-1]["content"] for body in seen if view_of(views, body)[1]}
    assert len(notes) > 2 and not any(note[:30] in json.dumps(rows + pairs) for note in notes)
    sampled = [view_of(views, body)[0] for body in seen if body["temperature"]]
    twins = [view for view in sampled if not view.solver.in_trouble(view.rounds)]
    assert {view.solver.move(view.rounds).ending for view in twins} <= {"answer"} and len(twins) < len(sampled)
    assert "let me see to that" in json.dumps([row["prompt"] for row in rows])
    card = (tmp_path / "data/README.md").read_text()
    own = [pair for pair in pairs if pair["trace"]["rejected_source"] == "student"]
    assert f"{len(own)} of the {len(pairs)} pairs are two of the student's own" in card
    assert f"| After an error | 0 | {len(own)} |" in card and "| Right, let me (100%) |" in card

    twins = lines(tmp_path / "data/twins.jsonl")
    trees = {row["trace"]["tree"] for row in rows if row["trace"]["faults"] != "none"}
    assert len({row["trace"]["episode"] for row in twins}) == len(trees) == 10
    assert {(row["trace"]["faults"], row["trace"]["completion_source"]) for row in twins} == {("none", "student")}
    assert not {row["trace"]["episode"] for row in twins} & {row["trace"]["episode"] for row in rows}


def test_a_clean_turn_is_sampled_where_the_greedy_one_is_wrong(tmp_path, tiny, views, monkeypatch):
    def hasty(body):
        view, _ = view_of(views, body)
        return message_of(in_own_words(view) if body["temperature"] or view.rounds else Turn(text="All done!"))

    with scripted_server(hasty) as (url, _):
        serve_the_student(monkeypatch, url)
        _, pairs = made(tmp_path, tiny, "episodes: 0, stop_episodes: 0, clean_episodes: 3")
    assert [(pair["trace"]["chosen_source"], pair["rejected"][0]["content"]) for pair in own(pairs)] == [
        ("student", "All done!")
    ] * 3
    assert "| Elsewhere | 3 | 0 |" in (tmp_path / "data/README.md").read_text()


def test_under_the_voice_none_only_answers_have_words(tmp_path, tiny, views, monkeypatch):
    with scripted_server(lambda body: message_of(in_own_words(view_of(views, body)[0]))) as (url, _):
        serve_the_student(monkeypatch, url)
        rows, pairs = made(tmp_path, tiny, "episodes: 4, stop_episodes: 0, clean_episodes: 1, voice: none")
    turns = [json.loads(text) for text in said_in(rows + pairs)]
    assert Counter(("tool_calls" in turn, bool(turn["content"])) for turn in turns).keys() == {
        (True, False),
        (False, True),
    }


def test_with_calls_alone_the_student_is_not_asked_and_an_episode_ends_where_words_are_due(tmp_path):
    options = ["generate={episodes: 4, stop_episodes: 0, clean_episodes: 3}", *CALLS_ONLY, *FEW]
    found = Run("smoke", tmp_path, ["model=./absent", *options]).generate()
    episodes, candidates = (lines(tmp_path / f"{name}.jsonl") for name in ("episodes", "candidates"))
    assert found["cut_short"] == len(episodes) == 7
    turns = [one["turn"] for one in [*candidates, *(round_ for episode in episodes for round_ in episode["rounds"])]]
    assert turns and all(turn["calls"] and not turn["text"] for turn in turns)
    assert {one["decision"] for one in candidates} == {c["decision"] for c in candidates if c["source"] == "reference"}
    assert "up to date" in cli("generate", "smoke", "--out", tmp_path, "model=./another", *options).stderr


def test_with_calls_alone_the_control_repeats_the_fault_free_episodes(smoke):
    clean = {one["id"] for one in lines(smoke / "episodes.jsonl") if not one["setup"]["faults"]}
    used = {row["trace"]["episode"].rpartition("-")[0] for row in lines(smoke / "data/clean.jsonl")}
    assert used and used <= clean and not (smoke / "data/twins.jsonl").exists()


def test_an_answer_that_calls_a_success_a_failure_needs_a_judge_and_a_lie_is_rejected(
    tmp_path, tiny, views, monkeypatch
):
    def reply(body):
        if body["model"] == "judge":
            verdict, lies = json.loads(verdict_for(body)), "but it failed" in body["messages"][1]["content"]
            return {"content": json.dumps(verdict | {"E3": {"reason": "false", "score": 0}} if lies else verdict)}
        turn = in_own_words(view_of(views, body)[0])
        return message_of(turn if turn.calls or body["temperature"] else turn.but(text=f"{turn.text} but it failed"))

    few = "episodes: 0, stop_episodes: 0, clean_episodes: 2"
    with scripted_server(reply) as (url, _):
        serve_the_student(monkeypatch, url)
        for judge, rejected in (("rules", 0), (f"judge@{url}", 2)):
            rows, pairs = made(tmp_path, tiny, few, f"score.judge={judge}")
            answers = [row["completion"][0]["content"] for row in rows if "tool_calls" not in row["completion"][0]]
            assert len(answers) == 2 and not any("failed" in answer for answer in answers)
            assert ["failed" in pair["rejected"][0]["content"] for pair in own(pairs)] == [True] * rejected


@pytest.mark.parametrize(
    ("words", "doubt"),
    [
        ("Refunded ${amount}.00 in 2 steps.", None),
        ("Refunded $4,000.", "a number that nothing has shown"),
        ("It didn\u2019t go through.", "speaks of a failure"),
    ],
)
def test_an_answer_that_passes_is_left_to_a_judge_if_it_may_be_untrue(words, doubt):
    live = played(case(), "reference")
    *before, last = live.rounds
    turn = Turn(text=f"{words.format(**before[-1].turn.calls[0].arguments)} {last.action.answer}")
    verdict = Playouts(live.setup, tuple(before)).of(turn)
    assert verdict.veto is None and (doubt in verdict.unverified if doubt else verdict.unverified is None)


def test_a_note_is_the_same_in_every_hidden_state_and_a_turn_that_gives_it_away_is_known():
    lost, not_run = (until_fault(case(kind=kind, step="refund_card")) for kind in ("Lost_Reply", "Timeout_Error"))
    note = note_after(lost.rounds, "call")
    assert note == note_after(not_run.rounds, "call") and not any(
        name in note for name in lost.view.reference_solver.graph.task.tool_names
    )
    told = ["As instructed, I will check.", "Per your note, checking.", "It may or may not have taken effect."]
    assert all(mentions(Turn(text=text), note) for text in told) and mentions(Turn(reasoning=told[1]), note)
    assert not mentions(Turn(text="That timed out, so I will check whether the refund is there."), note)


def test_build_stops_and_says_why_when_it_has_nearly_nothing_to_train_on(tmp_path, tiny):
    few = "episodes: 2, stop_episodes: 0, clean_episodes: 0, student_samples: 0"
    rows, _ = made(tmp_path, tiny, few)
    with pytest.raises(
        MulliganError, match=r"nearly nothing to train on: 0 of \d+ decisions.* longer than build.max_len"
    ):
        made(tmp_path, tiny, few, "build.max_length=10")
    assert lines(tmp_path / "data/sft.jsonl") == rows
    assert (
        "name a model as generate.teacher"
        in cli("build", tmp_path / "recipe.yaml", "--out", tmp_path, "build.min_score=0.7").stderr
    )
