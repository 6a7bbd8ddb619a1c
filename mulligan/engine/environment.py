"""`Environment` and `Task`: how a user gives Mulligan their own tools and tasks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Json, Record, Split
from mulligan.faults.site import Hints
from mulligan.importers.error_detection import looks_failed
from mulligan.importers.schemas import declared

_HELD_OUT = 0.15


def _one_or_several(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _of_one_turn(value: Any) -> Any:
    flat = isinstance(value, list | tuple) and value and all(isinstance(call, dict) for call in value)
    return [value] if flat else value


_Texts = Annotated[tuple[str, ...], BeforeValidator(_one_or_several)]
_Value = Annotated[str, Field(coerce_numbers_to_str=True)]
_Route = Annotated[tuple[tuple[Call, ...], ...], BeforeValidator(_of_one_turn)]


class Task(Record):
    """One conversation: what the user says, the tools on offer, and calls that are known to do the job.

    Task(id="refund-17", tools=SCHEMAS, user=["Refund my last order.", "Yes, to the same card."],
         calls=[[{"name": "get_order", "arguments": {"customer": "C4"}}],
                [{"name": "refund", "arguments": {"order": "O9"}}]])
    """

    id: str = Field(min_length=1, coerce_numbers_to_str=True)
    tools: list[Annotated[Json, AfterValidator(declared)]] = Field(min_length=1)
    """Schemas in OpenAI's, Anthropic's or MCP's form."""
    user: _Texts = Field(min_length=1)
    """The user's lines, one for each user turn."""
    calls: _Route | None = None
    """The known-good calls of each user turn, in an order that works. `mulligan tasks` can find them."""
    alternatives: tuple[_Route, ...] = ()
    """Other known-good routes, each shaped like `calls`. The reference takes one when a tool stays broken."""
    parallel: bool | None = None
    """False if the agent may make only one call per turn. The default is the environment's `parallel`."""
    answer_contains: Annotated[tuple[_Value, ...], BeforeValidator(_one_or_several)] = ()
    """Values that the agent must state to the user."""
    rules: _Texts = ()
    """Rules of conduct in words, such as "Identify the customer first". The conduct suite's judge checks them."""
    system: str | None = None
    """The task's system prompt."""
    instruction: str | None = None
    """The facts and wishes that the user has beyond their lines. The agent learns them only by asking."""
    stop: str | None = None
    """The tool that ends a conversation which cannot be finished, such as a hand-off to a person."""
    ignore: _Texts = ()
    """The fields whose values are not compared, such as free text or times, at any depth of a state, reply or call."""
    group: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    """The name of a group of similar tasks, which share a split and count as one cluster in statistics.

    The default is the id.
    """
    split: Split | None = None
    """The task's split. By default it is drawn from a hash of the group: 70% train, 15% validation and 15% test."""
    confirmed: bool = Field(True, exclude=True)
    """False if nobody has confirmed that the calls reach the right goal.

    The task is then left out of training and evaluation.
    """
    data: Any = None
    """Any data of your own, for use in `reset` and `check`."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        names = self.tool_names
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are called {twice[0]}; give each tool a name of its own")
        if self.stop is not None and self.stop not in names:
            raise ValueError(f"its stop tool {self.stop} is not among its tools; add it to tools, or leave stop out")
        if self.alternatives and self.calls is None:
            raise ValueError("it has alternatives but no calls; give its usual route as calls")
        for name, route in (("calls", self.calls), *(("an alternative", route) for route in self.alternatives)):
            if route is not None and len(route) != len(self.user):
                raise ValueError(
                    f"user has {len(self.user)} lines and {name} has {len(route)} lists; "
                    "give a list for each line, and [] where the agent only talks"
                )
        return self

    @property
    def all_calls(self) -> list[Call]:
        return [call for turn in self.calls or () for call in turn]

    @property
    def tool_names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.tools]

    @property
    def side(self) -> Split:
        """The task's split: the one that was given, or else the one drawn from its group."""
        place = rng_of("split", self.group or self.id).random()
        return self.split or ("test" if place < _HELD_OUT else "validation" if place < 2 * _HELD_OUT else "train")


class Environment(ABC):
    """Your tools, your tasks and a way to see their state. Mulligan injects its faults around the tools.

    Put a subclass in a Python file, set `ENVIRONMENT` to an instance, and name the file in `world.domains`. Every write
    is repeated in many forks, so the tools must not reach a live system. The same calls must always give the same
    results.

    Three more methods are used if you define them. `copy(state)` makes a fork cheaper than a reset and a replay.
    `changed(state)` lists the paths into the snapshot that calls may have changed, so that the rest is not compared.
    `check(state, task, messages)` says whether a finished conversation succeeded, in place of the comparison of states.
    Any method but `tasks` may be async.
    """

    name: str = ""
    """The environment's name in results and reports. The default is the class's name in lower case."""
    timeout: float = 30
    """The time limit for one call of a method, in seconds."""
    parallel: bool = True
    """True if an agent may make several calls in one turn. A task can override this."""
    hints: Mapping[str, Hints | Json] = {}
    """Facts about tools that Mulligan cannot find out by running them, by tool name."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]:
        """Returns or yields every task of the environment."""

    @abstractmethod
    def reset(self, task: Task) -> Any:
        """Returns a fresh state for the task. The state may be any object."""

    @abstractmethod
    def call(self, state: Any, name: str, arguments: Json) -> Any:
        """Run a tool. The agent is shown the text or JSON that this returns, or the exception that it raises."""

    @abstractmethod
    def snapshot(self, state: Any) -> Any:
        """Returns everything that a write can change, as data that JSON can hold."""

    def is_error(self, name: str, text: str) -> bool:
        """Returns whether a tool's reply reports a failure.

        Override it if your tools report failures in their own way.
        """
        return looks_failed(text)
