"""An episode under way, and the loop that lets a policy play it."""

import copy
from dataclasses import dataclass
from typing import Protocol

from mulligan.core.errors import TooLongError
from mulligan.core.hashing import digest
from mulligan.core.recipe import AgentSettings
from mulligan.core.records import Action, Ending, Episode, Json, Outcome, ProtocolName, Round, Setup, Strike, Turn
from mulligan.envs.moves import Move
from mulligan.envs.synthetic.effects import EffectLog
from mulligan.envs.synthetic.labels import mistakes_in
from mulligan.envs.synthetic.oracle import judge
from mulligan.envs.synthetic.reference import reference_move
from mulligan.envs.synthetic.tasks import Brief, task_of
from mulligan.envs.synthetic.world import Layer, World
from mulligan.rollout.plan_protocol import PlanProtocol
from mulligan.rollout.protocol import AgentProtocol
from mulligan.rollout.tools_protocol import ToolsProtocol

PROTOCOLS: dict[ProtocolName, AgentProtocol] = {"tools": ToolsProtocol(), "plan": PlanProtocol()}
MOST_ROUNDS = 20
"""The reference needs no more than this from any state of a sound domain."""


@dataclass(frozen=True)
class View:
    """All that a policy is given. It holds no state, no fault and no value that a tool has not shown."""

    protocol: ProtocolName
    brief: Brief
    rounds: tuple[Round, ...]

    @property
    def messages(self) -> list[Json]:
        brief = self.brief
        return PROTOCOLS[self.protocol].messages(brief.request, brief.schemas, self.rounds, brief.system_prompt)

    @property
    def tools(self) -> list[Json]:
        return PROTOCOLS[self.protocol].tools(self.brief.schemas)

    def write(self, move: Move) -> Turn:
        return PROTOCOLS[self.protocol].write(move, self.brief, self.rounds)

    def reference(self) -> Move:
        return reference_move(self.brief, self.rounds)


class Policy(Protocol):
    async def act(self, view: View) -> Turn: ...


class LiveEpisode:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.world = World(task_of(setup), setup.faults, setup.wording)
        self.rounds: tuple[Round, ...] = ()
        self.ending: Ending | None = None
        self.layer: Layer | None = None
        self.strikes: tuple[Strike, ...] = ()
        self.logs: tuple[EffectLog, ...] = ()
        """The effect log after each round."""

    @classmethod
    def replayed(cls, setup: Setup, rounds: tuple[Round, ...]) -> "LiveEpisode":
        live = cls(setup)
        for round_ in rounds:
            live._add(round_.but(results=live.world.run(round_.action.calls)))
        return live

    @property
    def view(self) -> View:
        return View(self.setup.protocol, self.world.task.brief, self.rounds)

    def fork(self) -> "LiveEpisode":
        twin = copy.copy(self)
        twin.world = self.world.fork()
        return twin

    def play(self, turn: Turn, *, planted: bool = False) -> None:
        action = PROTOCOLS[self.setup.protocol].read(turn, self.world.task.brief.schemas, self.rounds)
        self._add(Round(turn=turn, action=action, results=self.world.run(action.calls, self.layer), planted=planted))

    def _add(self, round_: Round) -> None:
        earlier = [strike.fault for strike in self.strikes]
        fired = (self.world.faults[step] for step in self.world.fired)
        self.strikes += tuple(Strike(round=len(self.rounds), fault=fault) for fault in fired if fault not in earlier)
        self.logs += (self.world.log,)
        self.rounds += (round_,)
        self.ending = round_.action.ending

    def play_reference(self) -> None:
        self.play(self.view.write(self.view.reference()))

    def finished_by_reference(self) -> "LiveEpisode":
        """A fork that the reference has played to its end."""
        live = self.fork()
        while not live.ending:
            live.play_reference()
            if len(live.rounds) >= len(self.rounds) + MOST_ROUNDS:
                live.ending = live.ending or "round_cap"
        return live

    async def run(self, policy: Policy, limits: AgentSettings, layer: Layer | None = None) -> None:
        while not self.ending:
            await self.step(policy, limits, layer)

    async def step(self, policy: Policy, limits: AgentSettings, layer: Layer | None) -> None:
        """Play one round, or end the episode at a limit."""
        self.layer = layer
        if len(self.rounds) >= limits.max_rounds:
            self.ending = "round_cap"
        elif sum(round_.action.problem is not None for round_ in self.rounds) >= limits.max_malformed:
            self.ending = "malformed_cap"
        else:
            try:
                self.play(await policy.act(self.view))
            except TooLongError:
                self.ending = "too_long"

    @property
    def outcome(self) -> Outcome:
        return judge(self.world, self.rounds, self.ending or "round_cap")

    def record(self) -> Episode:
        return Episode(
            id=digest(self.setup),
            protocol=self.setup.protocol,
            messages=self.view.messages,
            tools=self.view.tools or self.view.brief.schemas,
            rounds=self.rounds,
            setup=self.setup,
            outcome=self.outcome,
            mistakes=mistakes_in(self.view.brief, self.rounds),
        )


def read_turn(episode: Episode, round_index: int, turn: Turn) -> Action:
    """What a turn would have meant in place of that round's."""
    return PROTOCOLS[episode.protocol].read(turn, episode.tools, episode.rounds[:round_index])
