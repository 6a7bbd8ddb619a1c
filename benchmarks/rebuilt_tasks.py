"""Checks that tasks which `mulligan tasks` rebuilds from episodes with detours give the verdicts of BFCL's own.

The known-good calls are hidden, and the tasks are made in three ways. Right, differently routed and cheating scripts
then play both versions of each task, which are judged by their calls alone. A verdict is whether the episode ended
well, whether it has a duplicate, and whether it has a wrong write. A task that was not made counts as differing in
each of its trials.
Usage: python benchmarks/rebuilt_tasks.py [--split NAME]... [--way NAME]... [--tasks N] [--no-quotes] [--differences]
[--json]
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

from rebuilding import scripts
from rebuilding.hidden import Requests

from mulligan import Run, import_episodes
from mulligan.core.files import write_json, write_records
from mulligan.core.hashing import rng_of
from mulligan.engine.listed_tasks import ListedTasks
from mulligan.envs.catalog import tasks_of
from mulligan.envs.task_file import FiledSandbox, TaskFile

GOAL = 0.95
PLAYS = 4
WAYS = {"check": "4 plays and a check", "agreement": "4 plays alone", "log": "One log with a fault"}
KINDS = ("right", "other route", "cheat")


def as_log(name, episode):
    """Each result says whether it is an error, as in the logs that `mulligan eval` writes."""
    failed = (result.status != "ok" for round_ in episode.rounds for result in round_.results)
    messages = [one | {"is_error": next(failed)} if one["role"] == "tool" else one for one in episode.view.messages]
    return {"task_id": name, "ok": True, "messages": messages, "tools": episode.view.tools}


def rebuild(way, scenarios, episodes, folder):
    """Runs `mulligan tasks` on the requests. Returns the tasks of the file that it wrote, without any check."""
    ids, code = [one.id for one in scenarios], folder / "requests_of_bfcl.py"
    kind, policy = "Checked" if way == "check" else "Requests", None
    code.write_text(f"from rebuilding.hidden import {kind}\n\nENVIRONMENT = {kind}({ids!r})\n")
    (folder / "recipe.yaml").write_text(
        f"world: {{domains: [{code.name}]}}\nagent: {{max_rounds: 60, max_malformed: 60}}"
    )
    if way == "log":
        logs = (as_log(name, episode) for name, found in episodes.items() for _, episode in found)
        write_records(folder / "logs.jsonl", logs)
        import_episodes([folder / "logs.jsonl"], folder / "run", outcome="ok", redact=False)
    else:
        policy = shutil.copy(Path(scripts.__file__).with_name("agent.py"), folder)
        by_request = {one.graph.task.user[0]: [script for script, _ in episodes[one.id]] for one in scenarios}
        assert len(by_request) == len(scenarios), "the agent knows a task by its first line"
        write_json(folder / "scripts.json", json.loads(json.dumps(by_request, default=dict)))
    found = Run(folder / "recipe.yaml", folder / "run").make_tasks(policy, plays=PLAYS)["requests"]
    for one in found["left_out"]:
        print(f"{way}: {one['id']}: {one['reason']}. {one['detail']}", file=sys.stderr)
    return ListedTasks(FiledSandbox(Requests(ids), path := Path(found["file"]), TaskFile.read(path)))


def verdict(scenario, script, faults):
    outcome = scripts.played(scenario, script, faults).outcome
    return outcome.acceptable, outcome.duplicates > 0, outcome.unwanted > 0


def compared(way, scenarios, episodes, trials, rebuilt, *, differences):
    """Counts of the tasks, their calls, and the trials of each kind that get the same verdict."""
    counts = Counter()
    for published in scenarios:
        task, own = rebuilt.tasks[published.id], list(trials[published.id])
        if task.calls is not None:
            counts.update(made=1, calls=len(task.all_calls), published_calls=len(published.graph.task.all_calls))
            counts["played_calls"] += sum(one.outcome.calls / len(episodes[task.id]) for _, one in episodes[task.id])
            for script in map(scripts.of_route, (task.calls, *task.alternatives)):
                own.append(("other route", "makes the rebuilt calls", script, (), verdict(published, script, ())))
        for kind, name, script, faults, wanted in own:
            got = verdict(rebuilt.whole(task.id), script, faults) if task.calls is not None else None
            counts.update({kind: 1, f"same {kind}": got == wanted, f"passed {kind}": wanted[0]})
            if got and got != wanted:
                counts[
                    "too lenient" if got[0] > wanted[0] else "too strict" if got[0] < wanted[0] else "other harm"
                ] += 1
                if differences:
                    print(f"{way}: {task.id}: a script that {name} gets {got}, and not {wanted}", file=sys.stderr)
    counts["trials"], counts["same"] = (sum(counts[f"{prefix}{kind}"] for kind in KINDS) for prefix in ("", "same "))
    return counts


def measure(splits, most, ways, *, quotes=True, differences=False):
    """For each way to make tasks, the counts of `compared`."""
    bfcl = tasks_of("bfcl")
    listed = (bfcl.whole(name) for name, task in bfcl.tasks.items() if task.side in splits)
    scenarios = list(islice((one for one in listed if not bfcl.why_unsound(one)), most))
    trials = {
        one.id: [(*trial, verdict(one, *trial[2:])) for trial in scripts.policies(one, rng_of("policies", one.id))]
        for one in scenarios
    }

    def drawn(count, **options):
        found = {
            one.id: [
                scripts.with_detours(one, rng_of(one.id, n, options), quotes=quotes, **options) for n in range(count)
            ]
            for one in scenarios
        }
        assert all(map(all, found.values())), "a task has no passing episode with a detour"
        return found

    plays, results = drawn(PLAYS) if {*ways} - {"log"} else {}, {}
    for way in ways:
        episodes = drawn(1, faulted=True) if way == "log" else plays
        with tempfile.TemporaryDirectory() as scratch:
            rebuilt = rebuild(way, scenarios, episodes, Path(scratch))
        results[way] = compared(way, scenarios, episodes, trials, rebuilt, differences=differences)
        results[way]["tasks"] = len(scenarios)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", action="append", choices=["train", "validation", "test"])
    parser.add_argument("--way", action="append", choices=list(WAYS))
    parser.add_argument("--tasks", type=int, help="Only the first so many.")
    parser.add_argument("--no-quotes", action="store_true", help="The agent says only 'Done.' in every turn.")
    parser.add_argument("--differences", action="store_true", help="Name each trial whose verdicts differ.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    splits, ways = options.split or ["validation", "test"], options.way or list(WAYS)
    results = measure(splits, options.tasks, ways, quotes=not options.no_quotes, differences=options.differences)
    print(
        "| Made from | Tasks | Calls: played, kept, published | Right | Other route | Cheat | All | Lenient | Strict |"
    )
    print("|---" + "|--:" * 8 + "|")
    for way, n in results.items():
        calls = ", ".join(f"{n[key] / max(n['made'], 1):.1f}" for key in ("played_calls", "calls", "published_calls"))
        shares = [f"{n[f'same {kind}']:,} of {n[kind]:,}" for kind in KINDS]
        cells = [WAYS[way], f"{n['made']} of {n['tasks']}", calls, *shares, f"{n['same'] / n['trials']:.1%}"]
        print(f"| {' | '.join(cells)} | {n['too lenient']} | {n['too strict']} |")
    least = min(n["same"] / n["trials"] for n in results.values())
    if options.json:
        print(json.dumps({"ratio": least, "goal": GOAL, "splits": splits, **results}))
    sys.exit(0 if least >= GOAL else 1)


if __name__ == "__main__":
    main()
