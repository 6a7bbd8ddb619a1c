"""`mulligan check`: whether environments and domains are sound."""

from collections.abc import Sequence
from os import PathLike

from mulligan.core.errors import MulliganError
from mulligan.core.progress import bar
from mulligan.core.records import Json
from mulligan.core.taxonomy import FaultType
from mulligan.envs.catalog import load_domains
from mulligan.envs.executed.task_set import ExecutedTasks
from mulligan.envs.synthetic.task_set import GraphTasks
from mulligan.envs.synthetic.workflows import Domain
from mulligan.rollout.domain_check import DomainCheck, check_workflow, workflows_to_check
from mulligan.rollout.environment_check import check_environment


def check_domains(
    domains: Sequence[str | PathLike[str]] = (), *, seeds: int = 2, composed: int = 20
) -> dict[str, Json]:
    """Play every task or workflow under every fault. A workflow is played at `seeds` seeds, beside `composed` new ones.

    Each of `domains` is a built-in name or a Python file, and none is the synthetic world. Returns, for each, the
    number of `episodes`, the fault types that it `cannot_show`, and its `problems`. A domain also has its numbers of
    `written` and `composed` workflows. An environment has its sound `tasks` by split, why others are `left_out`, and
    for each tool that `writes`, what an agent can do after its timeout.
    """
    if seeds < 1 or composed < 0:
        raise MulliganError("seeds must be at least 1, and composed at least 0")
    report = {}
    for tasks in load_domains([str(name) for name in domains] or None):
        if isinstance(tasks, GraphTasks):
            report[tasks.name] = _check_domain(tasks.domain, seeds, composed)
        elif isinstance(tasks, ExecutedTasks):
            with bar(tasks.name, len(tasks.tasks)) as advance:
                report[tasks.name] = check_environment(tasks, advance)
    return report


def _check_domain(domain: Domain, seeds: int, composed: int) -> Json:
    found = DomainCheck()
    workflows = workflows_to_check(domain, composed, found)
    with bar(domain.name, len(workflows)) as advance:
        for workflow in workflows:
            check_workflow(domain, workflow, seeds, found)
            advance()
    return {
        "written": found.written,
        "composed": found.composed,
        "episodes": found.episodes,
        "cannot_show": [kind.value for kind in FaultType if kind not in found.shown],
        "problems": found.problems,
    }
