"""ParaRecover's 14 error types, and what each is in this world."""

from enum import StrEnum


class FaultType(StrEnum):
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

    @property
    def planted(self) -> bool:
        """A mistake in a turn of the agent's own, as opposed to a tool that fails."""
        return self not in (FaultType.NULL_ERROR, FaultType.TIMEOUT_ERROR)

    @property
    def only_wastes(self) -> bool:
        """Costs a round or a call, and needs no repair to pass."""
        return self in (FaultType.TOOLCALL_REDUNDANCY, FaultType.PARALLELISM_ERROR)
