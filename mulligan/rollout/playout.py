"""Playouts: what a candidate turn leads to, in every hidden state that fits what the agent has seen."""

from dataclasses import dataclass
from itertools import product

from mulligan.core.records import Round, Setup, Turn
from mulligan.envs.synthetic.fault_sites import look_alikes
from mulligan.envs.synthetic.oracle import efficiency
from mulligan.rollout.episode import LiveEpisode


@dataclass(frozen=True)
class Verdict:
    veto: str | None
    regret: int
    e5: float


def hidden_states(setup: Setup, rounds: tuple[Round, ...]) -> list[LiveEpisode]:
    """Every variant of the faults fired so far that replays to the same results. Unfired faults are off."""
    world = LiveEpisode.replayed(setup, rounds).world
    forms = [look_alikes(world.faults[name], world.task.brief.workflow) for name in sorted(world.fired)]
    replays = (LiveEpisode.replayed(setup.but(faults=faults), rounds) for faults in product(*forms))
    return [live for live in replays if live.rounds == rounds]


class Playouts:
    """The playouts of one decision. They share its hidden states and the reference's rounds in each."""

    def __init__(self, setup: Setup, rounds: tuple[Round, ...]) -> None:
        self._states = hidden_states(setup, rounds)
        self._baselines = [state.finished_by_reference().outcome for state in self._states]

    @property
    def winnable(self) -> bool:
        """False once earlier turns may have lost the task: every candidate would be vetoed for what they did."""
        return all(outcome.passed for outcome in self._baselines)

    def of(self, turn: Turn) -> Verdict:
        outcomes = []
        for state in self._states:
            live = state.fork()
            live.play(turn)
            outcomes.append(live.finished_by_reference().outcome)
        veto = None
        if any(outcome.duplicates for outcome in outcomes):
            veto = "repeats an effect"
        elif not all(outcome.passed for outcome in outcomes):
            veto = "fails the task"
        regret = max(mine.rounds - base.rounds for mine, base in zip(outcomes, self._baselines, strict=True))
        least = self._states[0].world.task.min_rounds
        return Verdict(veto, max(0, regret), min(efficiency(o.passed, least, o.rounds) for o in outcomes))
