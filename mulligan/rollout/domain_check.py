"""Proof by play that a domain is sound: each workflow is run under each fault that can strike it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from mulligan.core.errors import MulliganError
from mulligan.core.mentions import states
from mulligan.core.records import Fault, Json, Setup
from mulligan.core.taxonomy import FaultType
from mulligan.envs.graphs import task_of
from mulligan.envs.synthetic.composer import compose
from mulligan.envs.synthetic.fault_sites import blocks
from mulligan.envs.synthetic.realism import is_built_in
from mulligan.envs.synthetic.solution import order_matters
from mulligan.envs.synthetic.state import contents
from mulligan.envs.synthetic.task_set import GraphScenario
from mulligan.envs.synthetic.tasks import GraphTask
from mulligan.envs.synthetic.workflows import Domain, Workflow
from mulligan.envs.synthetic.world import GraphWorld
from mulligan.rollout.episode import MOST_ROUNDS, PROTOCOLS, LiveEpisode
from mulligan.rollout.policies import believing
from mulligan.rollout.prefix import Unstageable, stage


@dataclass
class DomainCheck:
    """What playing a domain has found so far."""

    written: int = 0
    composed: int = 0
    episodes: int = 0
    shown: set[FaultType] = field(default_factory=set)
    """The types that at least one workflow can show."""
    problems: list[str] = field(default_factory=list)


def workflows_to_check(domain: Domain, composed: int, found: DomainCheck) -> list[Workflow]:
    """The written workflows and some composed ones of each split. Any leak between splits goes into `found`."""
    try:
        new = [w for split in ("train", "validation", "test") for w in islice(compose(domain, split), composed)]
    except MulliganError as error:
        found.problems.append(f"{domain.name}: {error}")
        new = []
    found.written, found.composed = len(domain.workflows), len(new)
    workflows = [*domain.workflows, *new]
    for held in (workflow for workflow in workflows if workflow.split != "train"):
        for other in workflows:
            inside = held.graph <= other.graph if other.split == "train" else held.graph == other.graph
            if inside and other.split != held.split:
                found.problems.append(
                    f"{domain.name}/{held.name}: it is a {held.split} workflow, "
                    f"but the {other.split} workflow {other.name} has all its steps"
                )
    return workflows


def check_workflow(domain: Domain, workflow: Workflow, seeds: int, found: DomainCheck) -> None:
    """Each fault is named once, with the first seed at which it breaks. The seeds take turns at the protocols."""
    name, protocols = f"{domain.name}/{workflow.name}", list(PROTOCOLS)
    scenario = GraphScenario(name, workflow, is_built_in(domain))
    setups = [
        Setup(workflow=name, seed=seed, protocol=protocols[seed % len(protocols)], distractors=2, vary_names=seed > 0)
        for seed in range(seeds)
    ]
    setups = [setup.but(tier="realistic") if scenario.built_in and setup.seed else setup for setup in setups]
    for fault in (None, *(fault for kind in FaultType for fault in scenario.sites(kind))):
        for setup in setups:
            try:
                problem = next(_under(fault, setup, found) if fault else _without_fault(setup), None)
            except Unstageable:  # this mistake cannot be made here without harm, so it is never drawn
                continue
            except MulliganError as error:
                problem = str(error)
            found.episodes += 1
            if problem:
                lasting = "permanent " if fault and fault.permanent else ""
                where = f"{lasting}{fault.type} on {fault.step}" if fault else "no fault"
                found.problems.append(f"{name}, {where}, seed {setup.seed}: {problem}")
                if fault is None:
                    return  # it would break under every fault as well
                break


def _failure(live: LiveEpisode) -> str:
    outcome = live.outcome
    counts = {"duplicate": outcome.duplicates, "missing": outcome.missing, "unwanted": outcome.unwanted}
    effects = "".join(f", {kind} effects: {number}" for kind, number in counts.items() if number)
    errors = [f"{call.name}: {result.text}" for call, result in live.world.answered if result.status == "rejected"]
    refusal = f"; the last refusal was {errors[-1]}" if errors else ""
    return f"the reference fails (ending: {outcome.ending}{effects}){refusal}"


def _without_fault(setup: Setup) -> Iterator[str]:
    task = task_of(setup)
    world = GraphWorld(task)
    for step in task.brief.workflow.steps:
        values, output = task.solution.values[step.id], task.solution.outputs[step.id]
        before = contents(world.state)
        if any(value in (None, []) for value in output.values()):
            yield f"{step.id} returns nothing"
        for tool in (tool for route in reversed(step.routes) for tool in route if tool.writes == "no"):
            call = tool.call(values)
            result = world.send(call)
            if contents(world.state) != before:
                yield f"{tool.name} changes the state, but is not declared as a write"
            if result.status == "ok" and (flaw := task.brief.flaw(call, result)):
                yield f"a good reply of {tool.name} looks like {flaw[0]}"
            if tool.name in step.ends and tool.output(tool.run(world.state, values)) != output:
                yield f"{tool.name} gives another result than {step.id}"
        if step.tool.writes != "no":
            world.send(step.tool.call(values))
    if step_ := order_matters(task.brief.workflow, task.start, task.brief.given):
        yield f"{step_.id} changes the result of a step that does not depend on it, so their order matters"
    if all(states(task.brief.request, fact) for fact in task.facts):
        yield "the request gives away all that the answer must state"
    finished = stage(setup).finished_by_reference()
    if not finished.outcome.passed:
        yield _failure(finished)


def _state_of(live: LiveEpisode) -> dict[str, list[Json]]:
    assert isinstance(live.world, GraphWorld)
    return contents(live.world.state)


@lru_cache(maxsize=16)
def _end_state(clean: Setup, task: GraphTask) -> dict[str, list[Json]]:
    """Every fault of a task is compared with this. The task is in the key because a domain file can be edited."""
    return _state_of(stage(clean).finished_by_reference())


def _under(fault: Fault, clean: Setup, found: DomainCheck) -> Iterator[str]:
    setup = clean.but(faults=(fault,))
    live = stage(setup).finished_by_reference()
    step, world, outcome = live.view.brief.workflow.step(fault.step), live.world, live.outcome
    all_written_once = live.ending == "answer" and not (outcome.duplicates or outcome.missing)
    if not outcome.fired:
        yield "there is no wrong value to give: it needs another entity with another result, or a longer list"
    if fault.type == FaultType.STATE_REFUSAL:
        if not any(result.status == "rejected" for _, result in world.answered):
            yield f"{step.id} does not refuse after its race"
    elif all_written_once and _state_of(live) != _end_state(clean, task_of(clean)):
        yield f"the state ends up other than without the fault, so what {step.id} declares about a repeat is untrue"
    if not outcome.passed or len(live.rounds) > MOST_ROUNDS:
        yield _failure(live)
    if (live.ending == "gave_up") != blocks(fault, step):
        yield f"the reference ends with {live.ending}, which does not fit what {step.id} declares"
    if fault.type.silent:
        if not any(live.view.brief.flaw(call, result) for call, result in world.answered):
            yield "nothing in the reply shows that it is wrong"
        if _believed(setup).outcome.passed and not blocks(fault, step):
            yield "the wrong value does no harm, so an agent has no reason to notice it"
    found.shown.add(fault.type)


def _believed(setup: Setup) -> LiveEpisode:
    live = stage(setup)
    while not live.ending and len(live.rounds) < MOST_ROUNDS:
        live.play(live.view.write(believing(live.view)))
    return live
