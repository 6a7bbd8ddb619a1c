"""The transformers back end: single requests in, batches inside."""

import asyncio

import torch

from mulligan.core.errors import TooLongError
from mulligan.core.recipe import RuntimeSettings
from mulligan.core.records import Turn
from mulligan.models.backend import Request, Usage
from mulligan.models.chat import ChatFormat
from mulligan.models.decoding import Decoder, Job
from mulligan.models.loading import load_weights, with_adapter

_GATHER_SECONDS = 0.02


class LocalBackend:
    def __init__(self, model: str, adapter: str | None, chat: ChatFormat, runtime: RuntimeSettings) -> None:
        weights = load_weights(model, runtime.dtype).to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self._context = getattr(weights.config.get_text_config(), "max_position_embeddings", None)
        self._chat, self._batch_size = chat, runtime.concurrency
        tuned = with_adapter(weights, adapter) if adapter else weights
        self._decoder = Decoder(tuned, chat.end_ids, remembered=runtime.concurrency)
        self._waiting: list[Job] = []
        self._replies: dict[Job, asyncio.Future[list[int]]] = {}
        self._worker: asyncio.Task[None] | None = None
        self.usage = Usage()

    async def complete(self, request: Request) -> Turn:
        prompt = self._chat.prompt_ids(request.messages, request.tools)
        room = self._context - len(prompt) if self._context else request.max_tokens
        if room < 1:
            raise TooLongError(f"a prompt of {len(prompt)} tokens exceeds the model's context of {self._context}")
        seed = request.seed if request.temperature else 0
        job = Job(tuple(prompt), min(request.max_tokens, room), request.temperature, seed)
        if job not in self._replies:  # a trial and its twin ask the same thing until the fault strikes
            self._replies[job] = asyncio.get_running_loop().create_future()
            self._waiting.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        reply = await self._replies[job]
        self.usage.prompt_tokens += len(prompt)
        self.usage.completion_tokens += len(reply)
        return self._chat.parse(reply, prompt, request.tools, cut_off=reply[-1] not in self._chat.end_ids)

    async def _drain(self) -> None:
        while self._waiting:
            await asyncio.sleep(_GATHER_SECONDS)
            jobs, self._waiting = self._waiting[: self._batch_size], self._waiting[self._batch_size :]
            futures = [self._replies.pop(job) for job in jobs]
            try:
                # This blocks the event loop on purpose. In a thread of its own, torch starts a second pool of
                # workers that competes with the first, and each decoding step on a CPU takes half as long again.
                replies = self._decoder.generate(jobs)
            except Exception as error:  # noqa: BLE001 - raised again in every request of the batch
                for future in futures:
                    future.set_exception(error)
            else:
                for future, reply in zip(futures, replies, strict=True):
                    future.set_result(reply)

    async def close(self) -> None:
        if self._worker:
            self._worker.cancel()
        del self._decoder  # frees the weights before the next stage loads its own
