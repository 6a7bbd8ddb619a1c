"""The transformers back end: single requests in, one running batch inside."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import torch

from mulligan.core.concurrency import cancel, together
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import RuntimeSettings
from mulligan.core.records import Turn
from mulligan.models.attention_cache import attending_over_a_pool
from mulligan.models.backend import Reply, Request, Usage
from mulligan.models.chat import ChatFormat
from mulligan.models.decoding import Decoder, Draft
from mulligan.models.loading import context_of, load_weights, packed_for_cpu, with_adapter

_GATHER_SECONDS = 0.02


@contextmanager
def ready_to_decode(model: Any) -> Iterator[None]:
    """Meanwhile the model is as fast at decoding as it can be, and cannot be trained."""
    training = model.training
    try:
        with packed_for_cpu(model.eval()), attending_over_a_pool(model):
            yield
    finally:
        model.train(training)


class Steps(Protocol):
    """What writes drafts, as a `Decoder` does."""

    def add(self, draft: Draft) -> None: ...

    def step(self) -> list[Draft]: ...


class Writer:
    """Answers requests with tokens. Those that are made side by side are decoded in one batch."""

    def __init__(self, decoder: Steps, chat: ChatFormat, context: int | None) -> None:
        self._decoder, self._chat, self._context = decoder, chat, context
        self._finished: dict[Draft, asyncio.Future[None]] = {}
        self._worker: asyncio.Task[None] | None = None

    async def drafts(self, request: Request) -> list[Draft]:
        prompt = self._chat.prompt_ids(request.messages, request.tools)
        room = request.room(len(prompt), self._context)
        drafts = [Draft(prompt, room, request.temperature, seed_of(request.seed, n)) for n in range(request.samples)]
        for draft in drafts:
            self._decoder.add(draft)
            self._finished[draft] = asyncio.get_running_loop().create_future()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        await together([self._finished[draft] for draft in drafts])
        return drafts

    def turn(self, draft: Draft, request: Request) -> Turn:
        cut_off = draft.reply[-1] not in self._chat.end_ids
        return self._chat.parse(draft.reply, draft.prompt, request.tools, cut_off=cut_off)

    async def _drain(self) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        while self._finished:
            try:
                # This blocks the event loop on purpose. In a thread of its own, torch starts a second pool of
                # workers that competes with the first, and each decoding step on a CPU takes half as long again.
                ended = self._decoder.step()
            except Exception as error:  # noqa: BLE001 - raised again in every request
                for future in self._finished.values():
                    if not future.done():
                        future.set_exception(error)
                return
            for draft in ended:
                if not (future := self._finished.pop(draft)).done():
                    future.set_result(None)
            await asyncio.sleep(0.001 if ended else 0)  # time for an episode's next request to join the next step

    async def aclose(self) -> None:
        await cancel([self._worker] if self._worker else [])
        del self._decoder  # frees the weights before the next stage loads its own


class LocalBackend:
    """A model that transformers runs in this process."""

    def __init__(self, model: str, adapter: str | None, chat: ChatFormat, runtime: RuntimeSettings) -> None:
        weights = load_weights(model, runtime.dtype).to("cuda" if torch.cuda.is_available() else "cpu").eval()
        tuned, self._ready = with_adapter(weights, adapter) if adapter else weights, ExitStack()
        self._ready.enter_context(ready_to_decode(weights))
        self._writer = Writer(Decoder(tuned, chat.end_ids, runtime.concurrency), chat, context_of(weights))

    async def complete(self, request: Request) -> Reply:
        drafts = await self._writer.drafts(request)
        usage = Usage(
            prompt_tokens=len(drafts[0].prompt),
            reused_prompt_tokens=drafts[0].reused,
            completion_tokens=sum(len(draft.reply) for draft in drafts),
        )
        return Reply(turns=tuple(self._writer.turn(draft, request) for draft in drafts), usage=usage)

    async def close(self) -> None:
        await self._writer.aclose()
        self._ready.close()
