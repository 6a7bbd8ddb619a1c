"""`format-1` was written by format version 1. Never regenerate it: a change that breaks it needs a migration."""

import shutil
from pathlib import Path

from support import lines

from mulligan import Run
from mulligan.agent.episode import LiveEpisode
from mulligan.core.files import read_records
from mulligan.core.records import Episode, Trial

STORED = Path(__file__).with_name("format-1")


def test_stored_episodes_replay_to_what_was_stored_and_trials_open():
    episodes = list(read_records(STORED / "episodes.jsonl", Episode))
    assert len(episodes) == 4
    for episode in episodes:
        assert LiveEpisode.replayed(episode.setup, episode.rounds).record() == episode
    assert [trial.outcome.passed for trial in read_records(STORED / "eval/reference/trials.jsonl", Trial)] == [True]


def test_a_stored_run_goes_on_from_where_it_was(tmp_path):
    out = shutil.copytree(STORED, tmp_path / "run")
    run = Run(out / "recipe.yaml", out)
    run.generate()
    run.score()
    assert run.build()["sft_rows"] == sum(c["source"] == "reference" for c in lines(STORED / "candidates.jsonl"))
    assert all(
        (out / name).read_bytes() == (STORED / name).read_bytes() for name in ("episodes.jsonl", "candidates.jsonl")
    )
