"""Keeps a copy of outputs that a stage replaces, if they took GPU time, money or manual edits to make."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mulligan.core.files import replacing, write_json
from mulligan.core.folder import RunFolder, content_hash
from mulligan.core.hashing import digest
from mulligan.core.progress import say


@contextmanager
def keeping(folder: RunFolder, stage: str, outputs: Sequence[Path], *, costly: bool) -> Iterator[None]:
    """Copies these outputs and their manifest entry to `replaced/STAGE/`, and keeps the copy if the block changes them.

    Unedited outputs are kept only if they are `costly`, since the same recipe makes them again.
    """
    entry = folder.manifest().stages.get(stage)
    hashes = {path: content_hash(path) for path in outputs if path.exists()}
    written = entry.outputs if entry else {}
    edited = [path for path, now in hashes.items() if written and written.get(path.name) != now]
    if not hashes or not (costly or edited or not written):
        yield
        return
    place = folder.replaced(stage) / digest([*hashes.values()])[:8]
    if is_new := not place.exists():
        with replacing(place) as scratch:
            write_json(scratch / "stage.json", entry and entry.model_dump(mode="json"))
            for path in hashes:
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, scratch / path.name)
    try:
        yield
    finally:
        changed = [path for path, then in hashes.items() if not path.exists() or content_hash(path) != then]
        if lost := [path.name for path in changed if path in edited]:
            say(f"note: {stage} has replaced your edits to {', '.join(lost)}; they are kept in {place}")
        elif changed:
            say(f"note: what {stage} has replaced is kept in {place}")
        elif is_new:
            shutil.rmtree(place)
            with suppress(OSError):  # the parent folder still holds other copies
                os.removedirs(place.parent)
