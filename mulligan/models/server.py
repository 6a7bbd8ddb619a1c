"""The back end for any server that speaks OpenAI's chat completions, vLLM's among them."""

import asyncio
import os
from dataclasses import replace
from functools import partial
from math import isfinite
from typing import Any

import openai
from openai.types.chat import ChatCompletion

from mulligan.core.concurrency import together
from mulligan.core.errors import BackendError, MulliganError, TooLongError
from mulligan.core.progress import say_once
from mulligan.core.recipe import RuntimeSettings, Source
from mulligan.core.records import Json, Turn
from mulligan.models.backend import Reply, Request, Served, Usage
from mulligan.models.concessions import PLAIN_NAMES, RESPONSES, Concession, conceded, concession_to, with_own_names
from mulligan.models.endpoints import Endpoints, RetryableError
from mulligan.models.listing import Listing
from mulligan.models.messages import hermes_block, parse_reply, read_call
from mulligan.models.refusals import BAD_KEY, NO_CREDIT, TOO_LONG, UNPARSED
from mulligan.models.responses import as_completion, responses_body
from mulligan.models.signatures import Signatures

_PASSING = ("error", "insufficient_system_resource", "abort", "network_error")
_LASTING = ("content_filter", "refusal", "sensitive", "safety", "recitation", "prohibited_content")
"""The `finish_reason`s of a provider's own failure: those that may pass, and those that would only recur."""
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens")
"""OpenAI's name for the count, and Anthropic's, which gateways pass on."""
_TIMED_OUT = (408, 504, 524)
_CUT_OFF = ("length", "model_context_window_exceeded")


def api_key(source: Source) -> str | None:
    """The key for a served model, if it needs one.

    Only the variable that the recipe names is read, so one provider's key never goes to another's server.
    """
    key = os.environ.get(source.api_key_env, "").strip() if source.api_key_env else None
    if source.api_key_env and not key:
        raise MulliganError(f"the environment variable {source.api_key_env}, the key for {source.name}, is not set")
    return key


def request_body(source: Source, request: Request) -> Json:
    shape = {"name": "reply", "schema": request.schema, "strict": True}
    body = {
        "model": source.name,
        "messages": request.messages,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "seed": request.seed,
        "tools": request.tools or None,
        "n": request.samples if request.samples > 1 else None,
        "response_format": {"type": "json_schema", "json_schema": shape} if request.schema else None,
    } | (source.options or {})
    return {name: value for name, value in body.items() if value is not None}


def reply_in(response: ChatCompletion) -> Reply | None:
    """The model's own turns. None where there is none: a gateway's page, half a body, or a failure under status 200."""
    try:
        turns = tuple(_turn(choice) for choice in response.choices if not _failure(choice))
    except (ValueError, TypeError, AttributeError, KeyError):
        return None
    served = Served(model=model if isinstance(model := getattr(response, "model", None), str) else "")
    return Reply(turns=turns, usage=_usage(response.usage), served=served) if turns else None


def _failure(choice: Any) -> str | None:
    """Why a provider gave no reply, or cut it short. That says nothing of the model."""
    if getattr(getattr(choice, "message", None), "refusal", None):
        return "refusal"
    reason = str(getattr(choice, "finish_reason", None)).lower()
    return reason if reason in (*_PASSING, *_LASTING) else "error" if getattr(choice, "error", None) else None


class ServerBackend:
    """A model behind one or more OpenAI-compatible servers.

    If it is `listed`, each reply also has what its server's list of models said before and after it.
    """

    def __init__(self, source: Source, runtime: RuntimeSettings, *, listed: bool = False) -> None:
        self._source, self._key, self._timeout = source, api_key(source), runtime.timeout
        self._endpoints = Endpoints(source.urls, runtime.retries)
        client = partial(openai.AsyncOpenAI, api_key=self._key or "none", timeout=runtime.timeout, max_retries=0)
        self._clients = {url: client(base_url=url) for url in source.urls}
        self._listings = {url: Listing(source, client) for url, client in self._clients.items() if listed}
        self._made: set[Concession] = set()
        self._signatures = Signatures()

    async def complete(self, request: Request) -> Reply:
        return await self._endpoints.send(partial(self._stamped, request))

    async def weights(self) -> list[str]:
        """What each server's list says now."""
        return await together(listing.now() for listing in self._listings.values())

    async def _stamped(self, request: Request, url: str) -> Reply:
        """vLLM restarted on other weights replies under the same name, so only its list shows the change."""
        if not (listing := self._listings.get(url)):
            return await self._post(request, url)
        before, reply = await listing.last(), await self._post(request, url)
        if (after := await listing.now()) != before and before:  # either model may have given this reply
            if request.lost:
                await request.lost(reply.usage)
            raise RetryableError(f"the server at {url} changed from {before} to {after}", retry_after=0)
        return reply.but(served=reply.served.but(weights=after))

    async def _post(self, request: Request, url: str) -> Reply:
        response, failure = None, RetryableError(f"the server at {url} sent no chat completion")
        try:
            async with asyncio.timeout(self._timeout):  # the client's own limit starts again with every byte
                response = await self._accepted(request, url)
            if reply := reply_in(response):
                return self._as_asked(request, response, reply)
        except (TimeoutError, openai.APITimeoutError):
            failure = RetryableError(f"the server at {url} did not answer within runtime.timeout")
        except openai.APIConnectionError as error:
            failure = RetryableError(f"cannot reach the server at {url}; is it running?", "unreachable")
            if "Connect" in type(error.__cause__).__name__:  # nothing was sent
                raise failure from error
        except openai.APIStatusError as error:
            if error.status_code == 400 and UNPARSED.search(str(error.body)):
                return Reply(turns=(Turn(malformed="the server could not parse a tool call"),), usage=Usage())
            refusal = self._refusal(error, url)
            if not (isinstance(refusal, RetryableError) and error.status_code in _TIMED_OUT):
                raise refusal from None
            failure = refusal
        except ValueError:  # the body is no JSON
            pass
        if request.lost:
            await request.lost(_usage(getattr(response, "usage", None)))
        choices = getattr(response, "choices", None)
        if reason := next(filter(None, map(_failure, choices if isinstance(choices, list) else ())), None):
            message = f"the server at {url} gave no reply of '{self._source.name}': {reason}"
            raise BackendError(message) if reason in _LASTING else RetryableError(message)
        raise failure

    async def _accepted(self, request: Request, url: str) -> ChatCompletion:
        """Concessions last only once they have got a request through, since a refusal may merely quote a word."""
        asked = request_body(self._source, replace(request, messages=self._signatures.put_into(request.messages)))
        made, client, options = set(self._made), self._clients[url], self._source.options or {}
        while True:
            body = conceded(asked, made)
            try:
                if RESPONSES in made:
                    sent = responses_body(body, options)
                    response = as_completion(await client.post("responses", body=sent, cast_to=object))
                else:
                    response = await client.post("chat/completions", body=body, cast_to=ChatCompletion)
            except (openai.BadRequestError, openai.NotFoundError, openai.UnprocessableEntityError) as error:
                said = str(error.body)
                more = concession_to(said, body, options)
                if not more or more in made or TOO_LONG.search(said) or UNPARSED.search(said):
                    raise
                made.add(more)
            else:
                for note in filter(None, (concession.note for concession in made - self._made)):
                    say_once(f"note: {self._source.name} {note}")
                self._made |= made
                return response

    def _as_asked(self, request: Request, response: ChatCompletion, reply: Reply) -> Reply:
        """With the tools under their own names again."""
        reply = with_own_names(reply, request.tools) if PLAIN_NAMES in self._made else reply
        for turn, choice in zip(reply.turns, (one for one in response.choices if not _failure(one)), strict=True):
            first = next(iter(choice.message.tool_calls or ()), None)
            if turn.calls and (signature := getattr(first, "extra_content", None)):
                self._signatures.keep(request.messages, turn, signature)
        return reply

    def _refusal(self, error: openai.APIStatusError, url: str) -> Exception:
        status, said = error.status_code, " ".join(str(error.body or "").split())
        said = said.replace(self._key, "***") if self._key else said
        message = f"the server at {url} refused a request for '{self._source.name}': {status} {said}".strip()
        if status == 402 or NO_CREDIT.search(said):
            return MulliganError(f"{message}; nothing is lost, so run the same command again once the account can pay")
        if status in (408, 409, 429) or status >= 500:
            asked = self._clients[url]._parse_retry_after_header(error.response.headers)
            pause = max(0.0, asked) if asked is not None and isfinite(asked) else None
            return RetryableError(message, "limited" if status == 429 else "failed", pause)
        if TOO_LONG.search(said):
            return TooLongError(message)
        # These may be about this one request, as a content filter's are. The rest are about the key or the URL.
        own = status in (400, 413, 422) and not BAD_KEY.search(said)
        return BackendError(message) if own else MulliganError(message)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()


def _usage(usage: Any) -> Usage:
    """Some providers bill for thinking that shows only in the total."""
    details = getattr(usage, "prompt_tokens_details", None)
    written = max(getattr(part, name, None) or 0 for part in (usage, details) for name in _CACHE_WRITES)
    prompt, completion, total = (
        getattr(usage, f"{name}_tokens", None) or 0 for name in ("prompt", "completion", "total")
    )
    return Usage(
        prompt_tokens=prompt,
        reused_prompt_tokens=getattr(details, "cached_tokens", None) or 0,
        cache_write_tokens=written,
        completion_tokens=max(completion, total - prompt),
    )


def _parts(content: Any, kind: str) -> str:
    """The text of one kind in a content that is a list of parts, as Mistral's reasoning models send it."""
    if not isinstance(content, list):
        return (content or "") if kind == "text" else ""
    if unknown := {part["type"] for part in content} - {"text", "thinking"}:
        raise ValueError(f"a reply has a part of the type {min(unknown)}")
    return "".join(_parts(part[kind], "text") for part in content if part["type"] == kind)


def _text(sent: str | None) -> str:
    """A reply that was cut off may end in half a surrogate pair, which no file can hold."""
    return (sent or "").encode(errors="replace").decode()


def _turn(choice: Any) -> Turn:
    """A server hands back as plain text the calls that it could not parse, so the text is parsed here too."""
    message = choice.message
    turn = parse_reply(_text(_parts(message.content, "text")), cut_off=choice.finish_reason in _CUT_OFF)
    reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    turn = turn.but(reasoning=_text(reasoning or _parts(message.content, "thinking")) or turn.reasoning)
    functions = [call.function for call in message.tool_calls or ()]
    try:
        if not turn.malformed:
            return turn.but(calls=tuple(read_call(f.name, f.arguments) for f in functions) or turn.calls)
    except ValueError:
        turn = turn.but(calls=(), malformed="a tool call's arguments are not a JSON object")
    return turn.but(text=_text("\n".join([turn.text, *(hermes_block(f.name, f.arguments) for f in functions)]).strip()))
