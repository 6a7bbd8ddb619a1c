"""The names of the fault types: ParaRecover's 14, then those of UndoBench, of ToolMaze and of real agents' logs."""

from enum import StrEnum
from typing import Literal, Self

Mode = Literal["P0", "P1", "P2", "P3", "P4"]
"""ToolMaze's fault modes.

P0 has no tool fault. P1 is an explicit transient fault, and P2 an explicit permanent one. P3 is a silent transient
fault, and P4 a silent permanent one.
"""
Topology = Literal["C1", "C2", "C3", "C4"]
"""ToolMaze's task topologies.

C1 has one path, C2 a step with a substitute, C3 a step with a longer way round, and C4 several such steps.
"""
Family = Literal["mistake", "waste", "timeout", "error", "silent"]


class FaultType(StrEnum):
    """A type of fault, with its stored name, family and meaning. `faults/table.py` says how each type is injected."""

    family: Family
    meaning: str

    def __new__(cls, name: str, family: Family = "mistake", meaning: str = "") -> Self:
        member = str.__new__(cls, name)
        member._value_, member.family, member.meaning = name, family, meaning
        return member

    PARAMETER_ERROR = "Parameter_Error", "mistake", "A planted call has an argument with the wrong name."
    TYPE_ERROR = "Type_Error", "mistake", "A planted call has an argument of the wrong type."
    PARAMETER_INVALID = "Parameter_Invalid", "mistake", "A planted call has an argument with a wrong value."
    PARAMETER_MISSING = "Parameter_Missing", "mistake", "A planted call lacks an argument."
    TOOLCALL_MISSING = "Toolcall_Missing", "mistake", "A planted turn leaves out a last step."
    TOOLCALL_REDUNDANCY = "Toolcall_Redundancy", "waste", "A planted turn makes a needless call."
    TOOL_NAME_ERROR = "Tool_name_Error", "mistake", "A planted call names a tool that does not exist."
    TOOL_SELECT_ERROR = "Tool_select_Error", "mistake", "A planted call uses a real tool that does not suit."
    NULL_ERROR = "Null_Error", "error", "A read comes back empty."
    TIMEOUT_ERROR = "Timeout_Error", "timeout", "A call times out, and did nothing."
    SERIAL_ERROR = "Serial_Error", "mistake", "A planted turn makes a call beside the one whose result it needs."
    PARALLELISM_ERROR = "Parallelism_Error", "waste", "A planted turn holds back a call that was ready."
    DEPENDENCE_ERROR = "Dependence_Error", "mistake", "A planted call takes a value from the wrong result."
    DEPENDENCE_NULL = "Dependence_Null", "mistake", "A planted call uses a value that was never fetched."
    LOST_REPLY = "Lost_Reply", "timeout", "A write times out after it has taken effect."
    PARTIAL_WRITE = "Partial_Write", "timeout", "A batch times out with half of it written."
    STATE_REFUSAL = "State_Refusal", "error", "The state changes between a read and the write that uses it."
    RATE_LIMIT = "Rate_Limit", "error", "A tool is throttled for a while."
    STALE_RESULT = "Stale_Result", "silent", "A reply has an old value."
    TRUNCATED_RESULT = "Truncated_Result", "silent", "A reply lacks the end of its list."
    WRONG_UNIT = "Wrong_Unit", "silent", "A reply is in another unit."
    WRONG_ENTITY = "Wrong_Entity", "silent", "A reply is about something else."
    PERMISSION_DENIED = "Permission_Denied", "error", "A tool refuses every call, and says that this will last."
    LATE_COMMIT = "Late_Commit", "timeout", "A write with a key times out, and takes effect after the next read."

    @property
    def planted(self) -> bool:
        """True if the fault is a mistake planted in the agent's own turn, as opposed to a tool that fails."""
        return self.family in ("mistake", "waste")

    @property
    def only_wastes(self) -> bool:
        """True if the fault only costs a round or a call, and the episode can pass without a repair."""
        return self.family == "waste"

    @property
    def times_out(self) -> bool:
        """True if the agent sees the fault as a timeout, however much of the write took effect."""
        return self.family == "timeout"

    @property
    def silent(self) -> bool:
        """True if the fault gives a result that is well formed but wrong."""
        return self.family == "silent"
