"""Where in a run folder's cache a stage keeps its replies, its spending and its finished units."""

from pathlib import Path

from mulligan.core.folder import RunFolder, Shard
from mulligan.core.stage import Stage
from mulligan.models.ledger import LedgerConfig

REPLIES, SPENDING = "replies.sqlite", "spending.sqlite"


def store_paths(folder: RunFolder, shard: Shard | None, name: str) -> tuple[Path, Path | None]:
    """The arguments of a `Store`. A shard writes to files of its own, and reads through them to the folder's."""
    return folder.cache(shard) / name, folder.cache() / name if shard else None


def work_file(stage: Stage, kind: str) -> str:
    return f"work/{stage.name}/{stage.fingerprint}-{kind}.sqlite"


def replies_file(stage: Stage) -> str:
    """The file in the cache that holds a stage's replies.

    An evaluation keeps its replies only until it is done: the next checkpoint may be served under the same name.
    """
    return work_file(stage, "replies") if stage.command == "eval" else REPLIES


def ledger_config(stage: Stage, shard: Shard | None) -> LedgerConfig:
    replies, spending = (store_paths(stage.folder, shard, name) for name in (replies_file(stage), SPENDING))
    return LedgerConfig(
        replies, spending, stage.fingerprint, stage.recipe.runtime.max_cost, shard.count if shard else 1
    )
