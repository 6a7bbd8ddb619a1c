"""Lets the shards and training ranks on one machine take turns at a shared sandbox."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from getpass import getuser
from pathlib import Path
from tempfile import gettempdir
from uuid import uuid4

from filelock import FileLock


class TurnTaking:
    """A lock on a sandbox, by its name. `forget` is called when somebody else has used it since our last turn."""

    def __init__(self, name: str, forget: Callable[[], None]) -> None:
        self._forget, self._mark = forget, uuid4().hex
        self._last_user = Path(gettempdir()) / f"mulligan-{getuser()}-{name}"

    @contextmanager
    def mine(self) -> Iterator[None]:
        with FileLock(f"{self._last_user}.lock"):
            if not self._last_user.exists() or self._last_user.read_text() != self._mark:
                self._forget()
                self._last_user.write_text(self._mark)
            yield
