"""`Service`: a module of functions or an MCP server, as an environment or as a domain."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from math import inf
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import Any

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.files import validated
from mulligan.core.recipe import Source
from mulligan.core.records import SIMULATED, Json
from mulligan.engine.environment import Environment, Task
from mulligan.engine.time_limits import limited
from mulligan.engine.user_code import check_timeout, domain_code, module_of, within
from mulligan.engine.values import comparable, in_any_order
from mulligan.engine.worker_messages import Hosted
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
    it is live. `headers` go to an HTTP server, `env` to a stdio one, and a call or a hook may take `timeout` seconds.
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
        check_timeout(timeout, f"service {name}")
        self._name, self._sandbox, self._timeout = name, sandbox, timeout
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
        return self._send(name, arguments)

    def _send(self, name: str, arguments: Json) -> Any:
        """The provider sets its own limit, since it may first have to start its server."""
        with limited(inf, f"the tool {name} of {self._name}"):
            return self._provider.call(name, arguments)

    def _hook(self, name: str, hook: Callable[..., Any], taken: Callable[[Any], Any]) -> Callable[..., Any]:
        """A domain's hook, whose value leaves the worker as `taken` makes it."""

        def run(*arguments: Any) -> Any:
            with domain_code(what := f"the {name} hook of {self._name}"):
                return taken(within(self._timeout, what, lambda: hook(*arguments)))

        return Hosted(run)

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
        defaults: Mapping[str, Any] | None = None,
    ) -> Environment:
        """The service with a JSON or JSON Lines file of the fields of `Task`, or a `.txt` file with a request a line.

        A task names its `tools`, or else gets these, and `defaults` does the same for its other fields. `reset(task)`
        puts the sandbox into the task's state, `snapshot()` returns all its data as JSON, and `check(task, messages)`
        may say whether a conversation succeeded.
        """
        if isinstance(self._provider, Simulator):
            raise MulliganError(f"service {self._name}: simulated tools have no state to judge a task by")
        found = read_tasks(Path(tasks), self._schema, {"tools": tools, **(defaults or {})})
        hook = (lambda state, task, messages: check(task, messages)) if check else None
        environment = ServiceEnvironment(self._send, found, reset, snapshot, hook)
        environment.name, environment.hints, environment.parallel = self._name, hints or {}, parallel
        environment.timeout = self._timeout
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
        sandbox = Sandbox(
            self._name,
            Hosted(self._send),
            self._hook("reset", reset, lambda values: values),
            snapshot and self._hook("snapshot", snapshot, lambda data: in_any_order(comparable(data, ()))),
            check and self._hook("check", check, bool),
            self._sandbox,
        )
        if simulator := provider if isinstance(provider, Simulator) else None:
            simulator.types = {name: schema for tool in tools for name, schema in tool.inputs.items()}
        name = self._name + SIMULATED * bool(simulator)
        return _ServiceDomain(name, partial(_populate, sandbox, simulator), workflows)


def _populate(sandbox: Sandbox, simulator: Simulator | None, state: State, rng: random.Random) -> Json:
    state._outside, values = sandbox.start(seed := rng.randrange(2**31))
    if simulator:
        state._outside = Imagined(simulator, seed, values)
    return values


class _ServiceDomain(Domain):
    _is_service = True
