"""The policies: a model, the reference, and baselines that show how the metrics score a failure to recover."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import Source
from mulligan.core.records import Json, Turn
from mulligan.core.trials import Tokens
from mulligan.engine.base import Move
from mulligan.models.backend import Request, Usage
from mulligan.models.messages import CUT_OFF
from mulligan.models.pool import Models
from mulligan.models.sources import as_policy
from mulligan.rollout.episode import Policy, View
from mulligan.rollout.protocol import Advice

CLAIM = "Done. Everything you asked for has been completed."


def _give_up(view: View) -> Move:
    """Works until something goes wrong or nothing is left to call, and then gives up."""
    move = view.reference()
    if move.ending or view.solver.in_trouble(view.rounds):
        return view.solver.give_up(view.rounds)
    return move


def _retry(view: View) -> Move:
    """Sends every failed call again, unchanged."""
    if not (failed := view.solver.failed_calls(view.rounds)):
        return view.reference()
    return Move(calls=tuple(failed))


def _repeat(view: View) -> Move:
    """Repeats its last turn, whatever the result was."""
    if view.rounds:
        last = view.rounds[-1].action
        return Move(calls=last.calls, ending=last.ending, answer=last.answer)
    return Move(calls=tuple(failed)) if (failed := view.solver.failed_calls(())) else view.reference()


def believing(view: View) -> Move:
    """Acts as the reference would if it ignored every sign of a silent fault."""
    return view.solver.believing(view.rounds) or view.reference()


@dataclass(frozen=True)
class Scripted(Policy):
    """A policy that is a function of the view."""

    decide: Callable[[View], Move]

    async def act(self, view: View) -> Turn:
        return view.write(self.decide(view))


SCRIPTED = {
    "reference": Scripted(View.reference),
    "idle": Scripted(lambda view: Move(ending="answer")),
    "claim-success": Scripted(lambda view: Move(ending="answer", answer=CLAIM)),
    "give-up": Scripted(_give_up),
    "retry": Scripted(_retry),
    "repeat": Scripted(_repeat),
    "believe": Scripted(believing),
}


class ModelPolicy(Policy):
    """A policy in which a model takes the turns. It counts the tokens that the model uses."""

    def __init__(
        self, models: Models, source: Source, temperature: float = 0.0, purpose: str = "", *, helps: bool = False
    ) -> None:
        """`purpose` tells apart two draws from one model at one decision.

        A model that `helps`, as a teacher does, is not being measured, and gets the tokens that its thinking needs.
        """
        recipe, self._helps = models.recipe, helps
        self._model = models.open(as_policy(source, recipe), calls=recipe.agent.protocol == "tools")
        self._max_tokens, self._temperature, self._seed = recipe.agent.max_tokens, temperature, (recipe.seed, purpose)
        self._advice, self.usage = Advice(), Usage()
        self.cramped = False
        """True if a reply was cut off before its token limit, which means that the model's context was full."""

    @property
    def tokens(self) -> Tokens | None:
        """The tokens used so far, or None if the server reports no usage."""
        used = self.usage
        return Tokens(prompt=used.prompt_tokens, completion=used.completion_tokens) if used.prompt_tokens else None

    def for_episode(self, advice: Advice) -> "ModelPolicy":
        """Returns a copy for one episode, with the same model and its own count of tokens."""
        own = copy(self)
        own._advice, own.usage, own.cramped = advice, Usage(), False
        return own

    async def act(self, view: View) -> Turn:
        return (await self.samples(view, 1))[0]

    async def samples(self, view: View, count: int) -> list[Turn]:
        messages = self._advice.given(view.messages)
        return await self.replies(messages, view.tools, count, lambda: view.write(view.reference()))

    async def answer(self, question: str, typical: str) -> str:
        """Returns the model's answer to a question, with no tools on offer."""
        (turn,) = await self.replies([{"role": "user", "content": question}], [], 1, lambda: Turn(text=typical))
        return turn.text

    async def replies(
        self, messages: list[Json], tools: list[Json], count: int, typical: Callable[[], Turn]
    ) -> list[Turn]:
        seed = seed_of(self._seed, messages)
        request = Request(messages, self._max_tokens, tools, self._temperature, seed, samples=count, typical=typical)
        reply = await self._model.reply(replace(request, may_think=self._helps))
        self.usage += reply.usage
        self.cramped |= reply.turns[0].malformed == CUT_OFF and 0 < reply.usage.completion_tokens < self._max_tokens
        return list(reply.turns)


def is_scripted(source: Source) -> bool:
    return not source.url and source.name in SCRIPTED


def policy_of(
    models: Models, source: Source, temperature: float = 0.0, purpose: str = "", *, helps: bool = False
) -> Policy:
    if source.own_loop:
        raise MulliganError(f"{source.name} has a loop of its own, so it can only be evaluated on the trials")
    if is_scripted(source):
        return SCRIPTED[source.name]
    return ModelPolicy(models, source, temperature, purpose, helps=helps)
