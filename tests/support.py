import asyncio
import json
import shutil
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

from typer.testing import CliRunner

from mulligan.cli.main import app
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import AgentSettings, Recipe, Source
from mulligan.core.records import Call, Fault, Setup, Turn
from mulligan.engine.retry_layers import LAYERS
from mulligan.envs.catalog import tasks_of
from mulligan.eval.evaluate import run_trial
from mulligan.models.messages import assistant_message
from mulligan.models.sources import open_backend
from mulligan.rollout.policies import SCRIPTED
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups
from mulligan.train.launching import free_port

ROOT = Path(__file__).parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FP32 = "runtime.dtype=float32"
CALLS_ONLY = ["generate.voice=none", "generate.student_samples=0"]
PROTOCOLS = ["tools", "plan"]


@cache
def setups(protocol, split="train"):
    """Every fault type at both levels, twice over, and some set-ups whose right ending is to stop."""
    recipe = Recipe(model="unused", agent={"protocol": protocol})
    return faulted_setups(recipe, split, 0, {("repair", "waste"): 88, ("stop",): 16})


@cache
def struck(kind, split="train", count=40):
    """Set-ups with one fault of this type, whether they can be finished or must stop."""
    recipe = Recipe(model="unused", world={"faults": [kind], "levels": [1]})
    return faulted_setups(recipe, split, 0, {("repair",): count, ("stop",): count // 4})


def names_called(live):
    return [[call.name for call in round_.action.calls] for round_ in live.rounds]


def case(workflow="payments/refund_invoice", kind=None, step=None, protocol="tools", **form):
    """A workflow of a built-in domain with its tools as written, and a fault on the step of one tool."""
    return workflow_setup(workflow, (Fault(type=kind, step=f"{step}#1", **form),) if kind else (), protocol=protocol)


def workflow_setup(workflow, faults=(), seed=1, **options):
    scenario = tasks_of(workflow).scenario(workflow.partition("/")[2])
    return scenario.setup(Setup(workflow=workflow, seed=seed, faults=faults, **options))


def until_fault(setup):
    live = stage(setup)
    while not live.outcome.fired:
        live.play_reference()
    return live


def played(setup, policy, layer=None):
    live = stage(setup)
    asyncio.run(live.under(layer and LAYERS[layer]).run(SCRIPTED[policy], AgentSettings()))
    return live


def trial(setup, policy, layer=None):
    return asyncio.run(
        run_trial(setup, SCRIPTED[policy] if isinstance(policy, str) else policy, AgentSettings(), layer)
    )


def calling(name, /, **arguments):
    return Turn(calls=(Call(name=name, arguments=arguments),))


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def counts(folder, stage):
    return json.loads((folder / "manifest.json").read_text())["stages"][stage]["counts"]


def steps(folder, arm):
    return [entry for entry in json.loads((folder / "adapters" / arm / "log.json").read_text()) if "loss" in entry]


def log_probability(model, prompt, target):
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([prompt + target])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(target)), target].sum().item()


def template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")


def with_template(tiny, name, folder):
    """A copy of the tiny model with one of the real chat templates that TRL ships."""
    shutil.copytree(tiny, folder)
    (folder / "chat_template.jinja").write_text(template(name), encoding="utf-8")
    return folder


def snapshot(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns) for path in found}


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@contextmanager
def scripted_server(reply, port=0, cards=None):
    """A chat server on loopback. Yields its URL and the requests.

    `reply(body)` gives a message, a list of them, an HTTP status, a status with headers and a text, or a raw body.
    A message's `model` is sent as the reply's. `cards()` gives the list of models, if the server has one.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(*((200, json.dumps({"data": cards()}).encode()) if cards else (404, b"{}")), {})

        def do_POST(self):
            if not (sent := self.rfile.read(int(self.headers["Content-Length"]))):
                return  # the client was stopped after the headers
            body = json.loads(sent)
            seen.append(body | {"authorization": self.headers["Authorization"], "path": self.path})
            answer, status, headers = reply(body), 200, {}
            if isinstance(answer, int):
                answer = answer, {"retry-after-ms": "1"}, f"refused {self.headers['Authorization']}"
            if isinstance(answer, tuple):
                status, headers, text = answer
                answer = json.dumps({"error": {"message": text}}).encode()
            elif not isinstance(answer, bytes):
                messages = answer if isinstance(answer, list) else [answer]
                choices = [{"finish_reason": m.get("finish_reason", "stop"), "message": m} for m in messages]
                named = next(({"model": m["model"]} for m in messages if "model" in m), {})
                answer = json.dumps({"choices": choices, "usage": usage_for(body, messages)} | named).encode()
            self.answer(status, answer, headers)

        def answer(self, status, answer, headers):
            with suppress(ConnectionError):  # the client may have been killed
                self.send_response(status)
                for name, value in (
                    {"Content-Type": "application/json", "Content-Length": len(answer)} | headers
                ).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(answer)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()


def usage_for(body, messages):
    prompt = json.dumps([body["messages"], body.get("tools")])
    return {"prompt_tokens": len(prompt) // 4, "completion_tokens": len(json.dumps(messages)) // 4}


def steady_reply(body):
    """An agent and a judge whose every reply is a function of the request."""
    number = seed_of(body["messages"], body["seed"])
    if "response_format" in body:
        return {"content": verdict_for(body, [1, 1, 0.5, 0][number % 4])}
    if number % 2:
        return {"content": f"Done, number {number}."}
    call = {"name": body["tools"][0]["function"]["name"], "arguments": "{}"}
    return {"content": f"Trying number {number}.", "tool_calls": [{"id": "1", "type": "function", "function": call}]}


def served(url, episodes=8):
    """Overrides for a small job in which one server plays, teaches and judges."""
    wanted = f"episodes: {episodes}, stop_episodes: 0, clean_episodes: 1, degradations: 1"
    roles = {"generate.rollout": "agent", "generate.teacher": "teacher", "score.judge": "judge"}
    small = [
        "model=unused",
        "world.composed=0",
        "agent.max_rounds=6",
        "runtime.concurrency=4",
        f"generate={{{wanted}}}",
        *CALLS_ONLY,
        "build.use_veto=false",  # so that every candidate is judged
    ]
    return small + [f"{key}={{name: {name}, url: '{url}', revision: 1}}" for key, name in roles.items()]


def outputs(folder):
    return {name: (folder / name).read_bytes() for name in ("episodes.jsonl", "candidates.jsonl", "scores.jsonl")}


def repeats(seen):
    """How many requests were the same as an earlier one."""
    return len(seen) - len({json.dumps(body) for body in seen})


def ask(source, recipe, folder, *requests):
    """A back end's replies to requests that are all sent at once."""

    async def all_at_once():
        backend = open_backend(source, recipe, RunFolder(folder), calls=any(request.tools for request in requests))
        try:
            return await asyncio.gather(*map(backend.complete, requests))
        finally:
            await backend.close()

    return asyncio.run(all_at_once())


@contextmanager
def real_server(command, **options):
    """Starts a model server that takes --host and --port, and yields its URL."""
    port, deadline = free_port(), time.monotonic() + 600
    with subprocess.Popen([*map(str, command), "--host", "127.0.0.1", "--port", str(port)], **options) as server:
        try:
            while not _healthy(port):
                assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def _healthy(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def verdict_for(body, score=1):
    items = body["response_format"]["json_schema"]["schema"]["required"]
    return json.dumps({item: {"reason": "because", "score": score} for item in items})


def serve_the_student(monkeypatch, url):
    """The recipe's model still renders the rows, but a server takes its turns."""

    def played_by(source, recipe):
        return Source(name="student", url=url) if source.name == "base" else source

    for module in ("rollouts", "candidates"):
        monkeypatch.setattr(f"mulligan.data_gen.{module}.played_by", played_by)


def message_of(turn):
    """A turn as a server sends it."""
    return assistant_message(turn, 0)
