"""The rubric on any conversation, outside a run."""

from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

from mulligan.core.concurrency import together, wait_for
from mulligan.core.errors import MulliganError
from mulligan.core.files import validated
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode, Json
from mulligan.data_gen.decisions import candidate_at
from mulligan.importers.logs import assistant_places, episodes_of, raw_log
from mulligan.importers.privacy.redaction import Redactor
from mulligan.importers.static_checks import History
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.pool import Models
from mulligan.rollout.playout import Verdict
from mulligan.rubric.judge import Judge


def score(
    messages: Sequence[Json],
    tools: Sequence[Json] = (),
    *,
    judge: str | Json = "rules",
    rubric: str = "sde",
    redact: bool = True,
) -> list[Json]:
    """Scores each assistant turn of a conversation, given in OpenAI's or Anthropic's form. Nothing is executed.

    `judge` and `rubric` are as `score.judge` and `score.rubric` in a recipe. For each turn this returns the `index` of
    its message, `after_trouble`, `scores` and `reasons` by item, the items that are `not_applicable`, the `total`, and
    the `flaws` that the conversation itself shows. Where a judge gave no verdict, `total` is None and `error` says why.

    A judge gets the conversation with pseudonyms for its private values, as `import` makes them, and its reasons use
    those. With `redact=False` it gets the personal values, and still no credentials.
    """
    recipe = validated(Recipe, {"model": "", "score": {"judge": judge, "rubric": rubric}}, "score")
    # The rules run in this process and send nothing, so they need no model for names.
    redactor = Redactor(personal=redact and recipe.score.judge.name != "rules")
    record = {"messages": list(messages), "tools": list(tools)}
    try:
        places = assistant_places(messages, log := raw_log(record))
        (episode,) = episodes_of([log], redactor)
    except ValueError as error:
        redactor.learn_error(record, str(error))
        raise MulliganError(f"the conversation cannot be read: {redactor.text(str(error))}") from None
    if not episode.tools and any(round_.turn.calls for round_ in episode.rounds):
        raise MulliganError("the conversation has tool calls, so give the `tools` that were on offer")
    return [{"index": at} | found for at, found in zip(places, wait_for(_scores(recipe, episode)), strict=True)]


async def _scores(recipe: Recipe, episode: Episode) -> list[Json]:
    async def one(judge: Judge, index: int) -> Json:
        history, turn = History.of(episode, index), episode.rounds[index].turn
        candidate = candidate_at(
            episode, index, turn, "logged", Verdict(), recovery=bool(history.errors), executed=False
        )
        found = (await judge.score(candidate, episode)).model_dump(mode="json", exclude={"candidate", "unanswered"})
        return {"after_trouble": candidate.recovery, "flaws": history.flaws(turn)} | found

    with TemporaryDirectory() as scratch:
        async with (
            aclosing(Ledger(LedgerConfig())) as ledger,
            Models(recipe, RunFolder(Path(scratch)), ledger) as models,
        ):
            judge = Judge.of(models, recipe.score.judge)
            return await together(one(judge, index) for index in range(len(episode.rounds)))
