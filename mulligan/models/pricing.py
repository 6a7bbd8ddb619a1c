"""What a request costs at the user's prices: afterwards, and at worst beforehand."""

import json

from mulligan.core.recipe import Price, Source
from mulligan.models.backend import Request, Usage

_TEMPLATE_TOKENS = 256
_CACHE_WRITE_SURCHARGE = 0.25
"""OpenAI and Anthropic bill a token that they write to their cache at 1.25 times the price of input."""


def cost_of(usage: Usage, price: Price) -> float:
    reused = price.input if price.cached_input is None else price.cached_input
    prompt = (usage.prompt_tokens - usage.reused_prompt_tokens) * price.input + usage.reused_prompt_tokens * reused
    surcharge = usage.cache_write_tokens * _CACHE_WRITE_SURCHARGE * price.input
    return (prompt + surcharge + usage.completion_tokens * price.output) / 1e6


LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
"""The fields of a request that limit a reply. The first that is set counts."""


def prompt_text(request: Request) -> str:
    return json.dumps([request.messages, request.tools], ensure_ascii=False)


def longest_reply(request: Request, source: Source) -> int:
    """The most tokens that a reply may have, over all its samples. The source's options may set their own limit."""
    limits = [(source.options or {}).get(name) for name in LIMIT_FIELDS]
    samples = (source.options or {}).get("n")
    return (samples if isinstance(samples, int) else request.samples) * next(
        (limit for limit in limits if isinstance(limit, int)), request.max_tokens
    )


def worst_usage(request: Request, source: Source) -> Usage:
    """An upper bound on a request's tokens: no tokenizer needs more than a token a byte, and all may be cached."""
    prompt = len(prompt_text(request).encode()) + len(json.dumps(request.schema)) + _TEMPLATE_TOKENS
    return Usage(prompt_tokens=prompt, cache_write_tokens=prompt, completion_tokens=longest_reply(request, source))
