"""The flags by which a command's models are asked through files, and not through a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mulligan.cli.arguments import many
from mulligan.core.progress import say

if TYPE_CHECKING:
    from mulligan.pipeline.run import Run

WriteBatch = Annotated[
    Path | None, typer.Option(metavar="JSONL", help="Only write the open requests, for OpenAI's Batch API.")
]
ReadBatch = Annotated[
    list[Path] | None, many("--read-batch", "JSONL", "First take in a batch's replies, as .jsonl or .jsonl.gz.")
]
_KINDS = {"read": "read", "known": "had been read", "failed": "failed", "other": "are for other requests"}


def exchange_batches(job: "Run", command: str, write: Path | None, read: list[Path] | None, **options: Any) -> bool:
    """Returns whether the command is to go on. It is not after writing, or while `generate` needs another round."""
    counts = job.read_batch(read, command, **options) if read else {}
    if read:
        say(f"Of the batch's replies, {', '.join(f'{counts[k]:,} {t}' for k, t in _KINDS.items() if k in counts)}.")
    if write:
        files = job.write_batch(write, command, **options)
        rounds = " --write-batch NEXT, until no request is open" * (command == "generate")
        say(
            f"Have them answered, and then run this command with --read-batch REPLIES{rounds}."
            if files
            else "No request is open. Run this command without --write-batch to finish."
        )
    elif command == "generate" and "open" in counts:
        say(f"The episodes are not finished: {counts['open']:,} requests are open. Write them with --write-batch FILE.")
        if counts.get("failed", 0) >= counts["open"]:
            say("They have all failed once. To leave out their episodes, run this command without either option.")
        return False
    return not write
