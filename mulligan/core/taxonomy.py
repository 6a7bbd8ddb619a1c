"""The names of the fault types: ParaRecover's 14, then those of UndoBench, of ToolMaze and of real agents' logs."""

from enum import StrEnum
from typing import Literal, Self

Mode = Literal["P0", "P1", "P2", "P3", "P4"]
"""ToolMaze's modes: no tool fault; explicit and transient, or permanent; silent and transient, or permanent."""
Topology = Literal["C1", "C2", "C3", "C4"]
"""ToolMaze's topologies: one path; a step with a substitute; a step with a longer way round; several such steps."""
Family = Literal["mistake", "waste", "timeout", "error", "silent"]


class FaultType(StrEnum):
    """A kind of trouble in an episode, with its stored name, family and meaning. `faults/table.py` brings it about."""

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
