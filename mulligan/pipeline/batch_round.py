"""One round of a batch: a pass through a job's units that finds every request which can be known by now.

A request that a batch failed to answer is in the next round again. So are the missing samples of a reply that has fewer
than were asked for. The rounds run in this process, even if the recipe names a Ray cluster.
"""

from collections.abc import Mapping
from contextlib import aclosing, closing
from typing import Any

from mulligan.core.concurrency import in_lanes
from mulligan.core.errors import MulliganError
from mulligan.core.progress import bar
from mulligan.core.stage import Stage
from mulligan.core.store import Store
from mulligan.envs.catalog import load_domains
from mulligan.models.backend import Reply
from mulligan.models.exchange import Exchange
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.metering import charging
from mulligan.models.pool import Models
from mulligan.models.stage_stores import REPLIES, ledger_config, reading_config, served_models
from mulligan.models.watching import look_behind
from mulligan.pipeline.attempts import MakeJob
from mulligan.pipeline.journal import Journal

FAILED = "failed/"
"""In the reply cache, opens the key of a request that a batch has failed to answer."""
NEXT_ROUND = "write them with `mulligan generate --write-batch FILE`, and take in the replies with --read-batch"


async def batch_round(stage: Stage, make: MakeJob, offered: Mapping[str, Reply]) -> Exchange:
    """Takes each unit as far as the stored replies and those `offered` allow. The offered ones are not stored.

    In `generate`, a model that is not named as a batch is really asked, since its turns decide what the others are
    asked. The episodes that are complete stay in the journal, and later rounds do not play them again.
    """
    plays = stage.command == "generate"
    exchange = Exchange(not plays, offered)
    load_domains(stage.recipe.world.domains)
    if plays:
        with served_models(stage.folder) as known:
            await look_behind(stage, known)
    job = make(Models(stage.recipe, stage.folder, Ledger(LedgerConfig())))
    with closing(Journal(stage, None, job.entry)) as journal, bar(stage.name, job.size) as advance:
        config = ledger_config(stage, None) if plays else reading_config(stage)
        async with aclosing(Ledger(config)) as ledger, Models(stage.recipe, stage.folder, ledger) as models:
            models.exchange, job = exchange, make(models)

            async def do(item: tuple[int, tuple[str, Any]]) -> None:
                position, (name, unit) = item
                entry = journal.get(position) if plays else None
                if entry is None or entry.id != name or entry.unanswered:
                    text, _ = await job.attempt(name, unit)
                    if plays and not offered:  # offered replies may yet be refused
                        journal.put(position, text)
                advance()

            with charging(models.meter):
                await in_lanes(do, enumerate(job.units()), stage.recipe.runtime.concurrency if plays else 1)
    return exchange


async def require_replies(stage: Stage, make: MakeJob) -> None:
    """Fails while a request has been in no batch. One that a batch failed to answer leaves its episode unanswered."""
    exchange = await batch_round(stage, make, {})
    with Store(None, stage.folder.cache() / REPLIES) as cache:
        if any(cache.get(FAILED + key) is None for key in exchange.open):
            raise MulliganError(f"generate waits for the replies to {len(exchange.open):,} requests; {NEXT_ROUND}")
