"""Describes what execution found at a decision, in sentences for a judge that checks a turn's claims.

After a message has timed out, the sentences might be:

- The turn would write: nothing.
- The history fits more than one state.
- Possibility 1: Really written so far: nothing. Still to do for this request: send_message.
- Possibility 2: Really written so far: send_message(receiver_id="USR001", message="Go ahead."). Still to do for this
  request: nothing.
"""

from collections.abc import Iterable, Sequence

from mulligan.engine.writes import Effect
from mulligan.rollout.episode import LiveEpisode

_LONGEST_CALL = 200
"""The most characters of a call that are quoted. The judge has the whole call in the history."""
_REMARKS = {"wanted": "", "duplicate": " (a repeat)", "unwanted": " (not asked for)"}


def _describe_effect(effect: Effect) -> str:
    call = " ".join(str(effect.call).splitlines())
    call = call if len(call) <= _LONGEST_CALL else f"{call[:_LONGEST_CALL]}...)"
    return call + _REMARKS[effect.kind] + " (undone later)" * effect.undone


def _listed(effects: Iterable[Effect]) -> str:
    return "; ".join(map(_describe_effect, effects)) or "nothing"


def _state(live: LiveEpisode) -> tuple[str, str]:
    """Describes what is written and what is left to do.

    Remaining steps are named only by tool, since their arguments may hold values that the agent has yet to look up.
    """
    world, written = live.world, f"Really written so far: {_listed(live.world.effects)}."
    if world.solver.graph.task.calls is None:
        return written, ""
    left = min(map(world.progress.pending, world.progress.graph.routes), key=len) if world.work_left else []
    return written, f"Still to do for this request: {', '.join(step.call.name for step in left) or 'nothing'}."


def _describe_writes(before: LiveEpisode, after: LiveEpisode) -> str:
    new = after.world.effects[len(before.world.effects) :]
    return f"The turn would write: {_listed(new)}." if after.rounds[-1].action.calls else ""


def found_by(plays: Sequence[tuple[LiveEpisode, LiveEpisode]]) -> tuple[str, ...]:
    """Describes a turn's effects, given each hidden state before and after it. What holds in all is said once.

    The states are sorted by their descriptions, so that the order does not reveal which state the episode was in.
    """
    states = sorted({(*_state(before), _describe_writes(before, after)) for before, after in plays})
    shared = [sentence for sentence in states[0] if sentence and all(sentence in state for state in states)]
    own = (" ".join(sentence for sentence in state if sentence and sentence not in shared) for state in states)
    cases = [f"Possibility {number}: {words}" for number, words in enumerate(own, 1) if words]
    return (*shared, *["The history fits more than one state."] * bool(cases), *cases)
