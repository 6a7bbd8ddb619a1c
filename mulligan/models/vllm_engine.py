"""The vLLM back end, in process. It is given our tokens, so its prompts are exactly those of training."""

import asyncio
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.progress import say
from mulligan.core.recipe import RuntimeSettings
from mulligan.core.records import Json
from mulligan.models.backend import Reply, Request, Usage
from mulligan.models.chat import ChatFormat
from mulligan.models.engines import Weights, coming_weights, using_engine
from mulligan.models.loading import adapter_rank, load_config, no_effect_error, pick_dtype, release_models
from mulligan.models.placement import placement, sequence_limit
from mulligan.models.routing import Router

os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # a process with threads cannot safely fork
try:
    from vllm import AsyncEngineArgs, AsyncLLMEngine, SamplingParams
    from vllm.config.lora import MaxLoRARanks
    from vllm.lora.request import LoRARequest
    from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
    from vllm.usage.usage_lib import UsageContext
except ModuleNotFoundError as error:
    raise MulliganError(
        f"runtime.backend=vllm needs Mulligan's vllm extra, as in pip install '.[vllm]' ({error})"
    ) from error

_MEMORY_SHARE = 0.9
"""The share of each GPU's memory that a stage's base models divide equally, unless `gpu_memory_utilization` is set."""


def _rank_limit(adapter: str) -> int:
    """vLLM takes only certain limits, and by default refuses any rank above 16."""
    rank = adapter_rank(Path(adapter))
    limits: list[int] = [limit for limit in get_args(MaxLoRARanks) if limit >= rank]
    if not limits:
        raise MulliganError(f"the adapter {adapter} has rank {rank}, and vLLM takes {max(get_args(MaxLoRARanks))}")
    return min(limits)


def engine_arguments(model: str, runtime: RuntimeSettings, stage: Sequence[Weights]) -> Json:
    """The arguments of the engine for one base model, in a stage that asks all these weights."""
    now, ever = (
        {adapter for base, adapter in asked if base == model and adapter}
        for asked in (stage, [*stage, *coming_weights()])
    )
    arguments = {
        "model": model,
        "dtype": pick_dtype(runtime.dtype),
        "enable_prefix_caching": True,
        "gpu_memory_utilization": _MEMORY_SHARE / len({base for base, _ in stage}),
        "generation_config": "vllm",  # or the model's own top_p and top_k would apply, unlike under transformers
        "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
        "disable_log_stats": True,
        "language_model_only": True,  # or a model that also sees images would load that part, and keep room for it
    }
    arguments |= sequence_limit(load_config(model))
    if ever:
        arguments |= {"enable_lora": True, "max_lora_rank": max(map(_rank_limit, ever)), "max_loras": len(now) or 1}
    arguments |= runtime.vllm
    return arguments | placement(model, pick_dtype(runtime.dtype), arguments)


class Engine:
    """A running vLLM. It is bound to the event loop that started it, so it has one of its own, in a thread."""

    def __init__(self, arguments: Json) -> None:
        self._model, self._replicas = arguments["model"], arguments.get("data_parallel_size", 1)
        self._ids, self._router, self._loras = count(), Router(self._replicas), dict[str, Any]()
        if (gpus := self._replicas * arguments.get("tensor_parallel_size", 1)) > 1:
            say(f"vLLM serves {self._model} on {gpus} GPUs, as {self._replicas} replica{'s' * (self._replicas > 1)}")
        release_models()  # vLLM will not start unless its share is free
        started: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._live(arguments, started)), daemon=True)
        # Or `multiprocessing` would run the user's script again in each of vLLM's processes.
        sys.modules["__main__"], script = ModuleType("__main__"), sys.modules["__main__"]
        try:
            self._thread.start()
            started.result()
        except (TypeError, ValueError, RuntimeError) as error:
            fewer = f"; it takes {gpus} GPUs, of which CUDA_VISIBLE_DEVICES can hide any that are in use" * (gpus > 1)
            raise MulliganError(
                f"vLLM cannot start {self._model} with runtime.vllm as it is: {first_line(error)}{fewer}"
            ) from error
        finally:
            sys.modules["__main__"] = script
        self.context: int = self._llm.model_config.max_model_len

    async def _live(self, arguments: Json, started: Future[None]) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        try:
            # Without a usage context vLLM runs at most 128 sequences and 2,048 tokens a step, whatever the GPU.
            self._llm = AsyncLLMEngine.from_engine_args(
                AsyncEngineArgs(**arguments), usage_context=UsageContext.LLM_CLASS
            )
        except Exception as error:  # noqa: BLE001 - raised again in the thread that waits
            started.set_exception(error)
            return
        started.set_result(None)
        await self._closing.wait()
        self._llm.shutdown()

    async def generate(self, prompt: list[int], adapter: str | None, **options: Any) -> Any:
        """`options` are vLLM's sampling parameters. It may be awaited in any event loop."""
        job = asyncio.run_coroutine_threadsafe(self._generate(prompt, adapter, options), self._loop)
        try:
            return await asyncio.wrap_future(job)
        except Exception as error:
            raise MulliganError(f"vLLM failed on {self._model}: {first_line(error)}") from error

    async def _generate(self, prompt: list[int], adapter: str | None, options: Json) -> Any:
        if adapter and adapter not in self._loras:
            number = len(self._loras) + 1
            self._loras[adapter] = LoRARequest(f"adapter-{number}", number, adapter)
        params = SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, detokenize=False, **options)
        with self._router.route(prompt, adapter, params.n) as replica:
            outputs = self._llm.generate(
                {"prompt_token_ids": prompt},
                params,
                str(next(self._ids)),
                lora_request=self._loras[adapter] if adapter else None,
                data_parallel_rank=replica if self._replicas > 1 else None,
            )
            return [output async for output in outputs][-1]

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()


class VllmBackend:
    """A model that vLLM runs for this process, with an adapter if one is given. `beside` are the stage's others."""

    def __init__(self, weights: Weights, chat: ChatFormat, runtime: RuntimeSettings, beside: Sequence[Weights]) -> None:
        (self._model, self._adapter), self._chat, stage = weights, chat, [weights, *beside]
        own, *others = (engine_arguments(base, runtime, stage) for base, _ in stage)
        self._using = ExitStack()
        self._engine = self._using.enter_context(using_engine(own, Engine, others))
        self._checked = asyncio.create_task(self._check_adapter())

    async def _check_adapter(self) -> None:
        if self._adapter:
            probe, options = list(range(1, 17)), {"max_tokens": 1, "temperature": 0.0, "prompt_logprobs": 0}
            bare, tuned = [await self._engine.generate(probe, adapter, **options) for adapter in (None, self._adapter)]
            if list(bare.prompt_logprobs) == list(tuned.prompt_logprobs):
                raise no_effect_error(self._adapter, self._model)

    async def complete(self, request: Request) -> Reply:
        await asyncio.shield(self._checked)
        prompt, ends = self._chat.prompt_ids(request.messages, request.tools), self._chat.end_ids
        output = await self._engine.generate(
            prompt,
            self._adapter,
            n=request.samples,
            seed=request.seed,
            temperature=request.temperature,
            max_tokens=request.room(len(prompt), self._engine.context),
            stop_token_ids=sorted(ends),
            structured_outputs=StructuredOutputsParams(json=request.schema) if request.schema else None,
        )
        samples = sorted(output.outputs, key=lambda sample: sample.index)
        turns = [
            self._chat.parse(list(sample.token_ids), prompt, request.tools, cut_off=sample.finish_reason == "length")
            for sample in samples
        ]
        usage = Usage(
            prompt_tokens=len(prompt),
            reused_prompt_tokens=output.num_cached_tokens or 0,
            completion_tokens=sum(len(sample.token_ids) for sample in samples),
        )
        return Reply(turns=tuple(turns), usage=usage)

    async def close(self) -> None:
        self._checked.cancel()
        self._using.close()
