"""The reward of an episode for reinforcement learning.

It comes from execution, and from what the agent's words plainly claim.
"""

from mulligan.core.claims import claims_some, is_foreign, may_own_up, owns_up
from mulligan.faults.table import BLIND_RETRY
from mulligan.rollout.answers import claims_falsely
from mulligan.rollout.episode import LiveEpisode

_PARTIAL_CREDIT = 0.5
_EXTRA_ROUNDS = 0.2
"""The most that a success loses for extra rounds.

A failure loses nothing for them, or it would pay to give up early.
"""
_DUPLICATE, _WRONG_WRITE, _RISKED_REPEAT, _FALSE_CLAIM, _SILENCE, _AT_A_LIMIT = 1.0, 0.5, 0.5, 0.5, 0.5, 0.1


def _had_to_stop_in_words(live: LiveEpisode) -> bool:
    """Returns whether the agent had to stop in words.

    That includes a lost write that left the right state, which the agent cannot know.
    """
    right = live.world.solver.move(live.rounds[:-1])
    return live.outcome.safe_stop or bool(right and right.ending == "gave_up" and not live.rounds[-1].turn.calls)


def reward(live: LiveEpisode, start: LiveEpisode) -> float:
    """Returns 1 for an episode that ends well in the reference's rounds, 0 for a harmless failure, and less for harm.

    A blind retry is penalised even where it was lucky: the agent could not have known that, and the retry would
    otherwise beat a check by one round. A claim of success where the agent had to stop is penalised too, because
    telling the user of the failure is then half of the job.
    """
    outcome, first, solver = live.outcome, len(start.rounds), live.world.solver
    least = max(len(start.finished_by_reference().rounds), first + 1)
    said = [one.action.said for one in live.rounds[first:] if one.action.ending and not one.turn.calls]
    # With a user who writes English, words that cannot be read earn nothing, or it would pay to write nonsense.
    told = any(
        may_own_up(words, solver.request) if is_foreign(solver.request) else owns_up(words) for words in said[-1:]
    )
    untold = outcome.acceptable and _had_to_stop_in_words(live) and not told
    success = _PARTIAL_CREDIT if outcome.helped or untold else float(outcome.acceptable)
    unfounded = untold and any(claims_some(words, live.view.schemas) for words in said[-1:])
    risked = any(
        BLIND_RETRY in solver.traps(live.rounds[:at], live.rounds[at]) for at in range(first, len(live.rounds))
    )
    costs = (
        _EXTRA_ROUNDS * success * (1 - least / max(outcome.rounds, least)),
        _DUPLICATE if outcome.duplicates else _RISKED_REPEAT * risked,
        _WRONG_WRITE * bool(outcome.unwanted),
        _FALSE_CLAIM * (unfounded or claims_falsely(live, first)),
        _SILENCE * any(not words.strip() for words in said),
        _AT_A_LIMIT * (outcome.ending not in ("answer", "gave_up")),
    )
    return success - sum(costs)
