"""Logs as episodes, in two passes: what a tool takes and does is known only once every log has been seen."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mulligan.agent.history import seen_calls
from mulligan.agent.protocol import tool_messages
from mulligan.core.errors import MulliganError
from mulligan.core.hashing import digest
from mulligan.core.records import Action, Episode, Failure, Json, Origin, Result, Role, Round, Turn
from mulligan.logs.conversations import Conversation, read_conversation
from mulligan.logs.files import Entry, unpacked
from mulligan.logs.history import History, error_rounds, next_move
from mulligan.logs.marks import NO_SUCH_TOOL, ErrorMarks, Roles, compiled, envelope
from mulligan.logs.profile import Profile
from mulligan.logs.redaction import Redactor
from mulligan.logs.schemas import Inference, declared, read_tools
from mulligan.models.messages import assistant_message, require_storable

UNLOGGED = "(no result was logged)"
_WORDINGS = 4
_MOST_WORDINGS = 1000
_WORDS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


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


def _at(record: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for name in path.split("."):
        record = holder.get(name) if isinstance(holder := unpacked(record), dict) else None
    return record


def _name(tool: Json) -> str:
    return str(tool["function"]["name"])


def _system_prompt(episode: Episode) -> str | None:
    return episode.messages[0]["content"] if episode.messages[0]["role"] == "system" else None


@dataclass
class _Tool:
    calls: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    replies: set[str] = field(default_factory=set)


class LogReader:
    """`read` each record, `settle`, and then `complete` each episode."""

    def __init__(self, options: LogOptions) -> None:
        self._options, self._marks = options, ErrorMarks(compiled(options.errors, "--error"))
        redacts = options.redact or options.redact_fields or options.redact_patterns
        patterns = compiled(options.redact_patterns, "--redact-pattern")
        self._redactor = Redactor(options.redact_fields, patterns) if redacts else None
        self._schemas: dict[int, tuple[Json, Json]] = {}
        filed = {_name(declared(tool)): tool for tool in (read_tools(options.tools) if options.tools else ())}
        self._offered = {name: self._schema(tool) for name, tool in filed.items()}
        self._inferred = {name for name, tool in filed.items() if tool.get("inferred")}
        roles: dict[Role, Sequence[str]] = {
            "think": options.thinks,
            "handoff": options.handoffs,
            "write": options.writes,
        }
        self._roles, self._inference = Roles(roles, filed), Inference()
        self._every: dict[str, Json] = {}
        self._tools: dict[str, _Tool] = defaultdict(_Tool)
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._wording: dict[Failure, Counter[str]] = defaultdict(Counter)
        self._prompt: str | None = None

    def _schema(self, tool: Any) -> Json:
        schema = declared(tool)
        if not self._redactor:
            return schema
        if id(schema) not in self._schemas:  # `declared` gives equal tools one object
            self._schemas = self._schemas if len(self._schemas) < _MOST_WORDINGS else {}
            self._schemas[id(schema)] = schema, self._redactor.schema(schema)
        return self._schemas[id(schema)][1]

    def read(self, entry: Entry) -> Episode:
        """With only the tools that the record itself declares. Raises ValueError."""
        conversation = read_conversation(entry.value)
        group, passed = self._group(entry.value, conversation), self._outcome(entry.value, conversation)
        statuses = iter([self._marks.status(exchange) for exchange in conversation.exchanges])
        if self._redactor:
            self._redactor.redact(conversation, entry.value)
        tools = [self._schema(tool) for tool in conversation.tools or ()]
        messages: list[Json] = []
        rounds: list[Round] = []
        for said in conversation.said:
            if said.role != "assistant":
                messages.append({"role": said.role, "content": said.text})
                continue
            turn = Turn(text=said.text, reasoning=said.reasoning, calls=tuple(one.call for one in said.exchanges))
            results = tuple(Result(status=next(statuses), text=one.result or "") for one in said.exchanges)
            messages += [
                assistant_message(turn, len(rounds)),
                *_replies(turn, len(rounds), results, said is conversation.said[-1]),
            ]
            rounds.append(logged_round(turn, results))
        try:
            require_storable([messages, tools, group, [one.call.arguments for one in conversation.exchanges]])
        except ValueError as error:
            raise ValueError("it holds NaN or half of a character, which JSON cannot store") from error
        origin = Origin(format=conversation.format, file=entry.path.name, line=entry.number, group=group, passed=passed)
        episode = Episode(
            id=digest(messages), protocol="tools", messages=messages, tools=tools, rounds=rounds, origin=origin
        )
        self._learn(episode, conversation)
        return episode

    def _group(self, record: Any, conversation: Conversation) -> str:
        value = _at(record, self._options.group_by or "task_id")
        if value in (None, "") and self._options.group_by:
            raise ValueError(f"it has no {self._options.group_by} to group it by")
        if value in (None, ""):
            return digest(next((said.text for said in conversation.said if said.role == "user"), ""))
        return digest(str(value))[:8] if self._redactor else str(value)

    def _outcome(self, record: Any, conversation: Conversation) -> bool | None:
        given = self._options.outcome or ("reward" if conversation.format == "tau-bench" else "")
        path, equals, wanted = (part.strip() for part in given.partition("="))
        value = _at(record, path) if path else None
        if value in (None, "") or value != value:  # a table's empty cell may be NaN
            return None
        word = str(value).strip().casefold()
        if equals:
            return word == wanted.casefold() or (isinstance(value, float) and f"{value:g}" == wanted)
        if word not in _WORDS:
            raise ValueError(f"its {path} is {value!r}; say which value is a success, as --outcome {path}=VALUE")
        return _WORDS[word]

    def _learn(self, episode: Episode, conversation: Conversation) -> None:
        own = {_name(tool): tool for tool in episode.tools}
        self._every = own | self._every if own.keys() - self._every.keys() else self._every
        for seen in seen_calls(episode.rounds):
            exists = seen.ok or not (own or self._options.tools or NO_SUCH_TOOL.search(seen.result.text))
            if exists and seen.call.name not in (own or self._offered):
                self._inference.add(seen.call, seen.ok)
        self._counts["unreadable"] += conversation.unreadable
        if prompt := _system_prompt(episode):
            self._counts["prompts"][digest(prompt)] += 1

    def settle(self) -> None:
        inferred = {name: tool for name, tool in self._inference.schemas().items() if name not in self._offered}
        self._inferred |= inferred.keys()
        self._offered |= inferred
        self._every = dict(sorted((self._offered | self._every).items()))
        self._role_of = {name: self._roles.of(name) for name in self._every}
        self._roles.check_all_used(list(self._every))
        self._commonest = [key for key, _ in self._counts["prompts"].most_common(1)]
        if self._redactor and (lacking := self._redactor.lacking(self._options.redact_fields)):
            raise MulliganError(f"--redact-field: no log has a field called {lacking[0]}, so nothing would be hidden")

    def complete(self, episode: Episode) -> Episode:
        assert episode.origin
        own, worked = {_name(tool) for tool in episode.tools}, {s.call.name for s in seen_calls(episode.rounds) if s.ok}
        added = {name: tool for name, tool in self._offered.items() if not own or name in worked - own}
        roles = {name: self._role_of[name] for name in sorted(own | added.keys())}
        origin = episode.origin.but(roles=roles, inferred=tuple(sorted(self._inferred & added.keys())))
        episode = episode.but(tools=[*episode.tools, *added.values()], origin=origin)
        self._count(episode, origin)
        return episode

    def _count(self, episode: Episode, origin: Origin) -> None:
        self._counts["outcomes"][{True: "succeeded", False: "failed", None: "unknown"}[origin.passed]] += 1
        if self._prompt is None and digest(_system_prompt(episode)) in self._commonest:
            self._prompt = _system_prompt(episode)
        for seen in seen_calls(episode.rounds):
            tool = self._tools[seen.call.name]
            tool.calls += 1
            self._counts["results"][seen.result.status] += 1
            if seen.ok and origin.roles.get(seen.call.name) == "think" and len(tool.replies) < 2:
                tool.replies.add(seen.result.text)
        for index in error_rounds(episode):
            history, at = History.of(episode, index + 1), next_move(episode, index + 1)
            self._counts["moves"]["nothing: the log ends" if at is None else history.move(episode.rounds[at].turn)] += 1
            for error in history.errors:
                self._tools[error.call.name].errors[history.kind(error)] += 1
                forms = self._wording[error.result.status]  # type: ignore[index]
                if (form := envelope(error.result.text)) and (form in forms or len(forms) < _MOST_WORDINGS):
                    forms[form] += 1

    def findings(self) -> Json:
        outcomes, tools = (
            self._counts["outcomes"],
            {name: self._tools[name] for name in sorted({*self._every, *self._tools})},
        )
        if self._options.outcome and not (outcomes["succeeded"] or outcomes["failed"]):
            raise MulliganError(f"--outcome: no log has a value at {self._options.outcome.partition('=')[0]}")
        return {
            "calls": sum(tool.calls for tool in tools.values()),
            "errors": sum(tool.errors.total() for tool in tools.values()),
            "calls_without_result": self._counts["results"]["unlogged"],
            "parts_without_text": dict(self._counts["unreadable"]),
            "outcomes": dict(outcomes.most_common()),
            "tools": {
                name: {
                    "role": self._role_of.get(name),
                    "guessed": name in self._every and not (self._roles.given(name) or self._options.writes),
                    "inferred": name in self._inferred,
                    "calls": tool.calls,
                    "errors": dict(tool.errors.most_common()),
                }
                for name, tool in tools.items()
            },
            "next_moves": dict(self._counts["moves"].most_common()),
            "redacted": dict(self._redactor.values) if self._redactor else None,
        }

    def tools_file(self) -> list[Json]:
        """In the form that `--tools` reads."""
        return [
            tool | {"role": self._role_of[name], "inferred": name in self._inferred}
            for name, tool in self._every.items()
        ]

    def profile(self) -> Profile:
        # A form that came only once may hold something of its own log, such as a request's id.
        usual = {s: tuple(f for f, n in forms.most_common(_WORDINGS) if n > 1) for s, forms in self._wording.items()}
        return Profile(
            system_prompt=self._prompt,
            kinds=dict(sum((tool.errors for tool in self._tools.values()), Counter[str]()).most_common()),
            wording={status: forms for status, forms in usual.items() if forms},
            replies={name: min(tool.replies) for name, tool in self._tools.items() if len(tool.replies) == 1},
        )


def logged_round(turn: Turn, results: Sequence[Result], planted: bool = False) -> Round:
    action = Action(prose=turn.text, calls=turn.calls) if turn.calls else Action(ending="answer", answer=turn.text)
    return Round(turn=turn, action=action, results=tuple(results), planted=planted)


def _replies(turn: Turn, index: int, results: Sequence[Result], last: bool) -> list[Json]:
    """Servers refuse a history in which a call has no result, so where the log goes on, a text stands in for it."""
    if last and all(result.status == "unlogged" for result in results):
        return []
    return tool_messages(turn, index, [UNLOGGED if one.status == "unlogged" else one.text for one in results])
