"""Counts the statistics that an import reports about its logs, one episode at a time."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from mulligan.core.history import seen_calls
from mulligan.core.records import Episode, Status
from mulligan.importers.error_detection import envelope, is_doubtful
from mulligan.importers.profile import Profile
from mulligan.importers.static_checks import History, error_rounds, next_move

_WORDINGS = 4
_GIST = 100
_MOST_FORMS = 1000


@dataclass
class ToolUse:
    """The counts of one tool's calls and errors, with samples of its results."""

    calls: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    thoughts: set[str] = field(default_factory=set)
    """Up to two distinct replies of the tool, if its role is `think`."""
    failures: Counter[str] = field(default_factory=Counter)
    """Counts of the tool's errors, by how their text starts."""
    doubts: Counter[str] = field(default_factory=Counter)
    """Counts of the results that read like errors but were not taken as errors, by how their text starts."""
    others: Counter[str] = field(default_factory=Counter)
    """Counts of the tool's other short results, by their text."""


def _count(texts: Counter[str], text: str) -> None:
    """Counts a result by how it starts. Results that differ only in their numbers are counted together."""
    gist = re.sub(r"\d+", "#", " ".join(text[: 2 * _GIST].split()))[:_GIST]
    texts[gist if gist in texts or len(texts) < _MOST_FORMS else "(others)"] += 1


class LogStatistics:
    """Running counts of imported logs: each tool's calls and errors, the outcomes, and the moves after an error."""

    def __init__(self) -> None:
        self.tools: dict[str, ToolUse] = defaultdict(ToolUse)
        self.outcomes: Counter[str] = Counter()
        self.moves: Counter[str] = Counter()
        self.groups: set[str] = set()
        self.unlogged = self.continued = 0
        self._forms: dict[Status, Counter[str]] = defaultdict(Counter)

    def add(self, episode: Episode) -> None:
        assert episode.origin
        self.outcomes[{True: "succeeded", False: "failed", None: "unknown"}[episode.origin.passed]] += 1
        for seen in seen_calls(episode.rounds):
            tool = self.tools[seen.call.name]
            tool.calls += 1
            self.unlogged += seen.result.status == "unlogged"
            if seen.ok and episode.rounds[seen.round].doubtful and is_doubtful(seen.result.text):
                _count(tool.doubts, seen.result.text)
            elif seen.ok and 0 < len(seen.result.text) <= _GIST:  # an unmarked failure is usually short
                _count(tool.others, seen.result.text)
            if seen.ok and episode.origin.roles.get(seen.call.name) == "think" and len(tool.thoughts) < 2:
                tool.thoughts.add(seen.result.text)
        for index in error_rounds(episode):
            history = History(episode.rounds[index : index + 1], episode.tools, episode.origin.roles)
            at = next_move(episode, index + 1)
            self.moves["nothing: the log ends" if at is None else history.move(episode.rounds[at].turn)] += 1
            for error in history.errors:
                self.tools[error.call.name].errors[history.kind(error)] += 1
                _count(self.tools[error.call.name].failures, error.result.text)
                forms = self._forms[error.result.status]
                if (form := envelope(error.result.text)) and (form in forms or len(forms) < _MOST_FORMS):
                    forms[form] += 1

    def profile(self, system_prompt: str | None = None) -> Profile:
        """Returns the profile of the logs that have been added so far."""
        # A template that was seen only once is left out: it may hold a detail of its log, such as a request id.
        usual = {s: tuple(f for f, n in forms.most_common(_WORDINGS) if n > 1) for s, forms in self._forms.items()}
        return Profile(
            system_prompt=system_prompt,
            kinds=dict(sum((tool.errors for tool in self.tools.values()), Counter[str]()).most_common()),
            wording={status: forms for status, forms in usual.items() if forms},
            replies={name: min(tool.thoughts) for name, tool in self.tools.items() if len(tool.thoughts) == 1},
        )
