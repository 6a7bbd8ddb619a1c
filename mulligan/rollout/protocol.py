"""The `tools` protocol: how a task and its rounds become messages, and how a turn is read."""

from dataclasses import dataclass

from mulligan.core.records import Action, Json, Turn
from mulligan.engine.base import Move, Rounds, Solver
from mulligan.models.messages import round_messages


class ToolsProtocol:
    """Ordinary parallel function calling. It adds no tool and no prompt to a task."""

    def opening(self, solver: Solver) -> list[Json]:
        """The messages before the first round."""
        return solver.opening

    def tools(self, solver: Solver) -> list[Json]:
        """Returns the tools to pass to the chat template or the server."""
        return solver.schemas

    def read(self, turn: Turn, schemas: list[Json], rounds: Rounds) -> Action:
        """Returns what a turn asks the environment to do."""
        if turn.malformed:
            return Action(prose=turn.text, problem=turn.malformed)
        if not turn.calls:
            return Action(prose=turn.text, ending="answer", answer=turn.text)
        return Action(prose=turn.text, calls=turn.calls)

    def write(self, move: Move, solver: Solver, rounds: Rounds) -> Turn:
        """Returns a move as a model would have to write it.

        A stop tool's call holds the reason for giving up, so the text omits it.
        """
        hands_off = move.ending == "gave_up" and move.calls
        return Turn(text=f"{move.words} {'' if hands_off else move.answer}".strip(), calls=move.calls)

    def history(self, rounds: Rounds, first: int) -> list[Json]:
        """Returns the messages of these rounds, numbering their turns from `first`."""
        return round_messages(rounds, first)

    def messages(self, solver: Solver, rounds: Rounds) -> list[Json]:
        return [*self.opening(solver), *self.history(rounds, solver.history)]


def with_notes(messages: list[Json], notes: str) -> list[Json]:
    """Returns the messages with `notes` added to the system prompt, which is created if there is none."""
    if not notes:
        return messages
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": notes}, *messages]
    return [messages[0] | {"content": f"{messages[0]['content']}\n\n{notes}"}, *messages[1:]]


@dataclass(frozen=True)
class Advice:
    """Extra text for a model to read with its episode.

    It is appended to existing messages, as templates restrict the order of roles.
    """

    notes: str = ""
    """The text that is added to the system prompt."""
    hint: str = ""
    hint_at: int = 0
    """The index of the message that the hint is added to."""

    def given(self, messages: list[Json]) -> list[Json]:
        advised, at = list(messages), self.hint_at
        if self.hint:
            advised[at] = advised[at] | {"content": f"{advised[at]['content']}\n\n{self.hint}"}
        return with_notes(advised, self.notes)
