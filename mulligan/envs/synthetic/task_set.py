"""A synthetic domain as a source of tasks."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import rng_of
from mulligan.core.recipe import WorldSettings
from mulligan.core.records import Fault, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.envs.base import Scenario, TaskSet
from mulligan.envs.synthetic import composer
from mulligan.envs.synthetic.fault_sites import blocks, forms
from mulligan.envs.synthetic.mistakes import could_plant
from mulligan.envs.synthetic.realism import ASKING_SHARE, askable, is_built_in
from mulligan.envs.synthetic.tasks import GraphTask, seeded_task
from mulligan.envs.synthetic.workflows import Domain, Workflow
from mulligan.envs.synthetic.world import GraphWorld


@dataclass(frozen=True)
class GraphScenario(Scenario):
    """A workflow. Each seed makes another task of it."""

    workflow: str
    graph: Workflow
    built_in: bool
    proven = True

    def sites(self, kind: FaultType) -> list[Fault]:
        steps = self.graph.steps
        if kind.planted:
            return [Fault(type=kind, step=step.id) for step in steps if could_plant(kind, step, self.graph)]
        return [fault for step in steps for fault in forms(kind, step, self.graph)]

    def may_end(self, fault: Fault, *, stopped: bool) -> bool:
        return blocks(fault, self.graph.step(fault.step)) == stopped

    def setup(self, common: Setup) -> Setup:
        """A task with a planted mistake leaves nothing out, since a script has no words to ask for it."""
        tier, staged = common.tier if self.built_in else "plain", any(fault.type.planted for fault in common.faults)
        may_ask = tier != "plain" and common.protocol == "tools" and not staged and askable(self.graph)
        asks = bool(may_ask) and rng_of(common.seed, "asks").random() < ASKING_SHARE
        return common.but(workflow=self.workflow, tier=tier, asks=asks)


@dataclass(frozen=True, eq=False)
class GraphTasks(TaskSet):
    """Its tasks know their graphs, so it also has silent faults, refusals by state, and words for its reference."""

    domain: Domain
    kinds = tuple(FaultType)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.domain.name

    def scenario(self, workflow: Workflow) -> GraphScenario:
        return GraphScenario(f"{self.name}/{workflow.name}", workflow, is_built_in(self.domain))

    def scenarios(self, settings: WorldSettings, split: Split, composed: int) -> list[GraphScenario]:
        return [self.scenario(workflow) for workflow in _chosen(self.domain, split, settings, composed)]

    def workflow(self, name: str) -> Workflow:
        short = name.partition("/")[2]
        try:
            if short.startswith(composer.PREFIX):
                return composer.composed(self.domain, short)
            return {workflow.name: workflow for workflow in self.domain.workflows}[short]
        except KeyError as error:
            raise MulliganError(f"the domain {self.name} no longer has the workflow {short}") from error

    def task(self, setup: Setup) -> GraphTask:
        options = setup.seed, setup.distractors, setup.vary_names, setup.system_prompt, setup.tier, setup.asks
        return seeded_task(self.domain, self.workflow(setup.workflow), *options)

    def start(self, setup: Setup) -> GraphWorld:
        return GraphWorld(self.task(setup), setup.faults, setup.wording)


@lru_cache(maxsize=128)
def _chosen(domain: Domain, split: Split, settings: WorldSettings, composed: int) -> list[Workflow]:
    def wanted(workflow: Workflow) -> bool:
        short = settings.max_steps is None or len(workflow.steps) <= settings.max_steps
        return short and workflow.split == split and workflow.topology in settings.topologies

    return [*filter(wanted, domain.workflows), *islice(filter(wanted, composer.compose(domain, split)), composed)]
