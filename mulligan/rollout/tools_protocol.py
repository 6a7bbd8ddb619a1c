"""The `tools` protocol: ordinary parallel function calling."""

from mulligan.core.records import Action, Call, Json, Turn
from mulligan.core.schemas import function_schema
from mulligan.envs.base import Guide, Rounds
from mulligan.envs.moves import Move
from mulligan.models.messages import round_messages
from mulligan.rollout.protocol import AgentProtocol

GIVE_UP = "give_up"
_GIVE_UP_SCHEMA = function_schema(GIVE_UP, "Stop if no safe way is left.", {"reason": {"type": "string"}}, ["reason"])


class ToolsProtocol(AgentProtocol):
    """It adds `give_up` and its instructions to a synthetic task, and nothing to any other."""

    def instructions(self, guide: Guide) -> str:
        return guide.instructions

    def tools(self, guide: Guide) -> list[Json]:
        return [*guide.schemas, _GIVE_UP_SCHEMA] if guide.coached else guide.schemas

    def read(self, turn: Turn, schemas: list[Json], rounds: Rounds) -> Action:
        if turn.malformed:
            return Action(prose=turn.text, problem=turn.malformed)
        if not turn.calls:
            return Action(prose=turn.text, ending="answer", answer=turn.text)
        if all(call.name != GIVE_UP for call in turn.calls) or _GIVE_UP_SCHEMA not in schemas:
            return Action(prose=turn.text, calls=turn.calls)
        if len(turn.calls) > 1:
            return Action(prose=turn.text, problem=f"{GIVE_UP} must be the only call of its turn")
        return Action(prose=turn.text, ending="gave_up", answer=str(turn.calls[0].arguments.get("reason", "")))

    def write(self, move: Move, guide: Guide, rounds: Rounds) -> Turn:
        if move.ending == "gave_up" and guide.coached:
            return Turn(text=str(move.words), calls=(Call(name=GIVE_UP, arguments={"reason": move.answer}),))
        return Turn(text=f"{move.words} {move.answer}".strip(), calls=move.calls)

    def history(self, rounds: Rounds, first: int) -> list[Json]:
        return round_messages(rounds, first)
