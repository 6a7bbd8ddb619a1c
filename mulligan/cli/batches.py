"""The flags that send a command's model requests through batch files, and not to a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mulligan.cli.arguments import many
from mulligan.core.progress import say

if TYPE_CHECKING:
    from mulligan.pipeline.run import Run

WriteBatch = Annotated[
    Path | None,
    typer.Option(
        metavar="JSONL", help="Write the unanswered model requests to this file for OpenAI's Batch API, and stop."
    ),
]
ReadBatch = Annotated[
    list[Path] | None,
    many("--read-batch", "JSONL", "Load a finished batch's replies from this .jsonl or .jsonl.gz file first."),
]
_KINDS = {"read": "read", "known": "had been read", "failed": "failed", "other": "are for other requests"}


def exchange_batches(job: "Run", command: str, write: Path | None, read: list[Path] | None, **options: Any) -> bool:
    """Reads and writes batch files as the flags ask, and returns whether the command should go on.

    It should not after a batch was written, or while `generate` needs another round of replies.
    """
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
