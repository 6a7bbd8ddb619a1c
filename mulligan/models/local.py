"""The transformers back end: single requests in, one running batch inside."""

import asyncio

import torch

from mulligan.core.concurrency import cancel, together
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import RuntimeSettings
from mulligan.models.backend import Reply, Request, Usage
from mulligan.models.chat import ChatFormat
from mulligan.models.decoding import Decoder, Draft
from mulligan.models.loading import load_weights, pack_for_cpu, with_adapter
from mulligan.models.row_attention import skip_padding

_GATHER_SECONDS = 0.02


class LocalBackend:
    """A model that transformers runs in this process. Concurrent requests are decoded in one batch."""

    def __init__(self, model: str, adapter: str | None, chat: ChatFormat, runtime: RuntimeSettings) -> None:
        weights = load_weights(model, runtime.dtype).to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self._context = getattr(weights.config.get_text_config(), "max_position_embeddings", None)
        self._chat = chat
        skip_padding(weights)
        tuned = with_adapter(weights, adapter) if adapter else weights
        pack_for_cpu(tuned)
        self._decoder = Decoder(tuned, chat.end_ids, runtime.concurrency)
        self._finished: dict[Draft, asyncio.Future[None]] = {}
        self._worker: asyncio.Task[None] | None = None

    async def complete(self, request: Request) -> Reply:
        chat = self._chat
        prompt = chat.prompt_ids(request.messages, request.tools)
        room = request.room(len(prompt), self._context)
        drafts = [Draft(prompt, room, request.temperature, seed_of(request.seed, n)) for n in range(request.samples)]
        for draft in drafts:
            self._decoder.add(draft)
            self._finished[draft] = asyncio.get_running_loop().create_future()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        await together([self._finished[draft] for draft in drafts])
        turns = [chat.parse(d.reply, prompt, request.tools, cut_off=d.reply[-1] not in chat.end_ids) for d in drafts]
        usage = Usage(
            prompt_tokens=len(prompt),
            reused_prompt_tokens=drafts[0].reused,
            completion_tokens=sum(len(draft.reply) for draft in drafts),
        )
        return Reply(turns=tuple(turns), usage=usage)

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

    async def close(self) -> None:
        await cancel([self._worker] if self._worker else [])
        del self._decoder  # frees the weights before the next stage loads its own
