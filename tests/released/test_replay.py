"""A domain's stored episode is not executed again, but its set-up must still name the task that it shows."""

import re
from pathlib import Path

import pytest

from mulligan import MulliganError
from mulligan.core.files import read_records
from mulligan.core.records import Episode
from mulligan.envs.catalog import stored_solver
from mulligan.rollout.episode import LiveEpisode

STORED = Path(__file__).with_name("0.1.0")
DOMAINS = {"cloud", "crm", "database", "git", "messaging", "payments", "storage", "ticketing"}


@pytest.fixture(params=["stored-episodes.jsonl", "world/episodes.jsonl", "run/generated.jsonl"])
def episodes(request):
    found = [episode for episode in read_records(STORED / request.param, Episode) if episode.setup]
    assert len(found) >= 6
    return found


def test_executing_a_stored_episode_again_is_refused_with_the_reason(episodes):
    for episode in episodes:
        with pytest.raises(MulliganError, match=re.escape(f"made in another version of {episode.setup.workflow}")):
            LiveEpisode.replayed(episode.setup, episode.rounds)


def test_a_stored_episodes_task_is_found_with_the_request_and_the_tools_that_it_shows(episodes):
    for episode in episodes:
        solver = stored_solver(episode)
        assert (solver.request, solver.schemas) == (episode.messages[1]["content"], episode.tools)
        assert stored_solver(episode.but(tools=episode.tools[1:])) is None


def test_there_is_a_stored_episode_of_every_domain():
    episodes = read_records(STORED / "stored-episodes.jsonl", Episode)
    assert {episode.setup.workflow.split("/")[0] for episode in episodes} == DOMAINS
