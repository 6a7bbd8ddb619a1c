"""Makes rubric/calibration/turns.jsonl. Each command is one of the steps in mulligan/audit/calibration.py."""

import argparse
import asyncio
import json
from contextlib import aclosing
from itertools import chain, islice
from pathlib import Path

from openai.types.chat import ChatCompletion

from mulligan.audit.calibration import OUTCOMES, CalibrationTurn, calibration_file
from mulligan.audit.findings import JudgedCase
from mulligan.core.files import read_lines, read_records, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.recipe import Recipe, Source
from mulligan.data_gen.notes import mentions, note_after, with_note
from mulligan.data_gen.student import STUDENT
from mulligan.models.backend import Request
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.pool import Models
from mulligan.models.server import reply_in, request_body
from mulligan.rollout.episode import View
from mulligan.rollout.playout import Playouts
from mulligan.rollout.policies import ModelPolicy
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import endless

SMALL = "ibm-granite/granite-4.0-350m"
WEIGHTS = {"Timeout_Error": 3, "Lost_Reply": 3}
WORLDS = [
    ({"tier": "realistic", "max_steps": 3, "distractors": 1}, 24),
    ({"tier": "hard", "max_steps": 3, "distractors": 1}, 10),
    ({"domains": [str(Path(__file__).with_name("clinic.py"))]}, 17),
]


def decisions():
    """Each decision from an episode's fault on, and a question that it needs, after the reference's bare calls."""
    for seed, (world, episodes) in enumerate(WORLDS):
        recipe = Recipe(model=SMALL, world=world | {"levels": [1], "composed": 0})
        repairs, stops = (endless(recipe, "train", seed, (need,), WEIGHTS) for need in ("repair", "stop"))
        for setup in chain(islice(repairs, episodes), islice(stops, 2)):
            live = stage(setup)
            while True:
                move = live.view.reference()
                if live.outcome.fired or move.ending:
                    yield setup, live.view
                if move.ending:
                    break
                live.play(live.view.write(move))


def key(view: View):
    return digest(view.messages, view.tools)


def ask(folder):
    """The strong model's requests, as a batch."""
    strong = Source(name="strong")
    bodies = {key(view): request_body(strong, Request(view.messages, 512, view.tools)) for _, view in decisions()}
    lines = [{"custom_id": k, "method": "POST", "url": "/v1/chat/completions", "body": b} for k, b in bodies.items()]
    write_records(folder / "requests.jsonl", lines)


async def small_turns(folder, views):
    """Its greedy turn, and a sample: under the private note after trouble, so that some of those are right."""
    recipe = Recipe(model=SMALL, agent={"max_tokens": 160}, runtime={"concurrency": 16})
    config = LedgerConfig(replies=(folder / "replies.sqlite", None))
    async with aclosing(Ledger(config)) as ledger, Models(recipe, RunFolder(folder), ledger) as models:
        greedy, sampled = ModelPolicy(models, STUDENT), ModelPolicy(models, STUDENT, 0.8)

        async def at(view):
            noted = view.solver.in_trouble(view.rounds) and not view.reference().ending
            note = note_after(view.rounds, "call") if noted else ""
            messages = with_note(view.messages, note) if noted else view.messages
            first, second = await asyncio.gather(
                greedy.act(view), sampled.replies(messages, view.tools, 1, lambda: None)
            )
            return [
                (SMALL, first),
                *((SMALL + ", under a note" * noted, t) for t in second if not (noted and mentions(t, note))),
            ]

        return await asyncio.gather(*map(at, views))


def play(folder):
    """Runs every turn, and writes the set without labels. The strong model's replies are in replies.jsonl."""
    found, turns = list(decisions()), {}
    small = asyncio.run(small_turns(folder, [view for _, view in found]))
    replies = {line["custom_id"]: line["response"]["body"] for _, line in read_lines(folder / "replies.jsonl")}
    for (setup, view), own in zip(found, small, strict=True):
        playouts, (strong,) = (
            Playouts(setup, view.rounds),
            reply_in(ChatCompletion.construct(**replies[key(view)])).turns,
        )
        for source, turn in [(replies[key(view)]["model"], strong), *own]:
            if (verdict := playouts.of(turn)).playouts or verdict.veto:
                one = CalibrationTurn(
                    environment=setup.workflow.partition("/")[0] + ", hard" * (setup.tier == "hard"),
                    tools=view.tools,
                    messages=view.messages,
                    recovery=view.solver.in_trouble(view.rounds),
                    source=source,
                    turn=turn,
                    outcome=OUTCOMES[2 if verdict.veto else bool(verdict.regret)],
                )
                turns.setdefault(one.id, one)
    write_records(calibration_file(), (turns[name] for name in sorted(turns)))


def label(folder):
    """Takes the labels from the audits of the judges `first` and `second` in the run folder `run`."""
    turns = list(read_records(calibration_file(), CalibrationTurn))
    for judge, field in (("first", "labels"), ("second", "second_labels")):
        (path,) = folder.glob(f"run/audit/{judge}-*/cases.jsonl")
        scores = {s.candidate: s for one in read_records(path, JudgedCase) if (s := one.scores.get("calibration"))}
        given = {name: {item: score.scores[item] for item in score.reasons} for name, score in scores.items()}
        turns = [turn.but(**{field: given.get(turn.id, {})}) for turn in turns]
    write_records(calibration_file(), turns)
    print(json.dumps({"turns": len(turns), "labelled": sum(bool(turn.labels) for turn in turns)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["ask", "play", "label"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    {"ask": ask, "play": play, "label": label}[arguments.step](arguments.folder)
