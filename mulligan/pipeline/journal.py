"""A stage's finished units, kept until its files are written, and the shards' part in that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from mulligan.core.concurrency import wait_for
from mulligan.core.errors import MulliganError
from mulligan.core.folder import RunFolder, Shard
from mulligan.core.job import JournalEntry
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.core.store import Store, delete_store
from mulligan.models.ledger import Ledger, LedgerConfig, total_usage
from mulligan.models.metering import Meter, charging
from mulligan.models.stage_stores import SERVED_MODELS, SPENDING, replies_file, served_models, store_paths, work_file


@contextmanager
def charging_simulators(recipe: Recipe, folder: RunFolder) -> Iterator[Meter]:
    """For playing tasks outside a job, which has a ledger of its own. Needs the lock on the whole folder."""
    cap = recipe.runtime.max_cost
    ledger = Ledger(LedgerConfig(spending=store_paths(folder, None, SPENDING), account="simulator", cap=cap))
    try:
        with charging(meter := Meter(ledger, cap is not None, waits=False)):
            yield meter
    finally:
        wait_for(ledger.aclose())


def _spent_in(folder: RunFolder) -> float:
    with Store(None, folder.cache() / SPENDING) as spending:
        return total_usage(spending).cost


def with_cap_left(recipe: Recipe, others: Sequence[RunFolder]) -> Recipe:
    """The recipe with its spending cap lowered by what the runs in those other folders have spent."""
    cap = recipe.runtime.max_cost
    left = cap and max(0.0, round(cap - sum(map(_spent_in, others)), 6))
    return recipe.but(runtime=recipe.runtime.but(max_cost=left))


def absorb_shards(folder: RunFolder) -> None:
    """Take over all that shards have done and paid for, finished or not. Needs the lock on the whole folder."""
    for cache in folder.shard_caches():
        for path in sorted(cache.rglob("*.sqlite")):
            own = folder.cache() / path.relative_to(cache)
            with served_models(folder) if path.name == SERVED_MODELS else Store(own) as store:
                store.absorb(path)


def recover_stores(stage: Stage) -> None:
    """Completes the writes that a killed job left in SQLite's log, which a store that only reads could not see."""
    for name in (replies_file(stage), SPENDING, SERVED_MODELS, work_file(stage, "units")):
        if (stage.folder.cache() / f"{name}-wal").exists():
            Store(stage.folder.cache() / name).close()


def has_shards(stage: Stage) -> bool:
    caches = [stage.folder.cache(), *stage.folder.shard_caches()]
    return any((cache / work_file(stage, "units")).exists() for cache in caches)


def delete_work(stage: Stage) -> None:
    """Deletes a stage's journals, also those begun under other settings. The replies that it paid for stay."""
    for path in stage.folder.cache().joinpath("work", stage.name).glob("*.sqlite"):
        delete_store(path)


class _WithoutPiece(BaseModel):
    """A journal's entry, of which the piece is passed over."""

    id: str
    unanswered: str | None


class Journal:
    """The finished units of a stage, by position, from which a stopped run resumes.

    Units that were finished before a served model changed are no longer found.
    """

    def __init__(self, stage: Stage, shard: Shard | None, entry: type[JournalEntry[Any]]) -> None:
        self._store, self._entry = Store(*store_paths(stage.folder, shard, work_file(stage, "units"))), entry
        with served_models(stage.folder, shard) as known:
            self._prefix = f"{changes}/" if (changes := known.changes(stage.served.values())) else ""

    def get(self, position: int) -> JournalEntry[Any] | None:
        text = self._store.get(f"{self._prefix}{position}")
        return self._entry.model_validate_json(text) if text else None

    def put(self, position: int, entry: str) -> None:
        self._store.put(f"{self._prefix}{position}", entry)

    def _texts(self, total: int) -> Iterator[str]:
        for position in range(total):
            if not (text := self._store.get(f"{self._prefix}{position}")):
                raise MulliganError(f"unit {position} is gone from the cache; run the stage without --shard to redo it")
            yield text

    def entries(self, total: int) -> Iterator[JournalEntry[Any]]:
        return map(self._entry.model_validate_json, self._texts(total))

    def gaps(self, total: int) -> list[Json]:
        """The `id` of each unit that a server left unanswered, and the `reason`. No piece is built for this."""
        entries = map(_WithoutPiece.model_validate_json, self._texts(total))
        return [{"id": entry.id, "reason": entry.unanswered} for entry in entries if entry.unanswered]

    def mark_finished(self, shard: Shard, total: int) -> None:
        self._store.put(f"{self._prefix}shard {shard}", str(total))

    def total_of_shards(self) -> int:
        """The stage's number of units. Fails unless every shard of some split has finished."""
        finished = self._store.items(f"{self._prefix}shard ")
        totals = {Shard.parse(key.split()[1]): int(total) for key, total in finished.items()}
        splits = ([Shard(index, count) for index in range(count)] for count in {shard.count for shard in totals})
        lacking = min(([shard for shard in split if shard not in totals] for split in splits), key=len, default=None)
        if lacking is None or lacking:
            which = f"the shards {', '.join(map(str, lacking))} have not" if lacking else "no shard has"
            raise MulliganError(f"{which} finished; run them again, or run the stage without --shard to do the rest")
        return next(iter(totals.values()))

    def close(self) -> None:
        self._store.close()
