"""This module marks complete checkpoints, and finds the latest one from which training can resume.

On a CPU, a resumed run ends with exactly the weights of an unbroken one. The log's `num_tokens` restarts from 0.
"""

from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from mulligan.core.files import write_text

_WHOLE = "whole"


class MarkWhole(TrainerCallback):  # type: ignore[misc]
    """This callback marks a checkpoint as complete once every rank has saved, since a job may be killed midway."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            write_text(Path(args.output_dir, f"checkpoint-{state.global_step}", _WHOLE), "")


def latest_checkpoint(folder: Path) -> Path | None:
    whole = [mark.parent for mark in folder.glob(f"checkpoint-*/{_WHOLE}")]
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
