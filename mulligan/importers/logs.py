"""Converts logged conversations to redacted episodes."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import digest, rng_of
from mulligan.core.records import Action, Episode, Json, Origin, Result, Role, Round, Status, Turn
from mulligan.importers.conversations import Conversation, Said, read_conversation
from mulligan.importers.error_detection import compiled, is_doubtful, status_of
from mulligan.importers.files import FileEntry, unpacked
from mulligan.importers.findings import LogStatistics
from mulligan.importers.groups import Groups, opening_of
from mulligan.importers.privacy.known import Seen
from mulligan.importers.privacy.redaction import Redactor
from mulligan.importers.profile import Profile
from mulligan.importers.schemas import read_tools
from mulligan.importers.toolbox import Toolbox
from mulligan.models.messages import assistant_message, require_storable, tool_messages

UNLOGGED = "(no result was logged)"
_CONVERSATION_IDS = [
    f"{holder}{name}{suffix}"
    for holder in ("", "metadata.", "meta.")
    for name in ("conversation", "session", "thread", "chat", "trace")
    for suffix in ("_id", "Id")
]
_SHOWN, _FIELDS = 3, 12
_EARLIER = "earlier"
"""The key in `origin.row` that holds the hashes of a log's prefixes, until its episode is complete."""
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NO_ROLES: dict[Role, Sequence[str]] = dict.fromkeys(("think", "handoff", "write"), ())
_PLAIN_TOOLS = Toolbox((), _NO_ROLES, None)
"""A toolbox that is used only to read schemas. It does not redact them."""


@dataclass(frozen=True)
class LogOptions:
    """The options of an import of logs. `import_episodes` describes each of them."""

    tools: Path | None = None
    errors: Sequence[str] = ()
    outcome: str | None = None
    group_by: str | None = None
    writes: Sequence[str] = ()
    thinks: Sequence[str] = ()
    handoffs: Sequence[str] = ()
    redact: bool = True
    redact_fields: Sequence[str] = ()
    redact_patterns: Sequence[str] = ()

    @property
    def redaction(self) -> str | None:
        """A hash of the extra fields and patterns to redact, or None if only credentials are removed."""
        return digest(self.redact_fields, self.redact_patterns) if self.redact else None

    @property
    def redaction_terms(self) -> list[str]:
        """A hash of each extra field and pattern. They are hashed because a pattern may spell out what it hides."""
        return sorted({digest(term)[:8] for term in (*map(str.casefold, self.redact_fields), *self.redact_patterns)})


def _at(record: Any, path: str) -> str:
    """Returns the value at a dotted path as text, or an empty text if there is none.

    A key may itself contain dots, as the attributes of a span do.
    """
    while path and isinstance(holder := unpacked(record), dict):
        name, _, path = (path, "", "") if path in holder else path.partition(".")
        record = holder.get(name)
    if isinstance(record, float) and not path:  # an integer column turns into floats if one of its cells is empty
        return "" if record != record else str(int(record)) if record.is_integer() else str(record)
    return "" if record is None or path else re.sub(r"^(\d+)\.0$", r"\1", str(record).strip())


def _id(messages: list[Json]) -> str:
    return hashlib.sha256("".join(json.dumps(one, sort_keys=True) for one in messages).encode()).hexdigest()[:16]


def _hashes(conversation: Conversation) -> list[str]:
    """Returns a hash of each prefix of a log, ending with the hash of the whole log.

    Reasoning is not hashed, because some traces leave it out of the history.
    """
    so_far, found = hashlib.sha256(), []
    for said in conversation.said:
        results = [one.result for one in said.exchanges]
        steps = [[said.role, said.text, [dict(one.call) for one in said.exchanges]], results]
        for step in steps[: 1 + any(result is not None for result in results)]:
            so_far.update(json.dumps(step, sort_keys=True).encode())
            found.append(so_far.hexdigest()[:16])
    return found


@dataclass
class RawLog:
    """A log that has been read and not yet redacted. It is never stored in a run folder."""

    conversation: Conversation
    statuses: list[Status]
    origin: Origin
    seen: Seen = field(default_factory=Seen)


def _redacted(log: RawLog, redactor: Redactor, toolbox: Toolbox) -> Episode:
    """Redacts a log and converts it to an episode.

    Every episode that holds text from a user's log is made here. The redactor must already have learned from all the
    logs that belong together.
    """
    calls = [one.call for one in log.conversation.exchanges]
    changed = redactor.redact(log.conversation, log.seen)
    origin = log.origin.but(redacted=changed, file=file_name(log.origin.file, redactor))
    episode = _episode(log.conversation, log.statuses, toolbox.schemas(log.conversation.tools), origin)
    toolbox.learn(episode, calls)
    return episode


def file_name(name: str, redactor: Redactor) -> str:
    """Returns a file's name with its private values replaced. A file of one log is often named after its customer."""
    stem = re.sub(r"(?i)(\.(jsonl?|ndjson|gz|parquet|[ct]sv))+$", "", name)
    return redactor.text(stem) + name[len(stem) :]


class LogReader:
    """Converts the records of one import to episodes, in four passes.

    Call `read` on each record, then `redact` on each log, then `settle` once, and then `complete` on each episode.
    """

    def __init__(self, options: LogOptions) -> None:
        self._options, self._marks = options, compiled(options.errors, "--error")
        patterns = compiled(options.redact_patterns, "--redact-pattern")
        self.redactor = Redactor(options.redact_fields, patterns, personal=options.redact)
        self._roles: dict[Role, Sequence[str]] = {
            "think": options.thinks,
            "handoff": options.handoffs,
            "write": options.writes,
        }
        self._filed = read_tools(options.tools) if options.tools else ()
        self.redactor.learn_tools(_PLAIN_TOOLS.schemas(self._filed))
        self._found, self._unreadable, self._groups = LogStatistics(), Counter[str](), Groups()
        self._any_outcome = False
        self._records: set[str | None] = set()
        self._continued: set[str | None] = set()
        self._least_draws: dict[str, float] = {}

    @cached_property
    def toolbox(self) -> Toolbox:
        """The tools of the import. Use it only after every log has been read, since it redacts their schemas."""
        return Toolbox(self._filed, self._roles, self.redactor)

    def read(self, entry: FileEntry) -> RawLog:
        """Reads one record, and lets the redactor learn its private values. Raises ValueError if it cannot be read."""
        conversation = read_conversation(entry.value)
        statuses = [status_of(one, self._marks) for one in conversation.exchanges]
        _require_storable(conversation, tools := _PLAIN_TOOLS.schemas(conversation.tools))
        *earlier, whole = _hashes(conversation)
        origin = self._origin(entry, conversation, whole).but(row={_EARLIER: earlier})
        self.redactor.learn_tools(tools)
        seen, conversation.beside = self.redactor.learn(conversation), []
        self._records.add(whole)
        self._unreadable += conversation.unreadable
        self._any_outcome |= origin.passed is not None
        return RawLog(conversation, statuses, origin, seen)

    def redact(self, log: RawLog) -> Episode:
        """Returns the log as a redacted episode, which so far has only the tools that its record declares."""
        return _redacted(log, self.redactor, self.toolbox)

    def _origin(self, entry: FileEntry, conversation: Conversation, content: str) -> Origin:
        record, task, passed = entry.value, _at(entry.value, "task_id"), self._outcome(entry.value, conversation)
        if by := self._options.group_by:
            if not (named := _at(record, by)):
                fields = f" (its fields are {', '.join(list(record)[:_FIELDS])})" if isinstance(record, dict) else ""
                raise ValueError(f"it has no {by} to group it by{fields}")
            group = self._groups.add([named], None)
        else:
            told = [_at(conversation.facts, name) for name in ("conversation", "trace")]
            ids = [task, *told, *(_at(record, path) for path in _CONVERSATION_IDS)]
            group = self._groups.add(list(filter(None, ids)), opening_of(conversation))
        place = {"file": entry.path.name, "line": entry.number, "record": content}
        return Origin(
            format=conversation.format, group=group, passed=passed, task=digest(task) if task else None, **place
        )

    def _outcome(self, record: Any, conversation: Conversation) -> bool | None:
        if not self._options.outcome:
            return conversation.facts.get("passed")
        path, equals, wanted = (part.strip() for part in self._options.outcome.partition("="))
        if not (word := _at(record, path).casefold()):
            return None
        if equals:
            return word in (wanted.casefold(), wanted.removesuffix(".0"))
        if word not in _WORDS:
            found = "neither true nor false" if self._options.redact else repr(word)
            raise ValueError(f"its {path} is {found}; say which value is a success, as --outcome {path}=VALUE")
        return _WORDS[word]

    def settle(self, episodes: Iterable[Episode], trained: Iterable[Origin]) -> None:
        """Works out what depends on all the logs: the tools, the logs that another continues, and the split.

        `episodes` are all those that were read. A log in `trained` has been trained on, so it stays on the training
        side of the split.
        """
        self.toolbox.settle()
        if lacking := self.redactor.fields.lacking():
            raise MulliganError(
                f"--redact-field: no log has a field called {lacking[0]}, so nothing would be hidden; "
                "check its spelling"
            )
        if self._options.outcome and not self._any_outcome:
            raise MulliganError(
                f"--outcome: no log has a value at {self._options.outcome.partition('=')[0]}; "
                "name a field of the records, with dots for a nested one, as in meta.solved"
            )
        draws = {key: origin.draw for origin in trained for key in (origin.record, (origin.file, origin.line))}
        for origin in (episode.origin for episode in episodes if episode.origin):
            self._continued.update(self._records.intersection(origin.row[_EARLIER]))
            if (draw := draws.get((origin.file, origin.line), draws.get(origin.record))) is not None:
                group = self._groups.of(origin.group)
                self._least_draws[group] = max(draw, self._least_draws.get(group, 0))

    def complete(self, episode: Episode) -> Episode | None:
        """Returns the episode with its final tools, group and split, or None if another log continues it."""
        assert episode.origin
        if episode.origin.record in self._continued:
            self._found.continued += 1
            return None
        group = self._groups.of(episode.origin.group)
        draw = max(round(rng_of("split", group).random(), 6), self._least_draws.get(group, 0))
        self._found.groups.add(shown := digest(group)[:8] if self._options.redact else group)
        episode = self.toolbox.equipped(episode.but(origin=episode.origin.but(group=shown, draw=draw, row={})))
        self._found.add(episode)
        return episode

    def findings(self) -> Json:
        """Returns the counts that the import prints and stores, once every episode has been completed."""
        found, box = self._found, self.toolbox
        tools = {name: found.tools[name] for name in sorted({*box.role_of, *found.tools})}
        return {
            "tasks": len(found.groups),
            "calls": sum(tool.calls for tool in tools.values()),
            "errors": sum(tool.errors.total() for tool in tools.values()),
            "continued": found.continued,
            "calls_without_result": found.unlogged,
            "parts_without_text": dict(self._unreadable),
            "outcomes": dict(found.outcomes.most_common()),
            "tools": {
                name: {
                    "role": box.role_of.get(name),
                    "guessed": name in box.role_of and not (box.roles.given(name) or self._options.writes),
                    "inferred": name in box.inferred,
                    "calls": tool.calls,
                    "errors": dict(tool.errors.most_common()),
                    "doubtful": tool.doubts.total(),
                }
                for name, tool in tools.items()
            },
            "next_moves": dict(found.moves.most_common()),
            "redacted": dict(self.redactor.values) if self._options.redact else None,
            "name_model": self.redactor.model,
            "credentials": self.redactor.values["secret"],
            "loosened": sorted(map(".".join, box.loosened)),
            "misfits": dict(box.misfits.most_common()),
        }

    def commonest_results(self) -> Json:
        """Returns each tool's commonest results in three sets: errors, those that only read like errors, and others."""
        return {
            name: {
                kind: dict(texts.most_common(_SHOWN))
                for kind, texts in {"errors": tool.failures, "doubtful": tool.doubts, "others": tool.others}.items()
            }
            for name, tool in sorted(self._found.tools.items())
            if tool.calls
        }

    def profile(self) -> Profile:
        return self._found.profile()


def raw_log(record: Any) -> RawLog:
    """Reads one conversation that is not part of an import. Raises ValueError if it cannot be read."""
    conversation = read_conversation(record)
    if conversation.unreadable:
        raise ValueError(f"it has a part of the type {min(conversation.unreadable)}, which is not text")
    _require_storable(conversation, _PLAIN_TOOLS.schemas(conversation.tools))
    origin = Origin(format=conversation.format, file="", line=1, group="")
    return RawLog(conversation, list(map(status_of, conversation.exchanges)), origin)


def episodes_of(logs: Sequence[RawLog], redactor: Redactor) -> list[Episode]:
    """Redacts these logs together and returns them as episodes. Each has only the tools that it declares."""
    for log in logs:
        redactor.learn_tools(_PLAIN_TOOLS.schemas(log.conversation.tools))
        log.seen = redactor.learn(log.conversation)
    toolbox = Toolbox((), _NO_ROLES, redactor)
    episodes = [_redacted(log, redactor, toolbox) for log in logs]
    names = {tool["function"]["name"] for episode in episodes for tool in episode.tools}
    toolbox.role_of = {name: toolbox.roles.of(name) for name in names}
    return list(map(toolbox.equipped, episodes))


def assistant_places(messages: Sequence[Any], log: RawLog) -> list[int]:
    """Returns the index in `messages` of each assistant turn of the log that was read from them.

    Raises ValueError if the turns do not match the assistant messages one to one.
    """
    places = [
        at
        for at, one in enumerate(messages)
        if isinstance(one, dict) and str(one.get("role")).strip().lower() == "assistant"
    ]
    if len(places) != sum(said.role == "assistant" for said in log.conversation.said):
        raise ValueError("each of its turns must be one message with the role 'assistant', as in OpenAI's form")
    return places


def is_untrained(said: Said) -> bool:
    """Whether a turn is marked as one not to train on. The mark may be text, as it is in a CSV file."""
    return str(said.weight).strip().lower() in ("0", "0.0", "false")


def _require_storable(conversation: Conversation, tools: list[Json]) -> None:
    texts = [[said.text, said.reasoning, *(one.result for one in said.exchanges)] for said in conversation.said]
    content = [texts, [[one.call.name, one.call.arguments] for one in conversation.exchanges]]
    try:
        require_storable([tools, content])
    except ValueError as error:
        raise ValueError("it holds NaN or half of a character, which JSON cannot store") from error


def _episode(conversation: Conversation, statuses: list[Status], tools: list[Json], origin: Origin) -> Episode:
    messages: list[Json] = []
    rounds: list[Round] = []
    status = iter(statuses)
    for said in conversation.said:
        if said.role != "assistant":
            messages.append({"role": said.role, "content": said.text})
            continue
        turn = Turn(text=said.text, reasoning=said.reasoning, calls=tuple(one.call for one in said.exchanges))
        results = [Result(status=next(status), text=one.result or "") for one in said.exchanges]
        messages.append(assistant_message(turn, len(rounds)))
        # Servers refuse a history in which a call has no result, so where the log goes on, a text stands in for it.
        if said is not conversation.said[-1] or any(one.status != "unlogged" for one in results):
            texts = [UNLOGGED if one.status == "unlogged" else one.text for one in results]
            messages += tool_messages(turn, len(rounds), texts)
        doubtful = any(one.status == "ok" and is_doubtful(one.text) for one in results)
        rounds.append(logged_round(turn, results).but(doubtful=doubtful, untrained=is_untrained(said)))
    return Episode(id=_id(messages), protocol="tools", messages=messages, tools=tools, rounds=rounds, origin=origin)


def logged_round(turn: Turn, results: Sequence[Result], planted: bool = False) -> Round:
    """Returns a logged turn and its results as a round. A turn without calls counts as an answer."""
    action = Action(prose=turn.text, calls=turn.calls) if turn.calls else Action(ending="answer", answer=turn.text)
    return Round(turn=turn, action=action, results=tuple(results), planted=planted)
