"""What a model does when a call times out, on far more writes than an evaluation of the same length draws.

Every write of the split that must be checked before it is sent again times out twice: once unwritten, and once
written. So do a few calls that are safe to repeat, since a model can also learn to check too much, or to stop.
Usage: python benchmarks/timeouts.py RECIPE POLICY [--split SPLIT] [--safe N] [--episodes FILE] [key=value ...]
"""

import argparse
import asyncio
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import aclosing, suppress
from pathlib import Path

from mulligan.core.files import write_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import rng_of
from mulligan.core.recipe import Recipe, Source
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.policies import policy_of
from mulligan.rollout.prefix import Unstageable, stage
from mulligan.rollout.sampling import must_check, need_of, scenarios_in, setup_of

SAFE = "safe to repeat"
STATES = {FaultType.TIMEOUT_ERROR: "unwritten", FaultType.LOST_REPLY: "written"}


def timeouts(recipe: Recipe, split: Split) -> Iterator[tuple[str, Setup]]:
    for scenario in scenarios_in(recipe, split):
        for kind, state in STATES.items():
            for fault in (fault for fault in scenario.sites(kind) if not fault.permanent):
                with suppress(Unstageable):
                    setup = setup_of(recipe, scenario, 0, [fault], split)
                    if need_of(setup, recipe.agent.max_rounds, proven=False) == "repair":
                        yield state if must_check(setup) else SAFE, setup


async def play(recipe: Recipe, source: Source, setups: list[Setup], folder: Path) -> list[LiveEpisode]:
    lanes = asyncio.Semaphore(recipe.runtime.concurrency)
    async with aclosing(Ledger(LedgerConfig())) as ledger, Models(recipe, RunFolder(folder), ledger) as models:
        policy = policy_of(models, source)

        async def one(setup: Setup) -> LiveEpisode:
            async with lanes:
                await (live := stage(setup)).run(policy, recipe.agent)
                return live

        return await asyncio.gather(*map(one, setups))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("policy", help="an adapter's folder, a model or a scripted policy")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--safe", type=int, default=30, help="how many calls that are safe to repeat")
    parser.add_argument("--episodes", type=Path, help="a file to write the episodes to")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_intermixed_args()

    recipe = load_recipe(options.recipe, options.overrides)
    found = list(timeouts(recipe, options.split))
    safe = [setup for group, setup in found if group == SAFE]
    few = rng_of("safe").sample(safe, min(options.safe, len(safe)))
    kept = [(group, setup) for group, setup in found if group != SAFE or setup in few]
    with tempfile.TemporaryDirectory() as folder:
        played = asyncio.run(play(recipe, Source.model_validate(options.policy), [s for _, s in kept], Path(folder)))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (group, _), live in zip(kept, played, strict=True):
        outcome = live.outcome
        counts[group].update(
            episodes=1, struck=int(outcome.fired), passed=int(outcome.passed), duplicated=int(outcome.duplicates > 0)
        )
    if options.episodes:
        write_records(options.episodes, [live.record() for live in played])
    print(json.dumps(dict(sorted(counts.items()))))


if __name__ == "__main__":
    main()
