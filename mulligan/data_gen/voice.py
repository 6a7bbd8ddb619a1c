"""This module decides whose words a turn may hold. A script supplies calls, and never a sentence."""

import json
from contextlib import suppress

from mulligan.core.recipe import Recipe
from mulligan.core.records import Turn
from mulligan.models.messages import json_object
from mulligan.rollout.episode import View
from mulligan.rollout.policies import Scripted


def scripted_turn(script: Scripted, view: View) -> Turn | None:
    """Returns the script's calls, or None if the turn would need words, or an id that nothing could have shown.

    A turn that gives up quotes the tool's error as its reason, in the call of the stop tool or in a plan.
    """
    move = script.decide(view)
    stops = move.ending == "gave_up" and view.protocol == "plan"
    return view.write(move) if (move.calls or stops) and not view.reference_solver.has_invented(view.rounds) else None


def in_the_thinking_block(turn: Turn) -> Turn:
    """Moves the words beside a teacher's calls into its reasoning, for a student that thinks before it acts."""
    return turn.but(reasoning=turn.text, text="") if turn.calls and turn.text.strip() and not turn.reasoning else turn


def without_comment(turn: Turn, recipe: Recipe) -> Turn:
    """Returns the turn without the words beside its calls, or under the `plan` protocol without its thought."""
    if recipe.agent.protocol == "plan":
        with suppress(ValueError):
            return turn.but(text=json.dumps(json_object(turn.text) | {"thought": ""}, ensure_ascii=False))
    return turn.but(text="") if turn.calls else turn
