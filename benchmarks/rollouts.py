"""Times rollouts against a loopback server with long-tailed latency, as a share of the ideal for their concurrency.

The server plays the reference, after a log-normal wait that the request's content fixes. The ideal has every slot
waiting on the server from start to end, so `ratio` is the sum of the waits over concurrency times wall time.
Mulligan's time is that of the whole generate stage, with its playouts, its cache and its files. The lock-step loop
only rolls out: it sends one round of `concurrency` episodes, waits for all, and replaces those that have ended.
Usage: python benchmarks/rollouts.py [--episodes N] [--concurrency N] [--latency SECONDS] [--sigma S] [--json]
"""

import argparse
import asyncio
import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mulligan import Run
from mulligan.core.hashing import digest, rng_of
from mulligan.core.history import context
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Json, Setup
from mulligan.data_gen.trees import faulted_trees
from mulligan.models.backend import Request
from mulligan.models.messages import assistant_message
from mulligan.models.server import ServerBackend
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import stage


def key_of(messages: list[Json], tools: list[Json]) -> str:
    """A request's identity, without the words beside a call, which the voice `none` drops."""
    return digest([message.get("tool_calls") or message for message in messages], tools)


def serve(replies: dict[str, Json], mean: float, sigma: float, waited: Any, ports: Any) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            key = key_of(body["messages"], body["tools"])
            seconds = rng_of(key).lognormvariate(math.log(mean) - sigma**2 / 2, sigma)
            time.sleep(seconds)
            with waited.get_lock():
                waited.value += seconds
            data = json.dumps({"choices": [{"index": 0, "finish_reason": "stop", "message": replies[key]}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        ports.put(server.server_port)
        server.serve_forever()


@contextmanager
def reference_server(setups: list[Setup], mean: float, sigma: float) -> Iterator[tuple[str, Any]]:
    """In a process of its own. Yields its URL, and the sum of its waits so far."""
    episodes = [stage(setup).finished_by_reference().record() for setup in setups]
    replies = {
        key_of(context(episode, index), episode.tools): assistant_message(round_.turn, index)
        for episode in episodes
        for index, round_ in enumerate(episode.rounds)
        if not round_.planted
    }
    processes = get_context("spawn")
    waited, ports = processes.Value("d", 0.0), processes.Queue()
    server = processes.Process(target=serve, args=(replies, mean, sigma, waited, ports), daemon=True)
    server.start()
    try:
        yield f"http://127.0.0.1:{ports.get()}/v1", waited
    finally:
        server.kill()


async def lock_step(setups: list[Setup], source: Source, recipe: Recipe) -> None:
    backend, waiting = ServerBackend(source, recipe.runtime), map(stage, setups)
    batch: list[LiveEpisode] = []
    while batch := batch + list(islice(waiting, recipe.runtime.concurrency - len(batch))):
        requests = [Request(live.view.messages, recipe.agent.max_tokens, live.view.tools) for live in batch]
        for live, reply in zip(batch, await asyncio.gather(*map(backend.complete, requests)), strict=True):
            live.play(reply.turns[0])
        batch = [live for live in batch if not live.ending]
    await backend.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--lock-step-episodes", type=int, default=200, help="fewer, since it takes longer over each")
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--latency", type=float, default=1.0, help="the mean, in seconds")
    parser.add_argument("--sigma", type=float, default=1.0, help="at 1, one wait in 100 is over ten times the median")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    values: Json = {"model": "unused", "runtime": {"concurrency": options.concurrency}}
    values["generate"] = {"voice": "none", "student_samples": 0}
    values["generate"] |= {"episodes": options.episodes, "stop_episodes": 0, "clean_episodes": 0}
    recipe = Recipe.model_validate(values)
    setups = [setup for tree in faulted_trees(recipe) for setup in tree]
    with reference_server(setups, options.latency, options.sigma) as (url, waited), TemporaryDirectory() as scratch:
        path = Path(scratch) / "rollouts.yaml"
        path.write_text(json.dumps(values | {"generate": values["generate"] | {"rollout": f"served@{url}"}}))
        started = time.perf_counter()
        counts = Run(path, Path(scratch) / "run").generate()
        seconds, ideal = time.perf_counter() - started, waited.value / options.concurrency

        waited.value, started = 0.0, time.perf_counter()
        asyncio.run(lock_step(setups[: options.lock_step_episodes], Source(name="served", url=url), recipe))
        lock_step_ratio = waited.value / options.concurrency / (time.perf_counter() - started)
    result = {
        "episodes": counts["episodes"],
        "requests": counts["requests"],
        "concurrency": options.concurrency,
        "seconds": round(seconds, 1),
        "ideal_seconds": round(ideal, 1),
        "lock_step_ratio": round(lock_step_ratio, 3),
        "ratio": round(ideal / seconds, 3),
    }
    print(json.dumps(result) if options.json else "\n".join(f"{name}: {value}" for name, value in result.items()))


if __name__ == "__main__":
    main()
