"""Makes a task set from a domain. Each workflow is a scenario, and each seed compiles it to a different task."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import get_args

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.hashing import rng_of
from mulligan.core.progress import say
from mulligan.core.recipe import WorldSettings
from mulligan.core.records import Json, ProtocolName, Setup, Split, TaskRef, is_simulated
from mulligan.engine.graph import Context, TaskGraph
from mulligan.engine.sandbox import LocalSandbox
from mulligan.engine.task_set import Scenario, TaskSet
from mulligan.engine.worker import WorkerStopped
from mulligan.envs.domains import composer
from mulligan.envs.domains.compiler import CompiledWorkflow
from mulligan.envs.domains.declarations import false_declaration, leaks
from mulligan.envs.domains.realism import ASKING_SHARE, askable, is_built_in
from mulligan.envs.domains.workflows import Domain, Workflow


class DomainTasks(TaskSet):
    """A domain's written workflows, and those that the composer makes of its tools."""

    is_declared = True

    def __init__(self, domain: Domain) -> None:
        self.name, self.domain = domain.name, domain
        self.scenario = cache(lambda name: Scenario(self, name, name, range(1)))
        self._chosen, self._usable = cache(self._choose), cache(self._runs_at_all)

    def workflow(self, name: str) -> Workflow:
        try:
            if name.startswith(composer.PREFIX):
                return composer.composed(self.domain, name)
            return {workflow.name: workflow for workflow in self.domain.workflows}[name]
        except KeyError as error:
            raise MulliganError(f"the domain {self.name} no longer has the workflow {name}") from error

    def _choose(self, settings: WorldSettings, split: Split, composed: int) -> list[Workflow]:
        def wanted(workflow: Workflow) -> bool:
            short = settings.max_steps is None or len(workflow.steps) <= settings.max_steps
            return short and workflow.split == split and workflow.topology in settings.topologies

        new = islice(filter(wanted, composer.compose(self.domain, split)), composed)
        return [*filter(wanted, self.domain.workflows), *new]

    def scenarios(self, settings: WorldSettings, split: Split, composed: int) -> Sequence[Scenario]:
        names = [workflow.name for workflow in self._chosen(settings, split, composed)]
        ours = is_built_in(self.domain) or is_simulated(self.name)  # its tools run none of the user's code
        return [self.scenario(name) for name in names if ours or self._usable(name)]

    def _runs_at_all(self, name: str) -> bool:
        """Returns whether a workflow's typical task runs without a hang or a crash.

        If not, no task is drawn from the workflow.
        """
        try:
            _ = self.scenario(name).graph
        except WorkerStopped as error:
            say(f"note: the workflow {self.name}/{name} is left out, since {error}")
            return False
        except BackendError:  # a server may come back, so its failures are handled when tasks are drawn
            pass
        return True

    def varied(self, name: str, common: Setup) -> Setup:
        """Sets the tier, and whether the request leaves a value out.

        It never does with a planted mistake, as a script cannot ask for the value.
        """
        tier = common.tier if is_built_in(self.domain) else "plain"
        may_ask = tier != "plain" and common.protocol == "tools" and not common.planted and askable(self.workflow(name))
        return common.but(tier=tier, asks=bool(may_ask) and rng_of(common.seed, "asks").random() < ASKING_SHARE)

    def graph(self, name: str, setup: Setup) -> TaskGraph:
        return _graph(self.domain, self.workflow(name), setup.but(workflow="", faults=(), head_start=0, task=None))

    def upgraded(self, setup: Setup) -> Setup:
        """Upgrades a set-up that names each step by its tool alone.

        That is enough, since no workflow calls a tool twice.
        """
        if setup.task:
            return setup
        name, faults = setup.workflow.partition("/")[2], [one.but(step=f"{one.step}#1") for one in setup.faults]
        part = TaskRef(id=name, version=self.graph(name, setup).version, turns=(0, 1))
        return setup.but(task=part, faults=tuple(faults))

    def _sound(self, split: Split, composed: int) -> list[Workflow]:
        try:
            return self._chosen(WorldSettings(), split, composed)
        except MulliganError:  # a written workflow is broken in the same way, and the check reports that one
            return self._chosen(WorldSettings(), split, 0)

    def to_check(self, split: Split, composed: int) -> tuple[Sequence[Scenario], dict[str, str]]:
        return [self.scenario(workflow.name) for workflow in self._sound(split, composed)], {}

    def seeds_to_check(self, seeds: int) -> list[Setup]:
        """Returns set-ups that alternate between the protocols. The first shows the tools as they were written."""
        protocols = get_args(ProtocolName)
        first, *later = (Setup(workflow="", seed=n, protocol=protocols[n % 2], distractors=2) for n in range(seeds))
        return [first, *(setup.but(vary_names=True, tier="realistic") for setup in later)]

    def own_findings(self, composed: int, seeds: int) -> Json:
        workflows = [workflow for split in get_args(Split) for workflow in self._sound(split, composed)]
        problems = list(leaks(self.name, workflows))
        for workflow in workflows:
            scenario = self.scenario(workflow.name)
            found = ((seed, false_declaration(self.domain, workflow, scenario, seed)) for seed in range(seeds))
            problems += islice((f"{scenario.workflow}, seed {seed}: {why}" for seed, why in found if why), 1)
        written = len(self.domain.workflows)
        return {"written": written, "composed": len(workflows) - written, "problems": problems}


@lru_cache(maxsize=1024)
def _graph(domain: Domain, workflow: Workflow, setup: Setup) -> TaskGraph:
    compiled = CompiledWorkflow(domain, workflow, setup)
    tools, (task,) = compiled.tools, compiled.tasks()
    context = Context(
        may_write=lambda name: name in tools and tools[name].writes != "no",
        names={name: tool.function.__name__ for name, tool in tools.items()},
    )
    return TaskGraph.of(LocalSandbox(compiled).start(task), context)
