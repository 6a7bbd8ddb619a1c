"""This module supplies decisions from ParaRecover's rows. They have no live tools, so candidates are never executed."""

from collections import Counter
from collections.abc import Iterator

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.history import context, rejected_calls
from mulligan.core.joining import episode_count
from mulligan.core.records import Action, Episode
from mulligan.core.schemas import violation
from mulligan.data_gen.decisions import Decision, DecisionSource, Gather, statically
from mulligan.importers.static_checks import BROKEN_SCHEMA, RETRY, UNKNOWN_TOOL, UNREADABLE
from mulligan.models.pool import Models
from mulligan.rollout.episode import read_turn
from mulligan.rollout.policies import is_scripted


def _veto(action: Action, episode: Episode) -> str | None:
    if action.problem:
        return UNREADABLE
    rejected = rejected_calls(episode.rounds)
    for call in action.calls:
        broken = violation(call, episode.tools)
        if broken and broken.kind == "unknown_tool":
            return UNKNOWN_TOOL
        if call in rejected:
            return RETRY
        # A published plan stands for an earlier result with free text, so only names can be held against a call.
        if broken and broken.kind in ("unknown_argument", "missing_argument"):
            return BROKEN_SCHEMA
    return None


class PlanDecisions(DecisionSource[Episode]):
    """This source has a unit for each imported row. The row's one decision is the next plan, which the row lacks."""

    def __init__(self, models: Models) -> None:
        self._folder, settings, teacher = models.folder, models.recipe.generate, models.recipe.generate.teacher
        if models.recipe.agent.protocol != "plan":
            raise MulliganError(
                f"the episodes in {self._folder.root} are plans; use the replan recipe, or agent.protocol=plan"
            )
        if is_scripted(teacher) if teacher else not settings.student_samples:
            raise MulliganError(
                "only a model can replan on imported episodes: set generate.student_samples above 0, "
                "and generate.teacher to a model or to null"
            )

    @property
    def size(self) -> int:
        return episode_count(self._folder)

    def units(self) -> Iterator[tuple[str, Episode]]:
        return ((episode.id, episode) for episode in read_records(self._folder.episodes, Episode))

    async def open(self, episode: Episode, gather: Gather, counts: Counter[str]) -> Episode:
        index = len(episode.rounds)
        verify = statically(lambda turn: _veto(read_turn(episode, index, turn), episode))
        counts["prompts_too_long"] += 0
        messages, last = context(episode, index), episode.rounds[-1].turn
        await gather(Decision(episode.rounds, messages, [], True, [], verify, executed=False, typical=lambda: last))
        return episode
