"""What a folder's logs have in common."""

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
    "rate limit": [FaultType.RATE_LIMIT],
}
"""A log cannot tell apart the types of one list."""


class Profile(Record):
    """What a folder's logs have in common: their prompt, and the kinds and wording of their errors."""

    system_prompt: str | None
    """The commonest, of those that several groups share."""
    kinds: dict[str, int]
    wording: Wording
    replies: dict[str, str]
    """For each tool that only thinks and always says the same, what it says."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Profile":
        return validated(cls, read_json(folder.profile), folder.profile)

    @property
    def weights(self) -> dict[FaultType, float]:
        """Half of the weight follows the logs. The rest stays even, since a log shows no silent fault."""
        weights: dict[FaultType, float] = {}
        for kind, times in self.kinds.items():
            for type_ in _TYPES[kind]:
                share = times / sum(self.kinds.values()) / len(_TYPES[kind])
                weights[type_] = round(weights.get(type_, 1) + len(FaultType) * share, 3)
        return weights


def logs_of(recipe: Recipe, folder: RunFolder) -> RunFolder | None:
    logs = folder.source_of("logs", recipe.logs.folder)
    if logs and recipe.agent.protocol != "tools":
        raise MulliganError(f"the logs in {logs.root} hold tool calls, so agent.protocol must be tools")
    return logs
