"""Policies: a model, the reference, and scripts that show what the metrics give to not recovering."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, replace

from mulligan.agent import wording
from mulligan.agent.diagnosis import diagnose
from mulligan.agent.episode import Policy, View
from mulligan.agent.moves import Move, Words
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Json, Turn
from mulligan.models.backend import Backend, Request
from mulligan.models.sources import open_backend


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

    async def act(self, view: View, sample: int = 0) -> Turn:
        return view.write(self.decide(view))


SCRIPTED = {
    "reference": Scripted(View.reference),
    "idle": Scripted(_idle),
    "claim-success": Scripted(_claim_success),
    "give-up": Scripted(_give_up),
    "retry": Scripted(_retry),
    "believe": Scripted(believing),
}


@dataclass(frozen=True)
class ModelPolicy:
    backend: Backend
    max_tokens: int
    temperature: float
    seed: int

    async def act(self, view: View, sample: int = 0) -> Turn:
        return await self.reply(view.messages, view.tools, sample)

    async def reply(self, messages: list[Json], tools: list[Json], sample: int) -> Turn:
        seed = seed_of(self.seed, messages, sample)
        return await self.backend.complete(Request(messages, self.max_tokens, tools, self.temperature, seed))


def is_scripted(source: Source) -> bool:
    return not source.url and source.name in SCRIPTED


class Policies(AsyncExitStack):
    """Opens each model once, however many roles it has, and closes them all at the end."""

    def __init__(self, recipe: Recipe, folder: RunFolder) -> None:
        super().__init__()
        self._recipe, self._folder = recipe, folder
        self._backends: dict[Source, Backend] = {}

    def open(self, source: Source, temperature: float = 0.0) -> Policy:
        if is_scripted(source):
            return SCRIPTED[source.name]
        recipe = self._recipe
        if source not in self._backends:
            self._backends[source] = open_backend(source, recipe, self._folder, calls=recipe.agent.protocol == "tools")
            self.push_async_callback(self._backends[source].close)
        return ModelPolicy(self._backends[source], recipe.agent.max_tokens, temperature, recipe.seed)

    def usage(self) -> Json:
        usages = [asdict(backend.usage) for backend in self._backends.values()]
        return {name: sum(usage[name] for usage in usages) for name in (usages[0] if usages else ())}
