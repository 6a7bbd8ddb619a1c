"""Joins a run's episodes, candidates and scores, one episode at a time.

The files share one order, and every id is checked.
"""

from collections.abc import Iterator
from itertools import groupby

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.records import Candidate, Episode, Score


def with_candidates(folder: RunFolder) -> Iterator[tuple[Episode, list[Candidate]]]:
    """Yields each episode that has candidates, together with those candidates."""
    episodes = read_records(folder.generated, Episode)
    for name, group in groupby(read_records(folder.candidates, Candidate), lambda candidate: candidate.episode):
        episode = next((episode for episode in episodes if episode.id == name), None)
        if episode is None:
            raise MulliganError(
                f"{folder.candidates} names the episode {name}, which is not in {folder.generated} or not in that "
                "order; delete the candidates file and generate again"
            )
        yield episode, list(group)


def with_scores(folder: RunFolder) -> Iterator[tuple[Episode, list[tuple[Candidate, Score]]]]:
    """Yields each episode that has candidates, together with its candidates and their scores."""
    scores = read_records(folder.scores, Score)

    def score_of(candidate: Candidate) -> Score:
        for score in scores:
            if score.candidate == candidate.id:
                return score
        raise MulliganError(
            f"{folder.scores} has no line for candidate {candidate.id}, or not in the candidates' order; "
            "delete it and score again"
        )

    for episode, candidates in with_candidates(folder):
        yield episode, [(candidate, score_of(candidate)) for candidate in candidates]


def episode_count(folder: RunFolder) -> int:
    with folder.generated.open("rb") as file:
        return sum(1 for line in file if line.strip())
