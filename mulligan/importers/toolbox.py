"""Collects the tools of an import. A tool's schema and role are known only after every log has been read."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from json import dumps, loads
from typing import Any

from mulligan.core.flat_schemas import flattened, types_of
from mulligan.core.history import seen_calls
from mulligan.core.records import Call, Episode, Json, Role
from mulligan.core.schemas import violation
from mulligan.importers.error_detection import NO_SUCH_TOOL
from mulligan.importers.files import unpacked
from mulligan.importers.privacy.redaction import Redactor
from mulligan.importers.schemas import Inference, declared
from mulligan.importers.tool_roles import Roles


def _name(tool: Json) -> str:
    return str(tool["function"]["name"])


def _is_built_in(tool: Any) -> bool:
    """Whether a tool is a provider's own, such as Anthropic's bash, which is named by its type and has no schema."""
    schemas = {"function", "parameters", "input_schema", "inputSchema"}
    return (
        isinstance(tool, dict) and tool.get("type", "function") not in ("function", "custom") and not schemas & {*tool}
    )


def _only_type(flat: Json) -> Json:
    kinds = types_of(flat)
    kept = {"type": kinds[0] if len(kinds) == 1 else kinds, "description": flat.get("description")}
    return {key: value for key, value in kept.items() if value}


class Toolbox:
    """Collects the schemas and roles of an import's tools."""

    def __init__(self, filed: Sequence[Json], roles: dict[Role, Sequence[str]], redactor: Redactor | None) -> None:
        """Starts from `filed`, the tools in the user's `--tools` file, as they are written there."""
        self._redacted = lru_cache(1024)(lambda text: redactor.schema(loads(text))) if redactor else None
        written = {_name(declared(tool)): tool for tool in filed if not _is_built_in(tool)}
        self._offered = dict(zip(written, self.schemas(list(written.values())), strict=True))
        self._inference, self._every = Inference(), dict[str, Json]()
        self.roles = Roles(roles, written)
        self.role_of: dict[str, Role] = {}
        self.inferred = {name for name, tool in written.items() if tool.get("inferred")}
        self.loosened: set[tuple[str, str]] = set()
        """The (tool, argument) pairs whose schema a pseudonym would break. They keep only their type and
        description."""
        self.misfits: Counter[str] = Counter()
        """Counts of the calls that worked but broke their declared schema, by tool and kind of violation. The schema
        may be wrong."""

    def schemas(self, tools: Sequence[Any]) -> list[Json]:
        """Returns these tools' schemas in OpenAI's format, redacted. Raises ValueError if one is invalid."""
        found = [declared(tool) for tool in map(unpacked, tools) if not _is_built_in(tool)]
        return [self._redacted(dumps(tool)) for tool in found] if self._redacted else found

    def learn(self, episode: Episode, unredacted: Sequence[Call]) -> None:
        """Learns about the tools from one episode's calls.

        The episode must have only the tools that its record declares. `unredacted` are its calls as they were before
        redaction.
        """
        own = {_name(tool): tool for tool in episode.tools}
        known, listed = own or self._offered, list((own or self._offered).values())
        self._every = own | self._every
        for seen, before in zip(seen_calls(episode.rounds), unredacted, strict=True):
            if seen.call.name not in known and (seen.ok or not (known or NO_SUCH_TOOL.search(seen.result.text))):
                self._inference.add(seen.call, seen.ok)
            elif broken := violation(before, listed):
                if seen.ok:  # only the kind is kept: the message, or even an argument's name, may be private
                    self.misfits[f"{seen.call.name} ({broken.kind.replace('_', ' ')})"] += 1
            elif seen.call != before:
                changed = (before.but(arguments=before.arguments | dict([one])) for one in seen.call.arguments.items())
                self.loosened |= {
                    (call.name, broken.subject) for call in changed if (broken := violation(call, listed))
                }

    def settle(self) -> None:
        """Infers the missing schemas and decides every tool's role. Call it after `learn` has seen every episode."""
        inferred = {name: tool for name, tool in self._inference.schemas().items() if name not in self._offered}
        self.inferred |= inferred.keys()
        self._offered |= inferred
        self._every = dict(sorted((self._offered | self._every).items()))
        self.role_of = {name: self.roles.of(name) for name in self._every}
        self.roles.check_all_used(list(self._every))

    def equipped(self, episode: Episode) -> Episode:
        """Returns the episode with its final tools and their roles.

        A log that declares no tools gets all those that were given in the tools file or inferred. A log that declares
        some gets only those others that it called successfully.
        """
        assert episode.origin
        own, worked = {_name(tool) for tool in episode.tools}, {s.call.name for s in seen_calls(episode.rounds) if s.ok}
        added = {name: tool for name, tool in self._offered.items() if not own or name in worked - own}
        roles = {name: self.role_of[name] for name in sorted(own | added.keys())}
        origin = episode.origin.but(roles=roles, inferred=tuple(sorted(self.inferred & added.keys())))
        return episode.but(tools=[self._loose(tool) for tool in (*episode.tools, *added.values())], origin=origin)

    def _loose(self, tool: Json) -> Json:
        function, parameters = tool["function"], tool["function"]["parameters"]
        names = [name for name in parameters["properties"] if (function["name"], name) in self.loosened]
        loose = {name: _only_type(flattened(parameters)["properties"][name]) for name in names}
        return tool | {
            "function": function | {"parameters": parameters | {"properties": parameters["properties"] | loose}}
        }

    def as_file(self) -> list[Json]:
        """Returns every tool with its role, in the format that `--tools` reads."""
        marks = {name: {"role": role, "inferred": name in self.inferred} for name, role in self.role_of.items()}
        return [tool | marks[name] for name, tool in self._every.items()]
