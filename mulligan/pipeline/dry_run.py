"""The dry run: a sample of each job's units goes through the real code, with stand-ins for the models.

The estimate assumes that a model plays as the reference does, and that a judge is asked about each of its turns and
gives reasons of 80 characters. It allows for no retries, cache discounts or charges for cache writes. Replies that the
run folder already has are not counted, and shards are not told apart.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest, rng_of
from mulligan.core.job import Job
from mulligan.core.progress import bar, say, say_once
from mulligan.core.recipe import Source
from mulligan.core.records import Json, is_simulated
from mulligan.core.stage import Stage
from mulligan.core.store import Store
from mulligan.envs.catalog import load_domains
from mulligan.models.backend import Backend, Reply, Request, Usage
from mulligan.models.ledger import Ledger, total_usage
from mulligan.models.pool import Models
from mulligan.models.pricing import cost_of, longest_reply, prompt_text
from mulligan.models.request_options import check_request_options
from mulligan.models.served_models import ServedModels
from mulligan.models.stage_stores import SPENDING, reading_config
from mulligan.models.watching import look_behind, replaced_models
from mulligan.pipeline.journal import recover_stores
from mulligan.pipeline.runner import PlannedJob

_SAMPLE = 200
_CHARACTERS_A_TOKEN = 3.3


@dataclass
class _DryRunBackend:
    """Stands in for a model: it gives each request's typical reply, and counts the tokens."""

    source: Source
    usage: Usage
    longest: int = 0

    async def complete(self, request: Request) -> Reply:
        turn = request.typical()
        written = len(turn.text) + sum(len(call.model_dump_json()) for call in turn.calls)
        longest = longest_reply(request, self.source)
        prompt, completion = (
            round(n / _CHARACTERS_A_TOKEN) for n in (len(prompt_text(request)), written * request.samples)
        )
        usage = Usage(requests=1, prompt_tokens=prompt, completion_tokens=min(longest, completion))
        self.usage, self.longest = self.usage + usage, self.longest + longest
        # A model's turn equals neither the reference's nor another sample, so each is a candidate to be judged.
        marks = (digest(self.source.name, request.seed, n)[:4] for n in range(request.samples))
        return Reply(turns=tuple(turn.but(text=f"{turn.text} {mark}") for mark in marks), usage=usage)

    async def close(self) -> None:
        pass


class _DryRunModels(Models):
    """A job's models, each with a `_DryRunBackend` in place of the real one."""

    backends: list[_DryRunBackend]

    def identity(self, source: Source, calls: bool) -> str:
        return super().identity(source, calls) if source.url else source.name  # it may not have been trained yet

    def backend(self, source: Source, calls: bool) -> Backend:
        self.backends.append(_DryRunBackend(source, Usage()))
        return self.backends[-1]


@dataclass(frozen=True)
class _Sample:
    """Some of a job's units, and how many of the whole each stands for."""

    items: Sequence[Any]
    scale: float


def _draw(job: Job[Any, Any], label: str) -> _Sample:
    rng, total = rng_of("dry run"), 0
    kept: list[Any] = []
    with bar(label, job.size) as advance:
        for total, (_, unit) in enumerate(job.units(), 1):
            if len(kept) < _SAMPLE:
                kept.append(unit)
            elif (place := rng.randrange(total)) < _SAMPLE:
                kept[place] = unit
            advance()
    return _Sample(kept, total / max(1, len(kept)))


async def _has_other_model(stage: Stage) -> bool:
    """Whether the stage's own command would redo it, since another model is behind one of its names."""
    with ServedModels(*reading_config(stage).served) as known:
        return any(not stage.served[key].revision for key in await replaced_models(stage, known))


async def estimate_usage(jobs: Sequence[PlannedJob]) -> list[Json]:
    """What each stage that is due would ask of each model, beyond the replies that the folder has."""
    lines: list[Json] = []
    generated = None
    for stage, make in jobs:
        recover_stores(stage)
        if not (stage.pending() or stage.unanswered or stage.plays_unnamed_model or await _has_other_model(stage)):
            continue
        if stage.source and stage.source.own_loop and stage.plays_policy:
            say_once(f"note: {stage.source.name} asks its models itself, so it is not played and its cost is left out")
            continue
        if any(is_simulated(domain.name) for domain in load_domains(stage.recipe.world.domains)):
            raise MulliganError(
                "a dry run asks no model, and a simulated domain cannot be played without its simulator"
            )
        check_request_options(stage)
        async with (
            aclosing(Ledger(reading_config(stage))) as ledger,
            _DryRunModels(stage.recipe, stage.folder, ledger) as models,
        ):
            await look_behind(stage, ledger.served)
            models.backends = []
            job = make(models)
            units = generated if generated and stage.name == "score" else _draw(job, stage.name)
            pieces = [await job.do(unit) for unit in units.items]
        lines += [_line(stage, backend, units.scale) for backend in models.backends]
        if stage.name == "generate":  # its files do not exist yet, so scoring goes on from this sample
            generated = _Sample([(made.episode, made.candidates) for made in pieces], units.scale)
    return lines


def note_the_cap(lines: Sequence[Json], cap: float | None, folder: RunFolder) -> None:
    """Says so if the estimate, with what the folder has already spent, is above `runtime.max_cost`."""
    if cap is None or not (cost := sum(line["cost"] or 0 for line in lines)):
        return
    with Store(None, folder.cache() / SPENDING) as spending:
        left = max(0, cap - total_usage(spending).cost)
    if cost > left:
        say(
            f"note: the estimate is above the {left:g} that is left of runtime.max_cost, so the cap will stop this run "
            "before it ends. Raise the cap, and the same command continues."
        )


def _line(stage: Stage, backend: _DryRunBackend, scale: float) -> Json:
    usage, price = backend.usage, backend.source.price
    counts = {name: round(getattr(usage, name) * scale) for name in ("requests", "prompt_tokens", "completion_tokens")}
    costs = {"cost": usage, "cost_at_max_tokens": usage.but(completion_tokens=backend.longest)}
    priced = {name: cost_of(tokens, price) * scale if price else None for name, tokens in costs.items()}
    return {"stage": stage.name, "model": backend.source.name, **counts, **priced}
