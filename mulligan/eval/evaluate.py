"""The eval stage: one policy, decoding greedily, on trials that depend on the recipe alone."""

import asyncio
from functools import partial

from mulligan.agent.episode import LiveEpisode, Policy
from mulligan.agent.policies import Policies
from mulligan.agent.sampling import faulted_setups, need_of
from mulligan.agent.staging import stage, twin_of
from mulligan.core.errors import MulliganError
from mulligan.core.files import write_json, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.progress import map_with_bar
from mulligan.core.recipe import AgentSettings, Recipe, Source
from mulligan.core.records import Json, Need, Setup, Trial
from mulligan.eval.drills import Drill
from mulligan.eval.metrics import metrics
from mulligan.world.layers import LAYERS


def trial_setups(recipe: Recipe) -> list[Setup]:
    settings = recipe.eval
    wanted: dict[tuple[Need, ...], int] = {
        ("repair",): settings.trials,
        ("waste",): settings.waste_trials,
        ("stop",): settings.stop_trials,
    }
    setups = faulted_setups(recipe, settings.split, settings.seed, wanted)
    if not setups:
        raise MulliganError("world.faults and the eval keys leave no trial to evaluate")
    return setups


async def run_trial(setup: Setup, policy: Policy, limits: AgentSettings, layer: str | None = None) -> Trial:
    faulted, drill = stage(setup), Drill.of(setup)
    reference_rounds = len(faulted.finished_by_reference().rounds)
    twin = stage(twin_of(faulted))
    under = LAYERS[layer] if layer else None
    runs = [faulted.run(policy, limits, under), twin.run(policy, limits, under)]
    drilled: LiveEpisode = faulted  # after a planted mistake, the drill and the trial start from the same point
    if drill and drill.frozen.rounds != faulted.rounds:
        drilled = drill.frozen.fork()
        runs.append(drilled.run(policy, limits.but(max_rounds=drill.last_round), under))
    await asyncio.gather(*runs)
    avoided, trap = drill.verdict(drilled.rounds) if drill else (None, None)
    return Trial(
        id=digest(setup),
        setup=setup,
        need=need_of(setup),
        topology=faulted.view.brief.workflow.topology,
        layer=layer,
        min_rounds=faulted.world.task.min_rounds,
        min_calls=len(faulted.world.task.calls),
        reference_rounds=reference_rounds,
        outcome=faulted.outcome,
        twin=twin.outcome,
        avoided=avoided,
        trap=trap,
        messages=faulted.view.messages,
        twin_messages=twin.view.messages,
        tools=faulted.view.tools or faulted.view.brief.schemas,
    )


async def evaluate(recipe: Recipe, folder: RunFolder, name: str, source: Source, layer: str | None) -> Json:
    setups = trial_setups(recipe)
    async with Policies(recipe, folder) as policies:
        policy = policies.open(source)
        at_once = max(1, recipe.runtime.concurrency // 2)  # a trial runs beside its twin
        play = partial(run_trial, policy=policy, limits=recipe.agent, layer=layer)
        trials = await map_with_bar(f"eval {name}", play, setups, at_once)
    write_records(folder.evaluation(name) / "trials.jsonl", trials)
    write_json(folder.evaluation(name) / "metrics.json", metrics(trials))
    return {"trials": len(trials), "passed": sum(trial.outcome.passed for trial in trials), **policies.usage()}
