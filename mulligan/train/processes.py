"""Runs a training command as a child process, passing on its output and the user's Ctrl-C."""

import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from mulligan.core.progress import say
from mulligan.models.loading import release_models

_GRACE_SECONDS = 2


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
