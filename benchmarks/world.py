"""Measures the engine's cost on a large state, and whether its time grows linearly with a state's or an episode's size.

- `tau_bench` is the CPU seconds that `mulligan check` takes for each of tau-bench's retail tasks, with its whole state.
- `tau_bench_plain` is the same with only `reset`, `call` and `snapshot`, where a reset reads the 2 MB of data again.
- `state_tenfold` is the time to check a shop that has ten times the data, over the time for the shop itself.
- `episode_tenfold` is the time to evaluate an agent that loops for ten times the rounds, over the time for the fewer.
- `ratio` is the larger of those two.

The first two need tau-bench's package, and are null without it. Each figure is measured in a new process.

Without `copy`, trying any call replays all earlier writes. So time is quadratic for an agent that keeps making new
wrong writes, although it is linear for one that loops over the same calls.

Usage: python benchmarks/world.py [--plain-tasks N] [--rounds N] [--orders N] [--json]
"""

import argparse
import asyncio
import json
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from mulligan import check_domains
from mulligan.core.recipe import Recipe
from mulligan.core.records import Call, Turn
from mulligan.eval.evaluate import run_trial, trial_setups
from mulligan.rollout.episode import Policy
from mulligan.rollout.policies import SCRIPTED

PLAIN = """
from mulligan import Environment
from mulligan.envs.tau_bench import TauBench, _State

class Plain(Environment):
    parallel = False

    def tasks(self):
        tasks = [task for task in TauBench().tasks() if task.data == "retail"]
        return tasks[:: max(1, len(tasks) // {count})]

    def reset(self, task):
        from tau_bench.envs.retail.data import load_data
        return load_data()

    def call(self, state, name, arguments):
        return TauBench().call(_State("retail", state), name, arguments)

    def snapshot(self, state):
        return state

ENVIRONMENT = Plain()
"""
SHOP = """
from mulligan import Environment, Task

TOOLS = [
    {{"name": name, "parameters": {{"properties": {{key: {{"type": "string"}}}}, "required": [key]}}}}
    for name, key in (("list_orders", "customer"), ("refund", "order"))
]

class Shop(Environment):
    def tasks(self):
        for n in range(10, 22):
            calls = [{{"name": "list_orders", "arguments": {{"customer": f"C{{n}}"}}}}]
            calls += [{{"name": "refund", "arguments": {{"order": f"O{{3 * n + k}}"}}}} for k in (0, 2)]
            user = f"I am C{{n}}. Refund my damaged orders."
            yield Task(id=str(n), tools=TOOLS, user=user, calls=calls, split="validation")

    def reset(self, task):
        rows = range({orders})
        return {{f"O{{n}}": {{"id": f"O{{n}}", "of": f"C{{n // 3}}", "bad": n % 3 != 1, "refunds": 0}} for n in rows}}

    def call(self, orders, name, arguments):
        if name == "list_orders":
            return [order for order in orders.values() if order["of"] == arguments["customer"]]
        orders[arguments["order"]]["refunds"] += 1
        return {{"refunded": arguments["order"]}}

    def snapshot(self, orders):
        return orders

ENVIRONMENT = Shop()
"""


class Rereading(Policy):
    """After its first error it reads the same list for ever, as a weak model may."""

    async def act(self, view):
        if all(result.status == "ok" for round_ in view.rounds for result in round_.results):
            return view.write(view.reference())
        return Turn(calls=(Call(name="list_orders", arguments={"customer": "C0"}),))


def cpu_seconds() -> float:
    """Of this process and of the worker in which a user's environment runs, without the start of their fork server."""
    below = (one for server in psutil.Process().children() for one in server.children(recursive=True))
    return time.process_time() + sum(sum(one.cpu_times()[:2]) for one in below)


def seconds_a_task(domain: str) -> float:
    started = cpu_seconds()
    (report,) = check_domains([domain]).values()
    if report["problems"] or report["left_out"]:
        raise SystemExit(f"{domain} is not sound: {[*report['problems'], *report['left_out'].values()][0]}")
    return (cpu_seconds() - started) / sum(report["tasks"].values())


def seconds_to_loop(domain: str, rounds: int) -> float:
    """Three policies that never end play the same trials: one retries blindly, one repeats itself, and one rereads."""
    world = {"domains": [domain], "faults": ["Timeout_Error", "Lost_Reply"]}
    recipe = Recipe.model_validate({"world": world, "eval": {"trials": 12, "waste_trials": 0, "stop_trials": 12}})
    setups, limits = trial_setups(recipe), recipe.agent.but(max_rounds=rounds)
    started = cpu_seconds()
    for policy in (SCRIPTED["retry"], SCRIPTED["repeat"], Rereading()):
        for setup in setups:
            asyncio.run(run_trial(setup, policy, limits))
    return cpu_seconds() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plain-tasks", type=int, default=40, help="about so many, evenly spaced; 635 is all")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--orders", type=int, default=2000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:

        def file(name: str, text: str) -> str:
            (path := Path(scratch) / f"{name}.py").write_text(text, encoding="utf-8")
            return str(path)

        def measured(function, *arguments) -> float:
            return pool.submit(function, *arguments).result()

        shop, large = (file(f"shop{n}", SHOP.format(orders=n * options.orders)) for n in (1, 10))
        small, plain = file("small", SHOP.format(orders=99)), file("plain", PLAIN.format(count=options.plain_tasks))
        has_tau = find_spec("tau_bench") is not None
        result = {
            "tau_bench": measured(seconds_a_task, "tau_bench") if has_tau else None,
            "tau_bench_plain": measured(seconds_a_task, plain) if has_tau else None,
            "state_tenfold": measured(seconds_a_task, large) / measured(seconds_a_task, shop),
            "episode_tenfold": measured(seconds_to_loop, small, 10 * options.rounds)
            / measured(seconds_to_loop, small, options.rounds),
        }
    result["ratio"] = max(result["state_tenfold"], result["episode_tenfold"])
    result = {name: value and round(value, 3) for name, value in result.items()}
    print(json.dumps(result) if options.json else "\n".join(f"{name}: {value}" for name, value in result.items()))


if __name__ == "__main__":
    main()
