"""This module lists a run's gates, and gives one overall verdict from them."""

from dataclasses import dataclass
from typing import Literal

from mulligan.core.records import Json
from mulligan.eval.gate import MISSED
from mulligan.report.contents import TRIALS, ReportContents
from mulligan.report.gate_text import headline_of, next_steps, reasons_of, verdict

_CASES = {
    "logs": "Your held-out logs",
    "bfcl": "Single turns of BFCL",
    "regression": "Tasks outside the training domains",
}
PASSES, FAILS, OPEN = "passes", "fails", "does not yet pass"


@dataclass(frozen=True)
class Gate:
    """A gate, as the report lists it, is a comparison and the name of the cases that it is on."""

    cases: str
    compared: Json

    @property
    def state(self) -> str:
        gate = self.compared["gate"]
        return PASSES if gate["passed"] else FAILS if any(one["state"] == MISSED for one in gate["checks"]) else OPEN

    @property
    def reasons(self) -> list[str]:
        return reasons_of(self.compared)

    @property
    def next_steps(self) -> list[str]:
        return next_steps(self.compared)

    @property
    def line(self) -> str:
        return f"{self.cases}: {'. '.join(verdict(self.compared))}"


def gates_of(found: ReportContents) -> list[Gate]:
    def cases(name: str) -> str:
        if name != TRIALS:
            return _CASES[name]
        policy, results = next(iter(found.trial_sets[TRIALS].results.items()))
        by_default = (entry := found.places[policy].entry()) and not entry.settings.get("world.domains")
        return f"Trials in {'the built-in domains' if by_default else ', '.join(results.groups['domain'])}"

    return [Gate(cases(name), compared) for name, compared in found.gates.items()]


@dataclass(frozen=True)
class Verdict:
    """The verdict is what the report opens with."""

    headline: str
    reasons: list[str]
    tone: Literal["good", "bad", "unsure"]


def _why_none(found: ReportContents) -> str:
    if not (found.trial_sets or found.suites):
        return "No policy has an up-to-date evaluation. Run `mulligan eval` to get a verdict."
    return (
        "A verdict needs up-to-date results of a candidate and a baseline on the same trials, or in a suite that has "
        "a gate. Run `mulligan eval` with a --policy for each."
    )


def overall(found: ReportContents) -> Verdict:
    """The first gate gives the verdict, which also names each other gate that the candidate does not pass."""
    if not (gates := gates_of(found)):
        return Verdict("No verdict", [_why_none(found)], "unsure")
    first, others = gates[0], [gate for gate in gates[1:] if gate.state != PASSES]
    reasons = [*first.reasons, *(f"On {gate.cases[0].lower()}{gate.cases[1:]} it {gate.state}." for gate in others)]
    good = first.state == PASSES and all(gate.state != FAILS for gate in others)
    return Verdict(
        headline_of(first.compared), reasons, "good" if good else "bad" if first.state == FAILS else "unsure"
    )
