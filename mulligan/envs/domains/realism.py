"""Makes the built-in domains look like real APIs: described arguments, bodies, wordy replies and varied prompts."""

import random
import re
from collections.abc import Sequence

from mulligan.core.hashing import digest, rng_of
from mulligan.core.records import Call, Json, Tier
from mulligan.envs.domains.built_in.arguments import ARGUMENTS
from mulligan.envs.domains.tools import Tool, reworked, wait
from mulligan.envs.domains.workflows import Domain, Workflow

INSTRUCTIONS = (
    "Do the job with the tools, in parallel where you can. Then answer with the ids that the writes returned."
)
ASKING_SHARE = 0.15
"""The share of tasks whose request leaves a value out, among those that could."""
_ROLES = (
    "You are the operations assistant of a small company.",
    "You work a help desk's queue, and act for the colleagues who write in.",
    "You are an agent with access to production systems. Changes are real.",
    "You assist staff through a chat window. Keep your messages short.",
)
_RULES = (
    "Use the tools, several at once where you can. Ask for anything that no tool can tell you. When you are done, "
    "report the id or value that each change returned.",
    "Rules:\n- Make independent calls together.\n- Never guess a value: look it up, or else ask.\n"
    "- Close by stating what each write returned, such as its id.",
    "Carry out requests without asking for confirmation, unless a detail is missing. Parallel calls are welcome. "
    "Your last message must quote the ids that came back from the changes you made.",
)
_GIVE_UP = ("If no safe way is left, call give_up.", "give_up is for a job that cannot be finished safely.")
_WAIT = ("Use wait when a service tells you to.", "wait lets a rate limit pass.")
_BODIES = ("details", "params", "payload", "request")
_NOUNS = {"name": "person", "reporter": "person"}


def is_built_in(domain: Domain) -> bool:
    """Returns whether the domain is built in.

    Only those vary by tier, and a user's tools are always shown as written.
    """
    return domain.name in ARGUMENTS


def dressed(domain: Domain, offered: Sequence[Tool], tier: Tier, rng: random.Random) -> dict[Tool, Tool]:
    """Maps each offered tool to its realistic form for one task, in order.

    Two tasks in three also get the `wait` tool.
    """
    body = rng.choice(_BODIES)

    def form(tool: Tool) -> Json:
        inputs = {name: s | {"description": ARGUMENTS[domain.name][name]} for name, s in tool.inputs.items()}
        nests = tool.writes != "no" and len(inputs) > 1 and not tool.each and rng.random() < 0.5
        return {"inputs": inputs, "tier": tier, "body": body if nests else None}

    return reworked(offered, form) | ({wait: wait} if rng.random() < 2 / 3 else {})


def instructions(can_wait: bool, own_prompt: str | None, rng: random.Random) -> str:
    """Returns a task's system prompt. It opens with a role, unless the recipe has a system prompt of its own."""
    role, rules, stop, pause = map(rng.choice, (_ROLES, _RULES, _GIVE_UP, _WAIT))
    return "\n\n".join(filter(None, [None if own_prompt else role, rules, f"{stop} {pause}" if can_wait else stop]))


def enveloped(fields: Json, call: Call, seed: int) -> Json:
    """Surrounds a reply's fields with irrelevant ones.

    These depend only on the seed and the call, so they leak no hidden state.
    """
    rng, mark = rng_of(seed, call.name), digest(seed, call)
    others: Json = {
        "request_id": f"req_{mark[:6]}",
        "etag": f"W/{mark[6:11]}",
        "api_version": f"2026-0{rng.randint(1, 9)}",
        "shard": rng.randint(1, 9),
        "livemode": True,
        "meta": {"served_by": f"node-{rng.randint(1, 9)}", "took_ms": 5 + int(mark[11:13], 16)},
    }
    before, *after = rng.sample(list(others), 3)
    return {before: others[before]} | fields | {name: others[name] for name in after}


def askable(workflow: Workflow) -> list[str]:
    """Returns the values that a request could leave out, by name: the text arguments of the first reads."""
    reads = [step.tool for step in workflow.steps if not step.producers and step.tool.writes == "no"]
    return sorted({name for tool in reads for name, schema in tool.inputs.items() if schema["type"] == "string"})


def withhold(request: str, workflow: Workflow, values: Json, rng: random.Random) -> tuple[str, str]:
    """Returns the request with one value left out, and the sentence in which the user gives that value when asked."""
    name = rng.choice(askable(workflow))
    noun = _NOUNS.get(name, name)
    vague = re.sub(rf"(\b{name} )?\{{{name}\}}", f"a certain {noun}", request, flags=re.IGNORECASE)
    return re.sub(r"(^|\. )a certain", r"\1A certain", vague), f"The {noun} is {values[name]}."
