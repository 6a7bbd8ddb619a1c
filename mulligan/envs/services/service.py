"""`Service`: a module of functions or an MCP server, as an environment or as a domain."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import Any

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.files import validated
from mulligan.core.recipe import Source
from mulligan.core.records import SIMULATED, Json
from mulligan.engine.environment import Environment, Task
from mulligan.engine.user_code import module_of
from mulligan.envs.domains import declaring
from mulligan.envs.domains.state import State
from mulligan.envs.domains.tools import Tool, Writes
from mulligan.envs.domains.workflows import Domain, Workflow
from mulligan.envs.services.environment import ServiceEnvironment, read_tasks
from mulligan.envs.services.providers import Functions, Provider
from mulligan.envs.services.sandbox import Sandbox
from mulligan.envs.services.simulation import Imagined, Simulator
from mulligan.envs.services.tool_binding import ToolBinding, inlined
from mulligan.faults.site import Hints

_Path = str | PathLike[str]
_WITHOUT_STATE = ("says", "key", "inverse")


class Service:
    """Tools that run outside Mulligan's state.

    `source` is a module or `.py` file of functions, an MCP server's URL, the command of a stdio one as a list, or a
    `.json` file of schemas whose results the model `simulator` makes up, in at most `max_requests` a process.
    Every write is repeated in many forks, so a tool that may write needs `sandbox=True`: your word that nothing behind
    it is live. `headers` go to an HTTP server, `env` to a stdio one, and `timeout` is the seconds that a call may take.
    """

    def __init__(
        self,
        name: str,
        source: ModuleType | _Path | Sequence[_Path],
        *,
        sandbox: bool = False,
        timeout: float = 30,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        simulator: str | Mapping[str, Any] | None = None,
        max_requests: int = 10_000,
    ) -> None:
        if not isinstance(sandbox, bool):
            raise MulliganError(f"service {name}: sandbox is True or False, and not {sandbox!r}")
        self._name, self._sandbox = name, sandbox
        self._uses: list[ToolBinding] = []
        where = fspath(source) if isinstance(source, str | PathLike) else ""
        is_url = bool(re.match(r"https?://", where))
        if (simulator is None) == (where.lower().endswith(".json") and not is_url):
            raise MulliganError(f"service {name}: a .json file of schemas and a simulator go together")
        self._provider: Provider
        if simulator is not None:
            self._provider = Simulator(Path(where), validated(Source, simulator, "simulator"), timeout, max_requests)
        elif isinstance(source, ModuleType):
            self._provider = Functions(source, timeout)
        elif is_url or (isinstance(source, list | tuple) and source):
            if not find_spec("mcp"):
                raise MulliganError("MCP servers need the extra: pip install 'mulligan[mcp]'")
            from mulligan.envs.services.mcp import McpServer

            command = [fspath(part) for part in source] if isinstance(source, Sequence) and not is_url else where
            self._provider = McpServer(name, command, timeout, headers or {}, env or {})
        elif where.lower().endswith(".py") and Path(where).is_file():
            self._provider = Functions(module_of(Path(where)), timeout)
        else:
            raise MulliganError(f"service {name}: '{where}' is no URL and no .py file, and a command is a list")

    def _writes(self, name: str, stated: Writes | None) -> Writes:
        """Refuses a tool that may write, unless it is a sandbox's or only simulated."""
        if name not in (names := self._provider.names()):
            like = f"; the nearest is {nearest(name, names)}" if names else ""
            raise MulliganError(f"service {self._name} has no tool {name}{like}")
        hinted = self._provider.describe(name).writes
        if stated == "no" and hinted not in (None, "no"):
            raise MulliganError(f'tool {name}: it is declared with writes="no", but its server says that it may write')
        writes = stated or hinted or "once"
        if writes != "no" and not (self._sandbox or isinstance(self._provider, Simulator)):
            raise MulliganError(
                f"tool {name} may write, and Mulligan repeats every write in many forks. If {self._name} is a copy "
                'that may be reset and written to at will, set sandbox=True; if the tool only reads, say writes="no"'
            )
        return writes

    def call(self, name: str, /, **arguments: Any) -> Any:
        """Call a tool directly, from a hook, and return its whole reply."""
        if not (self._sandbox and name in self._provider.names()):
            self._writes(name, "no" if any(use.name == name and not use.writes for use in self._uses) else None)
        return self._provider.call(name, arguments)

    def tool(
        self,
        name: str,
        gives: str,
        *,
        writes: Writes | None = None,
        arguments: str | None = None,
        **options: Any,
    ) -> Tool:
        """One of the service's tools, for use in workflows. The options are those of `mulligan.tool`.

        `gives` names the fields that the agent is shown, each as `field` or as `field=path.in.reply`. `arguments` names
        those that it gives, by default the required ones. `writes` defaults to an MCP tool's hints, or else to "once".
        """
        writes, described = self._writes(name, writes), self._provider.describe(name)
        if "race" in options:
            raise MulliganError(f"tool {name}: race is only for tools on the built-in state")
        if isinstance(self._provider, Simulator) and (stateful := options.keys() - {*_WITHOUT_STATE}):
            raise MulliganError(f"tool {name}: a simulated tool has no state, and so no {min(stateful)}")
        properties, required = described.parameters["properties"], described.parameters["required"]
        wanted = required if arguments is None else arguments.split()
        if odd := [*({*wanted} - properties.keys()), *({*required} - {*wanted})]:
            raise MulliganError(f"tool {name}: arguments must be its own and hold all it requires; see {min(odd)}")
        paths = {field: path or None for field, _, path in (part.partition("=") for part in gives.split())}
        schemas = {key: inlined(properties[key], described.parameters) for key in wanted}
        use = ToolBinding(name, schemas, paths, writes != "no", described.description)
        self._uses.append(use)
        return declaring.tool(" ".join(paths), writes=writes, **options)(use)

    def environment(
        self,
        tasks: _Path,
        *,
        reset: Callable[[Task], object],
        snapshot: Callable[[], Any],
        tools: Sequence[str] = (),
        check: Callable[[Task, list[Json]], object] | None = None,
        hints: Mapping[str, Hints | Json] | None = None,
        parallel: bool = True,
    ) -> Environment:
        """The service with a JSON or JSON Lines file of tasks, whose fields are those of `Task`.

        A task names its `tools`, or else gets these. `reset(task)` puts the sandbox into the task's state, `snapshot()`
        returns all its data as JSON, and `check(task, messages)` may say whether a conversation succeeded.
        """
        if isinstance(self._provider, Simulator):
            raise MulliganError(f"service {self._name}: simulated tools have no state to judge a task by")
        found = read_tasks(Path(tasks), self._schema, tools)
        hook = (lambda state, task, messages: check(task, messages)) if check else None
        environment = ServiceEnvironment(self._provider, Path(tasks).resolve(), found, reset, snapshot, hook)
        environment.name, environment.hints, environment.parallel = self._name, hints or {}, parallel
        return environment

    def _schema(self, name: str) -> Json:
        self._writes(name, None)
        described = self._provider.describe(name)
        return {"name": name, "description": described.description, "parameters": described.parameters}

    def domain(
        self,
        workflows: Sequence[Workflow],
        *,
        reset: Callable[[int], Json],
        snapshot: Callable[[], Any] | None = None,
        check: Callable[[Json], object] | None = None,
    ) -> Domain:
        """`reset(seed)` puts a sandbox into that seed's state, and returns the values that a request may mention.

        `snapshot()` returns all its data, as JSON. `check(values)` is true if an episode left it in a lawful state.
        """
        provider, tools = self._provider, [tool for workflow in workflows for tool in workflow.tools]
        if foreign := [tool.name for tool in tools if tool.function not in self._uses]:
            raise MulliganError(f"domain {self._name}: {foreign[0]} was not made by this service's tool()")
        sandbox = Sandbox(self._name, provider, reset, snapshot, check, self._sandbox)

        def populate(state: State, rng: random.Random) -> Json:
            state._outside, values = sandbox.start(seed := rng.randrange(2**31))
            if isinstance(provider, Simulator):
                state._outside = Imagined(provider, seed, values)
            return values

        if isinstance(provider, Simulator):
            provider.types = {name: schema for tool in tools for name, schema in tool.inputs.items()}
        return _ServiceDomain(self._name + SIMULATED * isinstance(provider, Simulator), populate, workflows)


class _ServiceDomain(Domain):
    _keeps_names = True
