"""This module tokenizes a decision's scored candidates, and says which of them fit into a row."""

from functools import cached_property

from mulligan.core.excerpts import Excerpt
from mulligan.core.history import CHARACTERS_A_TOKEN, characters_in, context, offered
from mulligan.core.records import Episode, Json
from mulligan.data_gen.candidates import SKIP
from mulligan.data_gen.rows import CONTROL_TOKEN, GARBLED, OVERLONG, Row, prompt_columns, side
from mulligan.data_gen.sample import Fate, SampledDecision
from mulligan.data_gen.selection import Scored
from mulligan.data_gen.traces import trace_of, trouble_before
from mulligan.models.row_format import RowFormat
from mulligan.rubric.items import Rubric


class ScoredDecision:
    """This class holds a decision and its scored candidates, and tokenizes each turn only once."""

    def __init__(self, episode: Episode, candidates: list[Scored], chat: RowFormat, least_tokens: int) -> None:
        self.episode, self.candidates, self._chat = episode, candidates, chat
        self.least_tokens = least_tokens
        """The prompt has at least this many tokens. Until it is tokenized, the count is that of an earlier prompt."""
        self.after = trouble_before(episode, candidates[0].candidate)
        self.columns = prompt_columns(episode, candidates[0].candidate.round, chat.thinking)
        self._targets: dict[str, list[int]] = {}
        self.no_row: dict[str, str] = {}
        self.no_pair: dict[str, str] = {}
        """`no_row` and `no_pair` map the id of each candidate that is left out to the reason."""

    def shown(self, chosen: Scored | None, rubric: Rubric) -> SampledDecision:
        first = self.candidates[0]
        trace, before = trace_of(self.episode, first=first), context(self.episode, first.candidate.round)
        fates = [
            Fate(
                candidate=one.candidate,
                score=one.score,
                no_row=self.no_row.get(one.candidate.id),
                no_pair=self.no_pair.get(one.candidate.id),
                chosen=one == chosen,
            )
            for one in self.candidates
        ]
        about = {name: trace[name] for name in ("workflow", "faults", "after")}
        return SampledDecision(
            id=first.candidate.decision,
            excerpt=Excerpt.of(before, len(before)),
            fates=fates,
            item_names={item.id: item.name for item in rubric.items},
            **about,
        )

    @cached_property
    def _prompt_tokens(self) -> int:
        self.least_tokens = len(Row(**self.columns).prompt_ids(self._chat))
        return self.least_tokens

    def mistimed(self, one: Scored) -> bool:
        """Whether a candidate repeats the calls of the round before, or takes the next round's turn early."""
        calls, at = one.candidate.turn.calls, one.candidate.round
        return one.candidate.source == SKIP or (bool(calls and at) and calls == self.episode.rounds[at - 1].turn.calls)

    def side(self, one: Scored) -> list[Json]:
        return side(one.candidate.turn, one.candidate.round, self._chat.thinking)

    def target(self, one: Scored) -> list[int]:
        if one.candidate.id not in self._targets:
            self._targets[one.candidate.id] = Row(**self.columns).target_ids(self._chat, self.side(one))
        return self._targets[one.candidate.id]

    def why_unfit(self, max_length: int, *sides: Scored) -> str | None:
        """Returns why these candidates cannot be the sides of a row, or None if they can.

        Only text from a user, a tool or a log is searched for control tokens. A model's own turn began as tokens.
        """
        prompt = self.columns["prompt"]
        if self.least_tokens > max_length or characters_in(prompt) > max_length * CHARACTERS_A_TOKEN:
            return OVERLONG
        logged = [self.side(one)[0] for one in sides if self.episode.logged and not one.own]
        if self._prompt_has_control_token or self._chat.has_control_token(logged):
            return CONTROL_TOKEN
        turns, tools = [one.candidate.turn for one in sides], offered(self.episode)
        if len(sides) > 1 and any(self._chat.as_written(turn).calls != turn.calls for turn in turns):
            return "a side has parallel calls, and the chat template takes one a turn"
        if any(self._chat.garbles(self.side(one)[0], self.target(one), tools) for one in sides):
            return GARBLED
        return OVERLONG if self._prompt_tokens + max(len(self.target(one)) for one in sides) > max_length else None

    @cached_property
    def _prompt_has_control_token(self) -> bool:
        outside = [one for one in self.columns["prompt"] if self.episode.logged or one["role"] != "assistant"]
        return self._chat.has_control_token(outside)
