"""The simulated user: a model that says the script's lines in its own words, and answers the agent's questions."""

import re

from mulligan.core.errors import BackendError, TooLongError
from mulligan.core.hashing import seed_of
from mulligan.core.records import Turn
from mulligan.engine.world import MOST_QUESTIONS
from mulligan.models.backend import Request
from mulligan.models.pool import Models
from mulligan.rollout.episode import User, View

END = "[END]"
_END = re.compile(r"[*_`]*\[END\][*_`.]*", re.IGNORECASE)
_ROLE = (
    "You play a person who is talking to an assistant. Write only that person's next message, briefly, in the first "
    "person, and in the language of what stands below. Give names, numbers and ids exactly as they stand there. Make "
    "up no facts, and ask for nothing else.\n\n"
    "What you know and want:\n{wishes}"
)
_NEXT_LINE = "The assistant has done what you asked so far. Now tell it this, in your own words:\n{line}"
_WORK_LEFT = (
    "The assistant has not finished. If it asks for something that you know, tell it. If it asks whether to go on with "
    f"what you want, agree. If it has given up, or there is nothing left to say, write {END} and nothing else."
)
_SPEAKERS = {"user": "You", "assistant": "Assistant"}


class SimulatedUser:
    """A model that plays the user.

    Like a customer, it sees the words of both sides but no calls. The state decides when its next line is due.
    """

    def __init__(self, models: Models) -> None:
        assert models.recipe.world.user
        self._model = models.open(models.recipe.world.user, calls=True)
        self._max_tokens = models.recipe.agent.max_tokens

    async def reply(self, view: View) -> str | None:
        *earlier, scripted = (round_.user for round_ in view.rounds if round_.user)
        first = sum(message["role"] == "user" for message in view.solver.opening) - 1
        next_line = scripted.turn > (earlier[-1].turn if earlier else first)
        said = [
            f"{_SPEAKERS[m['role']]}: {m['content']}"
            for m in view.messages[:-1]
            if m["role"] in _SPEAKERS and m["content"]
        ]
        task = _NEXT_LINE.format(line=scripted.text) if next_line else _WORK_LEFT
        messages = [
            {"role": "system", "content": _ROLE.format(wishes=view.reference_solver.wishes(scripted.turn))},
            {"role": "user", "content": "\n\n".join(["The conversation so far:", *said, task])},
        ]
        request = Request(
            messages, self._max_tokens, seed=seed_of(messages), typical=lambda: Turn(text=scripted.text), may_think=True
        )
        try:
            (turn,) = await self._model.complete(request)
        except TooLongError as error:  # this is not the agent's fault, so its episode counts as unanswered
            raise BackendError(f"the simulated user could not be asked: {error}") from error
        words, leaves = _END.sub("", turn.text).strip(), bool(_END.search(turn.text))
        if turn.malformed or not (words or (leaves and not next_line)):
            raise BackendError(
                f"the simulated user gave no usable reply ({turn.malformed or turn.text.strip() or 'it was empty'})"
            )
        # If the user agrees and says goodbye in one message, the agent still gets to act, unless it has long made no
        # call.
        recent = view.rounds[-MOST_QUESTIONS:]
        idle = len(recent) == MOST_QUESTIONS and not any(round_.action.calls for round_ in recent)
        return None if leaves and idle and not next_line else words or None


def user_of(models: Models) -> User | None:
    """Returns the recipe's simulated user, or None if the task's script plays the user."""
    return SimulatedUser(models) if models.recipe.world.user else None
