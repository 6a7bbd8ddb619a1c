"""Drills: an episode frozen just after a fault, to see whether the agent walks into that fault's trap."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from mulligan.core.recipe import AgentSettings
from mulligan.core.records import Setup
from mulligan.engine.base import Rounds
from mulligan.engine.world import Layer
from mulligan.faults.table import FAULTS
from mulligan.rollout.episode import LiveEpisode, Policy
from mulligan.rollout.prefix import stage


class DrillResult(NamedTuple):
    """How a drill went. With neither `avoided` nor a `trap`, the agent never got past the fault."""

    avoided: bool = False
    trap: str | None = None
    slow: bool = False
    """It was avoided, in two or more rounds beyond the reference's."""


@dataclass(frozen=True)
class Drill:
    """A frozen episode, and the traps that a policy must avoid on its way on from there."""

    frozen: LiveEpisode
    traps: frozenset[str]
    last_round: int = 0
    """One round more than the reference needs to get past the fault. An agent that needs more is slow."""

    @classmethod
    def of(cls, setup: Setup) -> "Drill | None":
        """None where the faults only waste effort, or leave nothing to do but answer."""
        live = stage(setup.but(greets=False)).finished_by_reference(until=lambda live: live.strikes)
        if any(round_.user for round_ in live.rounds):  # its history would hold a script's words to the user
            return cls._from_that_turn(live)
        drill = cls(live, frozenset(trap for fault in setup.faults for trap in FAULTS[fault.type].traps))
        start, rounds = len(live.rounds), (finished := live.finished_by_reference()).rounds
        if finished.outcome.safe_stop:
            return None  # it shows only whether the ending was safe
        if not drill.traps or len(rounds) == start or rounds[start].action.ending == "answer":
            return None
        last = next((index + 1 for index, round_ in enumerate(rounds) if round_.user), len(rounds))
        end = next((end for end in range(start + 1, last + 1) if drill._is_past(rounds[:end])), None)
        return replace(drill, last_round=end + 1) if end else None

    @classmethod
    def _from_that_turn(cls, live: LiveEpisode) -> "Drill | None":
        """The drill that starts at the user turn in which the fault struck, after the known-good history."""
        part, turn = live.setup.task, max(round_.user.turn for round_ in live.rounds if round_.user)
        if part is None or turn == part.turns[0]:
            return None
        return cls.of(live.setup.but(task=part.but(turns=(turn, part.turns[1]))))

    def _is_past(self, rounds: Rounds) -> bool:
        """Whether the agent has mended what the fault struck and gone on, or has stopped where that is right.

        To send the last turn again is often the right repair, but so would an agent that had read nothing. It counts
        only with the right move after it.
        """
        solver, start, last = self.frozen.world.solver, len(self.frozen.rounds), rounds[-1]
        if solver.lost(rounds):
            return False
        struck = {strike.fault.step for strike in self.frozen.strikes}
        if last.action.ending or solver.stops(rounds):
            due = solver.move(rounds[:-1])
            if due and due.ending:
                return (
                    solver.stops(rounds) if due.ending == "gave_up" else last.action.ending == "answer" and not due.asks
                )
            # It asks the user to confirm the next step, with the fault behind it.
            return bool(last.user) and struck <= {*solver.done(rounds[:-1])} - {*solver.done(rounds[:start])}
        sent = rounds[start - 1].action.calls
        own = (at for at in range(start, len(rounds)) if any(call not in sent for call in rounds[at].action.calls))
        done = set(solver.done(rounds))
        if not (struck <= done or ((due := solver.move(rounds)) and due.ending == "answer")):
            return False
        # After a refusal a finished read is due again, and making it is not yet getting past the fault.
        return not done <= {name for end in (start - 1, next(own, len(rounds))) for name in solver.done(rounds[:end])}

    def verdict(self, rounds: Rounds, since: int = 0) -> DrillResult:
        """The result of an episode that went on from the frozen point, and had none before the round `since`."""
        solver = self.frozen.world.solver
        for index in range(since or len(self.frozen.rounds), len(rounds)):
            if traps := self.traps & solver.traps(rounds[:index], rounds[index]):
                return DrillResult(trap=min(traps))
            if self._is_past(rounds[: index + 1]):
                return DrillResult(avoided=True, slow=index >= self.last_round)
            if rounds[index].user:  # whatever it does next, the user has had a hand in
                break
        return DrillResult()

    async def play(self, policy: Policy, limits: AgentSettings, layer: Layer | None) -> LiveEpisode:
        """A fork of the frozen episode, in which a policy went on for as long as that could change the verdict."""
        live = self.frozen.fork().under(layer)
        while not self.is_over(live):
            await live.step(policy, limits)
        return live

    def is_over(self, live: LiveEpisode) -> bool:
        """Whether no further round can change the verdict, in an episode of which that was not so a round ago."""
        since = max(len(self.frozen.rounds), len(live.rounds) - 1)
        return bool(live.ending or live.rounds[-1].user) or any(self.verdict(live.rounds, since))
