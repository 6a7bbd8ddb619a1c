"""The models of a stage. No request goes out twice, and none that the spending cap does not allow."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property

from mulligan.core.concurrency import cancel
from mulligan.core.errors import BackendError, TooLongError
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest, seed_of
from mulligan.core.progress import say_once
from mulligan.core.recipe import BATCH, Recipe, Source
from mulligan.core.records import Turn
from mulligan.models.backend import Backend, Reply, Request
from mulligan.models.exchange import Exchange
from mulligan.models.ledger import Ledger
from mulligan.models.messages import CUT_OFF
from mulligan.models.metering import Meter
from mulligan.models.pricing import LIMIT_FIELDS
from mulligan.models.slots import Slots
from mulligan.models.sources import check_served, identity_of, open_backend

_THINKING_ROOM = 8


def _thought_too_long(turn: Turn) -> bool:
    """Some providers hide the thinking, and send nothing."""
    return turn.malformed == CUT_OFF and (bool(turn.reasoning) or not turn.text or turn.text.startswith("<think>"))


class Models(AsyncExitStack):
    """The only way from a job to its models, alive for as long as the job runs.

    It opens each model once, however many roles it has, and closes them all at the end.
    """

    def __init__(self, recipe: Recipe, folder: RunFolder, ledger: Ledger, worker: str = "") -> None:
        super().__init__()
        self.recipe, self.folder, self.ledger = recipe, folder, ledger
        self.meter = Meter(ledger, recipe.runtime.max_cost is not None, worker)
        self.failure: Exception | None = None
        self.exchange: Exchange | None = None
        """In a round of a batch, it gets the requests that the cache lacks."""
        self._models: dict[Source, Model] = {}

    def open(self, source: Source, *, calls: bool) -> "Model":
        source = self.recipe.resolved(source)
        if source not in self._models:
            self._models[source] = Model(self, source, calls)
            self.push_async_callback(self._models[source].close)
        return self._models[source]

    @property
    def all_served(self) -> bool:
        return bool(self._models) and all(source.url for source in self._models)

    async def let_replies_in(self) -> None:
        """Yields to the event loop. Long computations call it often, since a request takes many of its turns."""
        if self.all_served:
            await asyncio.sleep(0.001)

    def identity(self, source: Source, calls: bool) -> str:
        return identity_of(source, self.recipe, self.folder, calls=calls)

    def backend(self, source: Source, calls: bool) -> Backend:
        if source.url == BATCH:
            raise BackendError(f"no reply of {source.name} has been read; use --write-batch, then --read-batch")
        if source.url:
            check_served(source, self.meter.capped)
        beside = [other for other in self._models if not other.url and other != source]
        return open_backend(source, self.recipe, self.folder, calls=calls, beside=beside)


class Model:
    """One model behind the reply cache and the spending cap.

    Its weights are loaded, or its server is first asked, only when a reply is not in the cache.
    """

    def __init__(self, models: Models, source: Source, calls: bool) -> None:
        self._models, self._source, self._calls = models, source, calls
        # Under a cap each reply opens one more slot, so that the real bill is known before a crowd goes out.
        self._closed = models.recipe.runtime.concurrency - 1 if models.meter.capped and source.price else 0
        self._slots = Slots(models.recipe.runtime.concurrency - self._closed)
        self._asked: dict[str, asyncio.Task[Reply]] = {}
        self._backend: Backend | None = None

    @cached_property
    def _identity(self) -> str:
        return self._models.identity(self._source, self._calls)

    def _may_get_more(self, request: Request) -> bool:
        """A judge's batch has its own further attempts."""
        limited = (self._source.options or {}).keys() & LIMIT_FIELDS
        return bool(self._source.url) and not (limited or (self._source.url == BATCH and request.schema))

    async def complete(self, request: Request) -> list[Turn]:
        return list((await self.reply(request)).turns)

    async def reply(self, request: Request) -> Reply:
        """Exactly `request.samples` turns, and their tokens, whether they came from the cache or not."""
        reply = await self._once(request)
        if request.may_think and self._may_get_more(request) and any(map(_thought_too_long, reply.turns)):
            say_once(
                f"note: {self._source.name} thinks past {request.max_tokens:,} tokens, and is then asked again with "
                f"{_THINKING_ROOM} times as many; a higher max_tokens saves the first request"
            )
            more = await self.reply(replace(request, max_tokens=_THINKING_ROOM * request.max_tokens, may_think=False))
            return more.but(usage=reply.usage + more.usage)
        while (lacking := request.samples - len(reply.turns)) > 0:
            more = await self._once(replace(request, samples=lacking, seed=seed_of(request.seed, lacking)))
            reply = Reply(turns=reply.turns + more.turns, usage=reply.usage + more.usage)
        return reply.but(turns=reply.turns[: request.samples])

    async def _once(self, request: Request) -> Reply:
        # Stored replies are found by this key, so it must never change for a request that could be made before.
        # It is made from text, since the order of a schema's or a call's keys is part of the prompt.
        r = request
        key = digest(
            self._identity, json.dumps([r.messages, r.max_tokens, r.tools, r.temperature, r.seed, r.schema, r.samples])
        )
        if key not in self._asked:
            self._asked[key] = asyncio.create_task(self._recall_or_ask(key, request))
            self._asked[key].add_done_callback(lambda _: self._done(key))
        return await asyncio.shield(self._asked[key])  # others may be waiting for it, and it may be paid for

    def _done(self, key: str) -> None:
        task = self._asked.pop(key)
        if not task.cancelled():
            task.exception()  # whoever still waits gets it; asyncio would log it if nobody did

    async def _recall_or_ask(self, key: str, request: Request) -> Reply:
        if stored := await self._models.ledger.recall(key, self._source):
            return Reply.model_validate_json(stored)
        if (exchange := self._models.exchange) and exchange.covers(self._source):
            return exchange.answer(key, self._source, request)
        async with self._slots:
            # The job is ending, but would first send every waiting request, or try to load the model for each.
            if self._models.failure:
                raise self._models.failure
            try:
                return await self._ask(key, request)
            except (BackendError, TooLongError):
                raise
            except Exception as error:
                self._models.failure = error
                raise

    async def _ask(self, key: str, request: Request) -> Reply:
        self._backend = self._backend or self._models.backend(self._source, self._calls)
        reply = await self._models.meter.complete(self._backend, self._source, request, key)
        await self._models.ledger.hear(self._source, reply.served)
        if self._closed:
            self._closed -= 1
            self._slots.release()
        return reply

    async def close(self) -> None:
        await cancel(self._asked.values())
        if self._backend:
            await self._backend.close()
