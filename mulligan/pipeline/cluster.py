"""Doing a job's units on a running Ray cluster. Only this machine writes to the run folder."""

import asyncio
import logging
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from mulligan.core.concurrency import cancel
from mulligan.core.errors import MulliganError, first_line
from mulligan.core.folder import RunFolder
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.envs.catalog import load_domains
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.metering import Meter, charging
from mulligan.models.pool import Models
from mulligan.pipeline.attempts import Attempt, MakeJob

try:
    import ray
    from ray.exceptions import RayActorError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError as error:
    raise MulliganError("runtime.ray.address needs Mulligan's ray extra, as in pip install '.[ray]'") from error

_MOST_DEATHS = 3
_UNBOUNDED = 100_000  # calls under way in one actor; the lanes are what bounds them


async def _result(call: Awaitable[Any]) -> Any:
    """Awaits a remote call. An error of ours comes back as it was raised, without Ray's traceback in its message."""
    try:
        return await call
    except RayTaskError as error:
        if isinstance(error.cause, MulliganError):
            raise error.cause from None
        raise


class _LedgerActor:
    """The actor that holds the job's one ledger."""

    async def open(self, directory: Path, config: LedgerConfig) -> None:
        os.chdir(directory)
        self._ledger = Ledger(config)

    async def call(self, method: str, *arguments: Any) -> Any:
        return await getattr(self._ledger, method)(*arguments)


@dataclass(frozen=True)
class _RemoteLedger:
    """Stands in for a `Ledger`, and passes every call on to the actor that holds it."""

    ledger_actor: Any

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def call(*arguments: Any) -> Any:
            try:
                return await _result(self.ledger_actor.call.remote(method, *arguments))
            except RayActorError as error:
                raise MulliganError(
                    "Ray lost the process that keeps the replies; run the same command again"
                ) from error

        return call


class _Worker:
    """The actor that does units, with models of its own."""

    async def open(
        self, directory: Path, recipe: Recipe, root: Path, ledger_actor: Any, name: str, make: MakeJob
    ) -> None:
        with suppress(FileNotFoundError):  # without a shared disk, a recipe that names no local file still works
            os.chdir(directory)
        load_domains(recipe.world.domains)
        self._models = Models(recipe, RunFolder(root), cast(Ledger, _RemoteLedger(ledger_actor)), name)
        self._models.enter_context(charging(self._models.meter))
        self._job = make(self._models)

    async def attempt(self, name: str, unit: Any) -> tuple[str, str | None]:
        return await self._job.attempt(name, unit)

    async def close(self) -> None:
        await self._models.aclose()


@dataclass
class _WorkerHandle:
    """The pool's hold on one worker: its actor, its name in the ledger, and whether it has died."""

    actor: Any
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    dead: asyncio.Event = field(default_factory=asyncio.Event)


class _WorkerPool:
    """The Ray workers of a job. A unit goes to whichever has a free lane, and to another if that one dies."""

    def __init__(self, recipe: Recipe, folder: RunFolder, ledger_actor: Any, make: MakeJob) -> None:
        self._recipe, self._folder, self._ledger_actor, self._make = recipe, folder, ledger_actor, make
        self._free: asyncio.Queue[_WorkerHandle | BaseException] = asyncio.Queue()

    async def supervise(self, slots: int, lanes: int) -> None:
        """Keeps one worker alive. The others carry on while the cluster has no room for it."""
        settings = self._recipe.runtime.ray
        recipe = self._recipe.but(runtime=self._recipe.runtime.but(concurrency=slots))
        worker_class = ray.remote(num_cpus=settings.cpus, num_gpus=settings.gpus, max_concurrency=_UNBOUNDED)(_Worker)
        failed_starts = 0
        while failed_starts < _MOST_DEATHS:
            worker = _WorkerHandle(worker_class.remote())
            try:
                arguments = Path.cwd(), recipe, self._folder.root, self._ledger_actor, worker.name, self._make
                await _result(worker.actor.open.remote(*arguments))
                failed_starts = 0
                await self._serve(worker, lanes)
            except RayActorError:
                failed_starts += 1
            except (MulliganError, RayTaskError) as error:
                self._free.put_nowait(error)
                return
            finally:
                ray.kill(worker.actor)
        self._free.put_nowait(MulliganError("Ray's workers die as they start; is Mulligan installed on every node?"))

    async def _serve(self, worker: _WorkerHandle, lanes: int) -> None:
        for _ in range(lanes):
            self._free.put_nowait(worker)
        try:
            await worker.dead.wait()
        except asyncio.CancelledError:
            with suppress(RayActorError, TimeoutError):
                await asyncio.wait_for(worker.actor.close.remote(), 30)  # vLLM has processes of its own to end
            raise
        say("note: a Ray worker died; its units go to the others, and a new one starts")
        await _RemoteLedger(self._ledger_actor).forget(worker.name)

    async def attempt(self, name: str, unit: Any) -> tuple[str, str | None]:
        deaths = 0
        while deaths < _MOST_DEATHS:
            worker = await self._free.get()
            if isinstance(worker, BaseException):
                raise worker
            if worker.dead.is_set():
                continue
            try:
                found: tuple[str, str | None] = await _result(worker.actor.attempt.remote(name, unit))
            except RayActorError:
                worker.dead.set()
                deaths += 1
            else:
                self._free.put_nowait(worker)
                return found
        raise MulliganError(f"{deaths} Ray workers died while they had {name}; they may be short of memory")


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """Joins a running cluster, and never starts one. A program that is connected already keeps its connection."""
    if ray.is_initialized():
        yield
        return
    if address == "auto" and os.environ.get("RAY_ADDRESS") == "local":
        raise MulliganError("RAY_ADDRESS=local would start a new cluster; unset it, or give the address as HOST:PORT")
    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise MulliganError(f"cannot join the Ray cluster at {address}: {first_line(error)}") from error
    try:
        yield
    finally:
        ray.shutdown()


@asynccontextmanager
async def ray_workers(
    recipe: Recipe, folder: RunFolder, config: LedgerConfig, make: MakeJob, lanes: int
) -> AsyncIterator[Attempt]:
    """Starts the job's workers on the cluster, and yields the function that has one of them attempt a unit."""
    settings, slots = recipe.runtime.ray, recipe.runtime.concurrency
    with _connected(settings.address or ""):
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        ledger_class = ray.remote(num_cpus=0, max_concurrency=_UNBOUNDED, scheduling_strategy=here)(_LedgerActor)
        ledger_actor: Any = ledger_class.remote()
        await _result(ledger_actor.open.remote(Path.cwd(), config))
        pool = _WorkerPool(recipe, folder, ledger_actor, make)
        workers = min(settings.workers, slots, lanes)
        shares = [[len(range(index, total, workers)) for total in (slots, lanes)] for index in range(workers)]
        supervisors = [asyncio.create_task(pool.supervise(*share)) for share in shares]
        try:
            with charging(Meter(cast(Ledger, _RemoteLedger(ledger_actor)), config.cap is not None)):
                yield pool.attempt
        finally:
            await cancel(supervisors)
            try:
                await _RemoteLedger(ledger_actor).aclose()
            finally:
                ray.kill(ledger_actor)
