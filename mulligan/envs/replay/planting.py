"""Mistakes in a turn that was right. Each breaks a schema, so what the tool would say is known without running it."""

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
    """It ends with the spoilt turn and its results."""
    type: FaultType
    position: int
    """Of the spoilt call in its turn."""
    repair: Turn
    """The right call, without words."""


def plant(episode: Episode, index: int, turn: Turn, results: Sequence[Result], words: Wording, seed: int) -> Planted:
    """A mistake in one call of a turn that takes the place of round `index`. The others keep their `results`."""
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
