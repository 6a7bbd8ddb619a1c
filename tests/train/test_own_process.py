"""Arms in the processes that users get. Other tests train in pytest's own, which saves the imports."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import FP32, counts, scripted_server, steady_reply, usage_for

from mulligan import MulliganError, Run
from mulligan.core.folder import RunFolder
from mulligan.core.store import Store
from mulligan.models.ledger import total_usage
from mulligan.pipeline import training
from mulligan.train.own_process import train_in_own_process
from mulligan.train.processes import run_process

SCRIPT = """
import asyncio, signal, sys
from mulligan import Run

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with SIGINT ignored

async def cell():
    Run("smoke", sys.argv[1], sys.argv[2:]).train(["sft"])

print("started", flush=True)
try:
    asyncio.new_event_loop().run_until_complete(cell())
except KeyboardInterrupt:
    print("interrupted")
print("torch" in sys.modules)
"""
"""It has no main guard, and like a notebook's cell it trains inside a running loop."""
LONG = [FP32, "train.control=false", "train.checkpoint_steps=2", "train.sft.options.max_steps=100000"]


@pytest.fixture(autouse=True)
def real_processes(monkeypatch):
    monkeypatch.setattr(training, "train_in_own_process", train_in_own_process)


def started(folder, overrides):
    (script := folder.parent / "script.py").write_text(SCRIPT)
    command = [sys.executable, script, folder, *overrides]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_a_script_without_a_main_guard_trains_alike_and_never_loads_torch(smoke, smoke_copy):
    RunFolder(smoke_copy).adapter("sft").rename(smoke_copy / "earlier")
    out, said = started(smoke_copy, [FP32]).communicate(timeout=300)
    assert out.split() == ["started", "False"] and "sft: rows" in said
    assert counts(smoke_copy, "sft") == counts(smoke, "sft") | {"loss": pytest.approx(counts(smoke, "sft")["loss"])}


def test_an_error_comes_back_as_it_was_raised_with_no_traceback(short_copy, capsys):
    for rows in ("sft", "dpo"):
        (short_copy / f"data/{rows}.jsonl").write_text("")
    with pytest.raises(MulliganError, match=r"^\S+sft.jsonl has no rows; \S+ says why each was left out$"):
        Run("smoke", short_copy, [FP32]).train()
    assert "Traceback" not in capsys.readouterr().err


def test_a_commands_lines_reach_a_stream_that_is_no_file(capsys):
    assert run_process([sys.executable, "-c", "import sys; print('[bold]out', flush=True); sys.exit('err')"]) == 1
    assert capsys.readouterr() == ("", "[bold]out\nerr\n")


@pytest.mark.slow
def test_grpo_stops_at_the_spending_cap_and_what_it_spent_is_in_the_folders_ledger(smoke_copy):
    with scripted_server(steady_reply) as (url, seen):
        judge = f"score.judge={{name: j, url: '{url}', price: {{input: 1000, output: 0}}}}"
        grpo = "train.grpo={groups: 50, samples: 2, gradient_accumulation: 1, rubric_weight: 1}"
        settings = [FP32, "train={method: grpo, control: false}", grpo, judge, "runtime.max_cost=15"]
        with pytest.raises(MulliganError, match=r"^stopped at runtime.max_cost=15"):
            Run("smoke", smoke_copy, settings).train()
    with Store(None, smoke_copy / "cache/spending.sqlite") as spending:
        assert total_usage(spending).cost == pytest.approx(sum(usage_for(b, [])["prompt_tokens"] for b in seen) / 1000)
    assert seen


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["a terminal's Ctrl-C", "an interrupt of the parent", "parent killed", "arm killed"])
def test_however_training_is_stopped_no_process_stays_and_it_can_go_on(short_copy, ending):
    script = started(short_copy, LONG)
    while not any(short_copy.glob("checkpoints/sft/*/*/whole")):
        assert script.poll() is None, script.stderr.read()
        time.sleep(0.05)
    (arm,) = script.children()
    {
        "a terminal's Ctrl-C": lambda: os.killpg(script.pid, signal.SIGINT),
        "an interrupt of the parent": lambda: script.send_signal(signal.SIGINT),
        "parent killed": script.kill,
        "arm killed": arm.kill,
    }[ending]()
    out, said = script.communicate(timeout=60)
    deadline = time.monotonic() + 10
    while arm.is_running() and arm.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    if ending == "arm killed":
        assert "MulliganError: training sft was ended by SIGKILL, as happens when the machine runs out of" in said
    elif ending != "parent killed":
        assert "interrupted" in out and "Traceback" not in said
    again = started(short_copy, LONG)
    try:
        assert any("sft: going on from step" in line for line in again.stderr)
    finally:
        again.kill()
        again.communicate()
