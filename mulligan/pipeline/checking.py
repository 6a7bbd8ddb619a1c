"""`mulligan check`: whether domains are sound."""

from collections.abc import Sequence
from os import PathLike

from mulligan.core.errors import MulliganError
from mulligan.core.progress import bar
from mulligan.core.records import Json
from mulligan.core.taxonomy import FaultType
from mulligan.envs.catalog import load_domains
from mulligan.rollout.soundness import Findings, check_workflow, workflows_to_check


def check_domains(
    domains: Sequence[str | PathLike[str]] = (), *, seeds: int = 2, composed: int = 20
) -> dict[str, Json]:
    """Play every workflow under every fault, at `seeds` seeds, with up to `composed` new workflows of each split.

    A domain is a built-in one's name or a Python file, and none is every built-in. Returns, for each, the numbers of
    `written` and `composed` workflows and of `episodes`, the fault types that it `cannot_show`, and its `problems`.
    """
    if seeds < 1 or composed < 0:
        raise MulliganError("seeds must be at least 1, and composed at least 0")
    report = {}
    for domain in load_domains([str(name) for name in domains] or None):
        findings = Findings()
        workflows = workflows_to_check(domain, composed, findings)
        with bar(domain.name, len(workflows)) as advance:
            for workflow in workflows:
                check_workflow(domain, workflow, seeds, findings)
                advance()
        report[domain.name] = {
            "written": findings.written,
            "composed": findings.composed,
            "episodes": findings.episodes,
            "cannot_show": [kind.value for kind in FaultType if kind not in findings.shown],
            "problems": findings.problems,
        }
    return report
