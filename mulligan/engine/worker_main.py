"""The worker's side: it loads a user's file and runs the functions that its parent asks for, all on its main thread."""

import io
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from mulligan.core.errors import MulliganError, first_line
from mulligan.engine.fork_server import serve_forks
from mulligan.engine.read_files import Reads
from mulligan.engine.time_limits import SharedLimit, report_limits_to
from mulligan.engine.user_code import Refusal
from mulligan.engine.worker_messages import Printed, Raised, packed

FOLLOW, LOAD = 0, 1
"""The numbers of the two functions that every worker starts with."""
_PIECE = 2048
"""The most characters that are sent in one write, so that the parent never waits for the rest of a message."""


class _Forwarded(io.TextIOWrapper):
    """A standard stream that forwards its text to the parent's stream, which in a notebook is not a file."""

    def __init__(self, name: str, descriptor: int, send: Callable[[bytes], None]) -> None:
        super().__init__(io.FileIO(descriptor, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        self._name, self._send, self._worker = name, send, os.getpid()

    def write(self, text: str) -> int:
        if os.getpid() != self._worker or not isinstance(text, str):
            return super().write(text)
        for start in range(0, len(text), _PIECE):
            self._send(packed(Printed(self._name, text[start : start + _PIECE]), []))
        return len(text)


def _follow(folder: str | None, path: list[str], variables: Mapping[str, str | None]) -> None:
    """Applies the changes in the parent's working folder, import path and environment variables."""
    if folder:
        os.chdir(folder)
    sys.path += [entry for entry in path if entry not in sys.path]
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _raised(error: BaseException) -> Raised:
    if isinstance(error, Refusal):
        return Raised(error, "")
    known = error if isinstance(error, MulliganError) else MulliganError(f"{type(error).__name__}: {first_line(error)}")
    return Raised(known, "".join(traceback.format_exception(error)))


def main(requests: int) -> None:
    """Runs the fork server. In each worker it then answers requests until the parent has no more."""
    talk, limit, *streams = serve_forks(requests)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    report_limits_to(SharedLimit(limit))
    os.close(limit)
    os.set_inheritable(talk, False)
    parent, sending = Connection(talk), threading.RLock()
    os.register_at_fork(after_in_child=parent.close)  # or the parent would not see this process die

    def send(message: bytes) -> None:
        with sending, suppress(OSError):
            parent.send_bytes(message)

    sys.stdout, sys.stderr = _Forwarded("stdout", 1, send), _Forwarded("stderr", 2, send)
    del sys.argv[1:]
    os.environ.clear()
    sys.path.clear()
    hosted: list[Callable[..., Any]] = [_follow, lambda load: load()]
    reads = Reads()
    with suppress(EOFError, ConnectionError):
        while request := parent.recv():
            number, arguments, options = request
            try:
                reply = packed(hosted[number](*arguments, **options), hosted)
            except BaseException as error:  # noqa: BLE001 - the parent raises it
                reply = packed(_raised(error), hosted)
            if news := reads.news():
                send(packed(news, hosted))
            send(reply)
