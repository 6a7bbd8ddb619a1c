"""Serves episodes over HTTP on loopback.

Each episode's tools are an MCP server, and two plain routes let an agent take an episode and answer it.
"""

import asyncio
import socket
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from mulligan.agents.episode import AgentEpisode, EpisodeOver, result_in
from mulligan.core.errors import MulliganError
from mulligan.core.records import Json

try:
    import uvicorn
    from mcp import MCPError, types
    from mcp.server.lowlevel import Server
    from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
    from starlette.requests import Request
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Route
except ModuleNotFoundError as error:
    raise MulliganError(f"serving trials needs Mulligan's mcp extra, as in pip install '.[mcp]' ({error})") from error

_HOST = "127.0.0.1"
_LOCAL = [f"{_HOST}:*", "localhost:*"]
_SECURITY = TransportSecuritySettings(allowed_hosts=_LOCAL, allowed_origins=[f"http://{host}" for host in _LOCAL])
"""These settings keep a web page from reaching the server through the user's browser."""
_POLL_SECONDS = 0.02
_LAST_CALL_SECONDS = 2
"""The seconds that the server stays up after the last episode, to tell clients that none is left."""


class EpisodeServer:
    """The HTTP server for episodes.

    It runs in its own thread, so that a slow tool blocks no connection. Port 0 picks a free port.
    """

    def __init__(self, port: int) -> None:
        try:
            listening = socket.create_server((_HOST, port), backlog=1024)
        except OSError as error:
            raise MulliganError(f"cannot listen on {_HOST}:{port} ({error.strerror}); choose another --port") from error
        self.url = f"http://{_HOST}:{listening.getsockname()[1]}"
        self._episodes: dict[str, AgentEpisode] = {}
        self._offered: deque[tuple[AgentEpisode, Future[None]]] = deque()
        self._closing = self._was_asked = False
        config = uvicorn.Config(self._app(), log_level="critical", access_log=False, timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],), daemon=True)
        self._thread.start()

    def address_of(self, episode: AgentEpisode) -> str:
        self._episodes[episode.id] = episode
        return f"{self.url}/episodes/{episode.id}/mcp"

    async def offer(self, episode: AgentEpisode) -> None:
        """Offers an episode at `/next`, and returns once an agent has taken it."""
        self._offered.append((episode, taken := Future[None]()))
        await asyncio.wrap_future(taken)

    def close(self) -> None:
        self._closing = True
        time.sleep(_LAST_CALL_SECONDS * self._was_asked)
        self._server.should_exit = True
        self._thread.join()

    def _app(self) -> Any:
        def guarded(handle: Callable[[Request], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
            async def route(request: Request) -> Response:
                return await TransportSecurityMiddleware(_SECURITY).validate_request(request) or await handle(request)

            return route

        server: Server[Any] = Server(
            "mulligan",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )
        routes = {"/next": self._next, "/episodes/{id}/reply": self._reply}
        return server.streamable_http_app(
            streamable_http_path="/episodes/{id}/mcp",
            json_response=True,
            stateless_http=True,
            transport_security=_SECURITY,
            custom_starlette_routes=[Route(path, guarded(one), methods=["POST"]) for path, one in routes.items()],
        )

    def _state(self, episode: AgentEpisode) -> Response:
        if episode.verdict.done():
            return JSONResponse({"id": episode.id, "done": True} | episode.verdict.result())
        mcp = self.address_of(episode)
        found = {"id": episode.id, "done": False, "mcp": mcp, "reply": mcp.removesuffix("mcp") + "reply"}
        return JSONResponse(found | {"messages": episode.messages, "tools": episode.tools})

    async def _next(self, request: Request) -> Response:
        self._was_asked = True
        while not (self._closing or await request.is_disconnected()):
            if not self._offered:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            episode, taken = self._offered.popleft()
            if taken.set_running_or_notify_cancel():
                taken.set_result(None)
                return self._state(episode)
        return Response(status_code=204)

    async def _reply(self, request: Request) -> Response:
        if not (episode := self._episodes.get(request.path_params["id"])):
            return JSONResponse({"error": "there is no such episode"}, 404)
        try:
            played = episode.say((await request.json())["text"])
        except (ValueError, KeyError, TypeError):
            return JSONResponse({"error": 'send {"text": "what the agent says to the user"}'}, 400)
        await asyncio.wrap_future(played)
        return self._state(episode)

    def _behind(self, context: Any) -> AgentEpisode:
        if not (episode := self._episodes.get(context.request.path_params["id"])):
            raise MCPError(types.INVALID_REQUEST, "there is no such episode")
        return episode

    async def _list_tools(self, context: Any, params: Any) -> types.ListToolsResult:
        def described(tool: Json) -> types.Tool:
            return types.Tool(name=tool["name"], description=tool.get("description"), input_schema=tool["parameters"])

        return types.ListToolsResult(tools=[described(tool["function"]) for tool in self._behind(context).tools])

    async def _call_tool(self, context: Any, params: Any) -> types.CallToolResult:
        """Runs a tool call.

        A timeout is sent as a protocol error, as a real one is, so that a client's own retries see it.
        """
        try:
            result = result_in(
                await asyncio.wrap_future(self._behind(context).call(params.name, params.arguments or {}))
            )
        except (EpisodeOver, ValueError) as error:
            raise MCPError(types.INVALID_REQUEST, str(error)) from error
        if result.status == "timeout":
            raise MCPError(types.REQUEST_TIMEOUT, result.text)
        failed = result.status not in ("ok", "empty")
        return types.CallToolResult(content=[types.TextContent(type="text", text=result.text)], is_error=failed)

    async def _list_prompts(self, context: Any, params: Any) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[types.Prompt(name="task", description="What has been said so far.")])

    async def _get_prompt(self, context: Any, params: Any) -> types.GetPromptResult:
        """Returns the conversation as an MCP prompt.

        Prompts have no system role or calls, so the system message is sent as the user's.
        """
        said = [one for one in self._behind(context).messages if one["role"] != "tool" and one["content"]]
        return types.GetPromptResult(
            messages=[
                types.PromptMessage(
                    role="assistant" if one["role"] == "assistant" else "user",
                    content=types.TextContent(type="text", text=one["content"]),
                )
                for one in said
            ]
        )
