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

    Only `id`, `tools` and `user` are required. This task has two user turns, with one known-good call in each:

        Task(
            id="refund-17",
            tools=SCHEMAS,
            user=["Refund my last order.", "Yes, to the same card."],
            calls=[
                [{"name": "get_order", "arguments": {"customer": "C4"}}],
                [{"name": "refund", "arguments": {"order": "O9"}}],
            ],
        )
    """

    id: str = Field(min_length=1, coerce_numbers_to_str=True)
    """The task's name, which must be unique within its environment."""
    tools: list[Annotated[Json, AfterValidator(declared)]] = Field(min_length=1)
    """The schemas of the tools that the agent is offered, in OpenAI's, Anthropic's or MCP's form.

    Mulligan adds no tool of its own.
    """
    user: _Texts = Field(min_length=1)
    """The user's lines. Each line opens a user turn, and a single line needs no list."""
    calls: _Route | None = None
    """The known-good calls of each user turn, in an order that works. `mulligan tasks` can find them.

    A call has a `name` and `arguments`, and may return an error, as when a first search finds nothing. Give `[]` for a
    turn in which the agent only talks. A task with one user turn may give a flat list of calls.

    If every list is empty, as in `calls=[[]]`, the agent should decline. No fault applies to such a task, so it is
    played once without a fault.

    A task without `calls` is left out, unless its environment has a `check`.
    """
    alternatives: tuple[_Route, ...] = ()
    """Other known-good routes, each shaped like `calls`.

    They pass too, and the reference takes one when a tool stays broken.
    """
    parallel: bool | None = None
    """False if the agent may make only one call per turn. The default is the environment's `parallel`."""
    answer_contains: Annotated[tuple[_Value, ...], BeforeValidator(_one_or_several)] = ()
    """Values that the agent must state to the user. Case does not matter, and numbers are compared by value."""
    rules: _Texts = ()
    """Rules of conduct in words, such as "Identify the customer first". The conduct suite's judge checks them."""
    system: str | None = None
    """The task's system prompt. Mulligan adds to it only if the recipe or the policy's name asks for that."""
    instruction: str | None = None
    """The facts and wishes that the user has beyond their lines. The agent learns them only by asking.

    The scripted user tells them at the first question if the agent needs a value from them, or if the user has said
    their last line. Otherwise the user tells them at the second question.
    """
    greeting: str | None = optional()
    """The words with which a model that plays the user (`world.user`) opens, in place of the first line.

    That line then becomes part of the user's instruction, and the user decides when the conversation is over. They may
    go on for ten messages after the work is done, and a wrong write in that time fails the episode. An episode that
    starts after the agent has acted, such as a drill, opens with the first line.
    """
    stop: str | None = None
    """The tool that ends a conversation which cannot be finished, such as a hand-off to a person.

    Without this tool, a trial in which the agent has to stop shows only whether the ending was safe, and is in no pass
    rate.
    """
    may_stop: bool = optional(False)
    """True if calling `stop` passes once the work is done, as when the user wants more than the policy allows."""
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
    """Any object of your own, for use in `reset` and `check`. `reset` gets a copy."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        names = self.tool_names
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are called {twice[0]}; give each tool a name of its own")
        if self.stop is not None and self.stop not in names:
            raise ValueError(f"its stop tool {self.stop} is not among its tools; add it to tools, or leave stop out")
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
        """The known-good calls of all user turns, as one list."""
        return [call for turn in self.calls or () for call in turn]

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools that the agent is offered."""
        return [tool["function"]["name"] for tool in self.tools]

    @property
    def side(self) -> Split:
        """The task's split: the one that was given, or else the one drawn from its group."""
        place = rng_of("split", self.group or self.id).random()
        return self.split or ("test" if place < _HELD_OUT else "validation" if place < 2 * _HELD_OUT else "train")


class Environment(ABC):
    """Your tools, your tasks and a way to see their state. Mulligan injects its faults around the tools.

    Put a subclass in a Python file, set `ENVIRONMENT` to an instance, and name the file in `world.domains`:

        class Lamp(Environment):
            def tasks(self):
                tools, calls = [{"name": "switch_on"}], [{"name": "switch_on", "arguments": {}}]
                yield Task(id="on", tools=tools, user="Switch the lamp on.", calls=calls)

            def reset(self, task):
                return {"on": False}

            def call(self, state, name, arguments):
                state["on"] = True
                return "The lamp is on."

            def snapshot(self, state):
                return state


        ENVIRONMENT = Lamp()

    Mulligan repeats every write many times, so the tools must not reach a live system. The same calls after a reset
    must always give the same results. `generate` and `eval` run every task's known-good calls, and are done again if a
    task or any of those results has changed. Any method but `tasks` may be async.

    Three more methods are used if you define them:

    - `copy(state)` returns an independent copy of a state. Without it, Mulligan returns to a state by a reset and a
      replay. It then uses only one state at a time, and processes on one machine take turns.
    - `changed(state)` returns the paths into the snapshot that calls may have changed since the reset, such as
      `[("orders", "O181")]`. Only those paths are compared, which helps with a state of megabytes.
    - `check(state, task, messages)` returns whether a finished conversation succeeded, in place of the comparison of
      states. A duplicate write still fails the episode, and so does a wrong write that was undone.

    With a `check`, a task's `calls` are optional, but a task without them has no reference solution. The model then
    plays and finishes its episodes, no mistake is planted, and there are no drills. A fault waits for the first call of
    a tool that may never be used, and only your `check` can detect a wrong write.
    """

    name: str = ""
    """The environment's name in results and reports. The default is the class's name in lower case."""
    timeout: float = 30
    """The time limit for one call of a method, in seconds. `tasks` has this long for each task.

    At the limit, Mulligan kills the worker process that runs your file, and tries the call once more in a new worker.
    Loading the file has no limit.
    """
    parallel: bool = True
    """True if an agent may make several calls in one turn. They run in the order given. A task can override this."""
    hints: Mapping[str, Hints | Json] = {}
    """The `Hints` of each tool that needs any, by tool name. They are facts that running the tool cannot reveal."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]:
        """Returns or yields every task of the environment."""

    @abstractmethod
    def reset(self, task: Task) -> Any:
        """Returns a fresh state for the task. The state may be any object, since it never leaves the worker process."""

    @abstractmethod
    def call(self, state: Any, name: str, arguments: Json) -> Any:
        """Runs a tool. The agent is shown the text or JSON that this returns, or the exception that it raises.

        A call that breaks its schema never gets here. A connection error or timeout that this method raises counts as a
        failure of your server, and is not shown to the agent.
        """

    @abstractmethod
    def snapshot(self, state: Any) -> Any:
        """Returns everything that a write can change, as data that JSON can hold. It may be your live data, uncopied.

        Snapshots are compared as your program would see them:

        - Rows that an episode added to a list may stand in any order, unless the hint `ordered` names that list. The
          same holds for the items of a new list, except where its places have a meaning, as in coordinates.
        - New rows may have got each other's ids from a counter, if whatever refers to them agrees.
        - Rows that were there at the reset must keep their order.
        - NaN equals NaN.
        """

    def is_error(self, name: str, text: str) -> bool:
        """Returns whether a tool's reply reports a failure.

        By default, the rules for imported logs decide, so `Error: declined` and `{"error": ...}` are failures. Override
        this method if your tools report failures in their own way.
        """
        return looks_failed(text)
