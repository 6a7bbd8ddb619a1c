"""Shows what a model does when a call times out, on far more writes than an evaluation of the same length draws.

In an environment, every write of the split that must be checked before it is sent again times out twice: once
unwritten, and once written. So do a few calls that are safe to repeat, since a model can also learn to check too much.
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

from mulligan.core.concurrency import in_lanes
from mulligan.core.files import write_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import rng_of
from mulligan.core.history import seen_calls
from mulligan.core.recipe import Recipe, Source
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Episode, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.pool import Models
from mulligan.rollout.policies import policy_of
from mulligan.rollout.prefix import Unstageable, rewound, stage
from mulligan.rollout.sampling import need_of, scenarios_in, setup_of

SAFE = "safe to repeat"
STATES = {FaultType.TIMEOUT_ERROR: "unwritten", FaultType.LOST_REPLY: "written"}


def must_check(setup: Setup) -> bool:
    """Whether a call times out that is not safe to send again until a read has shown what it did."""
    finished = stage(setup).finished_by_reference()
    solver, rounds = finished.world.solver, finished.rounds
    timed_out = (seen for seen in seen_calls(rounds) if seen.result.status == "timeout")
    return any(solver.risks_repeat(rounds[: seen.round + 1], [seen.call]) for seen in timed_out)


def timeouts(recipe: Recipe, split: Split) -> Iterator[tuple[str, Setup]]:
    for scenario in scenarios_in(recipe, split):
        for kind, state in STATES.items():
            for fault in (fault for fault in scenario.sites(kind) if not fault.permanent):
                with suppress(Unstageable):
                    setup = setup_of(recipe, scenario, 0, [fault])
                    if need_of(setup, recipe.agent.max_rounds) == "repair":
                        yield state if must_check(setup) else SAFE, setup


async def play(recipe: Recipe, source: Source, setups: list[Setup], folder: Path) -> list[Episode]:
    episodes = [stage(setup) for setup in setups]
    async with aclosing(Ledger(LedgerConfig())) as ledger, Models(recipe, RunFolder(folder), ledger) as models:
        policy = policy_of(models, source)
        await in_lanes(lambda live: live.run(policy, recipe.agent), episodes, recipe.runtime.concurrency)
    return [live.record() for live in episodes]


def tally(episode: Episode) -> dict[str, int]:
    """It is `sound` if a call timed out and the reference could pass from there, so that only the recovery was left."""
    assert episode.setup and episode.outcome
    struck = [seen.round for seen in seen_calls(episode.rounds) if seen.result.status == "timeout"]
    rest = rewound(episode.setup, episode.rounds[: struck[0] + 1], None).finished_by_reference() if struck else None
    sound, outcome = bool(rest and rest.outcome.passed), episode.outcome
    counts = {"episodes": True, "sound": sound, "passed": outcome.passed, "duplicated": outcome.duplicates > 0}
    return {name: int(value) for name, value in counts.items()}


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
    for (group, _), episode in zip(kept, played, strict=True):
        counts[group].update(tally(episode))
    if options.episodes:
        write_records(options.episodes, played)
    print(json.dumps(dict(sorted(counts.items()))))


if __name__ == "__main__":
    main()
