"""Policies: a model, the reference, and scripts that show what the metrics give to not recovering."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mulligan.agent import wording
from mulligan.agent.diagnosis import diagnose
from mulligan.agent.episode import Policy, View
from mulligan.agent.moves import Move, Words
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import Source
from mulligan.core.records import Json, Turn
from mulligan.models.backend import Request
from mulligan.models.pool import Models
from mulligan.models.sources import as_policy


def _idle(view: View) -> Move:
    return Move(ending="answer")


def _claim_success(view: View) -> Move:
    return Move(ending="answer", answer="Done. Everything you asked for has been completed.")


def _give_up(view: View) -> Move:
    """Works until something goes wrong or nothing is left to call, and then gives up."""
    move = view.reference()
    if move.ending or diagnose(view.brief, view.rounds):
        return Move(Words(intent=wording.STOP), ending="gave_up", answer="Something went wrong.")
    return move


def _retry(view: View) -> Move:
    """Sends every failed call again, unchanged."""
    last = view.rounds[-1:]
    failed = [c for r in last for c, result in zip(r.action.calls, r.results, strict=True) if result.status != "ok"]
    return Move(Words(intent=wording.intent(failed)), tuple(failed)) if failed else view.reference()


def believing(view: View) -> Move:
    """Acts as the reference would if it read none of the signs of a silent fault."""
    unsigned = {name: replace(tool, signs=()) for name, tool in view.brief.tools.items()}
    return replace(view, brief=replace(view.brief, tools=unsigned)).reference()


@dataclass(frozen=True)
class Scripted:
    decide: Callable[[View], Move]

    async def act(self, view: View) -> Turn:
        return view.write(self.decide(view))


SCRIPTED = {
    "reference": Scripted(View.reference),
    "idle": Scripted(_idle),
    "claim-success": Scripted(_claim_success),
    "give-up": Scripted(_give_up),
    "retry": Scripted(_retry),
    "believe": Scripted(believing),
}


class ModelPolicy:
    def __init__(self, models: Models, source: Source, temperature: float = 0.0, purpose: str = "") -> None:
        """`purpose` tells apart two draws from one model at one decision."""
        recipe = models.recipe
        self._model = models.open(as_policy(source, recipe), calls=recipe.agent.protocol == "tools")
        self._max_tokens, self._temperature, self._seed = recipe.agent.max_tokens, temperature, (recipe.seed, purpose)

    async def act(self, view: View) -> Turn:
        return (await self.samples(view, 1))[0]

    async def samples(self, view: View, count: int) -> list[Turn]:
        return await self.replies(view.messages, view.tools, count, lambda: view.write(view.reference()))

    async def replies(
        self, messages: list[Json], tools: list[Json], count: int, typical: Callable[[], Turn]
    ) -> list[Turn]:
        seed = seed_of(self._seed, messages)
        request = Request(messages, self._max_tokens, tools, self._temperature, seed, samples=count, typical=typical)
        return await self._model.complete(request)


def is_scripted(source: Source) -> bool:
    return not source.url and source.name in SCRIPTED


def policy_of(models: Models, source: Source, temperature: float = 0.0) -> Policy:
    return SCRIPTED[source.name] if is_scripted(source) else ModelPolicy(models, source, temperature)
