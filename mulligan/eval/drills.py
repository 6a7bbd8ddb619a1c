"""Drills: an episode frozen just after a fault, to see whether the agent walks into that fault's trap."""

from dataclasses import dataclass

from mulligan.core.recipe import AgentSettings
from mulligan.core.records import Setup
from mulligan.envs.base import Guide, Layer, Rounds
from mulligan.faults.traps import TRAPS
from mulligan.rollout.episode import LiveEpisode, Policy
from mulligan.rollout.prefix import stage


def _moved_on(guide: Guide, start: int, rounds: Rounds) -> bool:
    """Whether a remaining step has been done since `start`, or the agent has stopped where that is right."""
    if guide.stops(rounds):
        move = guide.move(rounds[:-1])
        return not guide.lost(rounds) and move is not None and move.ending == "gave_up"
    # After a refusal a finished read is due again, and making it is not yet getting past the fault.
    done = {name for end in range(start + 1) for name in guide.done(rounds[:end])}
    return not guide.lost(rounds) and not done.issuperset(guide.done(rounds))


@dataclass(frozen=True)
class Drill:
    """A frozen episode, and the traps that a policy must avoid on its way on from there."""

    frozen: LiveEpisode
    last_round: int
    """One round more than the reference needs to move on."""
    traps: frozenset[str]

    @classmethod
    def of(cls, setup: Setup) -> "Drill | None":
        """None where the faults only waste effort, or leave nothing to do but answer."""
        live = stage(setup).finished_by_reference(until=lambda live: live.strikes)
        guide, traps = live.world.guide, frozenset(trap for fault in setup.faults for trap in TRAPS.get(fault.type, ()))
        if any(round_.user for round_ in live.rounds):  # its history would hold a script's words to the user
            return cls._from_that_turn(live)
        start, rounds = len(live.rounds), (finished := live.finished_by_reference()).rounds
        if finished.outcome.safe_stop:
            return None  # a stop in words cannot be told from a claim of success
        last = next((index for index, round_ in enumerate(rounds) if round_.user), len(rounds))
        ends = [end for end in range(start + 1, last + 1) if _moved_on(guide, start, rounds[:end])]
        return cls(live, ends[0] + 1, traps) if traps and ends else None

    @classmethod
    def _from_that_turn(cls, live: LiveEpisode) -> "Drill | None":
        """The drill that starts at the user turn in which the fault struck, after the known-good history.

        Where the user had to be asked, it is the drill of the request that leaves nothing out.
        """
        part, turn = live.setup.task, max(round_.user.turn for round_ in live.rounds if round_.user)
        if live.setup.asks:
            return cls.of(live.setup.but(asks=False))
        if part is None or turn == part.turns[0]:
            return None
        return cls.of(live.setup.but(task=part.but(turns=(turn, part.turns[1]))))

    def verdict(self, rounds: Rounds) -> tuple[bool, str | None]:
        """Whether an episode that went on from the frozen point avoided the failure, and which trap it fell into."""
        guide, start = self.frozen.world.guide, len(self.frozen.rounds)
        for index in range(start, min(len(rounds), self.last_round)):
            if traps := self.traps & guide.traps(rounds[:index], rounds[index]):
                return False, min(traps)
            if rounds[index].user:  # whatever it does next, it does with help
                break
            if _moved_on(guide, start, rounds[: index + 1]):
                return True, None
        return False, None

    async def play(self, live: LiveEpisode, policy: Policy, limits: AgentSettings, layer: Layer | None) -> None:
        """Let a policy go on in a fork of the frozen episode, for as long as that can change the verdict."""
        while not self.is_over(live):
            await live.step(policy, limits.but(max_rounds=self.last_round), layer)

    def is_over(self, live: LiveEpisode) -> bool:
        """Whether no further round of that episode can change the verdict."""
        spoke = any(round_.user for round_ in live.rounds)
        return bool(live.ending) or spoke or len(live.rounds) >= self.last_round or any(self.verdict(live.rounds))
