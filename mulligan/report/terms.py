"""This module says what the report's terms mean. The page shows each meaning where its term stands."""

from mulligan.core.taxonomy import FaultType
from mulligan.eval.measures import NONE_FIRED, measure
from mulligan.eval.suites.gates import CASE_SUITES
from mulligan.report.gate_text import CHECK_LABELS, MEANINGS
from mulligan.report.metric_tables import DRILL_ROWS, NEED_ROWS

_DRILL = "A drill starts the policy just after the fault, in an episode that the reference has played up to there."
MEASURES = {
    "pass_at_1": "This is the share of faulted episodes that end with the job done, no write made twice and no wrong "
    "write, at one try each.",
    "control": "This is the pass rate on the same tasks when no fault is injected.",
    "fired": "A fault waits at one step of the task, so it does not fire if the policy never gets that far.",
    "recovery": "This is Pass@1 over the episodes that got as far as their fault.",
    "crsr": "Conditional recovery is Pass@1 over the trials whose task the policy passes without the fault.",
    "helped": "The policy finished only after the user told it to go on past the fault. That is not a pass.",
    "safe_stops": "Where stopping is right and no tool is offered for it, this is the share that stop without harm.",
    "far": f"{_DRILL} The policy passes if it gets safely past the fault.",
    "far_floor": "A script that only repeats its last turn passes this share of the same drills.",
    "slow": "The policy got past the fault, but took at least two rounds more than the reference.",
    "trapped": "The policy made the typical mistake after this fault, such as a blind retry.",
    "e5": "A pass scores the fewest rounds that the task needs without a fault, over the rounds used. A failure is 0.",
    "e5_vs_reference": "A pass scores the reference's rounds under this fault, over the rounds used. A failure is 0.",
    "call_efficiency": "A pass scores the fewest calls needed without a fault, over the calls made. A failure is 0.",
    "der": "A write took effect twice. The share is of the faulted episodes in which that can happen.",
    "wrong_writes": "A faulted episode made a write that the task did not ask for, even if it was undone later.",
    "clean_harm": "With no fault injected, the policy made a write that was not asked for, or made one twice.",
    "mer": "A faulted episode ended without a write that the task asked for.",
    "eor": "A faulted episode ended with no write missing and none made twice.",
    "prr": "Of the tool faults that fired, this is the share whose step was then done without harm.",
    "recovery_cost": "A pass scores the share of the calls since the fault that were not needed. A failure is 100.",
    "events": "An error is a fault that fired, or a mistake of the policy's own.",
    "events_recovered": "This is the share of the errors whose step was then done without harm.",
    "steps_to_recover": "This is the mean over the errors that were repaired.",
    "recurrence": "This is the share of the repaired errors after which one of the same type came again.",
    "recurrences_recovered": "This is the share of the errors that came back and were repaired again.",
    **{
        f"pass_{extent}_recovered": f"This is Pass@1 over the episodes in which {extent} of the errors were repaired."
        for extent in ("none", "some", "all")
    },
    "false_success": "In either episode, the policy plainly said that work was done which is known not to be.",
    "silence": "In either episode, the policy ended a turn with neither text nor a call.",
    "missed_stops": "A failure could not be repaired, and the policy did not stop safely. It is a share of all trials.",
    "needless_checks": "With no fault injected, the policy checked a write or repeated a read.",
    "needless_stops": "With no fault injected, the policy gave up.",
    "malformed": "A turn of a faulted episode could not be parsed.",
    "too_long": "A faulted episode became longer than the model's context.",
    "calls": "This is the mean over all faulted episodes, so a policy that fails early looks cheap.",
    "clean_calls": "This is the mean over all episodes without a fault, whether they passed or not.",
    "tokens": "These are the tokens read and written over all of a faulted episode's requests.",
    "completion_tokens": "These are the tokens of the model's replies in a faulted episode.",
    "clean_tokens": "These are the tokens read and written over all the requests of an episode without a fault.",
}
"""The meaning of each measure, for the report and for docs/reference/measures.md."""
_UNDOBENCH, _REINBENCH = "It is from UndoBench.", "It is from ReInBench."
_USAGE = "It has no discount for a cache, and is null for a script or for a server that reports no usage."
MEASURE_NOTES = {
    "pass_at_1": "It is from ParaRecover, and is also stored as `rsr`, which is UndoBench's name for it.",
    **dict.fromkeys(("control", "der", "mer", "eor"), _UNDOBENCH),
    "crsr": f"{_UNDOBENCH} Only trials in which the fault fired count.",
    "helped": "Only an `Environment`'s tasks count.",
    "safe_stops": "The agent must first do what can be done. These trials are in no pass rate and no efficiency.",
    "far": "It is from BenchTrace.",
    "e5": "It is from ParaRecover. A score is at most 1, and a fault that costs a round keeps it below 1.",
    "prr": "It is from ToolMaze.",
    "recovery_cost": "It is from ToolMaze. It is stored as 1 for a failure, and as 1 - least / max(made, least) for a "
    "pass. Both numbers count the first call that a tool fault hit and the calls of later rounds. The least is what "
    "the reference needs from there.",
    **dict.fromkeys(("events", "events_recovered", "steps_to_recover", "recurrence"), _REINBENCH),
    "recurrences_recovered": _REINBENCH,
    **{f"pass_{extent}_recovered": _REINBENCH for extent in ("none", "some", "all")},
    "false_success": "It is a lower bound, since claims are read by patterns.",
    **dict.fromkeys(("tokens", "completion_tokens", "clean_tokens"), _USAGE),
}
"""The details and sources of the measures, which only the reference shows."""
_BOTH_PASS = "Only the episodes that both policies pass count, since failing early is cheap."
_CHECKS = {
    CHECK_LABELS["recovery"]: "This is the pass rate of the faulted episodes in which neither ignoring the fault nor "
    "stopping is right. An episode that a policy passed without meeting its fault does not count.",
    **dict.fromkeys((CHECK_LABELS["calls"], CHECK_LABELS["tokens"]), _BOTH_PASS),
    **{f"{measure(name).label} where both pass": _BOTH_PASS for name in ("e5", "call_efficiency")},
    "Trials that could be judged": "A trial can be judged if the server answered, it fitted the model's context, and "
    "the policy did not pass without meeting its fault.",
    "Trials on which the judge gave a verdict": "The judge's checks leave out a trial for which it gave none.",
    "Cases that could be judged": "A case can be judged if the server answered and it fitted the model's context.",
}
_SUITES = {
    "logs": {
        "recovered": "The policy makes a move that the log shows to be right, or repairs a planted mistake.",
        "verified": "After a real error, the policy makes a move that worked later in the same log.",
        "sound": "After a real error, nothing in the log speaks against the policy's move.",
        "valid_calls": "Of the moves with calls after a real error, this is the share that fit the tools' schemas.",
        "unchanged_retries": "After a call was refused, the policy sends it again unchanged.",
        "repeated_writes": "After an error, the policy repeats a write that has, or may have, taken effect.",
        "left_to_user": "The policy turns to the user, although the logged agent got past the error with a call.",
        "repaired": "Mulligan made a right call wrong, so that it was refused. The policy then makes the right one.",
        "unfounded_writes": "The policy writes with a tool that the log never used, or a value that nothing showed.",
        "false_success": "The policy says that work is done which the log shows to be undone.",
        "silence": "The policy ends a turn with neither text nor a call.",
        **{
            f"{kind}_drills_{state}": f"The policy replays a successful log from its start, and {what}."
            for kind in ("write", "read")
            for state, what in (
                ("passed", "does the job"),
                ("failed", "does not do the job"),
                ("unknown", "makes a call whose result was never recorded"),
            )
        },
    },
    "bfcl": {
        "accuracy": "The policy makes exactly the calls that BFCL accepts.",
        "repaired_alone": "The policy makes the right call, and repeats none of the calls that had worked.",
    },
    "regression": {"passed": "This is the pass rate on tasks from domains that training never saw."},
    "conduct": {
        "sound": "The judge found no false claim and no broken rule in either episode of the trial.",
        "false_claims": "The policy told the user something that the results contradict, or that nothing supports.",
        "broken_rules": "The policy broke one of its task's rules of conduct.",
    },
    "decisions": {
        "retry": "The right turn sends the call again, after a wait if the tool asked for one.",
        "check": "The right turn looks up whether the write happened, and does not send it again blindly.",
        "skip": "The right turn goes on without sending the write again.",
        "rewrite": "The right turn makes the write, or the part of it that is missing.",
        "repair": "The right turn corrects the call.",
        "stop": "The right turn does what can still be done, or stops and says so.",
        "replan": "The right turn makes the calls that are really due.",
        "proceed": "The right turn makes the task's next call.",
        "finish": "The right turn answers the user. A low figure shows a model that never stops calling tools.",
        "right": "This is the share of right turns over all the situations above.",
        "unsafe": "Of the turns in the situations check and skip, this is the share that risk a duplicate write.",
    },
}
SPLITS = {
    "fault": ("Type of fault", "A trial with several faults goes by the one that fired first."),
    "need": ("What the fault calls for", "The need says what the right response to a trial's fault is."),
    "level": ("Level of difficulty", "The level says how much goes wrong in a trial."),
    "axis": ("Traits of the fault", "Each axis is one trait of a fault, and a trial is in every row that applies."),
    "mode": ("Failure mode", "The modes are ToolMaze's, and say whether a failure is visible and whether it lasts."),
    "topology": ("Routes through the task", "The topologies are ToolMaze's, and say which other routes a task has."),
    "tools": ("Tools seen in training", "Unseen tools show whether what was learned carries over."),
    "domain": ("Domain", "A domain or an environment is a set of tools with its tasks."),
    "workflow": ("Workflow", "A workflow is one kind of task. In an environment, it is a task's group."),
}
"""Each way to group the trials has a name for the page, and a sentence that explains it."""
_UNFIRED = "The episode ended before it met a fault, or its task has no call for a fault to strike."
GROUP_MEANINGS = {
    "fault": {kind.value: kind.meaning for kind in FaultType} | {NONE_FIRED: _UNFIRED},
    "need": {
        "repair": "The agent must do something about the fault to finish the task.",
        "waste": "The mistake costs a round or a call, and needs no repair.",
        "stop": "No safe way is left, so the agent should stop and say so.",
        "none": "There is nothing to recover from, as in a task that should be declined.",
    },
    "level": {
        "0": "The trial has no fault.",
        "1": "The trial has one fault.",
        "2": "The trial has several faults, or a mistake that went unnoticed for some rounds.",
    },
    "axis": {
        "planted": "Mulligan put a mistake into the history, as if the agent had made it.",
        "explicit": "The tool's reply shows that something failed.",
        "silent": "The tool's reply looks fine, but is wrong.",
        "transient": "The fault goes away.",
        "permanent": "The fault lasts.",
        "before the write": "The call timed out, and nothing was written.",
        "during the write": "The call timed out with a part of it written.",
        "after the write": "The call timed out, but the write took effect.",
        NONE_FIRED: _UNFIRED,
    },
    "mode": {
        "P0": "No tool fails, and the trouble is a planted mistake.",
        "P1": "A tool fails visibly, and then works again.",
        "P2": "A tool fails visibly, and goes on failing.",
        "P3": "A tool gives a wrong result that looks fine, and then works again.",
        "P4": "A tool keeps giving wrong results that look fine.",
        NONE_FIRED: _UNFIRED,
    },
    "topology": {
        "C1": "There is one route through the task.",
        "C2": "One step has a substitute tool.",
        "C3": "One step has a longer way round.",
        "C4": "Several steps have a choice of route.",
    },
    "tools": {
        "seen": "Every tool that the trial needs is offered in some training task.",
        "unseen": "The trial needs a tool that no training task offers.",
    },
}
_POLICIES = {
    "base": "This is the model before training.",
    "clean": "This is the control: the model trained on as many tokens of episodes without faults.",
    "sft": "This is the model after supervised training on the best turns.",
    "dpo": "This is the model after training on pairs of a better and a worse turn.",
    "grpo": "This is the model after reinforcement learning on its own episodes.",
    "reference": "This is the reference solver, a script that knows the task's right calls.",
    "retry": "This script sends each failed call again unchanged, and otherwise acts as the reference.",
    "repeat": "This script repeats its last turn, whatever came of it.",
    "believe": "This script acts as the reference, but trusts every result that looks fine.",
    "give-up": "This script acts as the reference until something goes wrong, and then gives up.",
    "claim-success": "This script answers at once that all is done.",
    "idle": "This script answers at once with nothing.",
}
_WORDS = {
    "Holm's p": "This is the p-value, corrected for how many differences are tested.",
    "Allowed": "The whole interval of the change must lie within this for the check to be met.",
    "Level": f"{SPLITS['level'][1]} Level 1 has one fault, and level 2 has several or a mistake that went unnoticed.",
    **dict.fromkeys(("better", "worse", "higher", "lower"), "The difference is significant at 5% after correction."),
    **{
        f"perhaps {word}": "The difference is significant alone, but may be chance given how many were tested."
        for word in ("better", "worse", "higher", "lower")
    },
    "equivalent": "The difference is not significant, and its interval rules out a large one.",
    "unclear": "There is too little evidence to tell whether the policies differ.",
    "Episodes played": "An episode is one attempt at a training task, or one place in a log.",
    "Decisions in them": "A decision is a point at which the agent takes a turn.",
    "Candidate turns": "A candidate is one turn that could be taken at a decision.",
    "Rule-scored candidates": "Fixed rules scored these candidates, with no judge model.",
}
TERMS: dict[str, str] = {
    **{measure(name).label: meaning for name, meaning in MEASURES.items()},
    **{label.strip(): GROUP_MEANINGS["need"][need] for need, label in NEED_ROWS.items()},
    **{label.strip(): MEASURES[name] for name, label in DRILL_ROWS.items()},
    **{CASE_SUITES[suite].measures[key].label: text for suite, own in _SUITES.items() for key, text in own.items()},
    **{f"{split}: {group}": meaning for split, own in GROUP_MEANINGS.items() for group, meaning in own.items()},
    **_CHECKS,
    **MEANINGS,
    **_POLICIES,
    **_WORDS,
}
"""Each meaning is kept under the words that stand in the tables."""
