"""Working through a job's units, here or on Ray, so that a stop at any moment loses only what was under way."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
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
from mulligan.models.request_options import check_request_options
from mulligan.models.served_models import ModelChangedError
from mulligan.models.stage_stores import ledger_config, served_models
from mulligan.models.watching import look_behind, replaced_models
from mulligan.pipeline.attempts import Attempt, MakeJob
from mulligan.pipeline.batch_round import require_replies
from mulligan.pipeline.journal import Journal, absorb_shards, delete_work

PlannedJob = tuple[Stage, MakeJob]
_Item = tuple[int, str, Any]  # a unit, after its position and its id

_FEWEST_FOR_AN_OUTAGE = 16


class Runner:
    """Brings one stage up to date by working through its job, or through one shard of it."""

    def __init__(self, stage: Stage, make: MakeJob) -> None:
        self._stage, self._make = stage, make
        self._unanswered: dict[int, _Item] = {}
        self._units_of_shard = 0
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
        again = (ask_again and self._stage.unanswered > 0) or self._tasks_changed() or self._models_changed(ask_again)
        if self._stage.plays_unnamed_model and not self._stage.why_due():
            say(f"{self._stage.name}: played again, since it may have changed; a `revision` says that it has not")
            again = True
        self._complete(lambda: self._fill(None), again=again)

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
        stored = self._stage.counts.get("task_hashes")
        return bool(stored) and stored != self._task_hashes

    def _models_changed(self, may_redo: bool) -> bool:
        """Whether to redo a finished stage for another model. One that a `revision` names may be gone on purpose."""
        stage, redo = self._stage, False
        if not stage.served or stage.plays_unnamed_model or stage.why_due():
            return False
        with served_models(stage.folder) as known:
            for key, then in wait_for(replaced_models(stage, known)).items():
                named = stage.served[key].revision
                step = "change its `revision`" if named else f"run `mulligan {stage.command}`"
                outcome = f"is kept; to redo it, {step}" if named or not may_redo else "is done again"
                say(f"note: {stage.name} was made with {then} as {key}, which is no longer served, and {outcome}")
                redo |= may_redo and not named
        return redo

    def merge(self) -> None:
        """Write the stage's files from its finished shards."""

        def total() -> int:
            with self._journal(None) as journal:
                return journal.total_of_shards()

        self._complete(total, again=False)

    def _journal(self, shard: Shard | None) -> closing[Journal]:
        return closing(Journal(self._stage, shard, self._job.entry))

    def _fill(self, shard: Shard | None) -> int:
        """Does the units that the journal lacks, and starts over for each model whose first reply is another's."""
        check_request_options(self._stage)
        if self._stage.command == "generate" and self._stage.batched:
            wait_for(require_replies(self._stage, self._make))
        with served_models(self._stage.folder, shard) as known:
            wait_for(look_behind(self._stage, known))
        for _ in self._stage.served:
            with suppress(ModelChangedError):
                return self._fill_once(shard)
        return self._fill_once(shard)

    def _fill_once(self, shard: Shard | None) -> int:
        self._unanswered.clear()
        with self._journal(shard) as journal:
            total = wait_for(self._work(journal, shard))
            if shard:
                journal.mark_finished(shard, total)
        return total

    def _complete(self, fill: Callable[[], int], *, again: bool) -> None:
        """`fill` completes the journal, and returns the number of units."""

        def work() -> Json:
            absorb_shards(self._stage.folder)
            total = fill()
            with self._journal(None) as journal:
                return self._finish(journal, total)

        # With units unanswered, the journal stays so that only they are done again.
        if self._stage.run(work, again=again) and (self._stage.plays_unnamed_model or not self._stage.unanswered):
            delete_work(self._stage)

    def run_shard(self, shard: Shard) -> Json:
        self._fill(shard)
        return {"episodes": self._units_of_shard, "unanswered": len(self._unanswered)}

    def _dealt(self, shards: int) -> Iterator[tuple[int, str, Any]]:
        """Yields each unit after its shard and its id. A group stays in one shard, which pays for its requests once."""
        number, previous = -1, None
        for name, unit in self._job.units():
            group = self._job.group(unit) if shards > 1 else None
            number, previous = number + (group is None or group != previous), group
            yield number % shards, name, unit

    @asynccontextmanager
    async def _workers(self, shard: Shard | None) -> AsyncIterator[Attempt]:
        recipe, folder, config = self._stage.recipe, self._stage.folder, ledger_config(self._stage, shard)
        if recipe.runtime.ray.address:
            from mulligan.pipeline.cluster import ray_workers  # Ray is an extra

            async with ray_workers(recipe, folder, config, self._make, self._lanes) as attempt:
                yield attempt
        else:
            async with aclosing(Ledger(config)) as ledger, Models(recipe, folder, ledger) as models:
                with charging(models.meter):
                    yield self._make(models).attempt

    async def _work(self, journal: Journal, part: Shard | None) -> int:
        """Does the units that the journal lacks. Returns how many units the whole job has."""
        shard, lanes = part or Shard(0, 1), self._lanes
        total = failures_in_a_row = self._units_of_shard = 0

        def due() -> Iterator[_Item]:
            nonlocal total
            for position, (index, name, unit) in enumerate(self._dealt(shard.count)):
                total = position + 1
                if index == shard.index:
                    self._units_of_shard += 1
                    # Where a domain's server failed while tasks were drawn, a place may hold another task now.
                    if (entry := journal.get(position)) is None or entry.id != name:
                        yield position, name, unit
                    elif entry.unanswered:
                        self._unanswered[position] = position, name, unit
                    else:
                        advance()

        async def do(item: _Item) -> str | None:
            position, name, unit = item
            entry, why = await attempt(name, unit)
            journal.put(position, entry)
            if why:
                self._unanswered[position] = item
            else:
                self._unanswered.pop(position, None)
                advance()
            return why

        async def do_until_an_outage(item: _Item) -> None:
            nonlocal failures_in_a_row
            why = await do(item)
            failures_in_a_row = failures_in_a_row + 1 if why else 0
            if failures_in_a_row >= max(_FEWEST_FOR_AN_OUTAGE, 2 * self._stage.recipe.runtime.concurrency):
                raise MulliganError(f"{why}; stopped after {failures_in_a_row} such failures in a row, nothing is lost")

        with bar(self._stage.name, len(range(shard.index, self._job.size, shard.count))) as advance:
            async with self._workers(part) as attempt:
                await in_lanes(do_until_an_outage, due(), lanes)
                await in_lanes(do, list(self._unanswered.values()), lanes)  # by now, a burst of errors may be over
        return total

    def _finish(self, journal: Journal, total: int) -> Json:
        stage, entries = self._stage, journal.entries
        gaps = journal.gaps(total)
        if gaps and not any(entry.piece for entry in entries(total)):
            raise MulliganError(gaps[0]["reason"])
        counts = self._job.finish((entry.piece for entry in entries(total) if entry.piece), len(gaps))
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
        with served_models(stage.folder) as known:
            served = {key: said for key, source in stage.served.items() if (said := known.behind(source).model_dump())}
        made_with = {"task_hashes": self._task_hashes, "served": served}
        return counts | {name: value for name, value in (made_with | extra).items() if value}
