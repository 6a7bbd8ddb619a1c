"""Files written by format version 1. Never regenerate them: a change that breaks one needs a migration."""

import asyncio
import shutil
from contextlib import aclosing
from pathlib import Path

import pytest
from support import lines

from mulligan import MulliganError, Run, compare
from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Episode, Fault, Trial, Turn
from mulligan.envs.synthetic.domains import BUILT_IN
from mulligan.models.backend import Request
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode

STORED = Path(__file__).with_name("format-1")


def test_stored_episodes_replay_to_what_was_stored():
    episodes = list(read_records(STORED.with_name("stored-episodes.jsonl"), Episode))
    assert {episode.setup.workflow.split("/")[0] for episode in episodes} == BUILT_IN.keys()
    for episode in episodes:
        assert LiveEpisode.replayed(episode.setup, episode.rounds).record() == episode


def test_stored_episodes_and_trials_open():
    assert len(list(read_records(STORED / "episodes.jsonl", Episode))) == 4
    assert [trial.outcome.passed for trial in read_records(STORED / "eval/reference/trials.jsonl", Trial)] == [True]
    stored = {"type": "Timeout_Error", "step": "refund_card", "permanent": False, "spread": 0}
    kinds = [Fault.model_validate(stored | {"timing": timing}).type for timing in ("before", "after")]
    assert kinds == ["Timeout_Error", "Lost_Reply"]


def test_the_rules_judge_refuses_episodes_of_a_world_that_has_changed(tmp_path):
    out = shutil.copytree(STORED, tmp_path / "run")
    with pytest.raises(MulliganError, match=r"no longer has the workflow|was made in another version"):
        Run(out / "recipe.yaml", out, ["score.attempts=1"]).score()
    assert (out / "scores.jsonl").read_bytes() == (STORED / "scores.jsonl").read_bytes()


def test_a_stored_run_goes_on_from_where_it_was(tmp_path):
    out = shutil.copytree(STORED, tmp_path / "run")
    run = Run(out / "recipe.yaml", out)
    run.generate()
    run.score()
    assert run.build()["sft_rows"] == sum(c["source"] == "reference" for c in lines(STORED / "candidates.jsonl"))
    assert all(
        (out / name).read_bytes() == (STORED / name).read_bytes() for name in ("episodes.jsonl", "candidates.jsonl")
    )


def test_stored_logs_keep_their_split_their_rows_and_their_findings(tmp_path):
    stored = STORED.with_name("logs-1")
    out = shutil.copytree(stored, tmp_path / "run")
    sound = compare(f"{out}:idle", f"{out}:reference", suite="logs")["measures"]["sound"]
    assert (sound["baseline"], sound["candidate"]) == (0, 1)
    run = Run(out / "recipe.yaml", out)
    assert run.build()["sft_rows"] == 4
    run.evaluate_suite("logs", ["retry"])
    met = [{case["id"] for case in lines(out / "eval" / name / "logs.jsonl")} for name in ("retry", "idle")]
    assert met[0] == met[1] and (out / "episodes.jsonl").read_bytes() == (stored / "episodes.jsonl").read_bytes()


def test_stored_replies_are_found_and_stored_spending_counts_toward_the_cap(tmp_path):
    shutil.copytree(STORED.with_name("cache-1"), tmp_path / "cache")
    source = Source(name="m", url="http://127.0.0.1:1/v1", revision="1", price={"input": 1e5, "output": 1e5})

    async def complete(text):
        books = LedgerConfig(
            (tmp_path / "cache/replies.sqlite", None), (tmp_path / "cache/spending.sqlite", None), cap=30
        )
        async with aclosing(Ledger(books)) as ledger, Models(Recipe(model=""), RunFolder(tmp_path), ledger) as models:
            return await models.open(source, calls=False).complete(Request([{"role": "user", "content": text}], 8))

    assert asyncio.run(complete("Hi.")) == [Turn(text="Stored.")]
    with pytest.raises(MulliganError, match=r"with 1\.7 spent"):
        asyncio.run(complete("Hello."))
