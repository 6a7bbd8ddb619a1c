"""This module supplies decisions by playing episodes in the recipe's environments and domains."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from mulligan.core.errors import BackendError
from mulligan.core.hashing import digest
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import DEGRADED, SCRIPT, Episode, Round, Setup, Turn
from mulligan.core.waiting import Aside, looking_ahead
from mulligan.data_gen.candidates import Players
from mulligan.data_gen.decisions import Decision, DecisionSource, Gather, Tried
from mulligan.data_gen.degradations import degraded
from mulligan.data_gen.student import REFERENCE, STUDENT, played_by, role_of
from mulligan.data_gen.trees import faulted_trees
from mulligan.data_gen.voice import scripted_turn
from mulligan.envs.catalog import world_of
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode, Policy, View
from mulligan.rollout.playout import Finisher, Playouts
from mulligan.rollout.policies import Scripted, policy_of
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import clean_setups, greeted
from mulligan.rollout.users import user_of

_DRAWS_A_CLEAN_EPISODE = 8


class PlayoutMaker:
    """This class sets up a decision's playouts, which run each candidate and then finish the episode.

    The recipe's finisher plays the rest. If that is the reference and the task has no known-good calls, the student
    does.
    """

    def __init__(self, models: Models) -> None:
        recipe, settings = models.recipe, models.recipe.generate

        def finisher(source: Source) -> Finisher:
            draws = [f"playout {number}" for number in range(settings.playouts)]
            policies = [
                policy_of(models, played_by(source, recipe), settings.temperature, draw, helps=True) for draw in draws
            ]
            return Finisher(policies, recipe.agent, user_of(models))

        self._named = None if settings.finisher == REFERENCE else finisher(settings.finisher)
        self._student = finisher(STUDENT) if recipe.asks_student and not self._named else None

    def at(self, live: LiveEpisode, rounds: tuple[Round, ...]) -> Playouts:
        return Playouts(live.setup, rounds, self._named or (None if live.world.min_rounds else self._student))


class _Unit(NamedTuple):
    setup: Setup
    player: Source
    control: bool = False
    natural: bool = False


def _prompt_of(setup: Setup) -> object:
    """Returns a key that is equal for set-ups whose prompts start alike.

    A task's version identifies the task as its seed has varied it.
    """
    return setup.task and (setup.workflow, setup.task.id, setup.task.version)


def _clean_setups(recipe: Recipe, wanted: int) -> list[Setup]:
    """Returns the `wanted` number of fault-free set-ups.

    Up to two thirds are of tasks with parallel calls, which are rare in most task sets.
    """

    def is_parallel(setup: Setup) -> bool:
        with suppress(BackendError):  # a server that fails is reported if the episode is played
            return any(len(round_.results) > 1 for round_ in world_of(setup).solver.clean_rounds())
        return False

    drawn = list(islice(clean_setups(recipe, "train", "generate"), _DRAWS_A_CLEAN_EPISODE * wanted))
    parallel = dict.fromkeys(islice(filter(is_parallel, drawn), 2 * wanted // 3))
    return [*parallel, *(setup for setup in drawn if setup not in parallel)][:wanted]


class Rollouts(DecisionSource[_Unit]):
    """This source plays episodes. Each unit is an episode's set-up and the policy that plays it."""

    def __init__(self, models: Models) -> None:
        recipe, settings = self._recipe, self._settings = models.recipe, models.recipe.generate
        players = [settings.rollout, *([STUDENT] if settings.natural_episodes else [])]
        self._players = {
            one: policy_of(models, played_by(one, recipe), settings.temperature, helps=True) for one in players
        }
        self._user, self._playouts, self._voice = user_of(models), PlayoutMaker(models), Players(models)

    @property
    def size(self) -> int:
        wanted = self._settings
        faulted = (wanted.episodes + wanted.stop_episodes) * (1 + self._recipe.has_twins)
        return faulted + wanted.clean_episodes + wanted.natural_episodes

    def units(self) -> Iterator[tuple[str, _Unit]]:
        """Returns the units with each task's together, so that a back end still has their common prompt cached."""
        tasks: dict[object, list[_Unit]] = defaultdict(list)
        for unit in self._units():
            tasks[_prompt_of(unit.setup)].append(unit._replace(setup=greeted(self._recipe, unit.setup)))
        return ((digest(unit.setup), unit) for units in tasks.values() for unit in units)

    def group(self, unit: _Unit) -> Setup:
        return unit.setup.fault_free

    def _units(self) -> Iterator[_Unit]:
        recipe, wanted = self._recipe, self._settings
        in_trees, most_in_trees = 0, 2 * wanted.clean_episodes // 3 if wanted.faults_per_task > 1 else 0
        for tree in faulted_trees(recipe):
            yield from (_Unit(setup, wanted.rollout) for setup in tree)
            if in_trees < most_in_trees:  # a fault-free episode costs least beside those that share its prompt
                in_trees += 1
                yield _Unit(tree[0].fault_free, wanted.rollout)
            elif recipe.has_twins:
                yield _Unit(tree[0].fault_free, wanted.rollout, control=True)
        for setup in _clean_setups(recipe, wanted.clean_episodes - in_trees):
            yield _Unit(setup, wanted.rollout)
        for setup in islice(clean_setups(recipe, "train", "natural"), wanted.natural_episodes):
            yield _Unit(setup, STUDENT, natural=True)

    async def open(self, unit: _Unit, gather: Gather, counts: Counter[str]) -> Episode:
        live = stage(unit.setup)

        async def decide(rounds: tuple[Round, ...], source: str, turn: Turn | None) -> list[Tried]:
            view = View(unit.setup.protocol, live.world.solver, rounds)
            if not (playouts := self._playouts.at(live, rounds)).winnable:
                counts["decisions_already_lost"] += 1
                return []
            decision = Decision(
                rounds,
                view.messages,
                view.tools,
                recovery=view.solver.in_trouble(rounds),
                own=[(source, turn)] if turn else [],
                verify=playouts.of_all,
                executed=True,
                typical=lambda: view.write(view.reference()),
                degraded=partial(degraded, view),
                view=view,
                awaits_words=turn is None,
            )
            return await gather(decision)

        with looking_ahead() as aside:
            for index, round_ in enumerate(live.rounds):
                if not (round_.planted or live.world.solver.has_invented(live.rounds[:index])):
                    with aside():  # these rounds are fixed, whatever is gathered at them
                        await decide(live.rounds[:index], SCRIPT, round_.turn)
            player = _Player(unit, self._players[unit.player], decide, aside, self._voice.in_voice)
            try:
                await live.run(player, self._recipe.agent, user=self._user)
            except _NoTurn:
                live.ending = "unknown"
                counts["cut_short"] += 1
        return live.record().but(control=unit.control)


def _fit_to_play(tried: list[Tried]) -> tuple[list[Turn], list[Turn]]:
    """Returns two lists: the turns that are known to be right, and the turns that are not known to be wrong."""
    tried = [one for one in tried if not one.source.startswith(DEGRADED)]
    return [one.turn for one in tried if one.right], [one.turn for one in tried if not one.wrong]


class _NoTurn(Exception):
    """This is raised when an episode needs words to go on, and no model has given any that can be used."""


@dataclass
class _Player(Policy):
    """Plays one episode, and picks each turn from the candidates that `decide` gathers for it."""

    unit: _Unit
    policy: Policy
    decide: Callable[[tuple[Round, ...], str, Turn | None], Awaitable[list[Tried]]]
    aside: Aside
    in_voice: Callable[[Turn], Turn]
    slipped: bool = False

    async def act(self, view: View) -> Turn:
        """Returns the turn to play.

        A model's right turn is preferred to the reference's, so that the history is in the voice of the targets.
        """
        own = scripted_turn(self.policy, view) if isinstance(self.policy, Scripted) else await self.policy.act(view)
        decide = partial(self.decide, view.rounds, role_of(self.unit.player, "rollout"), own)
        guided = self.unit.player == STUDENT and not self.unit.natural
        if own and not guided and self.unit.player != REFERENCE:
            with self.aside():  # it plays its own turn, whatever else is gathered
                if not await decide():
                    return own
            return self.in_voice(own)
        tried = await decide()
        if own and guided:
            return self._with_one_mistake(tried) if tried else own
        right, unverified = _fit_to_play(tried)
        if turn := next(filter(None, [*right, own, *unverified]), None):
            return turn
        raise _NoTurn

    def _with_one_mistake(self, tried: list[Tried]) -> Turn:
        """Returns the student's own turn, unless it is its second wrong turn or would lose the episode.

        A right turn is then played instead. Left alone, a weak student loops or loses before an answer is due. Its rows
        are then all calls, and teach it never to stop.
        """
        own = tried[0]
        if own.wrong and (self.slipped or own.verdict.veto):
            return next(chain(*_fit_to_play(tried)), own.turn)
        self.slipped |= own.wrong
        return own.turn
