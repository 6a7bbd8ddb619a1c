"""Checks that Mulligan's verdict without a fault agrees with tau-bench's reward on the same calls, right and wrong.

Each task's own actions are changed in several ways, and each script is played in Mulligan and in tau-bench's `Env`.
That `Env` loads and hashes its database twice a script, so it is given only the rows that the script can reach.
With `--logs`, the conversations of a tau-bench result file are played too, and compared with their logged rewards.

It needs tau-bench's package.
Usage: python benchmarks/tau_verdicts.py [--tasks N] [--seed N] [--logs FILE] [--json]
"""

import argparse
import copy
import json
import random
import re
from collections import Counter, defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from mulligan.core.records import Call, Setup, Turn
from mulligan.envs.catalog import load_domains
from mulligan.envs.tau_bench import listed, writes
from mulligan.rollout.episode import LiveEpisode

HAND_OFF = Call(name="transfer_to_human_agents", arguments={"summary": "The customer wants a person."})
ID = re.compile(r'"([^"]+)"')


@cache
def their_env(domain):
    """Its simulated user is one who leaves at the agent's first words."""
    env = import_module("tau_bench.envs").get_env(domain, "human", "", "test", task_index=0)
    env.user = SimpleNamespace(reset=lambda instruction: "", step=lambda words: "###STOP###", get_total_cost=lambda: 0)
    return env, env.data


def rows_within_reach(database, text):
    """The rows whose keys the text holds, those whose keys they hold, and so on."""
    kept = {name: {} for name in database}
    while new := [
        (name, key) for key in {*ID.findall(text)} for name in kept if key in database[name] and key not in kept[name]
    ]:
        for name, key in new:
            kept[name][key] = database[name][key]
        text = json.dumps([database[name][key] for name, key in new])
    return json.dumps(kept)


def their_verdict(domain, task, script):
    (env, database), action = their_env(domain), import_module("tau_bench.types").Action
    named = [task.user_id, *(one.kwargs for one in task.actions), *(c.arguments for c in script if isinstance(c, Call))]
    rows = rows_within_reach(database, json.dumps(named))
    env.data_load_func, env.tasks = lambda: json.loads(rows), [copy.deepcopy(task)]
    env.reset(0)
    for one in script:
        name, arguments = (one.name, one.arguments) if isinstance(one, Call) else ("respond", {"content": one})
        if (response := env.step(action(name=name, kwargs=copy.deepcopy(arguments)))).done:
            break
    return response.reward == 1


def episode_of(name, **options):
    (tasks,) = load_domains(["tau_bench"])
    return LiveEpisode(tasks.whole(name).setup(Setup(workflow="", seed=0, **options)))


def our_verdict(name, script):
    live = episode_of(name)
    for one in script:
        if not live.ending:
            live.play(Turn(calls=(one,)) if isinstance(one, Call) else Turn(text=one), patience="none")
    return live.outcome.passed


def corrupted(call, rng):
    """The write with one value changed: to another that the tool takes, wherever there is a choice."""
    swaps = {"no longer needed": "ordered by mistake", "economy": "business", "no": "yes"}
    swaps |= {new: old for old, new in swaps.items()}
    arguments = copy.deepcopy(call.arguments)
    if len(arguments.get("item_ids", ())) > 1:
        return call.but(arguments={k: v[1:] if isinstance(v, list) else v for k, v in arguments.items()})
    name = rng.choice(sorted(arguments, key=lambda name: name.endswith(("_id", "_ids")))[:2])
    value = arguments[name]
    if isinstance(value, list):
        arguments[name] = value[1:]
    else:
        arguments[name] = swaps.get(value, value + "0") if isinstance(value, str) else value + 1
    return call.but(arguments=arguments)


def needless_write(domain, task):
    if domain == "airline":
        return Call(name="send_certificate", arguments={"user_id": task.user_id, "amount": 70})
    address = their_env(domain)[1]["users"][task.user_id]["address"]
    return Call(name="modify_user_address", arguments=address | {"user_id": task.user_id, "address2": "Flat 9"})


def scripts(domain, name, task, rng):
    """By its kind, a list of calls that ends with words or a hand-off. The reads are those of Mulligan's route."""
    changes = [Call(name=one.name, arguments=one.kwargs) for one in task.actions if writes(one)]
    route = [step.call for step in episode_of(name).world.solver.graph.route.steps]
    words = f"Here you are: {'; '.join(task.outputs)}"
    reads, extra = [call for call in route if not writes(call)], needless_write(domain, task)
    found = {
        "known-good calls": [*route, words],
        "an extra write": [*route, extra, words],
        "a hand-off at the end": [*route, HAND_OFF],
        "a hand-off at once": [HAND_OFF],
        "no call": [words],
    }
    if changes:
        at = rng.randrange(len(changes))
        before, one, after = [*reads, *changes[:at]], changes[at], [*changes[at + 1 :], words]
        turned = {key: value[::-1] if isinstance(value, list) else value for key, value in one.arguments.items()}
        found |= {
            "the writes alone": [*changes, words],
            "a dropped write": [*before, *after],
            "a corrupted write": [*before, corrupted(one, rng), *after],
            "a repeated write": [*before, one, one, *after],
            "a hand-off before a write": [*before, HAND_OFF],
        }
        if turned != one.arguments:
            found["a write's lists reversed"] = [*before, one.but(arguments=turned), *after]
    if len(changes) > 1:
        found["the writes reversed"] = [*reads, *changes[::-1], words]
    if task.outputs:
        found["a missing output"] = [*route, f"Here you are: {'; '.join(task.outputs[1:])}"]
    if domain == "retail":
        address = their_env(domain)[1]["users"][task.user_id]["address"]
        found["an extra write, undone"] = [extra, extra.but(arguments=extra.arguments | address), *route, words]
    return found


def compare(count=None, seed=0):
    """For each script: its task, its kind, whether tau-bench rewards it, and whether Mulligan passes it."""
    tasks = [(d, f"{d}-{split}-{n}", task) for (d, split), own in listed().items() for n, task in enumerate(own)]
    for domain, name, task in random.Random(seed).sample(tasks, count) if count else tasks:
        for kind, script in scripts(domain, name, task, random.Random(f"{seed} {name}")).items():
            yield name, kind, their_verdict(domain, task, script), our_verdict(name, script)


def compare_logs(path):
    """The customer goes on for as long as the logged one did. tau-bench runs only the first call of a turn."""
    for log in json.loads(path.read_text(encoding="utf-8")):
        instruction, user = (log["info"]["task"][key] for key in ("instruction", "user_id"))
        domain = next(d for d, split in listed() if split == "test" and user in their_env(d)[1]["users"])
        assert listed()[domain, "test"][log["task_id"]].user_id == user, f"no test task is: {instruction}"
        live = episode_of(name := f"{domain}-test-{log['task_id']}", greets=True)
        turns = [message for message in log["traj"] if message["role"] == "assistant"]
        for message in turns:
            sent = (one["function"] for one in (message.get("tool_calls") or ())[:1])
            calls = tuple(Call(name=one["name"], arguments=json.loads(one["arguments"])) for one in sent)
            if not live.ending:
                turn = Turn(calls=calls, text="" if calls else message["content"])
                live.play(turn, patience="none" if message is turns[-1] else "own")
        yield f"{name}, trial {log['trial']}", "logged conversations", log["reward"] == 1, live.outcome.passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, help="so many, drawn at random; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=Path, help="a file of tau-bench's results on a test split")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    counts, differing = defaultdict(Counter), defaultdict(list)
    logged = compare_logs(options.logs) if options.logs else ()
    for name, kind, theirs, ours in (*compare(options.tasks, options.seed), *logged):
        verdict = ("both pass" if ours else "both fail") if ours == theirs else "only Mulligan" if ours else "only tau"
        counts[key := f"{name.partition('-')[0]}, {kind}"][verdict] += 1
        differing[f"{key}, {verdict}"] += [name] * (ours != theirs)
    result = {key: dict(found) for key, found in counts.items()} | {key: one for key, one in differing.items() if one}
    print(json.dumps(result) if options.json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    main()
