"""An episode in progress, and the one loop in which a policy plays it."""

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
"""The most rounds beyond a fault-free episode's that the reference needs from any state of a sound task."""


@dataclass(frozen=True)
class View:
    """A policy's view of an episode: the task and the visible rounds, but no fault and no hidden state."""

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
        """Returns the reference's move, or an empty answer if it knows no way to continue."""
        return self.solver.move(self.rounds) or Move(ending="answer")


class Policy(ABC):
    """A policy takes the agent's turns. It is a model, a script, or an agent with a loop of its own."""

    own_loop = False
    """True if the policy makes its calls itself. It then cannot take over an episode that something else has begun."""

    @abstractmethod
    async def act(self, view: View) -> Turn:
        """Returns the agent's next turn."""

    def for_episode(self, advice: Advice) -> "Policy":
        """Returns the policy that plays one episode.

        A script returns itself, as it has no state and reads no advice.
        """
        return self

    def leave(self, live: "EpisodeLoop") -> None:  # noqa: B027 - most have nothing to do
        """Tells the policy that its episode is over."""

    @property
    def tokens(self) -> Tokens | None:
        """The tokens that the policy has read and written, or None if they are not known."""
        return None


class User(Protocol):
    """A simulated user, which words the user's replies in place of the task's script."""

    async def reply(self, view: View) -> str | None:
        """Rewords the scripted reply that the last round holds. Returning None ends the conversation."""


class EpisodeLoop:
    """A world and the rounds played in it so far. Every episode goes through this one loop, a log's too."""

    def __init__(self, world: World, protocol: ProtocolName = "tools") -> None:
        self.world, self._protocol = world, protocol
        self.rounds: tuple[Round, ...] = ()
        self.ending: Ending | None = None
        self.failure: str | None = None
        """A description of the failure, if an agent with its own loop hung or died."""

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
        most = limits.max_rounds * self.world.user_turns
        if len(self.rounds) >= most + min(self.world.questions, most):
            self.ending = self.ending or "round_cap"
        elif sum(round_.action.problem is not None for round_ in self.rounds) >= limits.max_malformed:
            self.ending = self.ending or "malformed_cap"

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
            await self.take(turn, user)

    async def take(self, turn: Turn, user: User | None, patience: Patience = "usual") -> None:
        """Plays a turn.

        A simulated `user` decides how long to go on with an agent that has work left, in place of `patience`.
        """
        before = self.fork() if user else self
        self.play(turn, patience="endless" if user else patience)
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
        """Pass a `world` only for a variant of a task that no loaded environment lists."""
        super().__init__(world or world_of(setup), setup.protocol)
        self.setup = setup
        self.strikes: tuple[Strike, ...] = ()
        self.effects: tuple[tuple[Effect, ...], ...] = ()
        """The episode's writes as they stood after each round."""

    @classmethod
    def replayed(cls, setup: Setup, rounds: tuple[Round, ...]) -> "LiveEpisode":
        live = cls(setup)
        for round_ in rounds:
            live.repeat(round_)
        return live

    def under(self, layer: Layer | None) -> Self:
        """Sends the episode's calls through a retry layer from now on, and returns the episode."""
        self.world.layer = layer
        return self

    def repeat(self, round_: Round) -> None:
        """Play a stored round again. The user keeps the words that they had there."""
        self._add(round_, "endless" if round_.user else "none")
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
        """Returns a fork that the reference has played to its end, or to the point where `until` is true."""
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
    """Returns what a turn would have meant in place of the turn in this round."""
    return PROTOCOLS[episode.protocol].read(turn, episode.tools, episode.rounds[:round_index])
