import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from typer.testing import CliRunner

from mulligan.agent.policies import SCRIPTED
from mulligan.agent.sampling import faulted_setups
from mulligan.agent.staging import stage
from mulligan.cli.main import app
from mulligan.core.recipe import AgentSettings, Recipe
from mulligan.core.records import Call, Fault, Setup, Turn
from mulligan.world.layers import LAYERS

ROOT = Path(__file__).parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FP32 = "runtime.dtype=float32"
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
    faults = (Fault(type=kind, step=step, **form),) if kind else ()
    return Setup(workflow=workflow, seed=1, protocol=protocol, faults=faults)


def until_fault(setup):
    live = stage(setup)
    while not live.outcome.fired:
        live.play_reference()
    return live


def played(setup, policy, layer=None):
    live = stage(setup)
    asyncio.run(live.run(SCRIPTED[policy], AgentSettings(), layer and LAYERS[layer]))
    return live


def calling(name, **arguments):
    return Turn(calls=(Call(name=name, arguments=arguments),))


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def scripted_server(reply):
    """A chat server on loopback. `reply(body)` gives a message, or an HTTP status. Yields its URL and the requests."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append(body | {"authorization": self.headers["Authorization"]})
            answer = reply(body)
            if isinstance(answer, int):
                status, payload = answer, {"error": {"message": f"refused {self.headers['Authorization']}"}}
            else:
                choice = {"index": 0, "finish_reason": answer.get("finish_reason", "stop"), "message": answer}
                status, payload = 200, {"choices": [choice]}
            data = json.dumps(payload).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()


def verdict_for(body, score=1):
    items = body["response_format"]["json_schema"]["schema"]["required"]
    return json.dumps({item: {"reason": "because", "score": score} for item in items})
