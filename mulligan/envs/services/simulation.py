"""Simulates tools that are only schemas. A model makes up their results, as in ParaRecover."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from mulligan.core.concurrency import wait_for
from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.files import read_json
from mulligan.core.hashing import digest, seed_of
from mulligan.core.progress import say
from mulligan.core.recipe import RuntimeSettings, Source
from mulligan.core.records import Json
from mulligan.core.store import Store
from mulligan.core.validators import validator_of
from mulligan.engine.user_code import Refusal
from mulligan.envs.services.providers import Described
from mulligan.envs.services.tool_binding import ToolBinding
from mulligan.models.backend import Request
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.messages import json_object
from mulligan.models.metering import Meter, domains_meter
from mulligan.models.sources import check_served

_PROMPT = (
    "You stand in for a tool of a business system. You are shown what the tool is for and one call of it, which "
    "succeeds. Invent its result: short, particular and believable values. Reply with one JSON object that fits the "
    "result's schema, and nothing else."
)
_ATTEMPTS = 3
_REPLY_TOKENS = 256


class Simulator:
    """A provider in which a model makes up the results.

    Its replies are checked against the types that other tools take. They are stored beside the schemas, so that every
    stage and run gets the same replies.
    """

    def __init__(self, path: Path, source: Source, timeout: float, max_requests: int) -> None:
        if not source.url:
            raise MulliganError("a simulator is a model behind a server; name it as MODEL@URL")
        listed = read_json(path)
        listed = listed.get("tools") if isinstance(listed, dict) else listed
        if not isinstance(listed, list):
            raise MulliganError(f"{path} must hold a list of tools")
        described = [(Described.of(tool), tool) for tool in listed]
        self._tools = {tool.get("function", tool)["name"]: one for one, tool in described}
        self._source, self._runtime, self._most, self._asked = source, RuntimeSettings(timeout=timeout), max_requests, 0
        self._cache = path.with_suffix(".simulated.sqlite")
        self.types: dict[str, Json] = {}
        """The schema of each field that some tool takes."""

    def names(self) -> list[str]:
        return list(self._tools)

    def describe(self, name: str) -> Described:
        return self._tools[name]

    def call(self, name: str, arguments: Json) -> Any:
        raise MulliganError(f"{name} is only simulated, so a hook cannot call it")

    def result(self, use: ToolBinding, arguments: Json, seed: int) -> list[Any]:
        fields = {name: self.types.get(name, {"type": "string"}) for name in use.paths}
        schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
        shown = {"tool": use.name, "purpose": self._tools[use.name].description, "arguments": arguments}
        question = json.dumps(shown | {"result's schema": schema}, ensure_ascii=False, sort_keys=True)
        messages = [{"role": "system", "content": _PROMPT}, {"role": "user", "content": question}]
        key = digest(self._source.identity, messages, seed)
        with FileLock(f"{self._cache}.lock"), Store(self._cache) as store:
            if (stored := store.get(key)) is None:
                store.put(key, stored := json.dumps(wait_for(self._ask(messages, schema, key))))
        return [json.loads(stored)[name] for name in use.paths]

    async def _ask(self, messages: list[Json], schema: Json, key: str) -> Json:
        from mulligan.models.server import ServerBackend

        meter = domains_meter() or Meter(Ledger(LedgerConfig()), capped=False)  # `mulligan check` has no run folder
        check_served(self._source, meter.capped)
        backend, problem = ServerBackend(self._source, self._runtime), ""
        try:
            for attempt in range(_ATTEMPTS):
                self._count()
                request = Request(messages, _REPLY_TOKENS, [], 0.8, seed_of(key, attempt), schema)
                reply = await meter.complete(backend, self._source, request)
                try:
                    found = json_object(reply.turns[0].text)
                except ValueError as error:
                    problem = str(error)
                    continue
                problems = [error.message for error in validator_of(schema).iter_errors(found)]
                if not (
                    problem := next(iter(problems), "a field is empty" * any(v in ("", []) for v in found.values()))
                ):
                    return found
        finally:
            await backend.close()
        raise BackendError(f"the simulator {self._source.name} gave no usable result ({problem})")

    def _count(self) -> None:
        if self._asked >= self._most:
            raise MulliganError(f"the simulator has had its max_requests of {self._most:,}; run again to go on")
        if not self._asked:
            say(f"note: {self._source.name} simulates tools, in at most {self._most:,} requests")
        self._asked += 1


@dataclass(frozen=True)
class Imagined:
    """A task's simulated world. A write changes no later reply, and a value that nothing has shown is refused."""

    simulator: Simulator
    seed: int
    given: Json
    shown: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    replies: dict[str, list[Any]] = field(default_factory=dict)

    def run(self, use: ToolBinding, arguments: Json) -> tuple[list[Any], "Imagined"]:
        for name, value in arguments.items():
            if value != self.given.get(name) and value not in self.shown[name]:
                raise Refusal(f"unknown {name} {value!r}")
        if (key := digest(use.name, arguments)) not in self.replies:
            self.replies[key] = self.simulator.result(use, arguments, self.seed)
            for name, value in zip(use.paths, self.replies[key], strict=True):
                self.shown[name].append(value)
        return self.replies[key], self

    def contents(self) -> Any:
        return {}

    def is_sound(self) -> bool:
        return True
