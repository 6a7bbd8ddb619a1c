"""This module has the model in training play groups of episodes for GRPO, and keeps the exact tokens that it wrote."""

from array import array
from dataclasses import dataclass, field, replace
from statistics import fmean

from mulligan.core.concurrency import together
from mulligan.core.errors import BackendError
from mulligan.core.hashing import seed_of
from mulligan.core.progress import say
from mulligan.core.records import Turn
from mulligan.data_gen.decisions import candidate_at
from mulligan.data_gen.rows import IGNORED, Example
from mulligan.models.backend import Request
from mulligan.models.decoding import Draft
from mulligan.models.local import Writer
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode, Policy, View
from mulligan.rollout.playout import Verdict
from mulligan.rollout.reward import reward
from mulligan.rollout.users import user_of
from mulligan.rubric.judge import Judge


@dataclass(frozen=True)
class Rollout:
    """A rollout is one episode of a group: each of the model's turns with its prompt, and the episode's outcome."""

    drafts: list[Draft] = field(default_factory=list)
    reward: float = 0
    passed: bool = False
    duplicated: bool = False

    @property
    def examples(self) -> list[Example]:
        """The episode's turns as examples. A turn is merged into the next if that one's prompt begins with it."""
        found: list[Example] = []
        for draft in self.drafts:
            ids, labels = (
                array("i", draft.prompt + draft.reply),
                array("i", [IGNORED] * len(draft.prompt) + draft.reply),
            )
            if found and draft.prompt[: (length := len(found[-1].input_ids))] == found[-1].input_ids.tolist():
                labels = array("i", found.pop().labels) + labels[length:]
            found.append(Example(ids, labels))
        return found


class _Recording(Policy):
    def __init__(self, writer: Writer, max_tokens: int, temperature: float, seed: int) -> None:
        self._writer, self._request = writer, Request([], max_tokens, temperature=temperature)
        self._seed = seed
        self.drafts: list[Draft] = []

    async def act(self, view: View) -> Turn:
        seed = seed_of(self._seed, len(self.drafts))
        request = replace(self._request, messages=view.messages, tools=view.tools, seed=seed)
        (draft,) = await self._writer.drafts(request)
        self.drafts.append(draft)
        return self._writer.turn(draft, request)


class Player:
    """This class plays groups of episodes. `models` supplies the simulated user and the judge, if there are any."""

    def __init__(self, models: Models) -> None:
        self._recipe, self._settings, self._user = models.recipe, models.recipe.train.grpo, user_of(models)
        self._judge = Judge.of(models, models.recipe.score.judge) if self._settings.rubric_weight else None

    async def group(self, writer: Writer, start: LiveEpisode, seed: int) -> list[Rollout] | None:
        """Plays and rewards one group from `start`. Returns None if a server failed during any of its episodes."""
        settings, limits = self._settings, self._recipe.agent
        plays = [start.fork() for _ in range(settings.samples)]
        players = [
            _Recording(writer, limits.max_tokens, settings.temperature, seed_of(seed, n)) for n in range(len(plays))
        ]
        try:
            await together(live.run(own, limits, user=self._user) for live, own in zip(plays, players, strict=True))
            rewards = [reward(live, start) for live in plays]
        except BackendError as error:
            say(f"note: a group is left out, since {error}")
            return None
        scores = await together(self._rubric_score(live, len(start.rounds)) for live in plays)
        known = [score for score in scores if score is not None]
        if len(known) == len(plays):  # a missing verdict is no low score
            rewards = [own + settings.rubric_weight * score for own, score in zip(rewards, known, strict=True)]
        return [
            Rollout(player.drafts, earned, live.outcome.passed or live.outcome.safe_stop, live.outcome.duplicates > 0)
            for player, earned, live in zip(players, rewards, plays, strict=True)
        ]

    async def _rubric_score(self, live: LiveEpisode, first: int) -> float | None:
        """Returns the judge's mean total over the model's own turns, or None without a judge or a full verdict."""
        if not self._judge:
            return None
        episode, solver = live.record(), live.world.solver
        candidates = [
            candidate_at(episode, at, round_.turn, "student", Verdict(), recovery=solver.in_trouble(live.rounds[:at]))
            for at, round_ in enumerate(live.rounds[first:], first)
        ]
        scores = await together(self._judge.score(candidate, episode) for candidate in candidates)
        totals = [score.total for score in scores if score.total is not None]
        return fmean(totals) if totals and not any(score.error for score in scores) else None
