"""Chooses the places in the logs that are trained on, and those that are held out."""

import heapq
import json
from collections.abc import Iterator
from dataclasses import dataclass
from sys import maxsize
from typing import Literal, get_args

from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import rng_of
from mulligan.core.history import characters_in, context
from mulligan.core.recipe import LogSettings
from mulligan.core.records import Episode, Split
from mulligan.importers.static_checks import History, error_rounds

COPY = "-"
"""The separator between the id of a repeated record and the number of its copy."""
Kind = Literal["error", "planted", "clean", "drill"]


@dataclass(frozen=True)
class LogCase:
    """A place in a log: the round after an error, a round that was right, or for a drill the start."""

    kind: Kind
    episode: Episode
    index: int

    @property
    def id(self) -> str:
        return f"{self.kind}-{self.episode.id}-{self.index}"


def split_of(episode: Episode, settings: LogSettings) -> Split:
    """Returns a log's split.

    It depends only on the log's group, so no task or customer changes split when more logs are imported.
    """
    assert episode.origin
    place = episode.origin.draw
    return "test" if place < settings.test else "validation" if place < settings.test + settings.validation else "train"


def episodes_in(logs: RunFolder, settings: LogSettings, split: Split) -> Iterator[Episode]:
    """Yields the logs of a split, leaving out those that another log repeats or continues."""
    for episode in read_records(logs.episodes, Episode):
        if (
            episode.origin
            and not (episode.origin.continued or COPY in episode.id)
            and split_of(episode, settings) == split
        ):
            yield episode


def clean_rounds(episode: Episode) -> list[int]:
    """Returns the indexes of the flawless rounds before a log's first error or suspected error.

    A failed log has none.
    """
    assert episode.origin
    doubts = [index for index, round_ in enumerate(episode.rounds) if round_.doubtful]
    end = 0 if episode.origin.passed is False else min([*error_rounds(episode), *doubts], default=len(episode.rounds))
    made: set[str] = set()
    found = []
    for index, round_ in enumerate(episode.rounds[:end]):
        # Before the first error, the history matters only for a call that repeats an earlier one.
        own = {json.dumps(dict(call), sort_keys=True) for call in round_.turn.calls}
        history, has_prompt = History.of(episode, index if made & own else 0), index or context(episode, 0)
        worked = all(result.status == "ok" for result in round_.results)
        if worked and has_prompt and not round_.untrained and not history.flaws(round_.turn):
            found.append(index)
        made |= own
    return found


def fitting(episode: Episode, characters: int) -> Episode:
    """Cuts a log after the last turn whose history has at most this many characters, and blanks that turn's results."""
    size, turns = 0, []
    for at, message in enumerate(episode.messages):
        turns += [at] if message["role"] == "assistant" else []
        if (size := size + characters_in([message])) > characters:
            break
    else:
        return episode
    rounds = list(episode.rounds[: len(turns)])
    if rounds:  # no training row that fits could hold the text of these results
        rounds[-1] = rounds[-1].but(results=tuple(result.but(text="") for result in rounds[-1].results))
    return episode.but(messages=episode.messages[: turns[-1] + 1 if turns else 0], rounds=tuple(rounds))


def _places(episode: Episode, kind: Kind) -> list[int]:
    assert episode.origin
    if kind == "error":
        return [index + 1 for index in error_rounds(episode)]
    if kind == "drill":
        calls = any(result.status == "ok" for round_ in episode.rounds for result in round_.results)
        return [0] if episode.origin.passed and calls and context(episode, 0) else []
    history, rounds = History.of(episode, 0), clean_rounds(episode)
    if kind == "planted":
        rounds = [at for at in rounds if (turn := episode.rounds[at].turn).calls and not history.only_thinks(turn)]
    return rounds


class Cases:
    """The cases that are drawn from one split of the logs.

    `most` gives the limit for each kind to draw, or None for no limit.
    """

    def __init__(
        self,
        logs: RunFolder,
        settings: LogSettings,
        split: Split,
        seed: int,
        most: dict[Kind, int | None],
        longest: int = maxsize,
    ) -> None:
        """A case whose history has more than `longest` characters is left out."""
        self._where, self._longest = (logs, settings, split), longest
        self.turns_too_long = 0
        drawn: dict[Kind, list[tuple[float, str, int]]] = {k: [] for k in get_args(Kind) if most.get(k, 0) != 0}
        for whole in episodes_in(*self._where) if drawn else ():
            episode = fitting(whole, longest)
            self.turns_too_long += (
                len(whole.rounds)
                - len(episode.rounds)
                + (episode is not whole and len(whole.rounds) == len(episode.rounds))
            )
            for kind, heap in drawn.items():
                rng = rng_of(seed, kind, episode.id)
                # A case after the last round that is left would follow its results.
                end = maxsize if episode is whole else len(episode.rounds) - (kind == "planted")
                places = [place for place in _places(episode, kind) if place < end]
                for turn, index in enumerate(rng.sample(places, len(places))):
                    # Every log is used once before any is used twice.
                    heapq.heappush(heap, (-turn - rng.random(), episode.id, index))
                    if len(heap) > (most[kind] or len(heap)):
                        heapq.heappop(heap)
        self._chosen: dict[str, list[tuple[Kind, int]]] = {}
        for kind, heap in drawn.items():
            for _, name, index in heap:
                self._chosen.setdefault(name, []).append((kind, index))

    def __len__(self) -> int:
        return sum(map(len, self._chosen.values()))

    def __iter__(self) -> Iterator[LogCase]:
        for episode in episodes_in(*self._where) if self._chosen else ():
            # Planted ones come last, since each becomes an episode of its own.
            places = sorted(self._chosen.get(episode.id, ()), key=lambda place: (place[0] == "planted", place[1]))
            episode = fitting(episode, self._longest) if places else episode
            yield from (LogCase(kind, episode, index) for kind, index in places)


def trained_in(run: RunFolder) -> Iterator[Episode]:
    """Yields the logs from which a run has made candidates."""
    made = run.generated.exists() and "generate" in run.manifest().stages
    return (episode for episode in (read_records(run.generated, Episode) if made else ()) if episode.logged)
