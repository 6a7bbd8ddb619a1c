"""An MCP server over stdio or HTTP, through the official SDK. The world is synchronous, so the client has a thread."""

import atexit
import json
import logging
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import cached_property
from typing import Any

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS

from mulligan.core.errors import BackendError, first_line
from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.services.providers import Described

_LEAST_TO_START = 60
_FROM_THE_SDK = re.compile("Server returned an error response")
"""The client makes an internal error of an HTTP status too."""
logging.getLogger("mcp").addHandler(logging.NullHandler())  # it logs a traceback for what is reported here in a line


class McpServer:
    """After a failure the connection is closed, and the next call makes a new one. That restarts a stdio server."""

    def __init__(
        self, name: str, where: str | Sequence[str], timeout: float, headers: Mapping[str, str], env: Mapping[str, str]
    ) -> None:
        self._name, self._where, self._timeout, self._headers, self._env = name, where, timeout, headers, env
        self._open = ExitStack()
        self._connection: tuple[BlockingPortal, Future[None], Client] | None = None
        atexit.register(self.close)

    async def _hold(self, ready: Future[Client]) -> None:
        async with AsyncExitStack() as stack:
            if isinstance(self._where, str):
                http = await stack.enter_async_context(httpx2.AsyncClient(headers=dict(self._headers), timeout=None))
                transport = streamable_http_client(self._where, http_client=http)
            else:
                command = StdioServerParameters(command=self._where[0], args=[*self._where[1:]], env=dict(self._env))
                transport = stdio_client(command, sys.__stderr__ or sys.stderr)
            ready.set_result(await stack.enter_async_context(Client(transport)))
            await anyio.sleep_forever()

    def _connect(self) -> tuple[BlockingPortal, Future[None], Client]:
        if self._connection is None:
            portal, ready = self._open.enter_context(start_blocking_portal()), Future[Client]()
            holding = portal.start_task_soon(self._hold, ready)
            self._open.callback(holding.cancel)
            seconds = self._timeout if isinstance(self._where, str) else max(self._timeout, _LEAST_TO_START)
            self._connection = portal, holding, _result(ready, holding, seconds)
        return self._connection

    def close(self) -> None:
        self._connection = None
        self._open.close()

    def _ask(self, what: str, request: Callable[[Client], Awaitable[Any]], refusals: Sequence[int] = ()) -> Any:
        """`refusals` are the JSON-RPC errors that are a tool's own answer."""
        client = None
        try:
            portal, holding, client = self._connect()
            return _result(portal.start_task_soon(request, client), holding, self._timeout)
        except Exception as error:
            if (
                client
                and isinstance(error, MCPError)
                and error.code in refusals
                and not _FROM_THE_SDK.match(error.message)
            ):
                raise Refusal(error.message) from error
            self.close()
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise BackendError(f"the MCP server of {self._name} failed at {what} ({first_line(error)})") from error

    @cached_property
    def _tools(self) -> dict[str, Json]:
        async def every_page(client: Client) -> dict[str, Json]:
            pages = [await client.list_tools()]
            while cursor := pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=cursor))
            return {t.name: t.model_dump(by_alias=True, exclude_none=True) for page in pages for t in page.tools}

        tools: dict[str, Json] = self._ask("listing its tools", every_page)
        return tools

    def names(self) -> list[str]:
        return list(self._tools)

    def describe(self, name: str) -> Described:
        return Described.of(self._tools[name])

    def call(self, name: str, arguments: Json) -> Any:
        result = self._ask(name, lambda client: client.call_tool(name, arguments), (INVALID_PARAMS, INTERNAL_ERROR))
        texts = list(map(_text_of, result.content))
        text = "\n".join(texts)
        if result.is_error:
            raise Refusal(text.removeprefix(f"Error executing tool {name}: ") or "the call failed")
        if (value := result.structured_content) is not None:
            return (
                value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value
            )  # the SDK's wrapper
        values = [_decoded(text) for text in texts]  # the SDK sends a list without a type as a part an item
        return values if len(values) > 1 else next(iter(values), None)


def _text_of(part: Any) -> str:
    """What a text model can be shown of a part. Of media and links, that they are there."""
    held = getattr(part, "resource", part)
    if (text := getattr(held, "text", None)) is not None:
        return str(text)
    known = [getattr(held, name, None) for name in ("name", "uri", "mime_type")]
    return f"[{' '.join([part.type, *map(str, filter(None, known))])}]"


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict | list):
            return value
    return text


def _result(asked: Future[Any], holding: Future[None], seconds: float) -> Any:
    """Ends early if the connection does."""
    try:
        wait([asked, holding], seconds, FIRST_COMPLETED)
        if asked.done():
            return asked.result()
        if holding.done():
            holding.result()
        raise TimeoutError(f"no answer in {seconds:g} s")
    finally:
        asked.cancel()
