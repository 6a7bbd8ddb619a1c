"""The `tools` protocol: ordinary parallel function calling."""

from mulligan.core.records import Action, Json, Turn
from mulligan.engine.base import Rounds, Solver
from mulligan.engine.moves import Move
from mulligan.models.messages import round_messages
from mulligan.rollout.protocol import AgentProtocol


class ToolsProtocol(AgentProtocol):
    """It adds no tool and no prompt to a task."""

    def tools(self, solver: Solver) -> list[Json]:
        return solver.schemas

    def read(self, turn: Turn, schemas: list[Json], rounds: Rounds) -> Action:
        if turn.malformed:
            return Action(prose=turn.text, problem=turn.malformed)
        if not turn.calls:
            return Action(prose=turn.text, ending="answer", answer=turn.text)
        return Action(prose=turn.text, calls=turn.calls)

    def write(self, move: Move, solver: Solver, rounds: Rounds) -> Turn:
        """The call of a stop tool holds the reason for giving up itself."""
        hands_off = move.ending == "gave_up" and move.calls
        return Turn(text=f"{move.words} {'' if hands_off else move.answer}".strip(), calls=move.calls)

    def history(self, rounds: Rounds, first: int) -> list[Json]:
        return round_messages(rounds, first)
