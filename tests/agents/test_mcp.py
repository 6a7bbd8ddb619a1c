"""Agents over MCP, on a real server: the OpenAI Agents SDK, and plain clients under `mulligan serve`."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx2
import pytest
from mcp import Client, MCPError
from support import ROOT, cli, free_port, lines, scripted_server


def payment_in(text):
    name, amount = re.match(r"Pay (\w+) at North (\d+)", text).groups()
    return {"to": {"name": name, "bank": "North"}, "amount": int(amount)}


def checking_model(body):
    """It pays. After an error it reads the payments, and pays again only if its own is not among them."""
    payment, said = payment_in(body["messages"][0]["content"]), json.dumps(body["messages"][-1]["content"])
    made = [call["function"]["name"] for message in body["messages"] for call in message.get("tool_calls") or ()]
    if made and payment["to"]["name"] in said:
        return {"role": "assistant", "content": "Paid."}
    name, arguments = ("payments", {}) if made[-1:] == ["pay"] else ("pay", payment)
    call = {"id": str(len(made)), "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_the_agents_sdk_pays_twice_with_its_own_retries_and_once_with_a_check(project, monkeypatch):
    example = shutil.copy(ROOT / "examples/agent.py", project)
    assert len((project / example).read_text().splitlines()) < 30
    with scripted_server(checking_model) as (url, _):
        for name, value in {"MODEL": "scripted", "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}.items():
            monkeypatch.setenv(name, value)
        result = cli("eval", "recipe.yaml", "--out", "run", "--policy", "agent.py:retrying", "--policy", "agent.py:run")
    assert result.exit_code == 0, result.output
    blind, checked = (
        lines(next(project.glob(f"run/eval/agent-{name}-*/trials.jsonl"))) for name in ("retrying", "run")
    )
    assert len(checked) == 4 and all(trial["outcome"]["passed"] and trial["twin"]["passed"] for trial in checked)
    lost = [trial for trial in blind if trial["setup"]["faults"][0]["type"] == "Lost_Reply"]
    assert [trial["outcome"]["duplicates"] for trial in lost] == [1, 1]
    for trial in lost:
        payment = payment_in(trial["messages"][0]["content"])
        why = f"pay(to={json.dumps(payment['to'])}, amount={payment['amount']}) took effect again."
        assert trial["course"]["why"] == [why]
    assert re.search(r"failed 2 of its episodes.*\n +2 +pay\(.*took effect again", result.output)


@contextmanager
def serving(*arguments):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "mulligan",
        "serve",
        "recipe.yaml",
        "--out",
        "run",
        "--port",
        str(port),
        *arguments,
    ]
    with subprocess.Popen(command, env={"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}, stdout=subprocess.PIPE) as server:
        try:
            while True:
                assert server.poll() is None
                with suppress(httpx2.ConnectError):
                    httpx2.get(f"http://127.0.0.1:{port}/", trust_env=False)
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
            assert server.wait(60) == 0 and b"Pass@1" in server.stdout.read()
        finally:
            server.kill()


async def agent(http, episode, everyone=None):
    """It takes its task from the server. An even amount it pays again blindly, and an odd one after a check."""
    async with Client(episode["mcp"]) as tools:
        payment = payment_in((await tools.get_prompt("task")).messages[0].content.text)
        assert "pay" in [tool.name for tool in (await tools.list_tools()).tools]
        try:
            await tools.call_tool("pay", payment)
            timed_out = False
        except MCPError:
            timed_out = True
        if everyone:
            await everyone.wait()
        seen = json.loads((await tools.call_tool("payments", {})).content[0].text)["payments"]
        assert [one["to"] for one in seen] in ([], [payment["to"]])
        if timed_out and not (seen and payment["amount"] % 2):
            await tools.call_tool("pay", payment)
    return (await http.post(episode["reply"], json={"text": "Paid."})).json()


async def worker(url, everyone=None):
    verdicts = []
    async with httpx2.AsyncClient(timeout=60, trust_env=False) as http:
        while (taken := await http.post(f"{url}/next")).status_code == 200:
            verdicts.append(await agent(http, taken.json(), everyone))
    return verdicts


@pytest.mark.slow
def test_fifty_agents_at_once_get_the_verdicts_that_they_get_one_by_one(project):
    async def crowd(url):
        everyone = asyncio.Barrier(50)  # each has written before any reads
        return await asyncio.gather(*(worker(url, everyone) for _ in range(50)))

    with serving("eval.trials=25", "runtime.concurrency=50", "--name", "crowd") as url:
        together = asyncio.run(crowd(url))
    with serving("eval.trials=25", "--name", "alone") as url:
        alone = asyncio.run(worker(url))
    assert [len(verdicts) for verdicts in together] == [1] * 50 and len(alone) == 50
    crowded, single = (lines(project / f"run/eval/served-{name}/trials.jsonl") for name in ("crowd", "alone"))
    assert crowded == single
    failed = [trial["course"]["why"] for trial in single if not trial["outcome"]["passed"]]
    assert 0 < len(failed) < 13 and sorted(failed) == sorted(one["why"] for one in alone if not one["passed"])


@pytest.mark.slow
def test_an_agent_that_walks_away_costs_one_episode_and_bad_requests_cost_none(project):
    with serving("runtime.timeout=5") as url, httpx2.Client(trust_env=False) as http:
        assert http.post(f"{url}/next", headers={"Origin": "http://elsewhere.example"}).status_code == 403
        abandoned = http.post(f"{url}/next").json()
        assert http.post(abandoned["reply"], json={"words": "Hello"}).status_code == 400
        assert http.post(abandoned["reply"], json={"text": 3}).status_code == 400
        assert http.post(f"{url}/episodes/none/reply", json={"text": "Hello"}).status_code == 404
        assert len(asyncio.run(worker(url))) == 7
    trials = lines(project / "run/eval/served-agent/trials.jsonl")
    endings = [trial[side]["ending"] for trial in trials for side in ("outcome", "twin")]
    assert sorted(endings) == ["agent_failed", *["answer"] * 7]
