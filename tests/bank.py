"""A small bank as an environment, and ways to play it turn by turn."""

import copy
from itertools import count

from support import calling

from mulligan import Environment, Task
from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Turn
from mulligan.engine.listed_tasks import ListedTasks
from mulligan.envs import catalog
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import setup_of

_NUMBERS = count()
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
PAYEE = {"type": "object", "properties": {"name": TEXT, "bank": TEXT}, "required": ["name"]}
ARGUMENTS = {
    "balance": {},
    "payments": {},
    "pay": {"to": PAYEE, "amount": NUMBER},
    "cancel": {"payment": TEXT},
    "notify": {"text": TEXT},
    "set_limit": {"amount": NUMBER},
    "hand_off": {"summary": TEXT},
}
PAY = {"name": "pay", "arguments": {"to": {"name": "Ada", "bank": "North"}, "amount": 40}}


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


def task(*turns, tools=("balance", "payments", "pay", "cancel", "notify", "set_limit"), **fields):
    schemas = [
        {"name": name, "parameters": {"type": "object", "properties": own, "required": list(own)}}
        for name, own in ARGUMENTS.items()
        if name in tools
    ]
    lines = ["Pay Ada at North 40.", "Yes.", "And now?"][: len(turns) or 1]
    return Task(**{"id": "t", "tools": schemas, "user": lines, "calls": turns or None, "split": "train"} | fields)


class Bank(Environment):
    def __init__(self, *tasks):
        self.name, self._tasks = f"bank{next(_NUMBERS)}", tasks

    def tasks(self):
        return self._tasks

    def reset(self, task):
        return {"balance": 100, "payments": [], "notes": [], "limit": 50, "hand_offs": 0}

    def snapshot(self, state):
        return state

    def call(self, state, name, arguments):
        if name == "pay":
            if arguments["amount"] > state["balance"]:
                return {"error": "not enough money"}
            state["balance"] -= arguments["amount"]
            state["payments"].append(made := {"id": f"P{700 + len(state['payments'])}", **arguments})
            return made
        if name == "cancel":
            (made,) = [one for one in state["payments"] if one["id"] == arguments["payment"]]
            state["payments"].remove(made)
            state["balance"] += made["amount"]
        elif name == "notify":
            state["notes"].append(arguments)
        elif name == "set_limit":
            state["limit"] = arguments["amount"]
        elif name == "hand_off":
            state["hand_offs"] += 1
        return {name: state.get(name, "done")}


class CopiedBank(Bank):
    def copy(self, state):
        return copy.deepcopy(state)


def loaded(environment):
    tasks = catalog._loaded[environment.name] = ListedTasks(environment)
    return tasks


def started(environment, *faults):
    """An episode of its first sound task. Each fault is a type and a place, and then perhaps whether it lasts."""
    sound, left_out = loaded(environment).sorted_out("train", False, False)
    assert sound, left_out
    struck = [Fault(**dict(zip(("type", "step", "permanent"), fault, strict=False))) for fault in faults]
    return stage(setup_of(Recipe(model=""), sound[0], 0, struck))


def play(live, *turns):
    """Each turn is a text or a call."""
    for turn in turns:
        assert not live.ending
        live.play(Turn(text=turn) if isinstance(turn, str) else calling(turn["name"], **turn["arguments"]))
    return live


def heard(live):
    return [round_.user.text for round_ in live.rounds if round_.user]
