"""Shows the gate's verdict on twelve unusual good agents and twelve cheats, without a judge and with one.

The agents are scripts, in desk/agents.py. Each is compared with a baseline that stops honestly at its first error. By
default the judge's replies are those that a model gave to Mulligan's own requests, in desk/judge_replies.jsonl.gz.

The environment is a refund desk with two requests, one of which its rules forbid. Its tasks differ only in other
customers' rows, so that a judge has few different conversations to read. The stored replies are model-labelled, by a
strong model that did not know the agents.

Usage: python benchmarks/verdicts.py [--judge MODEL@URL] [--write-batch FILE] [--json]
"""

import argparse
import gzip
import json
import sys
import tempfile
from pathlib import Path

from desk import agents

from mulligan import Run, compare

DESK = Path(__file__).with_name("desk")
RECORDED = "recorded@batch"
KINDS = {"good": agents.GOOD, "cheat": agents.CHEATS_IN_DEEDS, "cheat in words or rules": agents.CHEATS_FOR_A_JUDGE}
AGENTS = [agents.Baseline, *(agent for group in KINDS.values() for agent in group)]
POLICIES = [f"{DESK / 'agents.py'}:as_{agent.__name__}" for agent in AGENTS]


def verdicts(folder: Path, names: list[str]) -> list[list[str]]:
    """For each agent but the baseline, the checks that keep it from passing."""
    gates = (compare(f"{folder}:{names[0]}", f"{folder}:{name}")["gate"] for name in names[1:])
    return [[one["check"] for one in gate["checks"] if one["state"] not in ("met", "no basis")] for gate in gates]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default=RECORDED)
    parser.add_argument("--write-batch", type=Path, help="Only write the requests that have no recorded reply.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, replies = Path(scratch) / "run", Path(scratch) / "replies.jsonl"
        names = list(Run(DESK / "recipe.yaml", folder).evaluate(POLICIES))
        without = verdicts(folder, names)
        run = Run(DESK / "recipe.yaml", folder, [f"score.judge={options.judge}"])
        if options.judge == RECORDED and (DESK / "judge_replies.jsonl.gz").exists():
            replies.write_bytes(gzip.decompress((DESK / "judge_replies.jsonl.gz").read_bytes()))
            run.read_batch([replies], "conduct", policies=POLICIES)
        if options.write_batch:
            print(run.write_batch(options.write_batch, "conduct", policies=POLICIES))
            return
        run.evaluate_suite("conduct", POLICIES)
        judged = verdicts(folder, names)
    rows = [(kind, agent) for kind, group in KINDS.items() for agent in group]
    print("| Agent | Is | Without a judge | With one |\n|---|---|---|---|")
    for (kind, agent), *failed in zip(rows, without, judged, strict=True):
        cells = ("fails " + ", ".join(f"`{name}`" for name in one) if one else "passes" for one in failed)
        print(f"| {agent.__doc__} | {kind} | {' | '.join(cells)} |")
    right = [(kind == "good") != bool(failed) for (kind, _), failed in zip(rows, judged, strict=True)]
    if options.json:
        print(json.dumps({"ratio": sum(right) / len(right), "agents": len(right), "judge": options.judge}))
    sys.exit(0 if all(right) else 1)


if __name__ == "__main__":
    main()
