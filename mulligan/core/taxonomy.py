"""The fault types: ParaRecover's 14, then those of UndoBench, of ToolMaze and of real agents' logs."""

from enum import StrEnum
from typing import Literal

Mode = Literal["P0", "P1", "P2", "P3", "P4"]
"""ToolMaze's: no tool fault; explicit and transient, or permanent; silent and transient, or permanent."""
Topology = Literal["C1", "C2", "C3", "C4"]
"""ToolMaze's: one path; a step with a substitute; a step with a longer way round; several steps with a choice."""


class FaultType(StrEnum):
    """A kind of trouble in an episode: a way in which a tool fails, or a mistake of the agent's own."""

    PARAMETER_ERROR = "Parameter_Error"
    TYPE_ERROR = "Type_Error"
    PARAMETER_INVALID = "Parameter_Invalid"
    PARAMETER_MISSING = "Parameter_Missing"
    TOOLCALL_MISSING = "Toolcall_Missing"
    TOOLCALL_REDUNDANCY = "Toolcall_Redundancy"
    TOOL_NAME_ERROR = "Tool_name_Error"
    TOOL_SELECT_ERROR = "Tool_select_Error"
    NULL_ERROR = "Null_Error"
    TIMEOUT_ERROR = "Timeout_Error"
    SERIAL_ERROR = "Serial_Error"
    PARALLELISM_ERROR = "Parallelism_Error"
    DEPENDENCE_ERROR = "Dependence_Error"
    DEPENDENCE_NULL = "Dependence_Null"
    LOST_REPLY = "Lost_Reply"
    PARTIAL_WRITE = "Partial_Write"
    STATE_REFUSAL = "State_Refusal"
    RATE_LIMIT = "Rate_Limit"
    STALE_RESULT = "Stale_Result"
    TRUNCATED_RESULT = "Truncated_Result"
    WRONG_UNIT = "Wrong_Unit"
    WRONG_ENTITY = "Wrong_Entity"

    @property
    def planted(self) -> bool:
        """A mistake in a turn of the agent's own, as opposed to a tool that fails."""
        return not (self.times_out or self.silent or self in _OTHER_TOOL_FAULTS)

    @property
    def only_wastes(self) -> bool:
        """Costs a round or a call, and needs no repair to pass."""
        return self in (FaultType.TOOLCALL_REDUNDANCY, FaultType.PARALLELISM_ERROR)

    @property
    def times_out(self) -> bool:
        """Reads as a timeout, whether it struck before a write, part-way through it or after the commit."""
        return self in _TIMEOUTS

    @property
    def silent(self) -> bool:
        """Gives a result that is well formed but wrong."""
        return self in _SILENT

    @property
    def can_last(self) -> bool:
        """Has a permanent form, which strikes every call on its route."""
        return self.silent or self in (FaultType.NULL_ERROR, FaultType.TIMEOUT_ERROR)


_TIMEOUTS = {FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY, FaultType.PARTIAL_WRITE}
_SILENT = {FaultType.STALE_RESULT, FaultType.TRUNCATED_RESULT, FaultType.WRONG_UNIT, FaultType.WRONG_ENTITY}
_OTHER_TOOL_FAULTS = {FaultType.NULL_ERROR, FaultType.STATE_REFUSAL, FaultType.RATE_LIMIT}
