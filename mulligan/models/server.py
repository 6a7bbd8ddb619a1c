"""The back end for any server that speaks OpenAI's chat completions."""

import os
import re
from typing import Any

import openai

from mulligan.core.errors import BackendError, MulliganError, TooLongError
from mulligan.core.recipe import RuntimeSettings, Source
from mulligan.core.records import Turn
from mulligan.models.backend import Request, Usage
from mulligan.models.messages import hermes_block, parse_reply, read_call

_TOO_LONG = re.compile(r"context[ _](length|window|size)|maximum model length", re.IGNORECASE)
_UNPARSED = "could not parse region as JSON"  # how `transformers serve` reports a model's malformed call


class ServerBackend:
    def __init__(self, source: Source, runtime: RuntimeSettings) -> None:
        # Only the variable that the recipe names is read, so one provider's key never goes to another's server.
        self._key = os.environ.get(source.api_key_env) if source.api_key_env else None
        if source.api_key_env and not self._key:
            raise MulliganError(f"the environment variable {source.api_key_env}, the key for {source.url}, is not set")
        self._source = source
        self._client = openai.AsyncOpenAI(
            base_url=source.url, api_key=self._key or "none", timeout=runtime.timeout, max_retries=runtime.retries
        )
        self.usage = Usage()

    async def complete(self, request: Request) -> Turn:
        options: dict[str, Any] = {"tools": request.tools} if request.tools else {}
        if request.schema:
            shape = {"name": "reply", "schema": request.schema, "strict": True}
            options["response_format"] = {"type": "json_schema", "json_schema": shape}
        messages: list[Any] = request.messages
        url = self._source.url
        try:
            response = await self._client.chat.completions.create(
                model=self._source.name,
                messages=messages,
                max_tokens=request.max_tokens,
                temperature=request.temperature,
                seed=request.seed,
                **options,
            )
        except openai.APITimeoutError as error:
            raise BackendError(f"the server at {url} did not answer within runtime.timeout") from error
        except openai.APIConnectionError as error:
            raise MulliganError(f"cannot reach the server at {url}; is it running?") from error
        except openai.APIStatusError as error:
            said = " ".join(f"{error.status_code} {error.body or ''}".split())
            said = said.replace(self._key, "***") if self._key else said
            if error.status_code == 400 and _UNPARSED in said:
                return Turn(malformed="the server could not parse a tool call")
            passing = error.status_code in (408, 429) or error.status_code >= 500
            kind = BackendError if passing else TooLongError if _TOO_LONG.search(said) else MulliganError
            raise kind(f"the server at {url} refused a request for '{self._source.name}': {said}") from error
        if not getattr(response, "choices", None):
            raise BackendError(f"the server at {url} sent no chat completion")
        if response.usage:
            self.usage.prompt_tokens += response.usage.prompt_tokens
            self.usage.completion_tokens += response.usage.completion_tokens
        return _turn(response.choices[0])

    async def close(self) -> None:
        await self._client.close()


def _turn(choice: Any) -> Turn:
    """A server hands back as plain text the calls that it could not parse, so the text is parsed here too."""
    message = choice.message
    turn = parse_reply(message.content or "", cut_off=choice.finish_reason == "length")
    reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    turn = turn.but(reasoning=reasoning or turn.reasoning)
    functions = [call.function for call in message.tool_calls or ()]
    try:
        if not turn.malformed:
            return turn.but(calls=tuple(read_call(f.name, f.arguments) for f in functions) or turn.calls)
    except ValueError:
        turn = turn.but(calls=(), malformed="a tool call's arguments are not a JSON object")
    return turn.but(text="\n".join([turn.text, *(hermes_block(f.name, f.arguments) for f in functions)]).strip())
