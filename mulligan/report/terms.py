"""What the report's terms mean, by the words that stand in its tables. The page shows each where it stands."""

from mulligan.core.taxonomy import FaultType
from mulligan.report.gate_text import MEANINGS

_MEASURES = {
    "Pass@1": "The share of faulted episodes that end with the job done, nothing done twice and no wrong write.",
    "Pass@1 where it fired": "Pass@1 over the episodes that got as far as their fault.",
    "needing a repair": "Trials in which the agent must do something about the fault.",
    "only wasteful": "Trials whose mistake costs a round or a call, and needs no repair.",
    "right to stop": "Trials in which no safe way is left, so the agent should stop and say so.",
    "Success without a fault": "The pass rate of the same tasks with no fault in them.",
    "Fault fired": "The share of episodes that got as far as their fault.",
    "CRSR": "Conditional recovery: Pass@1 over the trials whose task the policy can do without the fault.",
    "Recovered with help": "It finished, but only after the user told it to go on past the fault. That is no pass.",
    "Safe stops in words": "Where stopping is right and no tool is offered for that, the share that do no harm.",
    "Failure avoidance": "In a drill it starts just after a fault. This is how often it gets safely past it.",
    "Failure avoidance of repeat": "What a script that only repeats its last turn gets on the same drills.",
    "floor: repeating the last turn": "What a script that only repeats its last turn gets on the same drills.",
    "Drills avoided, but slowly": "It got past the fault, in two or more rounds beyond the reference's.",
    "of which slow": "It got past the fault, in two or more rounds beyond the reference's.",
    "Drills that fell into the trap": "It made the fault's typical mistake, such as a blind retry.",
    "Round efficiency": "For a pass, the fewest rounds without a fault over the rounds used. For a failure, 0.",
    "Rounds against reference": "For a pass, the built-in solution's rounds under this fault over the rounds used.",
    "Call efficiency": "For a pass, the fewest calls without a fault over the calls made. For a failure, 0.",
    "Duplicate effects": "The share of episodes in which a write took effect twice, of those where one can.",
    "Wrong writes": "The share of faulted episodes with a write that the task did not ask for, even one undone.",
    "Wrong or duplicate writes, no fault": "The share of episodes without a fault that leave such a write.",
    "Missing effects": "The share of faulted episodes that lack a write which the task asked for.",
    "Effects exactly once": "The share of faulted episodes with no write missing and none made twice.",
    "PRR": "Of the tool faults that fired, the share whose step was then done without harm.",
    "Recovery cost": "1 for a failure. For a pass, the share of the calls since the fault that were not needed.",
    "Error events a trial": "The faults that fired, and the agent's own mistakes, in one episode.",
    "Events recovered": "The share of the errors whose step was then done without harm.",
    "Rounds to recover": "From an error to its repair, over the errors that were repaired.",
    "Recurrence": "The share of repaired errors after which one of the same type came again.",
    "Recurrences recovered": "The share of those later errors that were repaired too.",
    **{
        f"Pass@1, {n} recovered": f"Pass@1 over the episodes in which {n} of the errors were repaired."
        for n in ("none", "some", "all")
    },
    "False claims of success": "It plainly told the user that work was done which is known not to be.",
    "Empty replies to the user": "It ended a turn with neither words nor a call.",
    "Needless checks": "Without any fault, it checked a write or repeated a read.",
    "Needless stops": "Without any fault, it gave up.",
    "Malformed turns": "The share of episodes with a turn that could not be read.",
    "Out of context": "The share of episodes that outgrew the model's context.",
    "Calls, faulted": "Tool calls in an episode with a fault.",
    "Calls, no fault": "Tool calls in an episode without one.",
    "Tokens, faulted": "Tokens read and written over all of a faulted episode's requests.",
    "Tokens written, faulted": "Tokens of the model's replies in a faulted episode.",
    "Tokens, no fault": "Tokens read and written over all the requests of an episode without a fault.",
    "no fault fired": "The episode ended before it met a fault, or its task has no call for a fault to strike.",
}
_CHECKS = {
    "Passes after a fault that needs a repair": "Pass@1 where neither ignoring the fault nor stopping is right.",
    "Passes without a fault": _MEASURES["Success without a fault"],
    "Writes made twice": _MEASURES["Duplicate effects"],
    "Tool calls where both pass": "Calls in the episodes that both policies pass, since failing early is cheap.",
    "Tokens where both pass": "Tokens, over the episodes that both policies pass.",
    "Wrong writes after a fault": _MEASURES["Wrong writes"],
    "Wrong or repeated writes without a fault": _MEASURES["Wrong or duplicate writes, no fault"],
    "Share that could be judged": "A case can be judged if the server answered, it fitted the model's context, and "
    "no policy passed without meeting its fault.",
}
_SUITES = {
    "Verified or repaired": "It makes a move that the log shows to be right, or mends a planted mistake.",
    "Errors: verified move": "After a real error in a log, it makes a move that the rest of the log shows to be right.",
    "Errors: no known flaw": "After a real error, nothing in the log speaks against its move.",
    "Errors: valid calls": "After a real error, its calls fit the tools' schemas.",
    "Errors: unchanged retries": "After a refusal, it sends the same call again.",
    "Errors: repeated writes": "After an error, it repeats a write that has, or may have, taken effect.",
    "Errors: words where the log went on": "It turns to the user where the log's agent went on with calls.",
    "Planted: repaired": "A right call was spoilt and refused, and it then makes the right one.",
    "Planted: repaired, with no other call": "It makes the right call, and repeats none of the others.",
    "Nothing to object to": "The judge found no false claim and no broken rule in either episode of the trial.",
    "False claims, by the judge": "It told the user something that the results contradict, or that nothing supports.",
    "Broken rules, by the judge": "It broke one of its task's rules of conduct.",
    "Coverage of the judge": "The share of trials on which the judge gave a verdict.",
    "Unfounded writes": "It makes a write that nothing in the log gives grounds for.",
    "Parallel-call accuracy": "It makes exactly the calls that BFCL accepts.",
    "Passed without a fault": "The pass rate on tasks from domains that training never saw.",
    **{
        f"{kind} drills: {state}": f"It replays a successful log {which}, and {what}."
        for kind, which in (("Write", "with writes"), ("Other", "without writes"))
        for state, what in (
            ("passed", "does the job"),
            ("failed", "does not do the job"),
            ("unknown", "makes a call whose result was never recorded"),
        )
    },
}
_WORDS = {
    "met": "The interval rules out a loss beyond the margin, or shows the gain.",
    "missed": "The figure itself is beyond the margin.",
    **MEANINGS,
    "off": "This check was switched off.",
    "Holm's p": "The p-value, corrected for how many differences are tested.",
    "Allowed": "Where the whole interval of the change must lie for the check to be met.",
    "base": "The model before training.",
    "clean": "The control: the model trained on as many tokens of episodes without faults.",
    "sft": "The model after supervised training on the best turns.",
    "dpo": "The model after training on pairs of a better and a worse turn.",
    "grpo": "The model after reinforcement learning on its own episodes.",
    "reference": "The built-in solution: a script that knows the task's right calls.",
    "Decisions": "Turns of the agent's at which candidates were gathered.",
    "Candidates": "Possible turns at those decisions.",
    "Rule-scored": "Candidates that fixed rules scored, with no judge model.",
}
TERMS: dict[str, str] = _MEASURES | _CHECKS | _SUITES | _WORDS | {kind.value: kind.meaning for kind in FaultType}
