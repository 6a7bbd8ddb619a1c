"""Plants a mistake in a turn of a log.

Each mistake breaks a schema, so the tool's reply is known without running it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.hashing import digest, rng_of
from mulligan.core.history import context
from mulligan.core.records import Episode, Result, Turn, Wording
from mulligan.core.taxonomy import FaultType
from mulligan.faults.mistakes import caught_by_schema
from mulligan.faults.replies import Replies
from mulligan.importers.logs import logged_round
from mulligan.models.messages import assistant_message, tool_messages


@dataclass(frozen=True)
class Planted:
    """An imported episode with a mistake in its last turn, and the turn that puts it right."""

    episode: Episode
    """The episode, which ends with the planted turn and its results."""
    type: FaultType
    position: int
    """The index of the planted call within its turn."""
    repair: Turn
    """The turn that repairs the mistake: the right call, without text."""


def plant(episode: Episode, index: int, turn: Turn, results: Sequence[Result], words: Wording, seed: int) -> Planted:
    """Plants a mistake in one call of a turn that replaces round `index`.

    The turn's other calls keep their `results`.
    """
    assert episode.origin
    rng = rng_of(seed, episode.id, index)
    acting = [at for at, call in enumerate(turn.calls) if episode.origin.roles.get(call.name) != "think"]
    right = turn.calls[position := rng.choice(acting)]
    wrong = caught_by_schema(right, episode.tools, rng)
    refusal = Replies(rng.randrange(2**31), wrong.call, words).rejected(wrong.broken.message)
    turn = turn.but(calls=(*turn.calls[:position], wrong.call, *turn.calls[position + 1 :]))
    results = [*results[:position], refusal, *results[position + 1 :]]
    added = [assistant_message(turn, index), *tool_messages(turn, index, [result.text for result in results])]
    changed = episode.but(
        id=digest(episode.id, index, turn),
        messages=[*context(episode, index), *added],
        rounds=(*episode.rounds[:index], logged_round(turn, results, planted=True)),
        origin=episode.origin.but(tags=(wrong.type.value,)),
    )
    return Planted(changed, wrong.type, position, Turn(calls=(right,)))
