"""`Service` makes an environment or a domain from a module of functions, an MCP server or a file of schemas."""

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
    """Tools that you already have, as Python functions or an MCP server, from which to make an environment or a domain.

        shop = Service("shop", "http://127.0.0.1:8765/mcp", sandbox=True)
        ENVIRONMENT = shop.environment(
            "tasks.jsonl",
            tools=["get_order", "find_refund", "refund_order"],
            reset=lambda task: shop.call("reset", seed=task.data),
            snapshot=lambda: shop.call("dump"),
        )

    Mulligan repeats every write many times, so a tool that may write is refused without `sandbox=True`. That is your
    promise that nothing behind the service is live. Each call and each hook may take `timeout` seconds. `source` is one
    of these:

    - A module, or the path of a `.py` file. Its functions, plain or async, are the tools, described by their type hints
      and docstrings.
    - The URL of an MCP server over streamable HTTP, to which `headers` are sent. MCP needs `pip install
      'mulligan[mcp]'`.
    - A list, which is the command of an MCP server over stdio. `env` sets its environment variables.
    - The path of a `.json` file of schemas, whose results the model `simulator` makes up. Name that model as
      `MODEL@URL`.

    The agent reads a function's exception, an MCP result with `isError` and a JSON-RPC error as the tool's refusal. Of
    a good MCP result, it gets the `structuredContent`, with any further text as the field `text`, or else the text
    alone. An image, sound, blob or link appears as its name in brackets, with a hash of any bytes. Results are not
    checked against `outputSchema`.

    A server that exits, times out, or replies with something other than MCP has an outage, which is never held against
    the agent. So has a server that cannot list its tools after a JSON-RPC error.

    Simulated tools work only in a domain, which is then named `NAME_simulated` and has `"simulated": true` in its
    metrics. They have no state, so no silent fault applies, and a value that nothing has shown is refused. The
    simulator gets one request at a time, and at most `max_requests` from each process. Under `runtime.max_cost` it
    needs a `price`, and `--dry-run` is refused.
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
        """Returns how a tool writes. Raises if it may write and the service is neither a sandbox nor simulated."""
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
                "that may be reset and written to at will, set sandbox=True. If the tool only reads, have its server "
                'mark it with readOnlyHint, or in a domain declare it with writes="no"'
            )
        return writes

    def call(self, name: str, /, **arguments: Any) -> Any:
        """Calls a tool directly and returns its whole reply. It is for hooks, such as `reset` and `snapshot`."""
        if not (self._sandbox and name in self._provider.names()):
            self._writes(name, "no" if any(use.name == name and not use.writes for use in self._uses) else None)
        return self._send(name, arguments)

    def _send(self, name: str, arguments: Json) -> Any:
        """Calls a tool outside any hook's time limit. The provider sets its own, as it may have to start a server."""
        with limited(inf, f"the tool {name} of {self._name}"):
            return self._provider.call(name, arguments)

    def _hook(self, name: str, hook: Callable[..., Any], taken: Callable[[Any], Any]) -> Callable[..., Any]:
        """Wraps a domain's hook so that it runs in the worker. `taken` converts its value before that is sent back."""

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
        """Returns one of the service's tools, for use in a `Workflow`. The tool is never renamed.

        - `gives` names the fields that the agent is shown, each as `field` or as `field=path.0.in.reply`. The rest of
          the reply is hidden. If you name a single field that the reply lacks, that field is the whole reply.
        - `writes` is as in `mulligan.tool`. By default it follows an MCP tool's `readOnlyHint` or `idempotentHint`, and
          is otherwise `"once"`.
        - `arguments` names the arguments that the agent gives, separated by spaces. By default they are the required
          ones.
        - `options` are those of `mulligan.tool`, except `race`. A simulated tool takes only `says`, `key` and
          `inverse`.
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
        """Returns an `Environment` with the service's tools and the tasks of a file.

        - `tasks` is a JSON or JSON Lines file with the fields of `Task`, in which `tools` holds names. It may also be a
          `.txt` file with one request on each line. A request's id then comes from its words, so a reworded line is a
          new request.
        - `reset(task)` puts the sandbox into the task's starting state, and `snapshot()` returns everything that a
          write can change, as JSON. They may be any Python, and need not call the service.
        - `tools` names the tools of each task that names none. `defaults` does the same for other fields, as in
          `defaults={"ignore": ["note"]}`.
        - `check(task, messages)` returns whether a conversation succeeded, in place of the comparison of states.
        - `hints` and `parallel` are as in `Environment`.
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
        """Returns a `Domain` with these workflows, whose tools must come from this service's `tool` method.

        - `reset(seed)` puts the sandbox into that seed's state, and returns the values that a request may mention, as
          JSON by name. Without a sandbox, it only returns the values.
        - `snapshot()` returns all the data, as lists of rows by table name. It lets Mulligan catch a read that writes
          or a false declaration, and supplies the wrong values for `echo` and `max_age`.
        - `check(values)` returns whether the sandbox is in a lawful state. An episode that leaves an unlawful state
          fails.

        The agent can call only the workflows' tools. The same seed and calls must give the same fields, and a replay
        that differs stops the stage. Calls are made one at a time, and each process asks for a reply only once. The
        `score` stage needs the service too, if its judge is `rules`.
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
