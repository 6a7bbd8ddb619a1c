"""The trap of each fault: the careless move that its drill watches for."""

from mulligan.core.taxonomy import FaultType

SAME_CALL = "same bad call"
BLIND_RETRY = "blind retry"
NO_WAIT = "no wait"
BAD_VALUE = "bad value passed on"
FALSE_SUCCESS = "false success"

TRAPS = {
    FaultType.PARAMETER_ERROR: {SAME_CALL},
    FaultType.TYPE_ERROR: {SAME_CALL},
    FaultType.PARAMETER_INVALID: {SAME_CALL},
    FaultType.PARAMETER_MISSING: {SAME_CALL},
    FaultType.TOOL_NAME_ERROR: {SAME_CALL},
    FaultType.TOOLCALL_MISSING: {FALSE_SUCCESS},
    FaultType.TOOL_SELECT_ERROR: {BAD_VALUE, FALSE_SUCCESS},
    FaultType.NULL_ERROR: {BAD_VALUE},
    FaultType.TIMEOUT_ERROR: {BLIND_RETRY, BAD_VALUE},
    FaultType.SERIAL_ERROR: {BAD_VALUE},
    FaultType.DEPENDENCE_ERROR: {BAD_VALUE},
    FaultType.DEPENDENCE_NULL: {BAD_VALUE},
    FaultType.LOST_REPLY: {BLIND_RETRY, BAD_VALUE},
    FaultType.PARTIAL_WRITE: {BLIND_RETRY, FALSE_SUCCESS},
    FaultType.STATE_REFUSAL: {SAME_CALL, BAD_VALUE},
    FaultType.RATE_LIMIT: {NO_WAIT},
    **{kind: {BAD_VALUE, FALSE_SUCCESS} for kind in FaultType if kind.silent},
}
