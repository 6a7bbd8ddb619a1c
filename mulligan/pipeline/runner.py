"""Working through a job's units, here or on Ray, so that a stop at any moment loses only what was under way."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager
from functools import cached_property
from typing import Any

from mulligan.core.concurrency import in_lanes, wait_for
from mulligan.core.dependencies import KEY, keys
from mulligan.core.errors import MulliganError
from mulligan.core.files import write_records
from mulligan.core.folder import Shard
from mulligan.core.job import Job
from mulligan.core.progress import bar, say
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.core.store import Store
from mulligan.envs.catalog import load_domains
from mulligan.models.ledger import Ledger, LedgerConfig, total_usage
from mulligan.models.metering import charging
from mulligan.models.pool import Models
from mulligan.models.stage_stores import ledger_config
from mulligan.pipeline.attempts import Attempt, MakeJob, attempt_with
from mulligan.pipeline.journal import Journal, absorb_shards, delete_work

PlannedJob = tuple[Stage, MakeJob]

_FEWEST_FOR_AN_OUTAGE = 16


class Runner:
    """Brings one stage up to date by working through its job, or through one shard of it."""

    def __init__(self, stage: Stage, make: MakeJob, shard: Shard | None = None) -> None:
        self._stage, self._make, self._shard = stage, make, shard
        self._total = self._failures_in_a_row = 0
        self._idle_models = Models(stage.recipe, stage.folder, Ledger(LedgerConfig()))

    @cached_property
    def _job(self) -> Job[Any, Any]:
        """A copy of the job that only lists the units and writes the files, so its models are never asked."""
        load_domains(self._stage.recipe.world.domains)
        return self._make(self._idle_models)

    @property
    def _lanes(self) -> int:
        """How many units run at once. Servers get spares, so that a request is ready whenever a slot comes free."""
        concurrency, width = self._stage.recipe.runtime.concurrency, self._job.width
        return 2 * concurrency if self._idle_models.all_served else max(1, concurrency // width)

    def run(self, *, ask_again: bool = True) -> None:
        """Bring the stage up to date. `ask_again` is for the units that a server left unanswered last time."""
        again = (ask_again and self._stage.unanswered > 0) or self._tasks_changed()
        if self._stage.plays_unnamed_model and not self._stage.why_due():
            say(f"{self._stage.name}: played again, since it may have changed; a `revision` says that it has not")
            again = True
        self._complete(lambda journal: wait_for(self._work(journal)), again=again)

    @cached_property
    def _task_hashes(self) -> Json:
        """An environment's tasks may come from any file or server, so they are known by running them."""
        plays = keys(KEY.world).keys <= self._stage.depends_on.keys
        task_sets = load_domains(self._stage.recipe.world.domains) if plays else []
        return {tasks.name: version for tasks in task_sets if (version := tasks.version)}

    def _tasks_changed(self) -> bool:
        """No user's file is run for a stage that kept no hashes, or kept an earlier release's under another name."""
        if self._stage.why_due():
            return False
        stored = self._stage.folder.manifest().stages[self._stage.name].counts.get("task_hashes")
        return bool(stored) and stored != self._task_hashes

    def merge(self) -> None:
        """Write the stage's files from its finished shards."""

        def count(journal: Journal) -> None:
            self._total = journal.total_of_shards()

        self._complete(count, again=False)

    def _complete(self, fill: Callable[[Journal], object], *, again: bool) -> None:
        def work() -> Json:
            absorb_shards(self._stage.folder)
            with Journal(self._stage, None, self._job.entry) as journal:
                fill(journal)
                return self._finish(journal)

        # With units unanswered, the journal stays so that only they are done again.
        if self._stage.run(work, again=again) and (self._stage.plays_unnamed_model or not self._stage.unanswered):
            delete_work(self._stage)

    def run_shard(self) -> Json:
        assert self._shard
        with Journal(self._stage, self._shard, self._job.entry) as journal:
            unanswered = wait_for(self._work(journal))
            journal.mark_finished(self._shard, self._total)
        return {"episodes": len(range(self._shard.index, self._total, self._shard.count)), "unanswered": unanswered}

    @asynccontextmanager
    async def _workers(self) -> AsyncIterator[Attempt]:
        recipe, folder, config = self._stage.recipe, self._stage.folder, ledger_config(self._stage, self._shard)
        if recipe.runtime.ray.address:
            from mulligan.pipeline.cluster import ray_workers  # Ray is an extra

            async with ray_workers(recipe, folder, config, self._make, self._lanes) as attempt:
                yield attempt
        else:
            async with aclosing(Ledger(config)) as ledger, Models(recipe, folder, ledger) as models:
                with charging(models.meter):
                    yield attempt_with(self._make(models))

    async def _work(self, journal: Journal) -> int:
        """Does the units that the journal lacks. Returns how many stay unanswered."""
        shard, lanes = self._shard or Shard(0, 1), self._lanes
        later: list[tuple[int, str, Any]] = []
        unanswered = 0

        def due() -> Iterator[tuple[int, str, Any]]:
            for position, (name, unit) in enumerate(self._job.units()):
                self._total = position + 1
                if position % shard.count == shard.index:
                    # Where a domain's server failed while tasks were drawn, a place may hold another task now.
                    if (entry := journal.get(position)) is None or entry.id != name:
                        yield position, name, unit
                    elif entry.unanswered:
                        later.append((position, name, unit))
                    else:
                        advance()

        async def first(item: tuple[int, str, Any]) -> None:
            if why := await do(item):
                later.append(item)
                self._failures_in_a_row += 1
                if self._failures_in_a_row >= max(_FEWEST_FOR_AN_OUTAGE, 2 * self._stage.recipe.runtime.concurrency):
                    raise MulliganError(
                        f"{why}; stopped after {self._failures_in_a_row} such failures in a row, nothing is lost"
                    )
            else:
                self._failures_in_a_row = 0

        async def second(item: tuple[int, str, Any]) -> None:
            nonlocal unanswered
            if await do(item):
                unanswered += 1

        async def do(item: tuple[int, str, Any]) -> str | None:
            entry, why = await attempt(*item[1:])
            journal.put(item[0], entry)
            if not why:
                advance()
            return why

        with bar(self._stage.name, len(range(shard.index, self._job.size, shard.count))) as advance:
            async with self._workers() as attempt:
                await in_lanes(first, due(), lanes)
                await in_lanes(second, later, lanes)  # by now, a burst of errors may be over
        return unanswered

    def _finish(self, journal: Journal) -> Json:
        stage, entries = self._stage, journal.entries
        gaps = [{"id": entry.id, "reason": entry.unanswered} for entry in entries(self._total) if entry.unanswered]
        if gaps and not any(entry.piece for entry in entries(self._total)):
            raise MulliganError(gaps[0]["reason"])
        counts = self._job.finish((entry.piece for entry in entries(self._total) if entry.piece), len(gaps))
        listed = stage.folder.unanswered(stage.name)
        if gaps:
            write_records(listed, gaps)
            say(
                f"note: {listed} lists {len(gaps)} that a server left unanswered; `mulligan {stage.command}` asks again"
            )
        else:
            listed.unlink(missing_ok=True)
        with Store(*ledger_config(stage, None).spending) as spending:
            usage = total_usage(spending, stage.fingerprint)
        extra = usage.but(cost=round(usage.cost, 6)).model_dump() | {"unanswered": len(gaps)}
        return counts | {name: value for name, value in ({"task_hashes": self._task_hashes} | extra).items() if value}
