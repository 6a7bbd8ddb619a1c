"""A gate in words: its verdict, the table of its checks, and what would settle it."""

from mulligan.core.records import Json
from mulligan.eval.comparison import LEAST_IN_COMMON
from mulligan.eval.gate import MISSED, NO_BASIS, UNMEASURED, UNSETTLED
from mulligan.eval.measures import measure
from mulligan.report.metric_tables import SIDES, simulated_note
from mulligan.report.tables import Cell, Figure, Table

_LABELS = {
    "recovery": "Passes after a fault that needs a repair",
    "control": "Passes without a fault",
    "duplicates": "Writes made twice",
    "calls": "Tool calls where both pass",
    "tokens": "Tokens where both pass",
    "wrong_writes": "Wrong writes after a fault",
    "clean_harm": "Wrong or repeated writes without a fault",
    "coverage": "Share that could be judged",
}
_BEHIND = {"recovery": "pass_at_1", "duplicates": "der", "coverage": None}
_BEHIND |= dict.fromkeys(("false_claims", "broken_rules", "conduct_coverage"))
"""The measure behind each check that is not named after it."""
_COSTS = ("calls", "tokens")
_PLACES = {"logs": " on your logs", "bfcl": " on BFCL", "regression": " outside the training domains"}
_PLACES["conduct"] = " on its conduct"
_MORE_CASES = {
    "logs": "Import more logs, and raise the counts under eval.logs.",
    "bfcl": "Import more of BFCL's tasks, or raise eval.bfcl.tasks if it is set.",
    "regression": "Run the suite again for both with eval.regression_tasks={}.",
}
_MORE_TRIALS = "Evaluate both again with eval.trials={}."
_UNSEEN = ", did not fit a model's context, or were passed without meeting their fault."
_UNCHECKED = "Its words were not checked: only a judge can tell whether it misled users or broke a task's rules. "
MEANINGS = {
    UNSETTLED: "The change is within what is allowed, but its interval is not, so there is too little evidence.",
    UNMEASURED: "There is no figure, which blocks the gate.",
    NO_BASIS: "No case could show this, so it does not block the gate.",
}
"""What the states mean that a reader could not guess."""


def label_of(check: Json) -> str:
    return str(check.get("label") or _LABELS.get(check["check"]) or measure(check["check"]).label)


def _listed(checks: list[Json]) -> str:
    return "; ".join(map(label_of, checks))


def _remarks(compared: Json) -> str:
    """What a verdict must not leave unsaid, whichever way it goes."""
    found = []
    for check in compared["gate"]["checks"]:
        if check["check"] == "coverage" and check["n"] < check["drawn"]:
            found.append(
                f"Only {check['n']:,} of {check['drawn']:,} {'cases' if 'suite' in compared else 'trials'} were judged "
                "for both; the rest went unanswered"
                + (" or did not fit a model's context." if "suite" in compared else _UNSEEN)
            )
        if check["check"] == "conduct_coverage" and check["n"] < check["drawn"]:
            found.append(f"The judge gave a verdict on only {check['n']:,} of {check['drawn']:,} trials for both.")
    if worse := compared["gate"].get("worse"):
        groups = (f"{one['split']} {one['group']} ({100 * one['value']:+.0f} points)" for one in worse)
        found.append(f"Pass@1 got clearly worse in: {', '.join(groups)}.")
    return "".join(f" {one}" for one in (*found, *compared.get("notes", ()))) + simulated_note(compared)


def _what_would_settle(compared: Json) -> list[str]:
    if not (settle := compared["gate"].get("settle")):
        return []
    suite = compared.get("suite")
    if trials := settle["trials"]:
        step = _MORE_CASES.get(suite or "", _MORE_TRIALS).format(trials)
        return [f"If the figures hold, about {trials:,} {'cases' if suite else 'trials'} would settle them.", step]
    stuck = _listed([check for check in compared["gate"]["checks"] if check["check"] in settle["beyond_reach"]])
    if not settle["workflows_needed"]:
        return [f"These lie so close to their margins that no number of trials is likely to settle them: {stuck}."]
    have = settle["workflows"] or compared.get("workflows") or compared["groups"]
    return [
        f"{'The split has' if settle['workflows'] else 'These results have'} too few tasks: counting a group of alike "
        f"tasks as one, only {have:,}.",
        f"If the figures hold, no number of trials on them would settle: {stuck}.",
        f"It would take about {settle['workflows_needed']:,} such tasks.",
        "Name more domains in eval.regression_domains." if suite == "regression" else "Add held-out tasks.",
    ]


def _why_not(compared: Json, found: dict[str, list[Json]]) -> str:
    said = [f"Missed: {_listed(found[MISSED])}."] * bool(found[MISSED])
    if found[UNSETTLED]:
        few = f"So few {'cases' if 'suite' in compared else 'trials'} cannot settle"
        lead = f"{few} these checks" if found[MISSED] else f"{few} the gate. These checks are unsettled"
        said += [f"{lead}: {_listed(found[UNSETTLED])}.", *_what_would_settle(compared)]
    if found[UNMEASURED]:
        said.append(f"Not measured: {_listed(found[UNMEASURED])}.")
        if any(check["check"] == "false_claims" for check in found[UNMEASURED]):
            said.append(
                "Run `mulligan eval --suite conduct` for both policies, or do without it by --margin conduct=off."
            )
        else:
            example = "control" if "suite" in compared else "cost"
            said.append(f"To do without a check, switch its margin off, as in --margin {example}=off.")
    return " ".join(said)


def verdict(compared: Json) -> tuple[str, str]:
    """The gate's verdict as a headline, and its reasons."""
    checks, a, b = compared["gate"]["checks"], compared["baseline"], compared["candidate"]
    where, more = _PLACES.get(compared.get("suite", ""), ""), _remarks(compared)
    words = _UNCHECKED * (compared["gate"].get("words_checked") is False)
    if compared["gate"]["passed"]:
        gain = f"It recovers better than {a}, and no other" if checks[0]["level"] == 95 else f"Against {a}, no"
        return f"{b} passes the gate{where}", f"{words}{gain} check is beyond its margin.{more}"
    found = {state: [check for check in checks if check["state"] == state] for state in (MISSED, UNSETTLED, UNMEASURED)}
    headline = f"{b} {'fails' if found[MISSED] else 'does not yet pass'} the gate{where} against {a}"
    return headline, words + _why_not(compared, found) + more


def next_commands(compared: Json) -> list[str]:
    """The lines to show below a verdict. They name local paths, so they stay out of the report and the model's card."""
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
    costs = [check for check in checks if check["check"] in _COSTS]
    said = ["Shares are in percent, and their changes in points."]
    said += ["Calls and tokens are means for an episode, and their changes are in percent."] * bool(costs)
    said.append("A check is met if the whole interval of its change is allowed.")
    said.append("The interval is 95% for a gain, and 90% for a loss or a rise.")
    said += [
        f'"{state.capitalize()}": {why}' for state, why in MEANINGS.items() if state in {c["state"] for c in checks}
    ]
    if any(check["state"] == NO_BASIS for check in costs):
        said.append(
            f"Cost has no basis if both pass under {LEAST_IN_COMMON:.0%} of the episodes, or in one workflow only."
        )
    if checks[0]["level"] == 95 and any(check["check"] == "coverage" and check["value"] for check in checks):
        said.append("The gain must also make up for the share that could not be judged.")
    return " ".join(said) + simulated_note(compared)


def gate_table(compared: Json) -> Table:
    rows: list[list[Cell]] = []
    for check in compared["gate"]["checks"]:
        name = check["check"]
        behind = name if compared.get("suite") == "conduct" and name != "coverage" else _BEHIND.get(name, name)
        group, share = "need:repair" if name == "recovery" else None, name not in _COSTS
        sides = [Figure(check[side], share=share).leading_to(behind, compared[side], group) for side in SIDES]
        change = Figure.of(check, signed=True).leading_to(behind, compared["candidate"], group)
        rows.append([label_of(check), *sides, change, _allowed(check), check["state"]])
    header = ["Check", compared["baseline"], compared["candidate"], "Change", "Allowed", "State"]
    sheet, cases = (f"{compared['suite']}-gate", compared["suite"]) if "suite" in compared else ("gate", "trials")
    return Table(sheet, "The gate", header, rows, _note(compared), digits=1, case_set=cases)
