"""This module puts a gate into words: its verdict, the table of its checks, and what to do next."""

from mulligan.core.records import Json
from mulligan.eval.comparison import LEAST_IN_COMMON
from mulligan.eval.gate import MET, MISSED, NO_BASIS, UNMEASURED, UNSETTLED, WAIVED
from mulligan.eval.measures import measure
from mulligan.report.gate_advice import ADVICE
from mulligan.report.metric_tables import SIDES, paired, simulated_note
from mulligan.report.tables import Cell, Figure, Table

CHECK_LABELS = {
    "recovery": "Success after a fault that needs a repair",
    "duplicates": measure("der").label,
    "calls": "Tool calls per episode that both pass",
    "tokens": "Tokens per episode that both pass",
}
_BEHIND = {"duplicates": "der", "coverage": None, "conduct_coverage": None}
_BEHIND |= {name: paired(name) for name in ("recovery", "calls", "tokens")}
"""The figure whose cases a check links to, for each check that is not named after its measure."""
_BY_THE_JUDGE = ("false_claims", "broken_rules", "conduct_coverage")
_COSTS = ("calls", "tokens")
_PLACES = {"logs": " on your logs", "bfcl": " on BFCL", "regression": " outside the training domains"}
_PLACES["conduct"] = " on its conduct"
_MORE_CASES = {
    "logs": "Import more logs, and raise the counts under eval.logs.",
    "bfcl": "Import more of BFCL's tasks, or raise eval.bfcl.tasks if it is set.",
    "regression": "Run the suite again for both with eval.regression_tasks={}.",
}
_MORE_TRIALS = "Evaluate both again with eval.trials={}."
_UNCHECKED = (
    "The agent's words were not checked, because only an LLM judge can tell whether it misled users or broke a "
    "task's rules."
)
MEANINGS = {
    MET: "The whole interval of the change is allowed.",
    MISSED: "The change itself is not allowed.",
    UNSETTLED: "The change is allowed, but part of its interval is not, so there is too little evidence.",
    UNMEASURED: "There is no figure, which blocks the gate.",
    NO_BASIS: "No case could show this, so it does not block the gate.",
    WAIVED: "This check was switched off with --margin.",
}
"""What each state of a check means."""


def _unit(compared: Json) -> str:
    return "cases" if "suite" in compared else "trials"


def label_of(check: Json, compared: Json) -> str:
    """The label says what the check's figures count."""
    if check["check"] == "coverage":
        return f"{_unit(compared).capitalize()} that could be judged"
    return str(check.get("label") or CHECK_LABELS.get(check["check"]) or measure(check["check"]).label)


def _listed(checks: list[Json], compared: Json) -> str:
    *others, last = (f'"{label_of(check, compared)}"' for check in checks)
    return f"{', '.join(others)} and {last}" if others else last


def _these(checks: list[Json], compared: Json) -> str:
    return f"{len(checks)} check{'s' * (len(checks) > 1)}: {_listed(checks, compared)}"


def _remarks(compared: Json) -> list[str]:
    """These sentences belong with the verdict, whichever way it goes."""
    found = []
    if on := compared.get("evaluated_on"):
        split = f" from the {on['split']} split" if on["split"] else ""
        found.append(f"This verdict is on {on['trials']:,} {_unit(compared)}{split}.")
    for check in compared["gate"]["checks"]:
        if check["check"] == "coverage" and check["n"] < check["drawn"]:
            found.append(
                f"Only {check['n']:,} of {check['drawn']:,} {_unit(compared)} were judged for both policies. The rest "
                + (
                    "went unanswered or did not fit a model's context."
                    if "suite" in compared
                    else "went unanswered, did not fit a model's context, or were passed without meeting their fault."
                )
            )
        if check["check"] == "conduct_coverage" and check["n"] < check["drawn"]:
            found.append(f"The judge gave a verdict for both on only {check['n']:,} of {check['drawn']:,} trials.")
    if worse := compared["gate"].get("worse"):
        groups = (f'"{one["split"]}: {one["group"]}" ({100 * one["value"]:+.0f} points)' for one in worse)
        found.append(f"Pass@1 got clearly worse in these groups of trials: {', '.join(groups)}.")
    return [*found, *compared.get("notes", ()), *filter(None, [simulated_note(compared).strip()])]


def _what_would_settle(compared: Json) -> list[str]:
    if not (settle := compared["gate"].get("settle")):
        return []
    suite = compared.get("suite")
    if trials := settle["trials"]:
        step = _MORE_CASES.get(suite or "", _MORE_TRIALS).format(trials)
        estimate = f"If the figures hold, about {trials:,} {_unit(compared)} would settle them."
        return [estimate, "That number allows for bad luck, so fewer may do.", step]
    stuck = _listed([one for one in compared["gate"]["checks"] if one["check"] in settle["beyond_reach"]], compared)
    if not settle["workflows_needed"]:
        return [
            f"No number of trials is likely to settle {stuck}, where the change lies too close to the margin.",
            "Improve the policy there, or choose another margin with --margin.",
        ]
    have = settle["workflows"] or compared.get("workflows") or compared["groups"]
    return [
        f"{'The split has' if settle['workflows'] else 'These results have'} too few tasks: counting a group of alike "
        f"tasks as one, only {have:,}.",
        f"If the figures hold, no number of trials on them would settle {stuck}.",
        f"It would take about {settle['workflows_needed']:,} such tasks.",
        "Name more domains in eval.regression_domains." if suite == "regression" else "Add held-out tasks.",
    ]


def _in_state(compared: Json, state: str) -> list[Json]:
    return [check for check in compared["gate"]["checks"] if check["state"] == state]


def _why_not(compared: Json) -> list[str]:
    missed, unsettled, unmeasured = (_in_state(compared, state) for state in (MISSED, UNSETTLED, UNMEASURED))
    said = [f"It misses {_these(missed, compared)}."] if missed else []
    if unsettled:
        lead = f"There are too few {_unit(compared)} to settle {_these(unsettled, compared)}."
        said.append(" ".join([lead, *_what_would_settle(compared)]))
    if unmeasured:
        if any(check["check"] == "false_claims" for check in unmeasured):
            step = (
                "Evaluate both policies again with the same recipe, overrides and flags, and add `--suite conduct` to "
                "that `mulligan eval` command. To do without the check, give --margin conduct=off."
            )
        else:
            example = "control" if "suite" in compared else "cost"
            step = f"To do without a check, switch its margin off, as in --margin {example}=off."
        said.append(f"There is no figure for {_these(unmeasured, compared)}. {step}")
    return said


def headline_of(compared: Json) -> str:
    """The headline says whether the candidate passes, fails, or does not yet pass."""
    candidate, where = compared["candidate"], _PLACES.get(compared.get("suite", ""), "")
    if compared["gate"]["passed"]:
        return f"{candidate} passes the gate{where}"
    ending = "fails" if _in_state(compared, MISSED) else "does not yet pass"
    return f"{candidate} {ending} the gate{where} against {compared['baseline']}"


def reasons_of(compared: Json) -> list[str]:
    """Returns the reasons for the verdict, as short paragraphs."""
    gate, baseline = compared["gate"], compared["baseline"]
    if not gate["passed"]:
        said = _why_not(compared)
    elif gate["checks"][0]["level"] == 95:
        said = [f"It recovers from errors better than {baseline}, and in no other check is it worse than is allowed."]
    else:
        said = [f"In no check is it worse than {baseline} by more than is allowed."]
    return [*[_UNCHECKED] * (gate.get("words_checked") is False), *said, *_remarks(compared)]


def verdict(compared: Json) -> tuple[str, str]:
    """Returns the gate's headline, and its reasons as one paragraph."""
    return headline_of(compared), " ".join(reasons_of(compared))


def next_steps(compared: Json) -> list[str]:
    """Returns what to do about the missed checks. Checks that have the same remedy share a paragraph."""
    by_advice: dict[str, list[Json]] = {}
    for check in _in_state(compared, MISSED):
        by_advice.setdefault(ADVICE[check["check"]], []).append(check)
    return [f"For {_listed(checks, compared)}: {advice}" for advice, checks in by_advice.items()]


def lines_below(compared: Json) -> list[str]:
    """Returns the lines that follow a verdict in plain text: the next steps, and the commands that would settle it."""
    steps = [f"- {step}" for step in next_steps(compared)]
    return [*(["", "What to do next:", *steps] if steps else []), *next_commands(compared)]


def next_commands(compared: Json) -> list[str]:
    """Returns the commands that would settle the gate. They name local paths, so the report leaves them out."""
    commands = compared["gate"].get("settle", {}).get("commands")
    return (
        ["", "To play that many trials and gate them, run:", "", *(f"    {one}" for one in commands)]
        if commands
        else []
    )


def _allowed(check: Json) -> str:
    if check["margin"] is None:
        return "any"
    points = f"{100 * check['margin']:.3g}{'%' * (check['check'] in _COSTS)}"
    if check["level"] == 95:
        return f"gain over {points}"
    return f"{'loss' if check['better'] > 0 else 'rise'} up to {points}"


def _note(compared: Json) -> str:
    checks = compared["gate"]["checks"]
    costs, gain = [check for check in checks if check["check"] in _COSTS], checks[0]["level"] == 95
    said = ["To pass the gate, a policy must meet every check: the whole interval of its change must be allowed."]
    said.append("Shares are in percent, and their changes are in percentage points.")
    said += ["Calls and tokens are means, and their changes are in percent."] * bool(costs)
    said.append(f"The intervals in brackets are {'95% for the gain, and otherwise ' * gain}90%.")
    states = {check["state"] for check in checks} - {MET}
    said += [f'"{state.capitalize()}": {why}' for state, why in MEANINGS.items() if state in states]
    if any(check["state"] == NO_BASIS for check in costs):
        said.append(
            f"Cost has no basis if both policies pass under {LEAST_IN_COMMON:.0%} of the episodes, or pass only in "
            "one workflow."
        )
    if gain and any(check["check"] == "coverage" and check["value"] for check in checks):
        said.append(f"The gain must also make up for the {_unit(compared)} that could not be judged.")
    return " ".join(said) + simulated_note(compared)


def gate_table(compared: Json) -> Table:
    """The table has a row for each check, whose figures link to the cases that the check counts."""
    rows: list[list[Cell]] = []
    for check in compared["gate"]["checks"]:
        name = check["check"]
        behind, share = _BEHIND.get(name, name), name not in _COSTS
        case_set = "conduct" if name in _BY_THE_JUDGE else None
        sides = [
            Figure(check[side], share=share).leading_to(behind, compared[side], case_set=case_set) for side in SIDES
        ]
        change = Figure.of(check, signed=True).leading_to(behind, compared["candidate"], case_set=case_set)
        rows.append([label_of(check, compared), *sides, change, _allowed(check), check["state"]])
    header = ["Check", compared["baseline"], compared["candidate"], "Change", "Allowed", "State"]
    sheet, cases = (f"{compared['suite']}-gate", compared["suite"]) if "suite" in compared else ("gate", "trials")
    return Table(sheet, "The gate", header, rows, _note(compared), digits=1, case_set=cases)
