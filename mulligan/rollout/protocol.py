"""What the two protocols have in common: how a history becomes messages."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mulligan.core.records import Action, Json, Round, Turn
from mulligan.envs.moves import Move
from mulligan.envs.synthetic.tasks import Brief
from mulligan.models.messages import assistant_message, tool_messages


class AgentProtocol(ABC):
    @abstractmethod
    def system_prompt(self, schemas: list[Json]) -> str: ...

    @abstractmethod
    def tools(self, schemas: list[Json]) -> list[Json]:
        """The tools that go to the chat template or the server."""

    @abstractmethod
    def read(self, turn: Turn, schemas: list[Json], rounds: Sequence[Round]) -> Action:
        """What a turn asks the environment to do."""

    @abstractmethod
    def write(self, move: Move, brief: Brief, rounds: Sequence[Round]) -> Turn:
        """A move as a model would have to say it."""

    @abstractmethod
    def results(self, round_: Round, index: int) -> list[Json]:
        """The messages that bring a round's results back."""

    def messages(
        self, request: str, schemas: list[Json], rounds: Sequence[Round], own: str | None = None
    ) -> list[Json]:
        """A user's `own` system prompt comes before the protocol's, which says what the oracle will ask for."""
        system = "\n\n".join(filter(None, [own, self.system_prompt(schemas)]))
        messages = [{"role": "system", "content": system}, {"role": "user", "content": request}]
        for index, round_ in enumerate(rounds):
            messages.append(assistant_message(round_.turn, index))
            if round_.action.problem:
                error = f"Error: {round_.action.problem}. Nothing was run."
                replies = tool_messages(round_.turn, index, [error] * len(round_.turn.calls))
                messages += replies or [{"role": "user", "content": error}]
            elif not round_.action.ending:
                messages += self.results(round_, index)
        return messages
