"""Bringing outside episodes into a run folder."""

import time
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_lines, write_records
from mulligan.core.folder import RunFolder, content_hash
from mulligan.core.records import Episode, Json
from mulligan.data_gen import pararecover


def import_episodes(files: Sequence[str | PathLike[str]], out: str | PathLike[str]) -> Json:
    """Read ParaRecover rows from JSON Lines files into `out`, one episode a row. Returns the counts.

    One bad row raises `MulliganError`, and nothing is written.
    """
    started, folder, paths = time.monotonic(), RunFolder(Path(out).expanduser()), [Path(file) for file in files]
    episodes: list[Episode] = []
    copies: Counter[str] = Counter()
    for path in paths:
        rows = list(read_lines(path))
        if not rows:
            raise MulliganError(f"{path} is empty")
        for line, row in rows:
            episode = pararecover.read_row(row, path, line)
            copies[episode.id] += 1
            episodes.append(
                episode if copies[episode.id] == 1 else episode.but(id=f"{episode.id}-{copies[episode.id]}")
            )
    origins = [episode.origin for episode in episodes if episode.origin]
    counts = {
        "episodes": len(episodes),
        "tasks": len({origin.group for origin in origins}),
        "repeated_rows": len(episodes) - len(copies),
        "tags": dict(Counter(tag for origin in origins for tag in origin.tags).most_common()),
    }
    inputs = {f"{index}:{path.name}": content_hash(path) for index, path in enumerate(paths)}
    with folder.locked():
        earlier = folder.manifest().stages.get("import")
        if folder.episodes.exists() and not (earlier and earlier.inputs == inputs):
            raise MulliganError(f"{folder.root} already holds other episodes; choose another --out")
        write_records(folder.episodes, episodes)
        folder.record("import", {}, inputs, round(time.monotonic() - started, 1), counts)
    return counts
