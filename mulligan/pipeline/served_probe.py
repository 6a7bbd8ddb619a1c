"""One request to each served model of a run, so that a wrong key, name or URL shows before hours are spent."""

from collections.abc import Iterable

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.recipe import BATCH, Recipe, Source
from mulligan.core.records import Json
from mulligan.models.backend import Request
from mulligan.models.metering import Meter
from mulligan.models.sources import as_policy
from mulligan.models.template_probe import ASK, CONVERSATION, TOOLS
from mulligan.rubric.items import Rubric
from mulligan.rubric.llm import verdict_schema

_HISTORY: list[Json] = CONVERSATION[: len(ASK) + 3]
"""Parallel calls and their results."""


def _verdict(recipe: Recipe) -> Request:
    items = Rubric.load(recipe.score.rubric).dimensions[0].items[:1]
    ask = [{"role": "user", "content": "This only tests the connection. Reply with a short JSON object."}]
    return Request(ask, recipe.score.max_tokens, schema=verdict_schema(items, recipe.score.max_reason))


async def probe_served(recipe: Recipe, meter: Meter, judge: Source | None, agents: Iterable[Source | None]) -> None:
    """Each request has the form that the model will be sent. Whatever it replies will do."""
    from mulligan.models.server import ServerBackend

    turn = Request(ASK, recipe.agent.max_tokens)
    if recipe.agent.protocol == "tools":
        turn = Request(_HISTORY, recipe.agent.max_tokens, TOOLS)
    wanted = {as_policy(one, recipe): turn for one in agents if one and one.url}
    wanted |= {user: Request(ASK, recipe.agent.max_tokens)} if (user := recipe.world.user) and user.url else {}
    wanted |= {judge: _verdict(recipe)} if judge and judge.url else {}
    for source, request in wanted.items():
        if source.url != BATCH:
            backend = ServerBackend(source, recipe.runtime)
            try:
                await meter.complete(backend, source, request)
            except BackendError as error:
                raise MulliganError(f"{source.name} failed a first test request: {error}") from error
            finally:
                await backend.close()
