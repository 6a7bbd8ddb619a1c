"""One verdict from a run's gates, and the list of them."""

from dataclasses import dataclass

from mulligan.core.records import Json
from mulligan.eval.gate import MISSED
from mulligan.report.contents import TRIALS, ReportContents
from mulligan.report.gate_text import verdict

_CASES = {
    "logs": "Your held-out logs",
    "bfcl": "Single turns of BFCL",
    "regression": "Tasks outside the training domains",
}
PASSES, FAILS, OPEN = "passes", "fails", "does not yet pass"


@dataclass(frozen=True)
class Gate:
    """A gate as the report lists it."""

    cases: str
    compared: Json

    @property
    def state(self) -> str:
        gate = self.compared["gate"]
        return PASSES if gate["passed"] else FAILS if any(one["state"] == MISSED for one in gate["checks"]) else OPEN

    @property
    def verdict(self) -> tuple[str, str]:
        return verdict(self.compared)

    @property
    def line(self) -> str:
        return f"{self.cases}: {'. '.join(self.verdict)}"


def gates_of(found: ReportContents) -> list[Gate]:
    def cases(name: str) -> str:
        if name != TRIALS:
            return _CASES[name]
        policy, results = next(iter(found.trial_sets[TRIALS].results.items()))
        by_default = (entry := found.places[policy].entry()) and not entry.settings.get("world.domains")
        return f"Trials in {'the built-in domains' if by_default else ', '.join(results.groups['domain'])}"

    return [Gate(cases(name), compared) for name, compared in found.gates.items()]


def overall(found: ReportContents) -> tuple[str, str, str]:
    """The first gate's headline and reasons, with what the others add; and `good`, `bad` or `unsure`."""
    if not (gates := gates_of(found)):
        evaluated = found.trial_sets or found.suites
        why = "A verdict needs two policies on the same cases." if evaluated else "Nothing current has been evaluated."
        return "No verdict", why, "unsure"
    (headline, reasons), others = gates[0].verdict, [gate for gate in gates[1:] if gate.state != PASSES]
    reasons += "".join(f" On {gate.cases[0].lower()}{gate.cases[1:]} it {gate.state}." for gate in others)
    good = gates[0].state == PASSES and all(gate.state != FAILS for gate in others)
    return headline, reasons, "good" if good else "bad" if gates[0].state == FAILS else "unsure"
