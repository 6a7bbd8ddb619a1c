"""`Environment` and `Task`: how a user gives Mulligan their own tools and tasks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Json, Record, Split, optional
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
    """Other known-good routes, each shaped as `calls`. They are the way on when a tool stays broken."""
    parallel: bool | None = None
    """False where the policy allows one call a turn. By default it is the environment's `parallel`."""
    answer_contains: Annotated[tuple[_Value, ...], BeforeValidator(_one_or_several)] = ()
    """Values that the agent must state to the user."""
    rules: _Texts = ()
    """Rules of conduct in words, such as "Identify the customer first". The conduct suite's judge checks them."""
    system: str | None = None
    instruction: str | None = None
    """What the user knows and wants beyond their lines. The agent learns it only by asking."""
    greeting: str | None = optional()
    """What a model that plays the user opens with. It then keeps the first line to itself, and decides when to go."""
    stop: str | None = None
    """The tool that ends a conversation which cannot be finished, such as a hand-off."""
    may_stop: bool = optional(False)
    """True where calling `stop` passes once the work is done, as when the user wants more than the policy allows."""
    ignore: _Texts = ()
    """Names of fields, at any depth of the state, a reply or a call, whose values do not count: free text, or times."""
    group: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    """Tasks that are alike. They stay on one side of a split, and count as one cluster. By default it is the id."""
    split: Split | None = None
    """By default it is drawn from the group: 70% train, 15% validation and 15% test."""
    confirmed: bool = Field(True, exclude=True)
    """False where nobody has vouched for the goal that its calls reach. It is then neither trained nor tested on."""
    data: Any = None
    """Your own, for `reset` and `check`."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        names = self.tool_names
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are called {twice[0]}")
        if self.stop is not None and self.stop not in names:
            raise ValueError(f"its stop tool {self.stop} is not among its tools")
        if self.may_stop and self.stop is None:
            raise ValueError("it has may_stop but no stop tool; name one as stop")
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
        """Its split."""
        place = rng_of("split", self.group or self.id).random()
        return self.split or ("test" if place < _HELD_OUT else "validation" if place < 2 * _HELD_OUT else "train")


class Environment(ABC):
    """Tools, tasks and a way to see their state. Mulligan injects its faults around it.

    Put a subclass in a Python file, set `ENVIRONMENT` to an instance, and name the file in `world.domains`. Every
    write is repeated in many forks, so nothing behind it may be live. The same calls must always give the same results.

    Three more methods are used if you define them. `copy(state)` makes a fork cheaper than a reset and a replay.
    `changed(state)` lists the paths into the snapshot that calls may have changed, so that the rest is not compared.
    `check(state, task, messages)` says whether a finished conversation succeeded, in place of the comparison of states.
    Any method but `tasks` may be async.
    """

    name: str = ""
    """In results and reports. By default it is the class's, in lower case."""
    timeout: float = 30
    """The seconds that one call of a method may take."""
    parallel: bool = True
    """Whether an agent may make several calls in a turn, unless a task says otherwise."""
    hints: Mapping[str, Hints | Json] = {}
    """For any tool, by its name, what execution cannot find out about it."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]: ...

    @abstractmethod
    def reset(self, task: Task) -> Any:
        """A fresh state for the task: any object."""

    @abstractmethod
    def call(self, state: Any, name: str, arguments: Json) -> Any:
        """Run a tool. The agent is shown the text or JSON that this returns, or the exception that it raises."""

    @abstractmethod
    def snapshot(self, state: Any) -> Any:
        """JSON of all that a write can change."""

    def is_error(self, name: str, text: str) -> bool:
        """Whether a tool's reply reports a failure. Override it if yours say so in a way of their own."""
        return looks_failed(text)
