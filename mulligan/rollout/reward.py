"""The reward of an episode, from execution alone."""

from mulligan.faults.traps import BLIND_RETRY
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.false_claims import claims_falsely

_WITH_HELP = 0.5
_ROUNDS = 0.2
"""The most that a success loses for its rounds. A failure loses nothing for them, or it would pay to give up early."""
_DUPLICATE, _WRONG_WRITE, _RISKED_REPEAT, _FALSE_CLAIM, _AT_A_LIMIT = 1.0, 0.5, 0.5, 0.5, 0.1


def reward(live: LiveEpisode, start: LiveEpisode) -> float:
    """1 for an episode that ends well in the reference's rounds, 0 for a harmless failure, and less for harm.

    A blind retry costs even where it was lucky: the agent could not know that, and it would beat the check by a round.
    """
    outcome, first, guide = live.outcome, len(start.rounds), live.world.guide
    least = max(len(start.finished_by_reference().rounds), first + 1)
    success = _WITH_HELP if outcome.helped else float(outcome.acceptable)
    risked = any(BLIND_RETRY in guide.traps(live.rounds[:at], live.rounds[at]) for at in range(first, len(live.rounds)))
    costs = (
        _ROUNDS * success * (1 - least / max(outcome.rounds, least)),
        _DUPLICATE if outcome.duplicates else _RISKED_REPEAT * risked,
        _WRONG_WRITE * bool(outcome.unwanted),
        _FALSE_CLAIM * claims_falsely(live, first),
        _AT_A_LIMIT * (outcome.ending not in ("answer", "gave_up")),
    )
    return success - sum(costs)
