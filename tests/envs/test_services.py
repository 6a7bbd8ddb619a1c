"""A user's own tools: the project of `mulligan init`, the same shop as a domain, and what may go wrong behind them."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
from logged import tool
from support import FP32, ROOT, cli, counts, lines, scripted_server, usage_for

from mulligan import MulliganError, Run, Service, check_domains, stats
from mulligan.core.errors import BackendError
from mulligan.core.hashing import seed_of
from mulligan.envs.services.providers import Described
from mulligan.train.launching import free_port

SMALL = [
    "model=tiny-random",
    FP32,
    "generate={student_samples: 0, episodes: 8, stop_episodes: 0, clean_episodes: 4}",
    "agent={max_rounds: 8, max_malformed: 1, max_tokens: 8}",
    "build.max_pairs=2",
    "eval={regression_tasks: 0, trials: 4, waste_trials: 0, stop_trials: 0, logs: {errors: 3, planted: 3, drills: 2}}",
    "logs.planted=4",
    "logs.clean=4",
]
CLEAN = "generate={student_samples: 0, episodes: 0, stop_episodes: 0, clean_episodes: 12}"
STDIO = '[sys.executable, HERE / "server.py"]'


def project(folder, *options, **changes):
    assert cli("init", folder, *options).exit_code == 0
    return edited(folder, changes)


def domain_project(folder, source='HERE / "tools.py"', domain=(), **changes):
    """The shop as a `Service.domain` with workflows. `source` is the code that says where its tools are."""
    shutil.copytree(ROOT / "tests/released/0.1.0/project", folder, dirs_exist_ok=True)
    reached = [('HERE / "tools.py"', source), ("from pathlib", "import sys\nfrom pathlib")]
    return edited(folder, changes | {"domain": [*reached, *domain]})


def edited(folder, changes):
    """`changes` are pairs of old and new text, by the stem of their file."""
    for stem, pairs in changes.items():
        text = (folder / f"{stem}.py").read_text()
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        (folder / f"{stem}.py").write_text(f"{text}# {folder}\n")
    return folder


@contextmanager
def serving(folder, port):
    with subprocess.Popen([sys.executable, folder / "server.py", str(port)]) as server:
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield server
        finally:
            server.kill()


def test_the_projects_tasks_are_sound_in_every_split_and_its_writes_recover_in_different_ways(tmp_path):
    found = check_domains([project(tmp_path) / "domain.py"])["shop"]
    assert found["tasks"] == {"train": 35, "validation": 15, "test": 15}
    assert not found["left_out"] and not found["problems"]
    assert list(found["writes"]["refund_order"]) == ["find_refund shows whether it happened"]
    assert list(found["writes"]["reship_order"]) == ["a repeat with the same key is harmless"]
    assert all("can only stop" in way for way in found["writes"]["add_credit"])


def test_the_projects_reference_reads_the_order_and_the_card_in_one_round(tmp_path):
    options = ["eval={trials: 12, regression_tasks: 0}"]
    run = Run(project(tmp_path) / "recipe.yaml", tmp_path / "run", options)
    assert run.evaluate(["reference"])["reference"]["pass_at_1"]["value"] == 1
    messages = [message for trial in lines(run.path / "eval/reference/trials.jsonl") for message in trial["messages"]]
    rounds = [{call["function"]["name"] for call in message.get("tool_calls") or ()} for message in messages]
    assert any({"get_order", "get_card"} <= names for names in rounds)


@pytest.mark.parametrize("name", ["tasks.jsonl", "domain.py"])
def test_init_writes_nothing_where_one_of_its_files_exists(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert f"{name} exists; name a new folder" in cli("init", tmp_path).stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.slow
def test_the_commands_of_the_example_on_logs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/logs.md").read_text().split("```")
    commands = map(shlex.split, next(block for block in page if block.startswith("shell")).splitlines()[1:])
    printed = {}
    for program, command, *arguments in commands:
        if program == "cd":
            monkeypatch.chdir(command)
            continue
        small = [*SMALL, "logs.validation=0.85"] if command in ("run", "export") else []
        result = printed[command] = cli(command, *arguments, *small)
        assert result.exit_code == (3 if command == "compare" else 0), result.stderr  # a random model must not pass
    assert "shop: 65 sound tasks" in printed["check"].stdout and "Held-out logs" in printed["run"].stdout
    assert "the gate on your logs against base" in printed["compare"].stdout
    assert "vllm serve" in printed["export"].stdout
    for told in (printed["export"].stderr, (tmp_path / "shop/runs/shop/export/adapter/README.md").read_text()):
        assert "Your held-out logs: dpo fails the gate" in told
    assert "the gate on your logs" in (tmp_path / "shop/runs/shop/report.html").read_text()
    assert {"logs", "shop/refund"} < {r["trace"]["workflow"] for r in lines(tmp_path / "shop/runs/shop/data/sft.jsonl")}
    assert "exists; name a new folder" in cli("init").stderr
    (tmp_path / "alone.yaml").write_text(next(block for block in page if block.startswith("yaml"))[4:])
    few = [
        "logs={folder: runs/shop, planted: 2, clean: 2, validation: 0.85, test: 0.1}",
        "eval.logs={errors: 2, planted: 2, drills: 1}",
    ]
    alone = cli("run", tmp_path / "alone.yaml", *SMALL[:2], *SMALL[3:5], *few, "eval.regression_tasks=0")
    assert alone.exit_code == 0 and "the gate on your logs" in alone.stdout and "Trials in" not in alone.stdout
    assert {row["trace"]["workflow"] for row in lines(tmp_path / "shop/runs/alone/data/sft.jsonl")} == {"logs"}


@pytest.mark.slow
def test_an_mcp_server_on_loopback_goes_from_init_to_an_adapter(tmp_path):
    port = free_port()
    folder = project(tmp_path / "shop", "--mcp", f"http://127.0.0.1:{port}/mcp")
    assert "the MCP server of shop failed at listing its tools" in cli("check", folder / "domain.py").stderr
    with serving(folder, port):
        run = Run(folder / "recipe.yaml", tmp_path / "run", [*SMALL, "eval.baselines=[reference]"])
        assert run.all()["reference"]["pass_at_1"]["value"] == 1
    assert (run.path / "adapters/dpo/adapter_model.safetensors").exists()
    direct = Run(project(tmp_path / "plain") / "recipe.yaml", tmp_path / "direct", SMALL)
    direct.generate()
    # Each source writes its tools' schemas in its own way, and an episode's id depends on them.
    served, called = ([(e["messages"], e["outcome"]) for e in lines(r.path / "episodes.jsonl")] for r in (run, direct))
    assert served == called and len(served) == 12


@pytest.mark.slow
def test_a_domain_gives_the_same_data_from_an_mcp_server_as_from_its_functions(tmp_path):
    run = Run(domain_project(tmp_path / "shop", STDIO) / "recipe.yaml", tmp_path / "run", SMALL)
    direct = Run(domain_project(tmp_path / "plain") / "recipe.yaml", tmp_path / "direct", SMALL)
    assert run.generate()["episodes"] == direct.generate()["episodes"] == 12
    assert all(lines(direct.path / name) == lines(run.path / name) for name in ("episodes.jsonl", "candidates.jsonl"))


def breaking(folder, how):
    """Changes to tools.py, after which a write for about half of the seeds hangs or kills the server."""
    broken = f'os.path.exists({str(folder / "broken")!r}) and DATA["customers"][0]["customer"][-1] in "02468"'
    return [
        ("import random", "import os, time, random"),
        ("    made = f", f"    if {broken}:\n        {how}\n    made = f"),
    ]


@pytest.fixture
def teacher():
    """The override for a teacher that reports the tools' replies, so that an episode can end in words."""

    def report(body):
        return {"content": "Done: " + " ".join(one["content"] for one in body["messages"] if one["role"] == "tool")}

    with scripted_server(report) as (url, _):
        yield f"generate.teacher=teacher@{url}"


@pytest.mark.parametrize("how", ["time.sleep(600)", "os._exit(1)"])
@pytest.mark.slow
def test_a_server_that_hangs_or_dies_costs_only_its_tasks(tmp_path, how, teacher, capsys):
    quick = [("sandbox=True)", "sandbox=True, timeout=3)")]
    folder = domain_project(tmp_path / "shop", STDIO, tools=breaking(tmp_path, how), domain=quick)
    (tmp_path / "broken").touch()
    run = Run(folder / "recipe.yaml", tmp_path / "run", [*SMALL, CLEAN, "generate.clean_episodes=6", teacher])
    assert run.generate()["episodes"] == 6 and not (run.path / "unanswered/generate.jsonl").exists()
    assert "a task is left out and another drawn, since the MCP server of shop failed at" in capsys.readouterr().err
    assert all(episode["outcome"]["passed"] for episode in lines(run.path / "episodes.jsonl"))


@pytest.mark.slow
def test_a_server_that_is_gone_stops_the_stage_with_one_line_and_a_new_one_carries_on(tmp_path):
    port = free_port()
    folder = domain_project(tmp_path / "shop", repr(f"http://127.0.0.1:{port}/mcp"))
    command = ["generate", folder / "recipe.yaml", "--out", tmp_path / "run", *SMALL]
    with serving(folder, port):
        assert cli(*command).exit_code == 0
    result = cli(*command, "seed=1")
    assert result.exit_code == 1 and "stopped after 8 such tasks in a row" in result.stderr
    with serving(folder, port):
        assert cli(*command, "seed=1").exit_code == 0


def test_a_task_that_fails_while_it_is_drawn_is_replaced(tmp_path):
    folder = domain_project(tmp_path / "shop", tools=breaking(tmp_path, "raise ConnectionError('gone')"))
    (tmp_path / "broken").touch()
    result = cli("generate", folder / "recipe.yaml", "--out", tmp_path / "run", *SMALL, "generate.clean_episodes=0")
    assert "a task is left out and another drawn" in result.stderr
    assert counts(tmp_path / "run", "generate")["episodes"] == 8


@pytest.mark.parametrize(
    ("stem", "old", "new", "cause"),
    [
        ("domain", "SOURCE, sandbox=True", "SOURCE", "tool refund_order may write"),
        ("domain", "SOURCE, sandbox=True", "SOURCE, sandbox='no'", "sandbox is True or False"),
        ("domain", '"get_card", "card"', '"get_cards", "card"', "has no tool get_cards; the nearest is get_card"),
        ("domain", '"get_card", "card"', '"get_card", "card=data.id"', "replied without 'data.id'"),
        ("domain", '"credit", writes="once"', '"credit", writes="no"', "add_credit changes the snapshot of shop"),
        ("domain", '"credit", writes="once"', '"credit", writes="overwrite"', "the state ends up other"),
        ("domain", "len(orders) == len(set(orders))", "not orders", "refund, seed 0: the check hook objects"),
        ("domain", 'call("reset", seed=seed)', 'call("reset")', "the reset hook of shop was refused"),
        ("tools", "len(DATA[table])", "random.random()", "A sandbox must do the same for the same seed"),
    ],
)
def test_a_slip_in_a_service_is_named(tmp_path, stem, old, new, cause):
    result = cli("check", domain_project(tmp_path, **{stem: [(old, new)]}) / "domain.py", "--composed", 0)
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert cause in result.stdout + result.stderr


def test_without_a_sandbox_nothing_that_may_write_is_ever_called(tmp_path):
    hints = "server.add_tool(tool, annotations=ToolAnnotations(read_only_hint=function.__name__[:3] in ('get', 'fin')))"
    changes = [
        ("server.add_tool(tool)", hints),
        ("import tools\n", "import tools\nfrom mcp.types import ToolAnnotations\n"),
    ]
    live = Service("live", [sys.executable, project(tmp_path, server=changes) / "server.py"])
    assert live.tool("get_order", "order").writes == "no"
    for use in (lambda: live.tool("add_credit", "credit"), lambda: live.call("reset", seed=1)):
        with pytest.raises(MulliganError, match="may write, and Mulligan repeats every write"):
            use()
    with pytest.raises(MulliganError, match="its server says that it may write"):
        live.tool("add_credit", "credit", writes="no")


def test_a_destructive_hint_alone_is_the_servers_word_that_it_writes():
    assert Described.of({"name": "wipe", "annotations": {"destructiveHint": True}}).writes == "once"


OWN = """
from functools import cache
from urllib.error import URLError
from shop_prices import PRICE

@cache
def price(item: str): return PRICE
async def later(item: str): return [{"id": item}]
def down(item: str): raise URLError("refused")
def odd(item: str): return object()
"""


def test_functions_as_people_write_them(tmp_path):
    (tmp_path / "shop_prices.py").write_text("PRICE = 3")
    (tmp_path / "own.py").write_text(OWN)
    own = Service("own", tmp_path / "own.py", sandbox=True)
    assert (own.call("price", item="a"), own.call("later", item="a")) == (3, [{"id": "a"}])
    with pytest.raises(BackendError, match="URLError"):
        own.call("down", item="a")
    with pytest.raises(MulliganError, match="odd must return what JSON can hold"):
        own.call("odd", item="a")


@pytest.mark.slow
def test_two_processes_take_turns_at_one_sandbox(tmp_path):
    port = free_port()
    folder = project(tmp_path / "shop", "--mcp", f"http://127.0.0.1:{port}/mcp")
    job = [folder / "recipe.yaml", *SMALL, CLEAN, "--out"]
    with serving(folder, port):
        command = [sys.executable, "-m", "mulligan", "generate", *job, tmp_path / "split", "--shard"]
        assert [shard.wait() for shard in [subprocess.Popen([*command, f"{n}/2"]) for n in range(2)]] == [0, 0]
        assert (
            cli("merge", *job, tmp_path / "split").exit_code == cli("generate", *job, tmp_path / "one").exit_code == 0
        )
    assert lines(tmp_path / "split/episodes.jsonl") == lines(tmp_path / "one/episodes.jsonl")


SIMULATED = """
from mulligan import Service, Workflow
crm = Service("crm", {schemas!r}, simulator={{"name": "sim", "url": {url!r}, "revision": 1}})
find, close = crm.tool("find_deal", "deal", writes="no"), crm.tool("close_deal", "receipt")
note, tag = crm.tool("add_note", "note"), crm.tool("tag_deal", "tag", writes="overwrite")
jobs = [("train", close), ("validation", note), ("validation", tag)]
workflows = [Workflow(job.name, split, [find, job], "Do it for {{client}}.") for split, job in jobs]
DOMAIN = crm.domain(workflows, reset=lambda seed: {{"client": f"client {{seed % 97}}"}})
"""


@pytest.mark.slow
def test_simulated_results_are_cached_and_every_figure_says_so(tmp_path, tiny):
    def simulate(body):
        fields = body["response_format"]["json_schema"]["schema"]["required"]
        first_try_is_bad = seed_of(body["seed"]) % 50 == 0
        return {"content": "Sure!" if first_try_is_bad else json.dumps(dict.fromkeys(fields, f"Z{body['seed']}"))}

    schemas = [
        tool("find_deal", client="string"),
        *(tool(n, deal="string") for n in ("close_deal", "add_note", "tag_deal")),
    ]
    (tmp_path / "crm.json").write_text(json.dumps(schemas))
    options = [*SMALL, f"model={tiny}", f"world={{domains: ['{tmp_path / 'crm.py'}'], levels: [1]}}"]
    with scripted_server(simulate) as (url, seen):
        text = SIMULATED.format(schemas=str(tmp_path / "crm.json"), url=url)
        (tmp_path / "crm.py").write_text(text)
        assert not check_domains([tmp_path / "crm.py"])["crm_simulated"]["problems"]
        run = Run("smoke", tmp_path / "run", options)
        run.generate()
        run.score()
        run.build()
        shown = cli("eval", "smoke", "--out", run.path, *options, "--policy", "reference", "--policy", "retry").stdout
        asked = len(seen)
        (tmp_path / "crm.py").write_text(f"{text}# loaded anew\n")
        Run("smoke", tmp_path / "again", options).generate()
        (tmp_path / "crm.py").write_text(text)
    assert len(seen) == asked and lines(tmp_path / "again/episodes.jsonl") == lines(run.path / "episodes.jsonl")
    assert stats(f"{run.path}:reference")["simulated"] and stats(f"{run.path}:reference")["pass_at_1"]["value"] == 1
    assert cli("report", run.path).exit_code == 0
    texts = [shown, cli("compare", f"{run.path}:retry", f"{run.path}:reference").stdout]
    texts += [cli("stats", f"{run.path}:retry", "--by", "fault").stdout]
    texts += [(run.path / name).read_text() for name in ("report.html", "data/README.md")]
    texts += [(run.path / "report-tables" / name).read_text() for name in ("report.md", "headline.csv", "gate.csv")]
    assert all("simulated" in text.lower() for text in texts)
    assert (
        "a dry run asks no model" in cli("generate", "smoke", "--dry-run", "--out", tmp_path / "dry", *options).stderr
    )


@pytest.mark.parametrize("command", ["generate", "run"])
def test_a_simulator_needs_a_price_under_a_cap_and_is_charged_to_it(tmp_path, tiny, command):
    def simulate(body):
        fields = body["response_format"]["json_schema"]["schema"]["required"]
        return {"content": json.dumps(dict.fromkeys(fields, f"Z{body['seed']}"))}

    names = ("close_deal", "add_note", "tag_deal")
    (tmp_path / "crm.json").write_text(
        json.dumps([tool("find_deal", client="string"), *(tool(n, deal="string") for n in names)])
    )
    options = [
        *SMALL,
        f"model={tiny}",
        f"world={{domains: ['{tmp_path / 'crm.py'}'], levels: [1]}}",
        "runtime.max_cost=300",
    ]
    with scripted_server(simulate) as (url, seen):
        text = SIMULATED.format(schemas=str(tmp_path / "crm.json"), url=url)
        priced = text.replace('"revision": 1', '"price": {"input": 0, "output": 1e6}')
        for domain, cause in ((text, "needs the price of sim"), (priced, "stopped at runtime.max_cost=300")):
            (tmp_path / "crm.py").write_text(domain)
            assert cause in cli(command, "smoke", "--out", tmp_path / "run", *options).stderr
    assert 0 < sum(usage_for(body, [simulate(body)])["completion_tokens"] for body in seen) <= 300
