"""Logs as episodes."""

import hashlib
import json
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import digest, rng_of
from mulligan.core.records import Action, Episode, Json, Origin, Result, Role, Round, Status, Turn
from mulligan.importers.conversations import Conversation, read_conversation
from mulligan.importers.error_detection import ErrorMarks, compiled
from mulligan.importers.files import Entry, unpacked
from mulligan.importers.findings import LogStatistics
from mulligan.importers.profile import Profile
from mulligan.importers.redaction import Redactor
from mulligan.importers.schemas import read_tools
from mulligan.importers.toolbox import Toolbox
from mulligan.models.messages import assistant_message, require_storable, tool_messages

UNLOGGED = "(no result was logged)"
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class LogOptions:
    """See `import_episodes`."""

    tools: Path | None = None
    errors: Sequence[str] = ()
    outcome: str | None = None
    group_by: str | None = None
    writes: Sequence[str] = ()
    thinks: Sequence[str] = ()
    handoffs: Sequence[str] = ()
    redact: bool = False
    redact_fields: Sequence[str] = ()
    redact_patterns: Sequence[str] = ()

    @property
    def redaction(self) -> str | None:
        """Stands for what is redacted, if anything is."""
        asked = self.redact or self.redact_fields or self.redact_patterns
        return digest(self.redact_fields, self.redact_patterns) if asked else None


def _at(record: Any, path: str) -> str:
    """The value at a dotted path as text, which is empty if there is none."""
    for name in path.split("."):
        record = holder.get(name) if isinstance(holder := unpacked(record), dict) else None
    if isinstance(record, float):  # a table's column of whole numbers has these once a cell is empty
        return "" if record != record else str(int(record)) if record.is_integer() else str(record)
    return "" if record is None else str(record).strip()


def _ids(messages: list[Json]) -> Iterator[str]:
    """The id that the log would have had after each of its messages."""
    so_far = hashlib.sha256()
    for message in messages:
        so_far.update(json.dumps(message, sort_keys=True).encode())
        yield so_far.hexdigest()[:16]


def _system_prompt(episode: Episode) -> str | None:
    return episode.messages[0]["content"] if episode.messages[0]["role"] == "system" else None


class LogReader:
    """`read` each record, `settle`, and then `complete` each episode."""

    def __init__(self, options: LogOptions) -> None:
        self._options, self._marks = options, ErrorMarks(compiled(options.errors, "--error"))
        patterns = compiled(options.redact_patterns, "--redact-pattern")
        self._redactor = Redactor(options.redact_fields, patterns) if options.redaction else None
        roles: dict[Role, Sequence[str]] = {
            "think": options.thinks,
            "handoff": options.handoffs,
            "write": options.writes,
        }
        self.toolbox = Toolbox(read_tools(options.tools) if options.tools else (), roles, self._redactor)
        self._found, self._unreadable, self._prompts = LogStatistics(), Counter[str](), Counter[str]()
        self._any_outcome = False
        self._continued: set[str] = set()
        self._prompt: str | None = None

    def read(self, entry: Entry) -> Episode:
        """With only the tools that the record itself declares. Raises ValueError."""
        conversation = read_conversation(entry.value)
        origin, calls = self._origin(entry, conversation), [one.call for one in conversation.exchanges]
        statuses = [self._marks.status(exchange) for exchange in conversation.exchanges]
        tools = self.toolbox.schemas(conversation.tools or ())
        if self._redactor:
            self._redactor.redact(conversation)
        try:
            texts = [[said.text, said.reasoning, *(one.result for one in said.exchanges)] for said in conversation.said]
            require_storable([tools, origin.group, texts, [[call.name, call.arguments] for call in calls]])
        except ValueError as error:
            raise ValueError("it holds NaN or half of a character, which JSON cannot store") from error
        messages, rounds = _played(conversation, iter(statuses))
        *_, name = _ids(messages)
        episode = Episode(id=name, protocol="tools", messages=messages, tools=tools, rounds=rounds, origin=origin)
        self.toolbox.learn(episode, calls)
        self._unreadable += conversation.unreadable
        self._any_outcome |= origin.passed is not None
        if prompt := _system_prompt(episode):
            self._prompts[digest(prompt)] += 1
        return episode

    def _origin(self, entry: Entry, conversation: Conversation) -> Origin:
        group = _at(entry.value, self._options.group_by or "task_id")
        if not group and self._options.group_by:
            raise ValueError(f"it has no {self._options.group_by} to group it by")
        group = group or digest(next((said.text for said in conversation.said if said.role == "user"), ""))
        return Origin(
            format=conversation.format,
            file=entry.path.name,
            line=entry.number,
            group=digest(group)[:8] if self._redactor else group,
            draw=round(rng_of("split", group).random(), 6),
            passed=self._outcome(entry.value, conversation),
            task=digest(task) if (task := _at(entry.value, "task_id")) else None,
        )

    def _outcome(self, record: Any, conversation: Conversation) -> bool | None:
        given = self._options.outcome or ("reward" if conversation.format == "tau-bench" else "")
        path, equals, wanted = (part.strip() for part in given.partition("="))
        if not (word := _at(record, path).casefold() if path else ""):
            return None
        if equals:
            return word in (wanted.casefold(), wanted.removesuffix(".0"))
        if word not in _WORDS:
            found = "neither true nor false" if self._redactor else repr(word)
            raise ValueError(f"its {path} is {found}; say which value is a success, as --outcome {path}=VALUE")
        return _WORDS[word]

    def settle(self, episodes: Iterable[Episode], ids: Container[str]) -> None:
        """`episodes` are all that were read."""
        self.toolbox.settle()
        if self._redactor and (lacking := self._redactor.lacking()):
            raise MulliganError(f"--redact-field: no log has a field called {lacking[0]}, so nothing would be hidden")
        if self._options.outcome and not self._any_outcome:
            raise MulliganError(f"--outcome: no log has a value at {self._options.outcome.partition('=')[0]}")
        commonest = [key for key, _ in self._prompts.most_common(1)]
        for episode in episodes:
            self._continued.update(name for name in [*_ids(episode.messages)][:-1] if name in ids)
            if self._prompt is None and digest(_system_prompt(episode)) in commonest:
                self._prompt = _system_prompt(episode)

    def complete(self, episode: Episode) -> Episode:
        episode = self.toolbox.equipped(episode)
        assert episode.origin
        if episode.id.partition("-")[0] in self._continued:
            self._found.continued += 1
            return episode.but(origin=episode.origin.but(continued=True))
        self._found.add(episode)
        return episode

    def findings(self) -> Json:
        found, box = self._found, self.toolbox
        tools = {name: found.tools[name] for name in sorted({*box.role_of, *found.tools})}
        return {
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
                }
                for name, tool in tools.items()
            },
            "next_moves": dict(found.moves.most_common()),
            "redacted": dict(self._redactor.values) if self._redactor else None,
            "loosened": sorted(map(".".join, box.loosened)),
        }

    def profile(self) -> Profile:
        return self._found.profile(self._prompt)


def episode_of(record: Any) -> Episode:
    """One conversation by itself, with the tools that it declares and nothing inferred. Raises ValueError."""
    reader, conversation = LogReader(LogOptions()), read_conversation(record)
    if conversation.unreadable:
        raise ValueError(f"it has a part of the type {min(conversation.unreadable)}, which is not text")
    episode = reader.read(Entry(Path(), "record", 1, record))
    assert episode.origin
    names = (tool["function"]["name"] for tool in episode.tools)
    return episode.but(origin=episode.origin.but(roles={name: reader.toolbox.roles.of(name) for name in names}))


def _played(conversation: Conversation, statuses: Iterator[Status]) -> tuple[list[Json], list[Round]]:
    messages: list[Json] = []
    rounds: list[Round] = []
    for said in conversation.said:
        if said.role != "assistant":
            messages.append({"role": said.role, "content": said.text})
            continue
        turn = Turn(text=said.text, reasoning=said.reasoning, calls=tuple(one.call for one in said.exchanges))
        results = [Result(status=next(statuses), text=one.result or "") for one in said.exchanges]
        messages.append(assistant_message(turn, len(rounds)))
        # Servers refuse a history in which a call has no result, so where the log goes on, a text stands in for it.
        if said is not conversation.said[-1] or any(one.status != "unlogged" for one in results):
            texts = [UNLOGGED if one.status == "unlogged" else one.text for one in results]
            messages += tool_messages(turn, len(rounds), texts)
        rounds.append(logged_round(turn, results))
    return messages, rounds


def logged_round(turn: Turn, results: Sequence[Result], planted: bool = False) -> Round:
    action = Action(prose=turn.text, calls=turn.calls) if turn.calls else Action(ending="answer", answer=turn.text)
    return Round(turn=turn, action=action, results=tuple(results), planted=planted)
