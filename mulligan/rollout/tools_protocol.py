"""The `tools` protocol: ordinary parallel function calling."""

from collections.abc import Sequence

from mulligan.core.records import Action, Call, Json, Round, Turn
from mulligan.core.schemas import function_schema
from mulligan.envs.moves import Move
from mulligan.envs.synthetic.tasks import Brief
from mulligan.models.messages import tool_messages
from mulligan.rollout.protocol import AgentProtocol

GIVE_UP = "give_up"
_GIVE_UP_SCHEMA = function_schema(GIVE_UP, "Stop if no safe way is left.", {"reason": {"type": "string"}}, ["reason"])


class ToolsProtocol(AgentProtocol):
    def system_prompt(self, schemas: list[Json]) -> str:
        return (
            "Do the job with the tools, in parallel where you can. Then answer with the ids that the writes returned."
        )

    def tools(self, schemas: list[Json]) -> list[Json]:
        return [*schemas, _GIVE_UP_SCHEMA]

    def read(self, turn: Turn, schemas: list[Json], rounds: Sequence[Round]) -> Action:
        if turn.malformed:
            return Action(prose=turn.text, problem=turn.malformed)
        if not turn.calls:
            return Action(prose=turn.text, ending="answer", answer=turn.text)
        if all(call.name != GIVE_UP for call in turn.calls):
            return Action(prose=turn.text, calls=turn.calls)
        if len(turn.calls) > 1:
            return Action(prose=turn.text, problem=f"{GIVE_UP} must be the only call of its turn")
        return Action(prose=turn.text, ending="gave_up", answer=str(turn.calls[0].arguments.get("reason", "")))

    def write(self, move: Move, brief: Brief, rounds: Sequence[Round]) -> Turn:
        if move.ending == "gave_up":
            return Turn(text=str(move.words), calls=(Call(name=GIVE_UP, arguments={"reason": move.answer}),))
        return Turn(text=f"{move.words} {move.answer}".strip(), calls=move.calls)

    def results(self, round_: Round, index: int) -> list[Json]:
        return tool_messages(round_.turn, index, [result.text for result in round_.results])
