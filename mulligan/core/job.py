"""`Job` splits a stage that calls models into units, which can run in any order, anywhere, and more than once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from mulligan.core.errors import BackendError
from mulligan.core.records import Json, Record

Unit = TypeVar("Unit")
Piece = TypeVar("Piece", bound=Record)


class JournalEntry(Record, Generic[Piece]):
    """The result of one unit of a job, as the journal keeps it."""

    id: str
    piece: Piece | None
    unanswered: str | None
    """The reason why the piece is missing or incomplete, if a server did not answer."""


class Job(ABC, Generic[Unit, Piece]):
    """The work of a stage that asks models.

    `units` lists the work, `do` turns one unit into one piece, and `finish` writes the stage's files from the pieces.
    A job knows nothing of concurrency, resuming, shards or Ray, which are the runner's.
    """

    entry: type[JournalEntry[Piece]]
    width = 1
    """The number of conversations that one unit has open at once.

    A local model caches only `runtime.concurrency` conversations.
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """The approximate number of units."""

    @abstractmethod
    def units(self) -> Iterable[tuple[str, Unit]]:
        """Yields each unit with its id, in the same order in every process."""

    def group(self, unit: Unit) -> object:
        """Returns the same value for neighbouring units that send many of the same requests, or else None."""
        return None

    @abstractmethod
    async def do(self, unit: Unit) -> Piece: ...

    @abstractmethod
    def finish(self, pieces: Iterable[Piece], unanswered: int) -> Json:
        """Write the stage's files from the pieces, which come in the units' order. Returns the stage's counts."""

    def gap(self, piece: Piece) -> str | None:
        """Returns the reason why a server left part of this piece unanswered, or None if the piece is complete."""
        return None

    async def attempt(self, name: str, unit: Unit) -> tuple[str, str | None]:
        """Runs a unit. Returns its journal entry as JSON, and the reason if it went unanswered."""
        try:
            piece = await self.do(unit)
        except BackendError as error:
            entry = self.entry(id=name, piece=None, unanswered=str(error))
        else:
            entry = self.entry(id=name, piece=piece, unanswered=self.gap(piece))
        return entry.model_dump_json(), entry.unanswered
