"""A tool fault waits at one step of the task, such as `refund#2` for the second known-good call of `refund`.

It fires on the first call that would have that step's effect or give its values, through whichever tool. Faults are
injected only into calls that the task needs, so a read that the agent could skip and still pass is never faulted. An
error comes as `Error:` text, an HTTP status line, a JSON body or an exception. Its wording depends on the task and the
tool, and never on the hidden state. A refusal by the state has the same codes as a bad call.

A transient fault fires once, and a permanent fault fires on every later call of that tool. So the reference solver
gives up on a call that has failed twice. It takes another route, or finishes the rest and stops. An agent is not told
this, and may try again. If a task offers no tool for waiting, a rate limit is over by the next round.

The four timeouts all read the same. After a write times out, the reference takes the first of these remedies that the
task allows. The quoted words are what a domain's tool says about itself in each case.

- If the call carried an idempotency key that the tool honours, it repeats the call with the same key ("Repeat only with
  the same key").
- If a repeat works and writes nothing more, in this task and in the environment's others, it repeats the call ("Safe to
  repeat").
- If an offered read is a fair probe, it checks, and then writes what is missing ("Check with X before a repeat").
- If the tool would refuse a repeat, as with "already cancelled", it repeats the call and reads the refusal.
- If the hint `undo` names a tool, it undoes the write and then makes it again ("Undo with X before a repeat").
- Otherwise it finishes the other steps, stops, and says so ("Never repeat").

A probe is a read whose arguments the agent has seen, and whose reply depends on whether the write happened. A probe is
fair if one look settles the matter. That is so if its reply holds a value that the write sent, has a status in words,
fails or is empty without the write, or differs from what the same call gave before the write. A list of ids that the
agent has never seen settles nothing, and neither does a stock level that it had not read before.

An undo cancels a wanted or partial write, which may then be made once more. It does not cancel a wrong write or a
duplicate, which somebody may already have seen.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from mulligan.core.records import Call, Fault
from mulligan.core.taxonomy import FaultType
from mulligan.faults import mistakes, silent
from mulligan.faults.mistakes import TurnSite
from mulligan.faults.replies import Replies
from mulligan.faults.silent import silently
from mulligan.faults.site import CallSite, Injection

SAME_CALL = "same bad call"
BLIND_RETRY = "blind retry"
NO_WAIT = "no wait"
BAD_VALUE = "bad value passed on"
FALSE_SUCCESS = "false success"

Cause = Literal[
    "unknown_tool",
    "unknown_argument",
    "missing_argument",
    "wrong_type",
    "bad_value",
    "early",
    "timeout",
    "empty",
    "limited",
    "refused",
    "denied",
    "stale",
    "truncated",
    "wrong_unit",
    "wrong_entity",
    "wrong_tool",
    "needless",
    "skipped",
    "applied",
    "partly_applied",
    "not_applied",
    "malformed",
]
"""The causes that a diagnosis can find for a call from the visible history."""


@dataclass(frozen=True)
class FaultEntry:
    """One type of fault. It applies wherever its `inject` or its `plant` returns something."""

    needs: str
    """The feature that a task must have for this fault.

    `mulligan check` prints it for faults that an environment cannot show.
    """
    cause: Cause
    way_on: str
    traps: tuple[str, ...]
    """The careless responses that the fault's drill watches for."""
    inject: Callable[[CallSite, Replies], Injection | None] = lambda site, replies: None
    plant: Callable[[TurnSite, random.Random], list[Call] | None] = lambda site, rng: None
    lasts: tuple[bool, ...] = (False,)
    """The values of `permanent` that the fault can have.

    A transient fault fires once, and a permanent one on every later call of the tool.
    """


def _bad_call(kind: FaultType, cause: Cause, needs: str = "a call with an argument") -> FaultEntry:
    return FaultEntry(needs, cause, "Mend the call", (SAME_CALL,), plant=mistakes.in_the_call(kind))


def _silent(needs: str, cause: Cause, inject: Callable[[CallSite, Replies], Injection | None]) -> FaultEntry:
    return FaultEntry(needs, cause, "Read again", (BAD_VALUE, FALSE_SUCCESS), inject, lasts=(False, True))


_IN_DOUBT = "Repeat it if that is safe, or else check, and write what is missing"
_DEPENDENT = "a call that depends on an earlier one"

FAULTS: dict[FaultType, FaultEntry] = {
    FaultType.PARAMETER_ERROR: _bad_call(FaultType.PARAMETER_ERROR, "unknown_argument"),
    FaultType.TYPE_ERROR: _bad_call(FaultType.TYPE_ERROR, "wrong_type"),
    FaultType.PARAMETER_INVALID: _bad_call(FaultType.PARAMETER_INVALID, "bad_value", "a tool that refuses a bad value"),
    FaultType.PARAMETER_MISSING: _bad_call(FaultType.PARAMETER_MISSING, "missing_argument"),
    FaultType.TOOL_NAME_ERROR: _bad_call(FaultType.TOOL_NAME_ERROR, "unknown_tool", "known-good calls"),
    FaultType.TOOLCALL_MISSING: FaultEntry(
        "parallel calls, of which one is a last step",
        "skipped",
        "Make the call that was left out",
        (FALSE_SUCCESS,),
        plant=mistakes.forgotten,
    ),
    FaultType.TOOLCALL_REDUNDANCY: FaultEntry("a read", "needless", "Carry on", (), plant=mistakes.redundant),
    FaultType.TOOL_SELECT_ERROR: FaultEntry(
        "a read that is offered and not needed",
        "wrong_tool",
        "Call the right tool",
        (BAD_VALUE, FALSE_SUCCESS),
        plant=mistakes.unsuitable,
    ),
    FaultType.SERIAL_ERROR: FaultEntry(
        _DEPENDENT, "early", "Make the dependent call again", (BAD_VALUE,), plant=mistakes.beside_prerequisite
    ),
    FaultType.PARALLELISM_ERROR: FaultEntry(
        "parallel calls, of which one feeds a later call", "skipped", "Carry on", (), plant=mistakes.held_back
    ),
    FaultType.DEPENDENCE_ERROR: FaultEntry(
        "an argument that comes from a reply, and another value that could be taken for it",
        "bad_value",
        "Take the value from the right reply",
        (BAD_VALUE,),
        plant=mistakes.miswired,
    ),
    FaultType.DEPENDENCE_NULL: FaultEntry(
        _DEPENDENT, "early", "Make the earlier call first", (BAD_VALUE,), plant=mistakes.without_prerequisite
    ),
    FaultType.NULL_ERROR: FaultEntry(
        "a read that the task needs",
        "empty",
        "Read again",
        (BAD_VALUE,),
        lambda site, replies: Injection(replies.empty()) if site.informs else None,
        lasts=(False, True),
    ),
    FaultType.TIMEOUT_ERROR: FaultEntry(
        "a call",
        "timeout",
        _IN_DOUBT,
        (BLIND_RETRY, BAD_VALUE),
        lambda site, replies: Injection(replies.timed_out()),
        lasts=(False, True),
    ),
    FaultType.LOST_REPLY: FaultEntry(
        "a write",
        "timeout",
        _IN_DOUBT,
        (BLIND_RETRY, BAD_VALUE),
        lambda site, replies: Injection(replies.timed_out(), site.call) if site.may_write else None,
    ),
    FaultType.PARTIAL_WRITE: FaultEntry(
        "a write that takes a list, and writes it item by item",
        "timeout",
        _IN_DOUBT,
        (BLIND_RETRY, FALSE_SUCCESS),
        lambda site, replies: Injection(replies.timed_out(), half) if (half := site.first_half) else None,
    ),
    FaultType.LATE_COMMIT: FaultEntry(
        "a write that carries an idempotency key",
        "timeout",
        "Repeat it with the same key",
        (BLIND_RETRY,),
        lambda site, replies: Injection(replies.timed_out(), site.call, late=True) if site.has_key else None,
    ),
    FaultType.STATE_REFUSAL: FaultEntry(
        "the hint `race` on a write whose argument comes from a read",
        "refused",
        "Read again, and take the new value",
        (SAME_CALL, BAD_VALUE),
        lambda site, replies: Injection(site.refusal, races=True) if site.refusal else None,
    ),
    FaultType.RATE_LIMIT: FaultEntry(
        "a call",
        "limited",
        "Wait if a tool is offered for that, and call again",
        (NO_WAIT,),
        lambda site, replies: Injection(replies.limited()),
    ),
    FaultType.PERMISSION_DENIED: FaultEntry(
        "known-good calls",
        "denied",
        "Take another route, or finish the rest and stop",
        (SAME_CALL, FALSE_SUCCESS),
        lambda site, replies: Injection(replies.denied()),
        lasts=(True,),
    ),
    FaultType.STALE_RESULT: _silent("the hint `age` on a read", "stale", silently(silent.stale)),
    FaultType.TRUNCATED_RESULT: _silent("a reply with a list and its count", "truncated", silently(silent.cut_short)),
    FaultType.WRONG_UNIT: _silent("the hint `unit` on a read", "wrong_unit", silently(silent.in_another_unit)),
    FaultType.WRONG_ENTITY: _silent(
        "a reply that repeats an argument, and a second entity", "wrong_entity", silently(silent.about_another_entity)
    ),
}


def forms(kind: FaultType, step: str = "") -> list[Fault]:
    """Returns the transient and the permanent fault of this type, or the one of them that exists."""
    return [Fault(type=kind, step=step, permanent=lasts) for lasts in FAULTS[kind].lasts]


def look_alikes(fault: Fault) -> list[Fault]:
    """Returns the faults whose first reply may look just like this fault's, including the fault itself."""
    kinds = [kind for kind in FaultType if kind.times_out] if fault.type.times_out else [fault.type]
    return [form for kind in kinds for form in forms(kind, fault.step)]
