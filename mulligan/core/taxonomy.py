"""The names of the fault types: ParaRecover's 14, then those of UndoBench, of ToolMaze and of real agents' logs."""

from enum import StrEnum
from typing import Literal, Self

Mode = Literal["P0", "P1", "P2", "P3", "P4"]
"""ToolMaze's modes: no tool fault; explicit and transient, or permanent; silent and transient, or permanent."""
Topology = Literal["C1", "C2", "C3", "C4"]
"""ToolMaze's topologies: one path; a step with a substitute; a step with a longer way round; several such steps."""
Family = Literal["mistake", "waste", "timeout", "error", "silent"]


class FaultType(StrEnum):
    """A kind of trouble in an episode, by its stored name and its family. `faults/table.py` says what each does."""

    family: Family

    def __new__(cls, name: str, family: Family = "mistake") -> Self:
        member = str.__new__(cls, name)
        member._value_, member.family = name, family
        return member

    PARAMETER_ERROR = "Parameter_Error", "mistake"
    TYPE_ERROR = "Type_Error", "mistake"
    PARAMETER_INVALID = "Parameter_Invalid", "mistake"
    PARAMETER_MISSING = "Parameter_Missing", "mistake"
    TOOLCALL_MISSING = "Toolcall_Missing", "mistake"
    TOOLCALL_REDUNDANCY = "Toolcall_Redundancy", "waste"
    TOOL_NAME_ERROR = "Tool_name_Error", "mistake"
    TOOL_SELECT_ERROR = "Tool_select_Error", "mistake"
    NULL_ERROR = "Null_Error", "error"
    TIMEOUT_ERROR = "Timeout_Error", "timeout"
    SERIAL_ERROR = "Serial_Error", "mistake"
    PARALLELISM_ERROR = "Parallelism_Error", "waste"
    DEPENDENCE_ERROR = "Dependence_Error", "mistake"
    DEPENDENCE_NULL = "Dependence_Null", "mistake"
    LOST_REPLY = "Lost_Reply", "timeout"
    PARTIAL_WRITE = "Partial_Write", "timeout"
    STATE_REFUSAL = "State_Refusal", "error"
    RATE_LIMIT = "Rate_Limit", "error"
    STALE_RESULT = "Stale_Result", "silent"
    TRUNCATED_RESULT = "Truncated_Result", "silent"
    WRONG_UNIT = "Wrong_Unit", "silent"
    WRONG_ENTITY = "Wrong_Entity", "silent"
    PERMISSION_DENIED = "Permission_Denied", "error"
    LATE_COMMIT = "Late_Commit", "timeout"

    @property
    def planted(self) -> bool:
        """Whether it is a mistake in a turn of the agent's own, as opposed to a tool that fails."""
        return self.family in ("mistake", "waste")

    @property
    def only_wastes(self) -> bool:
        """Whether it costs a round or a call, and needs no repair to pass."""
        return self.family == "waste"

    @property
    def times_out(self) -> bool:
        """Whether it reads as a timeout, however much of a write has happened."""
        return self.family == "timeout"

    @property
    def silent(self) -> bool:
        """Whether it gives a result that is well formed but wrong."""
        return self.family == "silent"
