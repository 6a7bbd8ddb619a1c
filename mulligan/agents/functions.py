"""Runs an agent that is a Python function in its own thread, and defines the `AgentTask` that it is given."""

import asyncio
import copy
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from mulligan.agents.episode import AgentEpisode, result_in
from mulligan.core.errors import MulliganError, first_line
from mulligan.core.folder import content_hash
from mulligan.core.records import Json
from mulligan.engine.user_code import code_hashes, loop_for, module_of


class ToolError(Exception):
    """The exception that `AgentTask.call` and its `functions` raise when a tool fails.

    Its text is what a model would have been shown. After a timeout it is also a `TimeoutError`, and a write may then
    have happened.
    """


class ToolTimeout(ToolError, TimeoutError):
    """A call timed out. If it was a write, it may have happened."""


class AgentTask:
    """The argument of an agent's function: the conversation so far, the tools, and ways to call them.

    The function returns its message to the user, and is called again if the user replies. Test it with `--policy
    agent.py:run`:

        def run(task):
            order = task.call("get_order", {"customer": "C4"})
            return f"Here is your order: {order}"

    Up to `runtime.concurrency` episodes run at once. A plain function gets a thread for each episode. Async functions
    share one event loop, which they must not block.

    If the agent raises, exits or does nothing for `runtime.timeout` seconds, only that episode fails, and the reason is
    recorded.
    """

    def __init__(self, episode: AgentEpisode, address: Callable[[], str]) -> None:
        self._episode, self._address = episode, address
        self.id = episode.id
        """The episode's id. It is the same in every user turn of the episode, so it can be the key of a memory."""
        self.messages: list[Json] = copy.deepcopy(episode.messages)
        """The conversation so far, in OpenAI's form."""
        self.tools: list[Json] = copy.deepcopy(episode.tools)
        """The schemas of the tools, in OpenAI's form."""

    @property
    def system(self) -> str:
        """The task's system prompt, or an empty text."""
        return "\n\n".join(one["content"] for one in self.messages if one["role"] == "system")

    @property
    def request(self) -> str:
        """The user's last message."""
        return next(str(one["content"]) for one in reversed(self.messages) if one["role"] == "user")

    @property
    def url(self) -> str:
        """The URL of an MCP server, over streamable HTTP, with this episode's tools. It needs the `mcp` extra."""
        return self._address()

    def call(self, name: str, arguments: Json) -> str:
        """Runs a tool, and returns its reply as text. Raises `ToolError` if the tool fails."""
        result = result_in(self._episode.call(name, arguments).result())
        if result.status in ("ok", "empty"):
            return result.text
        raise (ToolTimeout if result.status == "timeout" else ToolError)(result.text)

    @property
    def functions(self) -> dict[str, Callable[..., str]]:
        """A mapping from each tool's name to a plain function that calls the tool with keyword arguments."""

        def function(name: str, description: str) -> Callable[..., str]:
            def tool(**arguments: Any) -> str:
                return self.call(name, arguments)

            tool.__name__, tool.__qualname__, tool.__doc__ = name, name, description
            return tool

        described = (tool["function"] for tool in self.tools)
        return {one["name"]: function(one["name"], one.get("description", "")) for one in described}


AgentFunction = Callable[[AgentTask], Any]
_files: dict[Path, tuple[object, Json]] = {}
"""For each agent's file, the hashes of its code when it was run, and what it defined."""


def agent_function(file: Path, name: str) -> AgentFunction:
    if not file.is_file():
        raise MulliganError(f"no agent file {file}; check the path, which starts from the working directory")
    function = _names_in(file.resolve()).get(name)
    if not callable(function):
        raise MulliganError(
            f"{file} has no function {name}; define one that takes a task, and returns what the agent says to the user"
        )
    found: AgentFunction = function
    return found


def _names_in(file: Path) -> Json:
    own = content_hash(file)
    if file not in _files or _files[file][0] != (own, code_hashes(file)):
        names = vars(module_of(file))
        _files[file] = (own, code_hashes(file)), names
    return _files[file][1]


async def _outcome(job: Awaitable[Any]) -> Any:
    """Awaits an async agent, and turns its `exit()` into an error.

    An exit would stop the loop that all agents share.
    """
    try:
        return await job
    except SystemExit as error:
        raise RuntimeError(f"it called exit({error.code!r})") from error


def _play(function: AgentFunction, episode: AgentEpisode, address: Callable[[], str]) -> None:
    while not episode.verdict.done():
        said = function(AgentTask(episode, address))
        if inspect.isawaitable(said):
            running = asyncio.run_coroutine_threadsafe(_outcome(said), loop_for("agents"))
            episode.verdict.add_done_callback(lambda _, running=running: running.cancel())  # type: ignore[misc]
            said = running.result()
        if not isinstance(said, str | None):
            episode.fail(f"The agent returned a {type(said).__name__}, and must return text.")
            return
        episode.say(said or "").result()


def start(function: AgentFunction, episode: AgentEpisode, address: Callable[[], str]) -> None:
    """Starts the agent in a daemon thread, which is abandoned if the agent hangs."""

    def play() -> None:
        try:
            _play(function, episode, address)
        except BaseException as error:  # noqa: BLE001 - whatever ends the agent fails its episode
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            own = getattr(function, "__code__", None)
            frames = [f for f in traceback.extract_tb(error.__traceback__) if own and f.filename == own.co_filename]
            place = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
            episode.fail(f"The agent raised {type(error).__name__} ({first_line(error)}){place}.")

    threading.Thread(target=play, daemon=True).start()
