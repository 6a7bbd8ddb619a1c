"""The fork server, a process that imports Mulligan once and then forks each worker in milliseconds.

A process that has loaded torch or started threads cannot safely fork itself, and `multiprocessing` would run the user's
script again in each child. Each worker has a keeper process, which runs none of the user's code and so can always kill
the worker.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import psutil

from mulligan.core.errors import MulliganError

_PROGRAM = """
import sys
sys.path[:] = sys.argv[2:]
from mulligan import *  # here, or else every worker would import what the user's file names of it
from mulligan.engine.worker_main import main
main(int(sys.argv[1]))
"""
_MOST_DESCRIPTORS = 8
_servers: dict[int, tuple[subprocess.Popen[bytes], socket.socket]] = {}
"""The running servers, by the id of the process that started each, since a forked process needs its own."""
_starting = threading.Lock()


def fork_worker(descriptors: Sequence[int]) -> socket.socket:
    """Starts a worker with these file descriptors, and returns its lifeline: a socket to the worker's keeper.

    When the lifeline is shut or this process dies, the keeper kills the worker and sends back its exit code.
    """
    if not hasattr(os, "fork"):
        raise MulliganError("your own tools run in a worker process, which needs Linux or macOS; on Windows, use WSL")
    lifeline, keepers = _socket_pair()
    with _starting, keepers:
        if os.getpid() not in _servers or _servers[os.getpid()][0].poll() is not None:
            _servers[os.getpid()] = _started_server()
        socket.send_fds(_servers[os.getpid()][1], [b"."], [keepers.fileno(), *descriptors])
    return lifeline


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """Returns a pair of sockets that block, whatever default timeout the user's script has set."""
    for end in (pair := socket.socketpair()):
        end.setblocking(True)
    return pair


def _started_server() -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Starts the server in its own session, so that Ctrl-C reaches only this process, which then ends its workers."""
    ours, theirs = _socket_pair()
    with theirs:
        command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)]
        return subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True), ours


def serve_forks(descriptor: int) -> list[int]:
    """Runs the server's loop.

    It returns only inside a new worker, with the descriptors that were sent for that worker.
    """
    gc.freeze()  # or a worker's first collection would copy every page that it shares
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for a keeper
    with socket.socket(fileno=descriptor) as requests:
        while True:
            _, descriptors, _, _ = socket.recv_fds(requests, 1, _MOST_DESCRIPTORS)
            if not descriptors:
                os._exit(0)
            if os.fork() == 0:
                break
            for one in descriptors:
                os.close(one)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    lifeline, *handed = descriptors
    if worker := os.fork():
        try:
            for one in handed:
                os.close(one)
            _watch_worker(worker, lifeline)
        finally:
            os._exit(0)
    os.close(lifeline)
    os.setsid()
    return handed


def _watch_worker(worker: int, lifeline: int) -> None:
    """Waits for the lifeline to close, and then kills the worker and everything that the worker started.

    That includes its process group, and children that have left the group, as MCP servers do.
    """
    with suppress(OSError):
        os.read(lifeline, 1)
    started = []
    with suppress(psutil.Error):
        started = psutil.Process(worker).children(recursive=True)
    for kill in (os.kill, os.killpg):
        with suppress(OSError):
            kill(worker, signal.SIGKILL)
    for process in started:
        with suppress(psutil.Error):
            process.kill()
    os.write(lifeline, str(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])).encode())
