"""Decisions from episodes that are rolled out in the recipe's environments and domains."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from mulligan.core.hashing import digest
from mulligan.core.recipe import Source
from mulligan.core.records import Round, Setup, Turn
from mulligan.data_gen.decisions import Decision, DecisionSource, Opened
from mulligan.data_gen.degradations import degraded
from mulligan.data_gen.student import IN_THE_TWIN, REFERENCE, STUDENT, played_by, role_of
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode, Policy, View
from mulligan.rollout.playout import Finisher, Playouts
from mulligan.rollout.policies import ModelPolicy, Scripted, policy_of
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import clean_setups, endless
from mulligan.rollout.users import user_of


def scripted_turn(script: Scripted, view: View) -> Turn | None:
    """None where the turn would need words and the task's reference has none: a script may supply only calls."""
    move = script.decide(view)
    return view.write(move) if view.guide.speaks or (move.calls and not move.ending) else None


class _Voiced:
    """A script's calls, and the student's words wherever the script has none. It plays one episode.

    After an error that has been mended, a model often reports the error. So it is first asked what it would say had
    there been none, which is true of the same result.
    """

    def __init__(self, script: Scripted, student: Policy) -> None:
        self._script, self._student = script, student
        self.sources: dict[int, str] = {}
        """Of each round that the student took."""

    async def act(self, view: View) -> Turn:
        if turn := scripted_turn(self._script, view):
            return turn
        if twin := view.guide.without_trouble(view.rounds):
            turn = await self._student.act(replace(view, rounds=twin))
            if not (turn.calls or turn.malformed) and view.guide.was_shown(view.rounds, turn.text):
                self.sources[len(view.rounds)] = IN_THE_TWIN
                return turn
        self.sources[len(view.rounds)] = "student"
        return await self._student.act(view)


class PlayoutMaker:
    """Makes a decision's playouts with the recipe's finisher. The student finishes a task without known-good calls."""

    def __init__(self, models: Models) -> None:
        recipe, settings = models.recipe, models.recipe.generate

        def finisher(source: Source) -> Finisher:
            draws = [f"playout {number}" for number in range(settings.playouts)]
            policies = [policy_of(models, played_by(source, recipe), settings.temperature, draw) for draw in draws]
            return Finisher(policies, recipe.agent, user_of(models))

        self._named = None if settings.finisher == REFERENCE else finisher(settings.finisher)
        self._student = finisher(STUDENT) if recipe.world.has_environment and not self._named else None

    def at(self, live: LiveEpisode, rounds: tuple[Round, ...]) -> Playouts:
        return Playouts(live.setup, rounds, self._named or (None if live.world.min_rounds else self._student))


class Rollouts(DecisionSource[tuple[Setup, Source]]):
    """A unit is an episode's set-up and who plays it."""

    def __init__(self, models: Models) -> None:
        recipe, settings = self._recipe, self._settings = models.recipe, models.recipe.generate
        players = [settings.rollout, *([STUDENT] if settings.natural_episodes else [])]
        self._players = {one: policy_of(models, played_by(one, recipe), settings.temperature) for one in players}
        self._voice = ModelPolicy(models, played_by(STUDENT, recipe)) if recipe.world.has_environment else None
        self._user, self._playouts = user_of(models), PlayoutMaker(models)

    @property
    def size(self) -> int:
        wanted = self._settings
        return wanted.episodes + wanted.stop_episodes + wanted.clean_episodes + wanted.natural_episodes

    def units(self) -> Iterator[tuple[str, tuple[Setup, Source]]]:
        recipe, wanted = self._recipe, self._settings
        rolled_out = chain(
            islice(endless(recipe, "train", recipe.seed, ("repair", "waste"), wanted.weights), wanted.episodes),
            islice(endless(recipe, "train", recipe.seed, ("stop",), wanted.weights), wanted.stop_episodes),
            islice(clean_setups(recipe, "train", "generate"), wanted.clean_episodes),
        )
        natural = islice(clean_setups(recipe, "train", "natural"), wanted.natural_episodes)
        for setups, player in ((rolled_out, wanted.rollout), (natural, STUDENT)):
            for setup in setups:
                yield digest(setup), (setup, player)

    async def open(self, unit: tuple[Setup, Source]) -> Opened:
        setup, player = unit
        live, policy, counts = stage(setup), self._players[player], Counter[str]()
        sources = dict.fromkeys(range(len(live.rounds)), "reference")
        voiced = _Voiced(policy, self._voice) if isinstance(policy, Scripted) and self._voice else None
        await live.run(voiced or policy, self._recipe.agent, user=self._user)
        sources |= voiced.sources if voiced else {}

        def decisions() -> Iterator[Decision]:
            for index, round_ in enumerate(live.rounds):
                if round_.planted:
                    continue
                view = View(setup.protocol, live.world.guide, live.rounds[:index])
                if not (playouts := self._playouts.at(live, view.rounds)).winnable:
                    counts["decisions_already_lost"] += 1
                    continue
                yield Decision(
                    index=index,
                    recovery=view.guide.in_trouble(view.rounds),
                    own=[(sources.get(index, role_of(player, "rollout")), round_.turn)],
                    verify=playouts.of_all,
                    executed=True,
                    typical=partial(_reference_turn, view),
                    degraded=partial(degraded, view),
                    view=view,
                )

        return Opened(live.record(), decisions(), counts)


def _reference_turn(view: View) -> Turn:
    return view.write(view.reference())
