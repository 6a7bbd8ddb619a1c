"""UndoBench's retry layers.

A layer sits between a policy and its tools, so the policy sees an error only after the layer gives up.
"""

from collections.abc import Callable

from mulligan.core.records import Call, Result
from mulligan.engine.world import ExecutedWorld, Layer
from mulligan.faults.replies import delay_in

_TRIES = 3
_Key = Callable[[int], str | None]
"""A function that gives each attempt's idempotency key. None keeps the key that the agent sent, if it sent one."""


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
    """Retries blindly. Each retry is a new request, so a key that the agent sent covers only the first attempt."""
    return _trying(world, call, lambda attempt: f"{len(world.answered)}/{attempt}" if attempt else None)


def _keyed_everywhere(world: ExecutedWorld, call: Call) -> Result:
    """Retries under one idempotency key, which is added if the call carries none."""
    return _trying(world, call, lambda attempt: None if world.tools.carries_key(call) else f"{len(world.answered)}/0")


def _journalled(world: ExecutedWorld, call: Call) -> Result:
    """Retries blindly, but never resends an acknowledged write.

    The journal knows nothing of a write whose reply was lost.
    """
    acknowledged = [result for earlier, result in world.answered if earlier == call and result.status == "ok"]
    if acknowledged and world.writes_once(call):
        return acknowledged[0]
    return _blind(world, call)


def _probing(world: ExecutedWorld, call: Call) -> Result:
    """Probes after a write's timeout.

    It then returns what the probe found, retries once if that is safe, or passes the error on.
    """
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
