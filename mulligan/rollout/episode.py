"""An episode under way, and the one loop that lets a policy play it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

from mulligan.core.errors import AgentError, TooLongError
from mulligan.core.hashing import digest
from mulligan.core.recipe import AgentSettings
from mulligan.core.records import Action, Ending, Episode, Json, Outcome, ProtocolName, Round, Setup, Turn
from mulligan.core.trials import Strike, Tokens
from mulligan.engine.base import Move, Patience, Solver, World
from mulligan.engine.solver import ReferenceSolver, reference_solver
from mulligan.engine.world import ExecutedWorld, Layer
from mulligan.engine.writes import Effect
from mulligan.envs.catalog import world_of
from mulligan.rollout.plan_protocol import PlanProtocol
from mulligan.rollout.protocol import Advice, ToolsProtocol

PROTOCOLS: dict[ProtocolName, ToolsProtocol] = {"tools": ToolsProtocol(), "plan": PlanProtocol()}
MOST_ROUNDS = 20
"""The reference needs no more than this, beyond a fault-free episode's, from any state of a sound task."""


@dataclass(frozen=True)
class View:
    """All that a policy is given. It holds the task and the visible rounds, but no fault and no hidden state."""

    protocol: ProtocolName
    solver: Solver
    rounds: tuple[Round, ...]

    @property
    def messages(self) -> list[Json]:
        return PROTOCOLS[self.protocol].messages(self.solver, self.rounds)

    @property
    def tools(self) -> list[Json]:
        return PROTOCOLS[self.protocol].tools(self.solver)

    @property
    def schemas(self) -> list[Json]:
        """The tools on offer, even where the system prompt lists them."""
        return self.tools or self.solver.schemas

    @property
    def reference_solver(self) -> ReferenceSolver:
        return reference_solver(self.solver)

    def write(self, move: Move) -> Turn:
        return PROTOCOLS[self.protocol].write(move, self.solver, self.rounds)

    def read(self, turn: Turn) -> Action:
        return PROTOCOLS[self.protocol].read(turn, self.schemas, self.rounds)

    def reference(self) -> Move:
        """Where it knows no way on, it says nothing."""
        return self.solver.move(self.rounds) or Move(ending="answer")


class Policy(ABC):
    """Whatever takes the agent's turns: a model, a script, or an agent with a loop of its own."""

    own_loop = False
    """It makes its calls itself, so it cannot be put into an episode that somebody else has begun."""

    @abstractmethod
    async def act(self, view: View) -> Turn: ...

    def for_episode(self, advice: Advice) -> "Policy":
        """The policy that plays one episode. A script has no state, and reads no advice."""
        return self

    def leave(self, live: "EpisodeLoop") -> None:  # noqa: B027 - most have nothing to do
        """Called when its episode is over."""

    @property
    def tokens(self) -> Tokens | None:
        """What it has read and written, if that is known."""
        return None


class User(Protocol):
    """Whoever words the user's replies in the place of the task's script."""

    async def reply(self, view: View) -> str | None:
        """The last round holds the script's reply. None ends the conversation."""


class EpisodeLoop:
    """A world and the rounds played in it so far. Every episode goes through this one loop, a log's too."""

    def __init__(self, world: World, protocol: ProtocolName = "tools") -> None:
        self.world, self._protocol = world, protocol
        self.rounds: tuple[Round, ...] = ()
        self.ending: Ending | None = None
        self.failure: str | None = None
        """How an agent with a loop of its own hung or died."""

    @property
    def view(self) -> View:
        return View(self._protocol, self.world.solver, self.rounds)

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.world = self.world.fork()
        return twin

    def play(self, turn: Turn, *, planted: bool = False, patience: Patience = "usual") -> None:
        self._add(Round(turn=turn, action=self.view.read(turn), planted=planted), patience)

    def _add(self, round_: Round, patience: Patience) -> None:
        self.rounds, self.ending = self.world.advance(self.rounds, round_, patience)

    def _reword(self, text: str) -> None:
        *earlier, last = self.rounds
        self.rounds = (*earlier, last.but(user=last.user and last.user.saying(text, last.user.turn)))

    async def run(self, policy: Policy, limits: AgentSettings, user: User | None = None) -> None:
        try:
            while not self.ending:
                await self.step(policy, limits, user)
        finally:
            policy.leave(self)

    def keep_to(self, limits: AgentSettings) -> None:
        """End the episode if it has reached a limit. Questions to the user have an allowance of their own."""
        if self._rounds_left(limits) <= 0:
            self.ending = self.ending or "round_cap"
        elif sum(round_.action.problem is not None for round_ in self.rounds) >= limits.max_malformed:
            self.ending = self.ending or "malformed_cap"

    def _rounds_left(self, limits: AgentSettings) -> int:
        most = limits.max_rounds * self.world.user_turns
        return most + min(self.world.questions, most) - len(self.rounds)

    async def step(self, policy: Policy, limits: AgentSettings, user: User | None = None) -> None:
        """Play one round, or end the episode at a limit."""
        self.keep_to(limits)
        if self.ending:
            return
        try:
            turn = await policy.act(self.view)
        except TooLongError:
            self.ending = "too_long"
        except AgentError as error:
            self.ending, self.failure = "agent_failed", str(error)
        else:
            await self.take(turn, user, last=self._rounds_left(limits) == 1)

    async def take(self, turn: Turn, user: User | None, patience: Patience = "usual", *, last: bool = False) -> None:
        """Play a turn. A `user` decides how long to go on, but lets finished work end with the `last` round."""
        before = self.fork() if user else self
        self.play(turn, patience=("endless" if last else "own") if user else patience)
        if user and self.rounds[-1].user:
            if text := await user.reply(self.view):
                self._reword(text)
            else:
                before.play(turn, patience="none")
                vars(self).update(vars(before))

    @property
    def outcome(self) -> Outcome:
        return self.world.judge(self.rounds, self.ending or "round_cap")


class LiveEpisode(EpisodeLoop):
    """An episode of a set-up, in which the tools really run. Generation, playouts, trials and drills use it."""

    world: ExecutedWorld

    def __init__(self, setup: Setup, world: ExecutedWorld | None = None) -> None:
        """The `world` is given for a task that no loaded environment lists in this form."""
        super().__init__(world or world_of(setup), setup.protocol)
        self.setup = setup
        self.strikes: tuple[Strike, ...] = ()
        self.effects: tuple[tuple[Effect, ...], ...] = ()
        """Those that stood after each round."""

    @classmethod
    def replayed(cls, setup: Setup, rounds: tuple[Round, ...]) -> "LiveEpisode":
        live = cls(setup)
        for round_ in rounds:
            live.repeat(round_)
        return live

    def under(self, layer: Layer | None) -> Self:
        """The same episode, whose calls from now on go through a retry layer."""
        self.world.layer = layer
        return self

    def repeat(self, round_: Round) -> None:
        """Play a stored round again. The user keeps the words that they had there."""
        self._add(round_, "own" if round_.user else "none")
        if round_.user:
            self._reword(round_.user.text)

    def _add(self, round_: Round, patience: Patience) -> None:
        index, earlier = len(self.rounds), [strike.fault for strike in self.strikes]
        super()._add(round_, patience)
        self.strikes += tuple(
            Strike(round=index, fault=one) for one in self.world.injector.struck if one not in earlier
        )
        self.effects += (self.world.effects,)

    def play_reference(self) -> None:
        if move := self.world.solver.move(self.rounds):
            self.play(self.view.write(move))
        else:
            self.ending = "unknown"

    def finished_by_reference(self, until: Callable[["LiveEpisode"], object] = lambda live: False) -> "LiveEpisode":
        """A fork that the reference has played to its end, or `until` something holds."""
        live = self.fork()
        while not (live.ending or until(live)):
            live.play_reference()
            if len(live.rounds) >= len(self.rounds) + self.world.min_rounds + MOST_ROUNDS:
                live.ending = live.ending or "round_cap"
        return live

    def record(self) -> Episode:
        return Episode(
            id=digest(self.setup),
            protocol=self.setup.protocol,
            messages=self.view.messages,
            tools=self.view.schemas,
            rounds=self.rounds,
            setup=self.setup,
            outcome=self.outcome,
            mistakes=self.world.solver.mistakes(self.rounds),
            history=self.world.solver.history,
        )


def read_turn(episode: Episode, round_index: int, turn: Turn) -> Action:
    """What a turn would have meant in place of that round's."""
    return PROTOCOLS[episode.protocol].read(turn, episode.tools, episode.rounds[:round_index])
