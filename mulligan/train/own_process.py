"""Training an arm in a new process, which takes with it all that training leaves behind.

TRL's vLLM freezes the garbage collector's heap, so that neither its cache nor the model is ever freed, and it sets
`RANK` and `WORLD_SIZE`. `multiprocessing` would run the user's script again, so the process is an ordinary command.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mulligan.core.errors import MulliganError
from mulligan.core.progress import say
from mulligan.core.stage import Stage
from mulligan.models.loading import release_models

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
_GRACE_SECONDS, _POLL_SECONDS = 2, 0.1


def _relay(lines: Iterable[str]) -> None:
    for line in lines:
        say(line.removesuffix("\n"))


def run_process(command: Sequence[object], environment: Mapping[str, str] | None = None) -> int:
    """Runs a command that needs the GPU, and returns its exit status.

    In a terminal it draws its own progress bar. Elsewhere its lines are passed on, so that a notebook shows them.
    """
    if "torch" in sys.modules:
        release_models()
    output = 2 if sys.stderr.isatty() else subprocess.PIPE
    process = subprocess.Popen(
        list(map(str, command)), env=environment, stdout=output, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    relay = threading.Thread(target=_relay, args=(process.stdout or (),), daemon=True)
    try:
        relay.start()
        return process.wait()
    except KeyboardInterrupt:
        with suppress(subprocess.TimeoutExpired):  # a terminal's Ctrl-C has reached it too
            process.wait(_GRACE_SECONDS)
        process.send_signal(signal.SIGINT)
        process.wait()
        raise
    finally:
        process.kill()  # it is still there only after a second Ctrl-C, or another error in this process
        process.wait()
        relay.join(_GRACE_SECONDS)  # a process that it started may hold the pipe open


def train_in_own_process(stage: Stage) -> None:
    """That process takes the folder's lock and records the stage. An error that a user can act on is raised here."""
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
    """Or a job that was killed would go on holding the GPU and the run folder."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def main(scratch: str, parent: int) -> None:
    """The new process's whole life."""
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
