"""Standard output holds a command's results, whatever else prints while it works."""

import json
import os
import subprocess
import sys

import pytest
from support import cli

NOISES = ["from print", "from a handler", "from a child", "from the first stream"]
NOISY = """
import logging, subprocess, sys

log = logging.getLogger("noisy")
log.addHandler(logging.StreamHandler(sys.stdout))
print("from print")
log.warning("from a handler")
subprocess.run([sys.executable, "-c", "print('from a child')"], check=True)
sys.__stdout__.write("from the first stream\\n")
"""


@pytest.fixture
def command(tmp_path):
    assert cli("init", tmp_path).exit_code == 0
    with (tmp_path / "domain.py").open("a", encoding="utf-8") as domain:
        domain.write(NOISY)

    def run(*arguments):
        call = [sys.executable, "-m", "mulligan", *arguments]
        done = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        assert [noise for noise in NOISES if noise in done.stdout] == []
        assert [noise for noise in NOISES if noise in done.stderr] == NOISES
        return done.stdout

    return run


SMALL = ["smoke", "world.domains=[domain.py]", "eval={trials: 4, waste_trials: 0, stop_trials: 0}"]


def test_a_table_comes_first(command):
    assert command("eval", *SMALL, "--policy", "reference").split()[:2] == ["Measure", "reference"]


def test_json_can_be_piped(command):
    arms = "study={baselines: [reference], baseline_trials: 4}"
    assert json.loads(command("study", *SMALL, arms, "--arm", "reference", "--json"))["to_do"]


def test_an_estimate_stands_alone(command):
    assert command("eval", *SMALL, "--policy", "reference", "--dry-run") == "Mulligan would ask no model.\n"


def test_a_letter_that_the_terminal_cannot_show_is_escaped(tmp_path):
    assert cli("init", tmp_path).exit_code == 0
    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(tasks.read_text().splitlines()[0].replace("find_customer", "f\\u00efnd"))
    call, plain = [sys.executable, "-m", "mulligan", "check", "domain.py"], os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(call, cwd=tmp_path, env=plain, capture_output=True, text=True, timeout=300)
    assert "no tool named f\\xefnd" in done.stdout and "Traceback" not in done.stderr
