"""This module keeps examples' tokens on disk, so that a process's memory does not grow with the size of a run."""

import mmap
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO
from weakref import finalize

from mulligan.core.files import writing
from mulligan.data_gen.rows import Example, Tokens

_FIRST_BYTES = 2**20


class TokenFile:
    """Writes tokens to nameless files in `folder`, and maps them. The files go with the last example, or the process.

    A map cannot grow, so each new file is as large as all before it. What has not been written takes no room.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._mapped = folder or Path(gettempdir()), 0
        self._file: IO[bytes]
        self._free = memoryview(b"")

    def stored(self, example: Example) -> Example:
        return Example(self._stored(example.input_ids), self._stored(example.labels), example.weights)

    def _stored(self, tokens: Tokens) -> Tokens:
        if isinstance(tokens, memoryview):
            return tokens
        data = tokens.tobytes()
        with writing(self._folder):
            if len(data) > len(self._free):
                self._open(max(len(data), self._mapped, _FIRST_BYTES))
            self._file.write(data)  # through the map, a full disk would end the process with a signal
            self._file.flush()
        own, self._free = self._free[: len(data)], self._free[len(data) :]
        return own.cast("i")

    def _open(self, size: int) -> None:
        self._file = TemporaryFile(dir=self._folder)  # noqa: SIM115 - it is written to for as long as this lives
        finalize(self, self._file.close)
        self._file.truncate(size)
        self._free = memoryview(mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ))
        self._mapped += size
