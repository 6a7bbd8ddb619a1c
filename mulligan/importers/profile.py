"""The profile of a folder's imported logs, which makes generated faults resemble the logged errors."""

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, validated
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.core.records import Record, Wording
from mulligan.core.taxonomy import FaultType

_TYPES = {
    "unknown tool": [FaultType.TOOL_NAME_ERROR],
    "unknown argument": [FaultType.PARAMETER_ERROR],
    "missing argument": [FaultType.PARAMETER_MISSING],
    "wrong type": [FaultType.TYPE_ERROR],
    "malformed arguments": [FaultType.TYPE_ERROR],
    "bad value": [FaultType.PARAMETER_INVALID],
    "refused": [FaultType.STATE_REFUSAL, FaultType.PARAMETER_INVALID],
    "timeout": [FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY],
    "connection lost": [FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY],
    "rate limit": [FaultType.RATE_LIMIT],
    "unavailable": [FaultType.RATE_LIMIT],
}
"""The fault types that each kind of logged error may stand for. A log cannot tell apart the types in one list."""


class Profile(Record):
    """A summary of a folder's logs: their system prompt, and the kinds and wording of their errors."""

    system_prompt: str | None
    """The commonest system prompt among those that several groups of logs share."""
    kinds: dict[str, int]
    """The number of logged errors of each kind."""
    wording: Wording
    """The commonest templates of the logs' error texts, for each kind of failure."""
    replies: dict[str, str]
    """The fixed reply of each `think` tool that always gives the same reply."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Profile":
        return validated(cls, read_json(folder.profile), folder.profile)

    @property
    def weights(self) -> dict[FaultType, float]:
        """The sampling weights of the fault types that the logs show.

        Any other type has a weight of 1. Half of the total weight follows the logs. The other half is spread evenly,
        since a silent fault never shows in a log.
        """
        weights: dict[FaultType, float] = {}
        for kind, times in self.kinds.items():
            for type_ in _TYPES[kind]:
                share = times / sum(self.kinds.values()) / len(_TYPES[kind])
                weights[type_] = round(weights.get(type_, 1) + len(FaultType) * share, 3)
        return weights


def logs_of(recipe: Recipe, folder: RunFolder) -> RunFolder | None:
    """Returns the run folder that holds the imported logs which the recipe uses, or None if it uses none."""
    logs = folder.source_of("logs", recipe.logs.folder)
    if logs and recipe.agent.protocol != "tools":
        raise MulliganError(f"the logs in {logs.root} hold tool calls, so agent.protocol must be tools")
    return logs
