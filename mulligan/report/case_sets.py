"""This module collects the cases behind the report's figures: each set of trials, and each suite's cases."""

from mulligan.core.records import Json
from mulligan.eval.suites.gates import CASE_SUITES
from mulligan.report.contents import ReportContents
from mulligan.report.suite_cases import suite_cases
from mulligan.report.trial_cases import trial_cases


def _sides(name: str, names: list[str], found: ReportContents) -> list[str]:
    """A set opens on the policies of its own gate, or else on those of another, or else on its first and last."""
    gates = (found.gates[one] for one in (name, *found.gates) if one in found.gates)
    pairs = ([gate["baseline"], gate["candidate"]] for gate in gates)
    return next((pair for pair in pairs if {*pair} <= {*names}), [names[0], names[-1]])


def case_sets(found: ReportContents) -> dict[str, Json]:
    """Returns the sets by name, with that of the leading gate first."""
    sets = {name: trial_cases(name, own, found) for name, own in found.trial_sets.items()}
    sets |= {suite: suite_cases(suite, found) for suite in CASE_SUITES if suite in found.suites}
    for name, own in sets.items():
        own["sides"] = _sides(name, [policy["name"] for policy in own["policies"]], found)
    return {name: sets[name] for name in found.gates} | sets
