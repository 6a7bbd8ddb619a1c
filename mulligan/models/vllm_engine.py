"""The vLLM back end, in process. It is given our tokens, so its prompts are exactly those of training."""

import asyncio
import os
from itertools import count
from pathlib import Path
from typing import Any, get_args

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.recipe import RuntimeSettings
from mulligan.models.backend import Reply, Request, Usage
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import adapter_rank, no_effect_error, pick_dtype, release_models

os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
try:
    from vllm import AsyncEngineArgs, AsyncLLMEngine, SamplingParams
    from vllm.config.lora import MaxLoRARanks
    from vllm.lora.request import LoRARequest
    from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
except ModuleNotFoundError as error:
    raise MulliganError(
        f"runtime.backend=vllm needs Mulligan's vllm extra, as in pip install '.[vllm]' ({error})"
    ) from error

_MEMORY_SHARE = 0.9


def _rank_limit(adapter: str) -> int:
    """vLLM takes only certain limits, and by default refuses any rank above 16."""
    rank = adapter_rank(Path(adapter))
    limits: list[int] = [limit for limit in get_args(MaxLoRARanks) if limit >= rank]
    if not limits:
        raise MulliganError(f"the adapter {adapter} has rank {rank}, and vLLM takes {max(get_args(MaxLoRARanks))}")
    return min(limits)


class VllmBackend:
    """A model that vLLM runs in this process, with an adapter if one is given."""

    def __init__(
        self, model: str, adapter: str | None, chat: ChatFormat, runtime: RuntimeSettings, neighbours: int
    ) -> None:
        arguments = {
            "model": model,
            "dtype": pick_dtype(runtime.dtype),
            "enable_prefix_caching": True,
            "gpu_memory_utilization": _MEMORY_SHARE / (1 + neighbours),
            "generation_config": "vllm",  # or the model's own top_p and top_k would apply, unlike under transformers
            "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
            "disable_log_stats": True,
        }
        if adapter:
            arguments |= {"enable_lora": True, "max_lora_rank": _rank_limit(adapter)}
        release_models()  # vLLM will not start unless its share is free
        try:
            self._engine = AsyncLLMEngine.from_engine_args(AsyncEngineArgs(**arguments | runtime.vllm))
        except (TypeError, ValueError, RuntimeError) as error:
            raise MulliganError(f"vLLM cannot start {model} with runtime.vllm as it is: {first_line(error)}") from error
        self._model, self._chat, self._ids = model, chat, count()
        self._lora = LoRARequest("adapter", 1, adapter) if adapter else None
        self._checked = asyncio.create_task(self._check_adapter())

    async def _generate(self, prompt: list[int], lora: Any, **options: Any) -> Any:
        params = SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, **options)
        outputs = self._engine.generate({"prompt_token_ids": prompt}, params, str(next(self._ids)), lora_request=lora)
        try:
            return [output async for output in outputs][-1]
        except Exception as error:
            raise MulliganError(f"vLLM failed on {self._model}: {first_line(error)}") from error

    async def _check_adapter(self) -> None:
        if self._lora:
            options = {"max_tokens": 1, "temperature": 0.0, "prompt_logprobs": 0}
            bare, tuned = [await self._generate(list(range(1, 17)), lora, **options) for lora in (None, self._lora)]
            if list(bare.prompt_logprobs) == list(tuned.prompt_logprobs):
                raise no_effect_error(self._lora.lora_path, self._model)

    async def complete(self, request: Request) -> Reply:
        await asyncio.shield(self._checked)
        prompt, ends = self._chat.prompt_ids(request.messages, request.tools), self._chat.end_ids
        output = await self._generate(
            prompt,
            self._lora,
            n=request.samples,
            seed=request.seed,
            temperature=request.temperature,
            max_tokens=request.room(len(prompt), self._engine.model_config.max_model_len),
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
        self._engine.shutdown()
