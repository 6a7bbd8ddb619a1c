"""UndoBench's retry layers. They lie under a policy, which sees an error only once its layer has given up."""

from collections.abc import Callable

from mulligan.core.records import Call, Result
from mulligan.engine.world import ExecutedWorld, Layer
from mulligan.faults.replies import delay_in

_TRIES = 3
_Key = Callable[[int], str | None]
"""Gives each attempt's idempotency key. None leaves the one that the agent sent, if it sent one."""


def _trying(world: ExecutedWorld, call: Call, key: _Key = lambda attempt: None, tries: int = _TRIES) -> Result:
    """Send a call again while it times out or is throttled, waiting as long as a rate limit asks."""
    result = world.send(call, key(0))
    for attempt in range(1, tries):
        if result.status not in ("timeout", "limited"):
            break
        world.injector.clock += delay_in(result) if result.status == "limited" else 0
        result = world.send(call, key(attempt))
    return result


def _blind(world: ExecutedWorld, call: Call) -> Result:
    """Each try is a new request, so a key that the agent sent covers only the first."""
    return _trying(world, call, lambda attempt: f"{len(world.answered)}/{attempt}" if attempt else None)


def _keyed_everywhere(world: ExecutedWorld, call: Call) -> Result:
    return _trying(world, call, lambda attempt: None if world.tools.carries_key(call) else f"{len(world.answered)}/0")


def _journalled(world: ExecutedWorld, call: Call) -> Result:
    """A write that was acknowledged is not sent again. Of one whose reply was lost, the journal knows nothing."""
    acknowledged = [result for earlier, result in world.answered if earlier == call and result.status == "ok"]
    if acknowledged and world.writes_once(call):
        return acknowledged[0]
    return _blind(world, call)


def _probing(world: ExecutedWorld, call: Call) -> Result:
    """After a timeout: return what the probe finds, retry once where that is known to be safe, or pass the error on."""
    if world.tools.carries_key(call) or not world.writes_once(call):
        return _trying(world, call, tries=2)
    result = world.send(call)
    if result.status == "limited":
        world.injector.clock += delay_in(result)
        return world.send(call)
    if result.status != "timeout" or (probed := world.probe(call)) is None:
        return result
    check, found = probed
    return check if found == "all" else result if found == "some" else world.send(call)


LAYERS: dict[str, Layer] = {"B0": _blind, "B2": _trying, "B2-K": _keyed_everywhere, "B5": _journalled, "B6": _probing}
