"""The client of an MCP server over stdio or HTTP. The engine is synchronous, so the SDK's client runs in a thread."""

import atexit
import logging
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, ExitStack
from functools import cached_property
from typing import Any

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from pydantic import BaseModel, ValidationError

from mulligan.core.errors import BackendError, first_line
from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.services.providers import Described
from mulligan.importers.forms.mcp import text_of_error, text_of_part, value_of_result, with_details

_LEAST_TO_START = 60
_UNANSWERED = (ConnectionClosedError, RequestTimeoutError, SessionNotFoundError)
_FROM_THE_SDK = re.compile(
    "-32603 Server returned an error response|-32601 Not Found$|-32000 SSE stream failed"
    "|-32600 (?:Session terminated|Unexpected content type|Redirect to|server answered a request with 202)"
    "|-32700 (?:Failed to parse (?:JSON response|SSE message)|Server response contains undecodable)"
)
"""Matches the errors that the client makes up when a reply is not JSON-RPC, such as a proxy's page for status 502."""
logging.getLogger("mcp").addHandler(logging.NullHandler())  # it logs a traceback for what is reported here in a line


class McpServer:
    """A connection to an MCP server.

    After a failure the connection is closed, and the next call makes a new one. That restarts a stdio server.
    """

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
            # The agent is shown what the tool returned, whether or not that fits the tool's own `outputSchema`.
            ready.set_result(await stack.enter_async_context(Client(transport, validate_tool_results=False)))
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

    def _ask(self, what: str, request: Callable[[Client], Awaitable[Any]]) -> Any:
        try:
            portal, holding, client = self._connect()
            return _result(portal.start_task_soon(request, client), holding, self._timeout)
        except Exception as error:
            self.close()
            raise BackendError(f"the MCP server of {self._name} failed at {what} ({_cause(error)})") from error

    @cached_property
    def _tools(self) -> dict[str, Json]:
        async def every_page(client: Client) -> dict[str, Json]:
            pages = {"": (page := await client.list_tools())}
            while (cursor := page.next_cursor or "") not in pages:  # some servers never leave the cursor out
                pages[cursor] = page = await client.list_tools(cursor=cursor)
            return {tool.name: _as_sent(tool) for page in pages.values() for tool in page.tools}

        tools: dict[str, Json] = self._ask("listing its tools", every_page)
        return tools

    def names(self) -> list[str]:
        return list(self._tools)

    def describe(self, name: str) -> Described:
        return Described.of(self._tools[name])

    def call(self, name: str, arguments: Json) -> Any:
        async def result_or_error(client: Client) -> Any:
            try:
                return await client.call_tool(name, arguments)
            except MCPError as error:
                if isinstance(error, _UNANSWERED) or _FROM_THE_SDK.match(f"{error.code} {error.message}"):
                    raise
                # No code tells a refusal from a lost session, or from a gateway whose server is down. Those fail here.
                await client.session.list_tools()
                return error

        result = self._ask(name, result_or_error)
        if isinstance(result, MCPError):
            raise Refusal(text_of_error(result.error.model_dump()) or "the call failed") from result
        texts = [text_of_part(_as_sent(part)) for part in result.content]
        if result.is_error:
            text = "\n".join(texts).removeprefix(f"Error executing tool {name}: ")
            raise Refusal(with_details(text, result.structured_content) or "the call failed")
        return value_of_result(texts, result.structured_content)


def _as_sent(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, exclude_none=True)


def _cause(error: Exception) -> str:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its reply is not valid MCP at {'.'.join(map(str, first['loc']))}: {first['msg']}"
    return first_line(error)


def _result(asked: Future[Any], holding: Future[None], seconds: float) -> Any:
    """Waits for a request's result, and raises at once if the connection ends first."""
    try:
        wait([asked, holding], seconds, FIRST_COMPLETED)
        if asked.done():
            return asked.result()
        if holding.done():
            holding.result()
        raise TimeoutError(f"no answer in {seconds:g} s")
    finally:
        asked.cancel()
