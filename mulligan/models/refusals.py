"""What a provider's error means where its status does not tell, known by the words that each provider uses."""

import re


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


TOO_LONG = _any_of(
    "context[ _](length|window|size|limit)",  # OpenAI, vLLM, llama.cpp and most others
    "maximum (model|prompt|input) length",  # vLLM, xAI
    "prompt is too long",  # Claude
    "input is too long",  # Bedrock
    "input token count.{0,40}exceeds the maximum",  # Gemini
    "input tokens exceed the configured limit",  # OpenAI
    "reduce the length of the messages",  # Groq, Cerebras
    "exceeded model token limit",  # Moonshot
    "`inputs` tokens . `max_new_tokens` must be",  # TGI
)
"""The prompt does not fit the model's context, so asking again cannot help."""

NO_CREDIT = _any_of(
    "insufficient_quota|(spend|usage)_limit_exceeded",  # OpenAI
    "credit balance is too low",  # Claude
    "reached your (specified )?(workspace )?API usage limits|enforced_spend_limit_reached",  # Claude
    "prepayment credits are depleted|exceeded its (monthly )?spending cap",  # Gemini
    "blocked_api_access",  # Groq
    "exceeded_current_quota_error",  # Moonshot
)
"""The account can pay for no more. It comes as a 400 that is about no one request, or a 429 that no wait will end."""

BAD_KEY = _any_of("API_KEY_INVALID|API key not valid|pass a valid API key", "Incorrect API key provided")
"""Gemini and xAI answer a wrong key with a 400."""

UNPARSED = re.compile("could not parse region as JSON|tool_use_failed|json_validate_failed")
"""How `transformers serve` and Groq report a model's malformed reply."""
