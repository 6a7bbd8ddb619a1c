"""The manual, held to the product. The tutorial, the domain example and the key table have tests beside their code."""

import csv
import json
import re
import shlex
import shutil
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
import write_reference
import yaml
from shop import careful, write_shop
from support import ROOT, cli, lines, scripted_server, steady_reply

import mulligan
from mulligan.cli.main import app
from mulligan.core.recipe import recipe_keys
from mulligan.core.recipe_file import load_recipe

PAGES = {p.relative_to(ROOT).as_posix(): p.read_text(encoding="utf-8") for p in sorted(ROOT.glob("docs/*.md"))}
MANUAL = set(PAGES)
REFERENCE = sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/reference/*.md"))
PAGES |= {name: (ROOT / name).read_text(encoding="utf-8") for name in REFERENCE}
PAGES |= {name: (ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")}
COMMANDS = typer.main.get_command(app).commands
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
MINE = """
model: tiny-random
runtime: {dtype: float32}
world: {domains: [crm, payments, storage], levels: [1], composed: 0, faults: [Lost_Reply, Type_Error]}
agent: {max_rounds: 8, max_malformed: 1, max_tokens: 4}
generate: {student_samples: 0, episodes: 4, stop_episodes: 0, clean_episodes: 1}
logs: {planted: 2, clean: 2}
audit: {pairs: 1, probes: 0, vetoed: 2, calibration: 2}
build: {max_pairs: 4}
train: {control: true}
eval:
  trials: 10  # planted mistakes in four workflows, as a forecast needs
  waste_trials: 0
  regression_tasks: 2
  stop_trials: 0
  reflection: {cases: 2}
  memory: {drills: 1, distances: [1], proximities: [1]}
  logs: {errors: 2, planted: 2, drills: 1}
  bfcl: {tasks: 2}
study: {arms: {clean: 2, dpo: 2}, baselines: []}
"""


def blocks(page, language=""):
    return [text for named, text in FENCE.findall(PAGES[page]) if named == language]


def anchors(text):
    headings = re.findall(r"^#+ (.*)$", FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", PAGES[page]):
        name, _, anchor = target.partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path.read_text(encoding="utf-8")), target


def test_the_readme_lists_every_page_and_the_reference_every_command_and_public_name():
    assert set(re.findall(r"\]\((docs/\w+\.md)\)", PAGES["README.md"].partition("## Manual")[2])) == MANUAL
    written = "\n".join(PAGES[page] for page in MANUAL)
    assert [page for page in REFERENCE if f"]({page.removeprefix('docs/')})" not in written] == []
    assert set(re.findall(r"^`mulligan (\w+)", PAGES["docs/reference/commands.md"], re.MULTILINE)) == COMMANDS.keys()
    assert [name for name in mulligan.__all__ if f"## `{name}`" not in PAGES["docs/reference/python.md"]] == []


def test_the_reference_is_up_to_date():
    due = {path.relative_to(ROOT).as_posix(): text for path, text in write_reference.pages().items()}
    assert [page for page in {*due, *REFERENCE} if due.get(page) != PAGES.get(page)] == [], "run scripts/reference"


@pytest.mark.parametrize("page", REFERENCE)
def test_every_key_flag_measure_and_field_is_described(page):
    for table in re.findall(r"(?:^\|.*\n)+", PAGES[page], re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", row)] for row in table.splitlines())
        (column,) = (at for at, name in enumerate(header) if name in ("Meaning", "What happens", "Question"))
        assert [row[1] for row in rows if not row[column].endswith((".", "?"))] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_command_option_and_key_that_a_page_names_exists(page, tmp_path):
    for names, rest in re.findall(r"(?:^|`)mulligan ([a-z|]+)([^`#\n]*)", PAGES[page], re.MULTILINE):
        for name in names.split("|"):
            options = {option for param in COMMANDS[name].params for option in (*param.opts, *param.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", rest)) <= options
    keys = recipe_keys()
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    for key in re.findall(rf"[` ]((?:{sections})(?:\.[a-z_0-9]+)+)", PAGES[page]):
        if not re.search(r"\.(py|jsonl?|md|csv|svg|yaml)$", key):
            assert any(f"{known}.".startswith(f"{key}.") or key.startswith(f"{known}.") for known in keys), key
    for text in blocks(page, "yaml"):
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        load_recipe(tmp_path / "mine.yaml", ["model=any"])


def test_the_studys_page_shows_what_its_pieces_hold_and_they_are_of_todays_recipe(tmp_path):
    pieces = shutil.copytree(ROOT / "docs/study/pieces", tmp_path / "pieces")
    found = mulligan.run_study("study", tmp_path, arms=["reference"])  # so that nothing is ever trained
    assert sum(len(arm["seeds"]) for arm in found["arms"].values()) == len(list(pieces.iterdir()))
    for name in ("study.csv", "study.svg"):
        assert (tmp_path / name).read_text(encoding="utf-8") == (ROOT / "docs" / name).read_text(encoding="utf-8")
    written = (tmp_path / "study.md").read_text(encoding="utf-8").partition("## Aims")[0]
    assert [part for part in written.split("\n\n")[1:] if part not in PAGES["docs/study.md"]] == []


def test_the_readmes_commands_are_those_of_the_pages_that_it_leads_to():
    shown = "\n".join(PAGES[f"docs/{name}.md"] for name in ("agents", "environments", "tutorial", "logs"))
    shown = shown.replace("RECIPE", "shop.yaml").replace(" --policy reference", "")
    assert [words for words in commands("README.md") if " ".join(words).partition(" &&")[0] not in shown] == []


def commands(page):
    """Each as a user would fill it in: without what is optional, and once for each of its alternatives."""
    for line in (line for text in blocks(page) for line in text.splitlines() if line.startswith("mulligan ")):
        words = shlex.split(re.sub(r" \[[^]]*\](\.\.\.)?", "", line.replace("RECIPE", "mine.yaml")), comments=True)
        yield from product(*(word.split("|") for word in words[1:]))


@pytest.fixture(scope="module")
def desk(tmp_path_factory, outside_data):
    """The files that the pages take a user to have, and a finished run of mine.yaml."""
    desk = tmp_path_factory.mktemp("desk")
    assert cli("init", desk / "example").exit_code == 0
    logs = (desk / "example/logs.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    (desk / "logs.jsonl").write_text("".join(logs[:40]), encoding="utf-8")
    pq.write_table(pa.Table.from_pylist(lines(desk / "example/logs.jsonl")[40:44]), desk / "more.parquet")
    shutil.copytree(outside_data / "bfcl", desk, dirs_exist_ok=True)
    for level, path in enumerate(sorted((outside_data / "pararecover").glob("*.jsonl"))[:2], 1):
        (desk / f"level{level}.jsonl").write_bytes(path.read_bytes().partition(b"\n")[0])
    (desk / "counts.csv").write_text(blocks("docs/comparing.md", "csv")[0])
    mulligan.import_episodes([desk / "logs.jsonl"], desk / "runs/mine")
    mulligan.import_episodes([desk / "BFCL_v4_parallel_multiple.json"], desk / "tasks")
    (desk / "mine.yaml").write_text(MINE.replace("{tasks: 2}", f"{{tasks: 2, folder: '{desk / 'tasks'}'}}"))
    mulligan.Run(desk / "mine.yaml", desk / "runs/mine").all()
    (desk / "checkpoint").symlink_to(desk / "runs/mine/adapters/sft")
    return desk


ELSEWHERE = ("@batch",)
"""Run beside the batches' own tests."""
FRESH = ("importing", "logs")
SMALLER = {
    "logs": [f"{key}={json.dumps(values)}" for key, values in yaml.safe_load(MINE).items() if key != "model"],
    "replan": ["agent.max_tokens=4", "runtime.dtype=float32"],
}


def fill_in(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"S1_human": "1"} for row in csv.DictReader(file)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rubric", "comparing", "data", "metrics", "training", *FRESH])
def test_a_pages_commands_run(name, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    if name in FRESH:
        shutil.rmtree("runs")
    tiny, ran = str(desk / "runs/mine/tiny-random"), 0
    with scripted_server(steady_reply) as (url, _):
        filled = {"MODEL": tiny, "org/model": tiny, "http://127.0.0.1:8000/v1": url}
        for words in commands(f"docs/{name}.md"):
            if any(sign in " ".join(words) for sign in ELSEWHERE):
                continue
            words = [re.sub("|".join(filled), lambda match: filled[match[0]], word) for word in words]
            result, ran = cli(*words, *SMALLER.get(words[1], [])), ran + 1
            assert result.exit_code == (3 if "--gate" in words else 0), (words, result.stderr)
            if "--write-sheet" in words:
                fill_in(Path(words[-1]))
    assert ran


def test_the_agent_of_the_page_pays_twice_and_one_without_its_retry_is_better(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shop(tmp_path)
    (agent,) = blocks("docs/agents.md", "python")
    (tmp_path / "agent.py").write_text(agent)
    (tmp_path / "careful.py").write_text(agent.replace("tries=3", "tries=1"))
    small = ["eval={trials: 6, stop_trials: 0}", "world.faults=[Lost_Reply]", "world.levels=[1]"]
    first, both, gate = list(commands("docs/agents.md"))[:3]
    with scripted_server(lambda body: {"role": "assistant"} | careful(body)) as (url, _):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        said = cli(*first, *small).stderr
        assert cli(*both, *small).exit_code == 0
    assert re.search(r'agent-run-\w+ failed 6 of its episodes.*\n +6 +refund\(order="O\d+"\) took effect again', said)
    assert re.match(r"# careful-run-\w+ .* against agent-run", Path("runs/shop/report-tables/report.md").read_text())
    found = json.loads(cli(*gate, "--json").stdout)["gate"]["checks"]
    assert [(one["baseline"], one["candidate"]) for one in found if one["check"] == "duplicates"] == [(1, 0)]
