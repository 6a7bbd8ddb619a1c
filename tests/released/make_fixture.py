"""Writes what a release leaves on a user's disk, for later versions to open. Run once, on a checkout of the release:

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/released/make_fixture.py tests/released/VERSION

The logs are those that `mulligan init` makes up. The ParaRecover rows and the BFCL tasks are written here.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import torch
from support import ROOT, cli, scripted_server, steady_reply, verdict_for
from transformers import AutoConfig, AutoModelForCausalLM

from mulligan import Run, import_episodes

PRICE = "price: {input: 2, output: 8}"
SCRIPTED = ["reference", "believe", "retry+B6"]
COMMANDS = [
    *(f"stats run:{name}" for name in ("reference", "retry", "idle", "dpo")),
    *(f"stats world:{name}" for name in SCRIPTED),
    "stats world:believe --method percentile",
    "compare run:retry run:reference",
    "compare run:base run:dpo",
    "compare world:believe world:reference",
    "compare world:retry+B6 world:believe --method percentile",
    "compare run:retry run:reference --suite logs",
    "compare run:idle run:dpo --suite logs",
    "compare bfcl:retry bfcl:reference --suite bfcl",
    "compare bfcl:reference bfcl:idle --suite bfcl",
]


def write_lines(path, records):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def served(name, url):
    return f"{{name: {name}, url: '{url}', revision: 1, {PRICE}}}"


def project():
    assert cli("init", "project").exit_code == 0
    logs = Path("project/logs.jsonl")
    logs.write_text("".join(logs.read_text().splitlines(keepends=True)[:24]))
    Path("library.py").write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/domains.md").read_text(), re.S)[1])


def shrink(model):
    """A tenth of the size, with the same tokenizer."""
    shape = {"hidden_size": 16, "intermediate_size": 32, "head_dim": 4, "tie_word_embeddings": True}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model, **shape)).save_pretrained(model)


def logs_and_world(url):
    Run("smoke", "scratch", ["generate={episodes: 1, stop_episodes: 0, clean_episodes: 0}"]).generate()
    import_episodes(["project/logs.jsonl"], "run", outcome="solved", group_by="customer", redact=True)
    shrink(shutil.move("scratch/tiny-random", "run"))
    shutil.rmtree("scratch")
    options = [
        "runtime.dtype=float32",
        "world={composed: 2, distractors: 1}",
        "agent={max_rounds: 10, max_malformed: 1, max_tokens: 8}",
        "logs={validation: 0.4, test: 0.1, planted: 2, clean: 2, borrow: [system_prompt, weights, wording]}",
        "generate={episodes: 4, stop_episodes: 1, clean_episodes: 1, degradations: 2}",
        f"score.judge={served('judge', url)}",
        "build.max_pairs=4",
        "eval={trials: 5, waste_trials: 1, stop_trials: 1, logs: {errors: 4, planted: 3, drills: 3}}",
        "eval.baselines=[reference, retry, idle]",
    ]
    run = Run("smoke", "run", options)
    for stage in (run.generate, run.score, run.build):
        stage()
    for arm in ("sft", "dpo", "clean"):
        run.train([arm])
        for name in ("adapter_config.json", "README.md"):  # before a later stage records the adapter's hash
            path = run.path / "adapters" / arm / name
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    run.all()
    run.evaluate_suite("logs", ["reference", "retry", "idle"])


def world():
    options = [
        "runtime.dtype=float32",
        "model=run/tiny-random",
        "world={composed: 2, distractors: 1}",
        "agent={protocol: plan, max_rounds: 12, max_tokens: 8}",
        "generate={episodes: 4, stop_episodes: 1, clean_episodes: 1, degradations: 2}",
        "eval={trials: 22, waste_trials: 1, stop_trials: 1, reflection: {cases: 3}}",
        "eval.memory={drills: 1, distances: [1], proximities: [1]}",
    ]
    run = Run("smoke", "world", options)
    for stage in (run.generate, run.score, run.build):
        stage()
    run.evaluate(SCRIPTED)
    for suite, policy in (("rubric", "reference"), ("reflection", "base"), ("memory", "base")):
        run.evaluate_suite(suite, [policy])


def pararecover(url):
    parameters = {"parcel": {"type": "string"}, "unit": {"type": "enum", "enum": ["g", "kg"]}}
    tools = [{"name": "weigh", "description": "Weigh a parcel.", "parameters": parameters, "required": ["parcel"]}]
    failures = {
        "Parameter_Error": ({"item": "box"}, "Error: no parameter item"),
        "Type_Error": ({"parcel": 7}, "Error: parcel must be a string"),
        "Timeout_Error": ({"parcel": "crate"}, "Error: the request timed out"),
    }
    rows = [
        {"id": n, "query_id": str(n), "query": f"Weigh parcel {n}.", "tool_list": json.dumps(tools), "tag": tag}
        | {"plan": plan(given), "fun_call": [{"name": "weigh", "arguments": given, "results": result}]}
        for n, (tag, (given, result)) in enumerate(failures.items(), 1)
    ]
    write_lines("inputs/pararecover.jsonl", rows)
    import_episodes(["inputs/pararecover.jsonl"], "pararecover")
    roles = [f"generate.teacher={served('teacher', url)}", f"score.judge={served('judge', url)}"]
    run = Run("replan", "pararecover", ["model=run/tiny-random", "generate.student_samples=0", *roles])
    for stage in (run.generate, run.score, run.build):
        stage()


def plan(arguments):
    root = {"id": "root", "name": "root", "para": [], "dep": [], "status": True}
    node = {"id": "1", "name": "weigh", "para": arguments, "dep": ["root"], "status": False}
    return json.dumps({"thought": "The parcel has to be weighed.", "tasks": [root, node]})


def bfcl():
    properties = {"city": {"type": "string"}, "days": {"type": "integer"}}
    function = {"name": "sky.look", "parameters": {"type": "dict", "properties": properties, "required": ["city"]}}
    tasks, answers = [], []
    for n, cities in enumerate([["Oslo"], ["Lima", "Quito"], ["Accra"], ["Hanoi", "Perth"]]):
        question = [[{"role": "user", "content": f"What is the sky like over {' and '.join(cities)}?"}]]
        tasks.append({"id": f"sky_{n}", "question": question, "function": [function]})
        truth = [{"sky.look": {"city": [city], "days": ["", 1]}} for city in cities]
        answers.append({"id": f"sky_{n}", "ground_truth": truth})
    write_lines("inputs/bfcl.json", tasks)
    write_lines("inputs/possible_answer/bfcl.json", answers)
    import_episodes(["inputs/bfcl.json"], "bfcl")
    Run("smoke", "bfcl").evaluate_suite("bfcl", ["reference", "retry", "idle"])


def reply(body):
    if body["model"] == "teacher":
        return {"content": plan({"parcel": "box"})}
    return {"content": verdict_for(body)} if "Weigh" in str(body["messages"]) else steady_reply(body)


def printed():
    said = ({"command": line, "printed": json.loads(cli(*line.split(), "--json").stdout)} for line in COMMANDS)
    write_lines("printed.jsonl", said)
    scratch = Path(shutil.copytree("run", "scratch"))
    Run(scratch / "recipe.yaml", scratch, ["score.judge=rules"]).score()
    shutil.move(scratch / "scores.jsonl", "rule-scores.jsonl")
    shutil.rmtree(scratch)


def tidy():
    for pattern in ("__pycache__", "report-tables", "report.html", ".lock"):
        for path in list(Path().rglob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    project()
    with scripted_server(reply) as (url, _):
        logs_and_world(url)
        pararecover(url)
    world()
    bfcl()
    printed()
    tidy()
