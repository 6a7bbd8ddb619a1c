"""A key-value store in an SQLite file, which a killed process or a full disk cannot leave half-written.

The run folder's locks ensure that only one process uses a file at a time. SQLite then needs no shared memory, so the
store works on NFS too.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import writing

_VERSION = 1


class Store(AbstractContextManager["Store"]):
    """A persistent mapping of text to text.

    The file is made by the first `put`. Without a path, entries are kept in memory.
    """

    def __init__(self, path: Path | None, under: Path | None = None) -> None:
        """`under` is an optional fallback store for keys that this one lacks. Nobody may write to it meanwhile."""
        self._path = path
        self._own: sqlite3.Connection | None = None
        self._layers: list[sqlite3.Connection] = []
        with self._reporting(under):
            if under and under.exists():
                self._layers.append(_connect(f"{under.resolve().as_uri()}?immutable=1"))
                _require_version(self._layers[0], under)
        if path and path.exists():
            with self._reporting(path):
                self._open()

    def _open(self) -> sqlite3.Connection:
        if self._own is None:
            if self._path:
                with writing(self._path):
                    self._path.parent.mkdir(parents=True, exist_ok=True)
            self._own = _connect(self._path.resolve().as_uri() if self._path else ":memory:")
            self._layers.insert(0, self._own)
            self._own.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            if not _require_version(self._own, self._path):
                table = "CREATE TABLE entries (key TEXT PRIMARY KEY, value TEXT)"
                self._own.executescript(f"BEGIN; {table}; PRAGMA user_version={_VERSION}; COMMIT")
        return self._own

    @contextmanager
    def _reporting(self, path: Path | None) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise MulliganError(
                f"cannot write {path}: {error}; if the disk is full, make room and run the same command again"
            ) from error
        except sqlite3.DatabaseError as error:
            raise MulliganError(f"{path} is damaged ({error}); delete it, and what it held is made again") from error

    def get(self, key: str) -> str | None:
        with self._reporting(self._path):
            for layer in self._layers:
                if row := layer.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone():
                    return str(row[0])
        return None

    def items(self, prefix: str = "") -> dict[str, str]:
        query = "SELECT key, value FROM entries WHERE key >= ? AND key < ?"
        with self._reporting(self._path):
            return {k: v for layer in self._layers[::-1] for k, v in layer.execute(query, (prefix, f"{prefix}\uffff"))}

    def put(self, key: str, value: str) -> None:
        with self._reporting(self._path):
            self._open().execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", (key, value))

    def absorb(self, path: Path) -> None:
        """Move another store's entries into this one. A kill half-way leaves them in both."""
        with Store(path) as other, self._reporting(self._path):
            own = self._open()
            with own:
                own.execute("BEGIN")
                rows = other._open().execute("SELECT key, value FROM entries")
                own.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)
            # The entries must be on disk before the other copy is deleted.
            own.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        delete_store(path)

    def close(self) -> None:
        for layer in self._layers:
            layer.close()

    def __exit__(self, *error: object) -> None:
        self.close()


def delete_store(path: Path) -> None:
    for suffix in ("-wal", "-journal", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def _connect(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, timeout=60)


def _require_version(connection: sqlite3.Connection, path: Path | None) -> int:
    """Returns the file's format version, which is 0 until its table exists. Raises if the version is too new."""
    found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if found > _VERSION:
        raise MulliganError(f"{path} has format version {found}, and this Mulligan reads {_VERSION}; upgrade Mulligan")
    return found
