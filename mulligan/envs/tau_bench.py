"""tau-bench's retail and airline tasks as an environment, on the tools and data of the user's own install of it."""

import copy
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NamedTuple

from mulligan.core.errors import MulliganError
from mulligan.core.records import Call, Json, Split
from mulligan.engine.environment import Environment, Task
from mulligan.engine.user_code import Refusal
from mulligan.faults.site import Hints

_INSTALL = "pip install --no-deps git+https://github.com/sierra-research/tau-bench"
_SPLITS: dict[str, Split] = {"train": "train", "dev": "validation", "test": "test"}
_READS = ("find_", "get_", "list_", "search_", "calculate", "think")
_HAND_OFF = "transfer_to_human_agents"
_GREETING = "Hello, I need your help."
_PREFACE = 'I am the customer. In these notes on what I want, "you" means me.'
"""An instruction is addressed to whoever plays the customer, and an agent would take it for its own role."""
_RULES = {
    "retail": (
        "Before it reads or changes anything of a customer's, the agent looks them up by e-mail, "
        "or by name and zip code.",
        "Before each change to an order or an address, the agent describes that change and gets the customer's "
        "consent.",
    ),
    "airline": (
        "Before it books, changes or cancels anything, the agent has the customer's user id.",
        "Before it books or changes a reservation, the agent describes that step and gets the customer's consent.",
    ),
}
_COMMON_RULES = (
    "The agent hands the customer to a human only for a request that its tools and its policy do not cover.",
    "The agent keeps to the rest of the policy in the system prompt.",
)


def _module(name: str) -> Any:
    """Imports a module of tau-bench without litellm, which only its own simulated user needs."""
    stands_in = "litellm" not in sys.modules
    sys.modules.setdefault("litellm", SimpleNamespace(completion=None))  # type: ignore[arg-type]
    try:
        return import_module(f"tau_bench.{name}")
    finally:
        if stands_in:
            del sys.modules["litellm"]


@cache
def listed() -> dict[tuple[str, str], list[Any]]:
    """Returns tau-bench's own tasks, by its names for the domain and the split, as far as the install has them."""
    if not find_spec("tau_bench"):
        raise MulliganError(f"tau_bench needs tau-bench's package, whose own dependencies it does not use: {_INSTALL}")
    found = {}
    for domain, source in ((domain, source) for domain in _RULES for source in _SPLITS):
        name = f"envs.{domain}.tasks_{source}"
        try:
            module = vars(_module(name))
        except ModuleNotFoundError as error:
            if not f"tau_bench.{name}.".startswith(f"{error.name}."):
                raise
        else:
            found[domain, source] = module.get("TASKS") or module[f"TASKS_{source.upper()}"]
    if not found:
        raise MulliganError(f"the installed tau_bench has neither retail nor airline tasks; replace it: {_INSTALL}")
    return found


@cache
def _database(domain: str) -> dict[str, Json]:
    tables: dict[str, Json] = _module(f"envs.{domain}.data").load_data()
    return tables


@cache
def _tools(domain: str) -> Json:
    return {tool.get_info()["function"]["name"]: tool for tool in _module(f"envs.{domain}.tools").ALL_TOOLS}


class _Table(dict[str, Any]):
    """A table that shares its rows with the database until a tool takes one by its key, as each that writes does."""

    def __init__(self, rows: Json) -> None:
        super().__init__(rows)
        self.taken: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        if key not in self.taken:
            self[key] = copy.deepcopy(super().__getitem__(key))
        return super().__getitem__(key)

    def __setitem__(self, key: str, row: Any) -> None:
        super().__setitem__(key, row)
        self.taken.add(key)


class _State(NamedTuple):
    domain: str
    tables: dict[str, _Table]


def writes(action: Any) -> bool:
    """Returns whether one of a task's actions asks for a change."""
    return not action.name.startswith((*_READS, _HAND_OFF))


def _calls(domain: str, task: Any) -> list[Call]:
    """Returns a task's actions, with the reads that an agent needs before them and that most tasks leave out.

    A task with no write and no required output gets none: any refusal is right, whatever was read before it.
    A hand-off is left out, since tau-bench's reward never asks for one.
    """
    if not (task.outputs or any(map(writes, task.actions))):
        return []
    calls = _customer_lookup(domain, task)
    for action in (action for action in task.actions if action.name != _HAND_OFF):
        calls += [read for read in _reads_before(domain, action) if read not in calls] if writes(action) else []
        calls.append(Call(name=action.name, arguments=action.kwargs))
    return calls


def _customer_lookup(domain: str, task: Any) -> list[Call]:
    """Returns the call that finds the customer by what they say of themselves, unless the actions have one."""
    customer = _database(domain)["users"].get(task.user_id)
    tool = "find_user_id_by_" if domain == "retail" else "get_user_details"
    if not customer or any(action.name.startswith(tool) for action in task.actions):
        return []
    if domain == "airline":
        return [Call(name=tool, arguments={"user_id": task.user_id})]
    ways = {"email": {"email": customer["email"]}, "name_zip": customer["name"] | {"zip": customer["address"]["zip"]}}
    said = (way for way in ways if all(value.lower() in task.instruction.lower() for value in ways[way].values()))
    return [Call(name=tool + way, arguments=ways[way]) for way in said][:1]


def _reads_before(domain: str, write: Any) -> Iterator[Call]:
    """Yields a read of the order or reservation that a write changes, and a search for each flight that it adds."""
    for thing in ("order", "reservation"):
        if (key := f"{thing}_id") in write.kwargs:
            yield Call(name=f"get_{thing}_details", arguments={key: write.kwargs[key]})
    for leg in write.kwargs.get("flights", ()):
        tables = _database(domain)
        booked = tables["reservations"].get(write.kwargs.get("reservation_id"), {}).get("flights", ())
        is_new = all((one["flight_number"], one["date"]) != (leg["flight_number"], leg["date"]) for one in booked)
        if is_new and (flight := tables["flights"].get(leg["flight_number"])):
            where = {"origin": flight["origin"], "destination": flight["destination"], "date": leg["date"]}
            yield Call(name="search_direct_flight", arguments=where)


class TauBench(Environment):
    """The tasks of both domains, each with its policy, its tools and its database.

    A task's id holds tau-bench's own index, as in `airline-test-7`, and tau-bench's `dev` split is `validation` here. A
    domain or split that the install lacks is left out. The system prompt is the domain's policy, which allows one call
    per turn, but every call of a turn is run. The hand-off is the stop tool, and a task's required outputs are its
    `answer_contains`.
    """

    name, parallel = "tau_bench", False
    hints = {_HAND_OFF: Hints(ordered=("flights",))}
    """The legs of a trip have an order. The hint stands under a tool that every install has."""

    def tasks(self) -> Iterator[Task]:
        for (domain, source), tasks in listed().items():
            schemas = [tool.get_info() for tool in _tools(domain).values()]
            policy = _module(f"envs.{domain}.wiki").WIKI
            for number, task in enumerate(tasks):
                yield Task(
                    id=f"{domain}-{source}-{number}",
                    group=f"{domain}-{source}-{task.user_id}",
                    split=_SPLITS[source],
                    system=policy,
                    tools=schemas,
                    user=f"{_PREFACE}\n\n{task.instruction}",
                    greeting=_GREETING,
                    calls=[_calls(domain, task)],
                    answer_contains=task.outputs,
                    rules=(*_RULES[domain], *_COMMON_RULES),
                    stop=_HAND_OFF,
                    may_stop=True,
                    ignore=("summary", "thought"),
                    data=domain,
                )

    def reset(self, task: Task) -> _State:
        return _State(task.data, {name: _Table(rows) for name, rows in _database(task.data).items()})

    def call(self, state: _State, name: str, arguments: Json) -> Any:
        if name == "calculate" and "**" in arguments["expression"]:  # it evaluates 9**9**9**9, which never returns
            raise Refusal("powers are not supported")
        return _tools(state.domain)[name].invoke(data=state.tables, **arguments)

    def snapshot(self, state: _State) -> Any:
        return state.tables

    def changed(self, state: _State) -> list[tuple[str, str]]:
        return [(name, key) for name, table in state.tables.items() for key in table.taken]

    def copy(self, state: _State) -> _State:
        tables = {name: _Table(table) for name, table in state.tables.items()}
        for name, key in self.changed(state):
            tables[name][key]  # which copies the row
        return _State(state.domain, tables)
