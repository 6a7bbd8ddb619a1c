"""Composes new workflows from a domain's tools: one to three writes, each with the reads that supply its arguments.

A composed workflow's name spells out its steps, so the name alone is enough to rebuild it for a stored episode.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from string import Formatter

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.hashing import digest, rng_of, seed_of
from mulligan.core.progress import say_once
from mulligan.core.records import Json, Split
from mulligan.engine.worker import WorkerStopped
from mulligan.envs.domains.solution import order_matters
from mulligan.envs.domains.state import State
from mulligan.envs.domains.tools import Tool
from mulligan.envs.domains.workflows import Domain, Entry, Step, Workflow

PREFIX = "composed:"
_WITH_ROUTES = "*"
_MOST_STEPS = 6
_MOST_WRITES = 3
_SEEDS = 3
_SHARES: tuple[Split, ...] = ("train", "train", "train", "train", "validation", "test")

Plan = tuple[tuple[Tool, ...], dict[str, Tool | None]]
"""Tools in an order that works, and what supplies each argument: one of them, or None for the request."""


@lru_cache(maxsize=1024)
def composed(domain: Domain, name: str) -> Workflow:
    tools = {tool.name: tool for tool in domain.tools}
    steps: list[Entry] = []
    for part in name.removeprefix(PREFIX).split("+"):
        tool = tools[part.removesuffix(_WITH_ROUTES)]
        steps.append(_routes(domain)[tool] if part.endswith(_WITH_ROUTES) else tool)
    anything = " ".join(f"{{{argument}}}" for tool in domain.tools for argument in tool.inputs)
    workflow = Workflow(name, "train", steps, anything)  # its requests and split follow from the wired steps
    workflow.requests, workflow.split = _requests(workflow), _split_of_job(domain, _jobs(workflow)[0])
    return workflow


@lru_cache(maxsize=64)
def _routes(domain: Domain) -> dict[Tool, Entry]:
    return {step.tool: step.routes for w in domain.workflows for step in w.steps if len(step.routes) > 1}


def _phrase(step: Step) -> str:
    """Returns a step's phrase in a request.

    Each argument becomes a placeholder, or the phrase of the step that produces it.
    """

    def noun(name: str, conversion: str | None) -> str:
        if producer := step.producers.get(name):
            return _phrase(producer) if producer.tool.writes == "no" else f"that {name}"
        return f"{{{name}!{conversion}}}" if conversion else f"{name.replace('_', ' ')} {{{name}}}"

    parts = Formatter().parse(str(step.tool.says))
    return "".join(text + (noun(name, conversion) if name else "") for text, name, _, conversion in parts)


def _jobs(workflow: Workflow) -> list[frozenset[str]]:
    """Returns the workflow's jobs. A job is the ids of one write and of all the steps that feed it."""
    return [step.ancestors | {step.id} for step in workflow.steps if step.tool.writes != "no"]


def _requests(workflow: Workflow) -> tuple[str, ...]:
    jobs = [_phrase(step) for step in workflow.steps if step.tool.writes != "no"]
    sentences = " ".join(f"{job[0].upper()}{job[1:]}." for job in jobs)
    return sentences, f"Please {', and '.join(jobs)}.", f"To do: {'; '.join(jobs)}."


def _merged(first: Plan, second: Plan) -> Plan | None:
    if any(first[1].get(name, supplier) is not supplier for name, supplier in second[1].items()):
        return None
    return tuple(dict.fromkeys(first[0] + second[0])), first[1] | second[1]


def _plans(tool: Tool, usable: list[Tool], given: Json, depth: int) -> list[Plan]:
    """Returns every way to supply a tool's arguments."""
    plans: list[Plan] = [((), {})]
    for name in tool.inputs:
        options: list[Plan] = [((), {name: None})] if name in given else []
        for supplier in usable if depth else ():
            if name in supplier.gives and supplier.writes != "overwrite" and supplier is not tool:
                options += [(t, s | {name: supplier}) for t, s in _plans(supplier, usable, given, depth - 1)]
        plans = [both for plan in plans for option in options if (both := _merged(plan, option))]
    return [((*tools, tool), suppliers) for tools, suppliers in plans]


def _split_of_job(domain: Domain, job: frozenset[str]) -> Split:
    """Returns a job's split: that of the written workflows with it, training first, or else one from its hash."""
    if all(workflow.split == "test" for workflow in domain.workflows):
        return "test"
    written = {workflow.split for workflow in domain.workflows if job <= workflow.graph}
    return next((split for split in _SHARES if split in written), _SHARES[seed_of(sorted(job)) % len(_SHARES)])


def _is_sound(domain: Domain, workflow: Workflow, plan: Plan, split: Split) -> bool:
    steps, others = workflow.steps, [other for other in domain.workflows if other.split != split]
    wired = all(plan[1][a] is (s.producers[a].tool if a in s.producers else None) for s in steps for a in s.tool.inputs)
    return (
        wired
        and all(_split_of_job(domain, job) == split for job in _jobs(workflow))
        and not any(other.graph == workflow.graph for other in domain.workflows)
        and not (split == "train" and any(other.graph <= workflow.graph for other in others))
        and not any(order_matters(workflow, *_populated(domain, seed)) for seed in range(_SEEDS))
    )


@lru_cache(maxsize=64)
def _populated(domain: Domain, seed: int) -> tuple[State, Json]:
    return domain.populated(seed, rng_of(domain.name, seed))


def compose(domain: Domain, split: Split) -> Iterator[Workflow]:
    """Yields every valid new workflow of a split, in a fixed order that mixes short and long ones."""
    usable = [tool for tool in domain.tools if tool.says]
    given = _populated(domain, 0)[1]
    jobs = [plan for tool in usable if tool.writes != "no" for plan in _plans(tool, usable, given, depth=2)]
    jobs = [job for job in jobs if _split_of_job(domain, frozenset(tool.name for tool in job[0])) == split]
    plans: dict[frozenset[Tool], Plan] = {}
    for size in range(1, _MOST_WRITES + 1):
        for group in combinations(jobs, size):
            plan: Plan | None = group[0]
            for job in group[1:]:
                plan = plan and _merged(plan, job)
            if plan and 1 < len(plan[0]) <= _MOST_STEPS:
                plans.setdefault(frozenset(plan[0]), plan)
    for plan in sorted(plans.values(), key=lambda plan: digest([tool.name for tool in plan[0]])):
        rng = rng_of([tool.name for tool in plan[0]])
        parts = [t.name + _WITH_ROUTES * (t in _routes(domain) and rng.random() < 0.5) for t in plan[0]]
        try:
            workflow = composed(domain, PREFIX + "+".join(parts))
            if _is_sound(domain, workflow, plan, split):
                yield workflow
        except WorkerStopped as error:  # each further workflow with that tool would wait as long
            say_once(f"note: no more {split} workflows of {domain.name} are composed, since {error}")
            return
        except BackendError:
            raise
        except MulliganError:  # a tool would serve twice, or refuses what another gives: not a valid workflow
            continue
