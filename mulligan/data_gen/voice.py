"""Whose words a turn may hold. A script supplies calls, and never a sentence."""

import json
from contextlib import suppress
from dataclasses import replace

from mulligan.core.history import seen_calls
from mulligan.core.recipe import Recipe
from mulligan.core.records import Turn
from mulligan.models.messages import json_object
from mulligan.rollout.episode import View
from mulligan.rollout.policies import Scripted


def scripted_turn(script: Scripted, view: View) -> Turn | None:
    """The script's calls, or None where the turn would need words."""
    move = script.decide(view)
    if move.ending == "gave_up" and view.guide.coached:  # the call needs a reason, so it quotes the tool
        failed = [seen for seen in seen_calls(view.rounds) if not seen.ok][-1:]
        quotes = (replace(move.wordless, answer=f"{seen.call.name}: {seen.result.text}") for seen in failed)
        return next(map(view.write, quotes), None)
    return view.write(move.wordless) if move.calls and not move.ending else None


def without_comment(turn: Turn, recipe: Recipe) -> Turn:
    """The turn without the words beside its calls, or under `plan` without its thought."""
    if recipe.agent.protocol == "plan":
        with suppress(ValueError):
            return turn.but(text=json.dumps(json_object(turn.text) | {"thought": ""}, ensure_ascii=False))
    return turn.but(text="") if turn.calls else turn
