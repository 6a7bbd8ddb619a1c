"""Trains an arm in a new process, so that nothing of its training is left in this one.

TRL's vLLM freezes the garbage collector's heap, so that neither its cache nor the model is ever freed, and it sets
`RANK` and `WORLD_SIZE`. `multiprocessing` would run the user's script again, so the process is an ordinary command.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from mulligan.core.errors import MulliganError
from mulligan.core.stage import Stage
from mulligan.train.processes import run_process

_INTERRUPTED = 130
_PROGRAM = f"""
import gc, os, sys
parent, sys.path[:] = os.getppid(), sys.argv[2:]
gc.disable()  # collections during the imports would take as long as the imports themselves
try:
    from mulligan.train.own_process import main
    main(sys.argv[1], parent)
except KeyboardInterrupt:
    sys.exit({_INTERRUPTED})
"""
_STAGE, _ERROR = "stage.pickle", "error.pickle"
_POLL_SECONDS = 0.1


def train_in_own_process(stage: Stage) -> None:
    """Trains in a process that locks the folder and records the stage, and raises that process's errors here."""
    with TemporaryDirectory() as scratch:
        Path(scratch, _STAGE).write_bytes(pickle.dumps(stage))
        status = run_process([sys.executable, "-u", "-c", _PROGRAM, scratch, *sys.path])
        if (error := Path(scratch, _ERROR)).exists():
            raise pickle.loads(error.read_bytes())
    if status == _INTERRUPTED:
        raise KeyboardInterrupt
    if status and stage.why_due():  # a library may crash as it is unloaded, after the adapter has been recorded
        cause = ", as happens when the machine runs out of memory" * (status == -9)
        ending = f"was ended by {signal.Signals(-status).name}{cause}" if status < 0 else "failed with the error above"
        raise MulliganError(f"training {stage.name} {ending}; the same command goes on from the last checkpoint")


def _exit_without(parent: int) -> None:
    """Ends this process with its parent, so that a killed job does not go on holding the GPU and the run folder."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def main(scratch: str, parent: int) -> None:
    """Trains the stage that the parent left in `scratch`. This is all that the new process does."""
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()
    import mulligan.train.fitting  # noqa: F401 - the trainers, while the garbage collector is off
    from mulligan.train.arms import train_stage

    gc.freeze()
    gc.enable()
    try:
        train_stage(pickle.loads(Path(scratch, _STAGE).read_bytes()))
    except (MulliganError, OSError) as error:
        Path(scratch, _ERROR).write_bytes(pickle.dumps(error))
        sys.exit(1)
