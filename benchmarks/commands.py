"""Times every command and the Python API on a usual input and on one ten times as large, with peak memory.

Each step is a new process, as a user would start it. Policies are scripts and the model is tiny-random, so the time is
Mulligan's own. `--seed` draws other episodes, trials and logs. The first `import` downloads the model for names.
`growth` is the larger input's time over the usual one's, both without the time that Python spent importing modules,
which would flatter the larger. It is 10 where time is proportional to the input.
`ratio` is the highest growth of all. Peak memory is that of the step's largest process. It runs on Linux and macOS.

`eval` on the built-in domains grows faster than its input up to a point. Mulligan keeps 1,024 tasks in memory, and
beyond that it builds each task again for each policy.

Usage: python benchmarks/commands.py [--only GROUP]... [--seed N] [--scale FACTOR] [--keep DIR] [--json]
"""

import argparse
import compileall
import json
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import mulligan
from mulligan.core.files import shipped, write_records

_IMPORT_TIME = re.compile(r"^import time: +(\d+) \|.*\n", re.MULTILINE)
_BYTES_IN_MAXRSS = 1 if sys.platform == "darwin" else 1024
_SECONDS_TO_LISTEN = 300
_CALLS_ALONE = {"voice": "none", "student_samples": 0}


@dataclass(frozen=True)
class Step:
    """One process to time: `mulligan` with these arguments, or Python on this code."""

    name: str
    input: str
    arguments: str = ""
    code: str = ""
    status: int = 0
    """The exit status that it must end with."""
    beside: Callable[[], None] | None = None
    """What the benchmark does while the process runs."""
    timed: bool = True
    """False for a step that only prepares the next ones."""


@dataclass(frozen=True)
class Bench:
    """What a group of steps works with: its folder, the seed, and how many times the usual size its input is."""

    folder: Path
    seed: int
    factor: float
    tiny: Path
    """The folder of a tiny random model, which all groups share."""

    def sized(self, usual: int) -> int:
        return max(1, round(usual * self.factor))

    def recipe(self, **sections: object) -> None:
        """Writes r.yaml, whose run folder is runs/r."""
        (self.folder / "r.yaml").write_text(json.dumps({"model": str(self.tiny), "seed": self.seed} | sections))

    def episodes(self, faulted: int) -> dict[str, object]:
        """The `generate` section, with the default mix of episodes."""
        counts = {"episodes": faulted, "stop_episodes": faulted // 10, "clean_episodes": faulted * 6 // 10}
        return {key: self.sized(count) for key, count in counts.items()} | _CALLS_ALONE

    def trials(self, repairs: int) -> dict[str, object]:
        """The `eval` section, with the default mix of trials."""
        counts = {"trials": repairs, "waste_trials": repairs // 10, "stop_trials": repairs // 10}
        return {key: self.sized(count) for key, count in counts.items()} | {"seed": self.seed, "regression_tasks": 0}


def _total(section: dict[str, object], unit: str) -> str:
    return f"{sum(n for key, n in section.items() if key.endswith(unit) and isinstance(n, int)):,} {unit}"


def _shop(script: str, function: str, count: int) -> Iterator[dict[str, object]]:
    """The made-up tasks or logs of `mulligan init`, in any number."""
    tools = runpy.run_path(str(shipped("examples", "shop", "tools.py")))
    return runpy.run_path(str(shipped("examples", script)))[function](tools, count)


def start(bench: Bench) -> Iterator[Step]:
    """The commands whose input has no size."""
    yield Step("--help", "", "--help")
    yield Step("run, refusing a misspelt key", "", "run smoke train.sft.epoch=2", status=1)
    yield Step("run, refusing an unknown domain", "", "run smoke world.domains=[paymnets]", status=1)
    yield Step("init", "", "init shop")
    yield Step("from mulligan import Run", "", code="from mulligan import Run")


def data(bench: Bench) -> Iterator[Step]:
    bench.recipe(generate=(generate := bench.episodes(20)), audit={"calibration": 0})
    size = _total(generate, "episodes")
    yield Step("generate --dry-run", size, "generate r.yaml --dry-run")
    yield Step("generate", size, "generate r.yaml")
    yield Step("score --shard 0/1", size, "score r.yaml --shard 0/1")
    yield Step("merge", size, "merge r.yaml")
    yield Step("build", size, "build r.yaml")
    yield Step("export --format openai", size, "export r.yaml --format openai")
    yield Step("export --format parquet", size, "export r.yaml --format parquet")
    counts = {"pairs": 2, "probes": 1, "vetoed": 4, "claims": 4}
    audit = " ".join(f"audit.{key}={bench.sized(count)}" for key, count in counts.items())
    yield Step("audit", f"{bench.sized(counts['pairs'])} pairs an item", f"audit r.yaml {audit}")


def training(bench: Bench) -> Iterator[Step]:
    agent, study = {"max_rounds": 8, "max_malformed": 1, "max_tokens": 8}, {"arms": {"dpo": 1}, "baselines": []}
    generate, trials = bench.episodes(5), bench.trials(2)
    bench.recipe(agent=agent, generate=generate, eval=trials, study=study, build={"max_pairs": bench.sized(4)})
    size = _total(generate, "episodes")
    both = f"{size}, {_total(trials, 'trials')}"
    yield Step("run", both, "run r.yaml")
    yield Step("run, with nothing to do", both, "run r.yaml")
    yield Step("train --dry-run", size, "train r.yaml --dry-run train.sft.epochs=2")
    yield Step("view", size, "view r.yaml")
    yield Step("export --format merged", size, "export r.yaml --format merged")
    yield Step("train", size, "train r.yaml train.lora.r=8")
    yield Step("study", both, "study r.yaml --out runs/study")


def evaluation(bench: Bench) -> Iterator[Step]:
    bench.recipe(eval=(trials := bench.trials(240)))
    size = _total(trials, "trials")
    yield Step("eval, two policies", size, "eval r.yaml --policy believe --policy reference")
    yield Step("stats", size, "stats runs/r:reference")
    yield Step("compare --gate", size, "compare runs/r:reference runs/r:believe --gate", status=3)
    yield Step("report", size, "report runs/r")


def own_tools(bench: Bench) -> Iterator[Step]:
    """The project of `mulligan init`, with more tasks."""
    yield Step("init", "", "init .", timed=False)
    write_records(bench.folder / "tasks.jsonl", tasks := list(_shop("shop_tasks.py", "tasks", bench.sized(2))))
    yield Step("check", f"{len(tasks)} tasks", "check domain.py")
    world = {"domains": ["domain.py"], "faults": ["Timeout_Error", "Lost_Reply", "Rate_Limit"]}
    bench.recipe(world=world, eval=(trials := bench.trials(20)))
    size = f"{len(tasks)} tasks, {_total(trials, 'trials')}"
    yield Step("eval, own tools", size, "eval r.yaml --policy retry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    yield Step("serve", size, f"serve r.yaml --out runs/served --port {port}", beside=partial(_play_served, port))


def _play_served(port: int) -> None:
    """An agent that calls the first tool of each episode, and then answers."""
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    direct = build_opener(ProxyHandler({}))

    def post(url: str, body: object) -> dict:
        with direct.open(Request(url, json.dumps(body).encode(), headers)) as reply:
            return json.loads(reply.read() or "{}")

    def first() -> dict:
        deadline = time.monotonic() + _SECONDS_TO_LISTEN
        while time.monotonic() < deadline:
            try:
                return post(f"http://127.0.0.1:{port}/next", {})
            except URLError:  # it is not listening yet
                time.sleep(0.05)
        sys.exit("`mulligan serve` did not start; give --keep DIR, and read output.txt there")

    episode = first()
    while episode:
        call = {"name": episode["tools"][0]["function"]["name"], "arguments": {}}
        post(episode["mcp"], {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
        episode = post(episode["reply"], {"text": "I could not do that."})
        episode = post(f"http://127.0.0.1:{port}/next", {}) if episode["done"] else episode


def _customer(number: int) -> dict[str, object]:
    return {"id": number, "email": f"c{number}@shop.example", "phone": f"(415) 555-{number % 10_000:04}", "total": 19.5}


def _long_log(turns: int, first: int, rows: int = 0) -> dict[str, list[dict[str, object]]]:
    """Every tenth call fails. With `rows`, the third result lists so many customers."""
    messages: list[dict[str, object]] = [{"role": "user", "content": "Look through my customers."}]
    for turn in range(turns):
        function = {"name": "get_customer", "arguments": json.dumps({"id": first + turn})}
        found = [_customer(first + row) for row in range(rows)] if rows and turn == 2 else _customer(first + turn)
        result = "Error: no such customer" if turn % 10 == 9 else json.dumps(found)
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": result})
    schema = {"name": "get_customer", "parameters": {"type": "object", "properties": {"id": {"type": "integer"}}}}
    return {"messages": messages, "tools": [{"type": "function", "function": schema}]}


def logs(bench: Bench) -> Iterator[Step]:
    no_world = {"episodes": 0, "stop_episodes": 0, "clean_episodes": 0} | _CALLS_ALONE
    count, turns, rows = bench.sized(200), bench.sized(200), bench.sized(3000)
    with (bench.folder / "many.jsonl").open("w") as file:
        for number, log in enumerate(_shop("shop_logs.py", "logs", count)):
            print(json.dumps(log).replace("@example.org", f"@shop{bench.seed}-{number}.example"), file=file)
    cases = dict.fromkeys(("errors", "planted", "drills"), count)
    bench.recipe(generate=no_world, logs={"planted": count // 2, "clean": count // 2}, eval={"logs": cases})
    size = f"{count:,} logs"
    yield Step("import", size, "import many.jsonl --out runs/r --outcome solved --group-by customer")
    yield Step("generate, from logs", size, "generate r.yaml")
    yield Step("eval --suite logs", size, "eval r.yaml --suite logs --policy idle")
    write_records(bench.folder / "long.jsonl", [_long_log(turns, bench.seed)])
    size, whole = f"{turns:,} turns", "--out runs/long logs.validation=0 logs.test=0"
    yield Step("import, one long log", size, "import long.jsonl --out runs/long")
    yield Step("generate, from that log", size, f"generate r.yaml {whole}")
    write_records(bench.folder / "wide.jsonl", [_long_log(5, bench.seed, rows)])
    yield Step("import, one large result", f"{rows:,} rows", "import wide.jsonl --out runs/wide")


_EPISODES = """
from mulligan import TrainingEnv
env = TrainingEnv("r.yaml")
for number in range({count}):
    episode = env.reset(number)
    while not episode.done:
        episode.step({{"role": "assistant", "content": "Done."}})
    episode.reward
"""


def python_api(bench: Bench) -> Iterator[Step]:
    """What no command wraps. `Run`, `stats` and the other functions are what the commands above call."""
    bench.recipe()
    count, turns = bench.sized(40), bench.sized(100)
    yield Step("TrainingEnv", f"{count:,} episodes", code=_EPISODES.format(count=count))
    write_records(bench.folder / "log.json", [_long_log(turns, bench.seed)])
    code = "import json, mulligan; mulligan.score(**json.load(open('log.json')))"
    yield Step("score()", f"{turns:,} turns", code=code)


GROUPS = {one.__name__: one for one in (start, data, training, evaluation, own_tools, logs, python_api)}


def measure(step: Step, folder: Path) -> dict[str, object]:
    """Runs the step, and fails with its output unless it ends as it should."""
    words = ["-c", step.code] if step.code else ["-m", "mulligan", *shlex.split(step.arguments)]
    with (log := folder / "output.txt").open("w") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-X", "importtime", *words], cwd=folder, stdout=output, stderr=output
        )
        try:
            if step.beside:
                step.beside()
        except BaseException:
            process.kill()
            raise
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
    said = log.read_text()
    if process.returncode != step.status or "Traceback" in said:
        sys.exit(f"{step.name} ended with status {process.returncode}:\n{_IMPORT_TIME.sub('', said)}")
    return {
        "input": step.input,
        "seconds": round(seconds, 3),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 3),
        "import_seconds": round(sum(map(int, _IMPORT_TIME.findall(said))) / 1e6, 3),
        "peak_mb": round(usage.ru_maxrss * _BYTES_IN_MAXRSS / 2**20),
    }


def run_group(name: str, root: Path, seed: int, scale: float) -> dict[str, dict]:
    found: dict[str, dict] = {}
    for size, factor in {"usual": 1, "tenfold": 10}.items():
        (folder := root / name / size).mkdir(parents=True)
        for step in GROUPS[name](Bench(folder, seed, scale * factor, root / "tiny" / "tiny-random")):
            if step.input or size == "usual" or not step.timed:
                figures = measure(step, folder)
                found |= {step.name: found.get(step.name, {}) | {size: figures}} if step.timed else {}
    for own in found.values():
        if "tenfold" in own:
            usual, tenfold = (own[size]["seconds"] - own[size]["import_seconds"] for size in ("usual", "tenfold"))
            own["growth"] = round(tenfold / usual, 1)
    return found


def as_row(name: str, own: dict) -> str:
    usual, tenfold = own["usual"], own.get("tenfold")
    cells = [f"`{name}`", usual["input"], f"{usual['cpu_seconds']:.2f}", f"{usual['peak_mb']:,}"]
    cells += [f"{tenfold['cpu_seconds']:.2f}", f"{tenfold['peak_mb']:,}", str(own["growth"])] if tenfold else [""] * 3
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=GROUPS, help="only this group of steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every input")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the runs, to profile a step there")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    compileall.compile_dir(Path(mulligan.__file__).parent, quiet=1)  # as pip does when it installs a package
    groups, steps = options.only or list(GROUPS), {}
    with nullcontext(options.keep) if options.keep else TemporaryDirectory() as scratch:
        (root := Path(scratch).resolve()).mkdir(parents=True, exist_ok=True)
        if {"data", "training"} & {*groups}:
            measure(Step("Making the tiny model", "", "generate smoke --out tiny generate.episodes=1"), root)
        if not options.json:
            print("| Step | Usual input | CPU s | MB | Tenfold: CPU s | MB | Growth |\n|---|---|--:|--:|--:|--:|--:|")
        for group in groups:
            steps |= (found := run_group(group, root, options.seed, options.scale))
            if not options.json:
                print(*(as_row(name, own) for name, own in found.items()), sep="\n", flush=True)
    if options.json:
        print(json.dumps({"steps": steps, "ratio": max(own.get("growth", 0) for own in steps.values())}))


if __name__ == "__main__":
    main()
