"""A stored episode's world is rebuilt from its workflow's name and seed, so it must stay the same world."""

from pathlib import Path

import pytest

from mulligan.core.files import read_records
from mulligan.core.records import Episode
from mulligan.rollout.episode import LiveEpisode

STORED = Path(__file__).with_name("0.1.0")
DOMAINS = {"cloud", "crm", "database", "git", "messaging", "payments", "storage", "ticketing"}


@pytest.mark.parametrize("name", ["stored-episodes.jsonl", "world/episodes.jsonl", "run/generated.jsonl"])
def test_stored_episodes_replay_to_what_was_stored(name):
    episodes = [episode for episode in read_records(STORED / name, Episode) if episode.setup]
    assert len(episodes) >= 6
    for episode in episodes:
        assert LiveEpisode.replayed(episode.setup, episode.rounds).record() == episode


def test_there_is_a_stored_episode_of_every_domain():
    episodes = read_records(STORED / "stored-episodes.jsonl", Episode)
    assert {episode.setup.workflow.split("/")[0] for episode in episodes} == DOMAINS
