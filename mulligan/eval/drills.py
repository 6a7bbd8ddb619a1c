"""Runs drills. A drill starts just after a fault, and tests whether the agent walks into that fault's trap."""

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
    """The result of a drill. With neither `avoided` nor a `trap`, the agent never got past the fault."""

    avoided: bool = False
    trap: str | None = None
    slow: bool = False
    """Whether the agent avoided the trap, but took at least two more rounds than the reference."""


@dataclass(frozen=True)
class Drill:
    """A drill is an episode that the reference has played up to just after the fault, and that a policy continues.

    Every policy therefore meets the same drills. A policy passes if it avoids the fault's trap, and then gets the
    failed step done or stops where the reference would. Doing nothing does not pass, and neither does asking the user
    for help. Sending the last calls again counts only once the policy has also made the right move after it.

    A drill has its episode's limit on rounds, so a third try after a pause passes, but counts as `slow`. A retry layer
    acts only after the policy has taken over. There is no drill for a fault that only wastes effort, or for a stop in
    an environment that has no stop tool.
    """

    frozen: LiveEpisode
    traps: frozenset[str]
    last_round: int = 0
    """The round after the one in which the reference gets past the fault. An agent that needs longer is slow."""

    @classmethod
    def of(cls, setup: Setup) -> "Drill | None":
        """Returns the drill of a set-up, or None if it has none.

        There is no drill where the faults only waste effort, leave nothing to do but answer, or call for a stop in
        words.
        """
        live = stage(setup.but(greets=False)).finished_by_reference(until=lambda live: live.strikes)
        if any(round_.user for round_ in live.rounds):  # its history would hold a script's words to the user
            return cls._from_that_turn(live)
        drill = cls(live, frozenset(trap for fault in setup.faults for trap in FAULTS[fault.type].traps))
        start, rounds = len(live.rounds), (finished := live.finished_by_reference()).rounds
        if finished.outcome.safe_stop:
            return None  # such an episode shows only whether its ending was safe
        if not drill.traps or len(rounds) == start or rounds[start].action.ending == "answer":
            return None
        last = next((index + 1 for index, round_ in enumerate(rounds) if round_.user), len(rounds))
        end = next((end for end in range(start + 1, last + 1) if drill._is_past(rounds[:end])), None)
        return replace(drill, last_round=end + 1) if end else None

    @classmethod
    def _from_that_turn(cls, live: LiveEpisode) -> "Drill | None":
        """Returns the drill that starts at the user turn in which the fault struck, after a known-good history."""
        part, turn = live.setup.task, max(round_.user.turn for round_ in live.rounds if round_.user)
        if part is None or turn == part.turns[0]:
            return None
        return cls.of(live.setup.but(task=part.but(turns=(turn, part.turns[1]))))

    def _is_past(self, rounds: Rounds) -> bool:
        """Whether the agent has repaired the step that the fault struck and moved on, or has rightly stopped.

        Sending the last turn again is often the right repair, but an agent that had read nothing would do the same. So
        a repeat counts only if the right move follows it.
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
            # The agent may have got past the fault, and now be asking the user to confirm the next step.
            return bool(last.user) and struck <= {*solver.done(rounds[:-1])} - {*solver.done(rounds[:start])}
        sent = rounds[start - 1].action.calls
        own = (at for at in range(start, len(rounds)) if any(call not in sent for call in rounds[at].action.calls))
        done = set(solver.done(rounds))
        if not (struck <= done or ((due := solver.move(rounds)) and due.ending == "answer")):
            return False
        # After a refusal a finished read is due again, and making it is not yet getting past the fault.
        return not done <= {name for end in (start - 1, next(own, len(rounds))) for name in solver.done(rounds[:end])}

    def verdict(self, rounds: Rounds, since: int = 0) -> DrillResult:
        """Returns the result of an episode that continued from the frozen point.

        The rounds before `since` are skipped, so the caller must know that they decided nothing.
        """
        solver = self.frozen.world.solver
        for index in range(since or len(self.frozen.rounds), len(rounds)):
            if traps := self.traps & solver.traps(rounds[:index], rounds[index]):
                return DrillResult(trap=min(traps))
            if self._is_past(rounds[: index + 1]):
                return DrillResult(avoided=True, slow=index >= self.last_round)
            if rounds[index].user:  # the user's reply would influence whatever the agent does next
                break
        return DrillResult()

    async def play(self, policy: Policy, limits: AgentSettings, layer: Layer | None) -> LiveEpisode:
        """Lets a policy continue a fork of the frozen episode until the verdict cannot change, and returns the fork."""
        live = self.frozen.fork().under(layer)
        while not self.is_over(live):
            await live.step(policy, limits)
        return live

    def is_over(self, live: LiveEpisode) -> bool:
        """Whether no further round can change the verdict. It checks only the latest round, so call it after each."""
        since = max(len(self.frozen.rounds), len(live.rounds) - 1)
        return bool(live.ending or live.rounds[-1].user) or any(self.verdict(live.rounds, since))
