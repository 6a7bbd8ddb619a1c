"""This module reports training's progress to the terminal, and to the trackers of `train.report_to`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from transformers import PrinterCallback, ProgressCallback, TrainerCallback
from transformers.integrations import TensorBoardCallback

from mulligan.core.progress import bar, say
from mulligan.core.records import Json


class _Progress(TrainerCallback):  # type: ignore[misc]
    def __init__(self, label: str, closing: ExitStack) -> None:
        self._label, self._closing = label, closing

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step:
            say(f"{self._label}: going on from step {state.global_step} of {state.max_steps}")
        self._advance = self._closing.enter_context(bar(self._label, state.max_steps - state.global_step))

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._advance()

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **kwargs: Any) -> None:
        step = f"{self._label}: step {state.global_step} of {state.max_steps}"
        if "eval_loss" in logs:
            say(f"{step}, validation loss {logs['eval_loss']:.3f}")
        elif "passed" in logs:
            say(f"{step}, reward {logs['reward']:.2f}, {logs['passed']:.0%} of its episodes passed")
        elif "loss" in logs and state.global_step % max(10, state.max_steps // 10) == 0:
            say(f"{step}, loss {logs['loss']:.3f}")


@contextmanager
def reporting(trainer: Any, label: str, logs: Path) -> Iterator[None]:
    trainer.remove_callback(PrinterCallback)
    trainer.remove_callback(ProgressCallback)
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, TensorBoardCallback):  # by default it writes among the checkpoints, which are deleted
            callback.logging_dir = str(Path(callback.logging_dir, label) if callback.logging_dir else logs)
    with ExitStack() as closing:
        if trainer.is_world_process_zero():
            trainer.add_callback(_Progress(label, closing))
        yield
    if "wandb" in trainer.args.report_to:
        sys.modules["wandb"].finish()  # or the next arm would be logged into this one's run
