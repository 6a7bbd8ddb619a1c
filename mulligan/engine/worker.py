"""The parent's side of a worker process. The worker runs a user's code, and is killed if that takes too long.

Each shard, Ray worker and training rank has its own worker. A worker and the processes that it started end with their
parent, and at a normal end the user's `atexit` functions run first. What the user's code prints appears in the parent's
streams, and the user's script needs no `__main__` guard.
"""

import atexit
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import cache_from_source
from math import inf
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic
from typing import Any, Generic, TypeVar

from mulligan.core.concurrency import interruptible
from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.folder import content_hash
from mulligan.core.user_files import code_loaded_by
from mulligan.engine.fork_server import fork_worker
from mulligan.engine.read_files import Stamps
from mulligan.engine.time_limits import Limit, SharedLimit
from mulligan.engine.worker_main import FOLLOW, LOAD
from mulligan.engine.worker_messages import Printed, Raised, unpacked

T = TypeVar("T")
_POLL_MILLISECONDS = 50
_SECONDS_TO_EXIT = 10


class WorkerStopped(BackendError):
    """A user's code hung or crashed.

    Its process and all of its state are gone, and the next call starts a new process.
    """


class _InTheWorker(Exception):
    """Holds a worker's traceback, as the cause of the error that it sent."""


class _Process:
    """One process of a worker. A worker gets a new one after each hang or crash."""

    def __init__(self, name: str) -> None:
        self.talk, theirs = Pipe()
        with theirs, TemporaryFile() as memory:
            memory.truncate(SharedLimit.SIZE)
            self.limit = SharedLimit(memory.fileno())
            self.limit.set(Limit(name))
            self.lifeline = fork_worker([theirs.fileno(), memory.fileno(), 0, 1, 2])
        self.folder, self.variables = "", dict[str, str]()
        """The parent's working folder and environment variables, as far as the worker has been told of them."""
        self._poll = select.poll()
        self._poll.register(self.talk, select.POLLIN)

    def has_message(self) -> bool:
        return bool(self._poll.poll(_POLL_MILLISECONDS))

    def kill(self) -> str:
        """Kills the process, and returns how it ended once it has released its files, locks and ports."""
        with self.talk, self.lifeline, suppress(OSError, ValueError):
            self.lifeline.shutdown(socket.SHUT_WR)
            code = int(self.lifeline.recv(16))
            return f"exit code {code}" if code >= 0 else signal.Signals(-code).name
        return "no exit code"


_running: dict["Worker[Any]", _Process] = {}


class Worker(Generic[T]):
    """A process in which `load(file)` has run. `loaded` is the result, and its `Hosted` functions run in that process.

    A call of such a function raises WorkerStopped if the process has been lost since the last call, so that the caller
    starts afresh.
    """

    def __init__(self, file: Path, load: Callable[[Path], T]) -> None:
        self._file, self._load = file, load
        self._read, self._turn, self._known_gone = Stamps(), threading.RLock(), False
        self._code: dict[Path, str] = {}
        code_loaded_by(file).clear()
        self.loaded: T = self._start()

    def edited(self) -> list[Path]:
        """Returns the files that the worker's code has read, and that have changed since."""
        return self._read.edited()

    def follow(self) -> None:
        """Sends the worker the working folder and environment variables, which a notebook may have changed."""
        with self._turn, suppress(WorkerStopped):
            if process := _running.get(self):
                folder, told, now = str(Path.cwd()), process.variables, dict(os.environ)
                changed = {name: now.get(name) for name in told | now if told.get(name) != now.get(name)}
                self._ask(FOLLOW, None if folder == process.folder else folder, [*map(str, sys.path)], changed)
                process.folder, process.variables = folder, now

    def close(self) -> None:
        """Lets the worker exit normally, so that its files are flushed and its `atexit` functions run."""
        with self._turn:
            if process := _running.get(self):
                with suppress(WorkerStopped):
                    self._exchange(process, None, monotonic() + _SECONDS_TO_EXIT)
        for file in self.edited():
            if file.suffix == ".py":  # bytecode would outlive a quick edit
                Path(cache_from_source(str(file))).unlink(missing_ok=True)

    def _start(self) -> Any:
        _running[self], self._known_gone = _Process(str(self._file)), False
        try:
            self.follow()
            return self._ask(LOAD, partial(self._load, self._file))
        except BaseException:
            self.close()
            raise

    def _call(self, number: int, /, *arguments: Any, **options: Any) -> Any:
        with self._turn:
            try:
                if self._known_gone:
                    if code := [file for file, then in self._code.items() if content_hash(file) != then]:
                        raise MulliganError(f"{code[0]} was edited while it was in use; run the same command again")
                    self._start()
                return self._ask(number, *arguments, **options)
            except WorkerStopped:
                self._known_gone = True
                raise

    def _ask(self, number: int, /, *arguments: Any, **options: Any) -> Any:
        if not (process := _running.get(self)):
            raise WorkerStopped(f"the process that ran {self._file} has ended")
        reply = self._exchange(process, (number, arguments, options))
        if isinstance(reply, Raised):
            raise reply.error from _InTheWorker(f"\n{reply.traceback}")
        return reply

    def _exchange(self, process: _Process, request: object, deadline: float = inf) -> Any:
        """Sends a request and returns the reply.

        Anything that interrupts this, including Ctrl-C, ends the worker's process.
        """
        try:
            with interruptible:
                process.talk.send(request)
                return self._reply(process, deadline)
        except BaseException as error:
            what, ending = process.limit.get().what, _running.pop(self).kill()
            if isinstance(error, EOFError | ConnectionError):
                raise WorkerStopped(f"{what} ended its process ({ending})") from None
            raise

    def _reply(self, process: _Process, deadline: float) -> Any:
        while True:
            if process.has_message():
                message = unpacked(process.talk.recv_bytes(), lambda number: partial(self._call, number))
                if isinstance(message, Printed):
                    print(message.text, end="", file=getattr(sys, message.stream), flush="\n" in message.text)
                elif isinstance(message, Stamps):
                    self._note(message)
                else:
                    return message
            if monotonic() > min(deadline, (limit := process.limit.get()).deadline):
                raise WorkerStopped(f"{limit.what} gave no answer in {limit.seconds:g} s")

    def _note(self, read: Stamps) -> None:
        """Records the files that the worker has read.

        Stamps from an earlier process are kept, since its results are still in use.
        """
        self._read |= {file: stamp for file, stamp in read.items() if not (stamp and file in self._read)}
        for file in (Path(file) for file, stamp in read.items() if stamp and file.endswith(".py")):
            code_loaded_by(self._file).setdefault(file.resolve(), self._code.setdefault(file, content_hash(file)))


@atexit.register
def _close_all() -> None:
    for worker in list(_running):
        worker.close()


if hasattr(os, "register_at_fork"):  # a fork of this process starts workers of its own
    os.register_at_fork(after_in_child=_running.clear)
