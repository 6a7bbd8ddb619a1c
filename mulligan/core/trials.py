"""The records that an evaluation stores: a trial, and the details of each of its episodes."""

from typing import Literal

from mulligan.core.records import Fault, Json, Need, Outcome, Record, Round, Setup, optional
from mulligan.core.taxonomy import FaultType, Topology


class Strike(Record):
    """A fault, with the round in which it fired or was planted."""

    round: int
    fault: Fault


class Commit(Record):
    """A write that really happened, whatever the agent was told."""

    round: int
    tool: str
    kind: Literal["wanted", "duplicate", "unwanted"]
    undone: bool
    arguments: Json = optional({})


class Write(Record):
    """Compares a write that a failed episode should have made with the write that it made.

    Either one may be missing.
    """

    tool: str
    verdict: Literal["right", "wrong", "missing", "duplicate", "not asked for", "undone"]
    wanted: Json | None = None
    made: Json | None = None
    differing: tuple[str, ...] = ()
    """The names of the arguments in which the two differ."""


class Event(Record):
    """An error that needed a repair, with the rounds in which it began and was repaired."""

    origin: Literal["tool", "planted", "own"]
    type: FaultType | None
    """The type of the error, or None for a turn that could not be parsed."""
    step: str | None
    onset: int
    recovered: int | None


class Tokens(Record):
    """The numbers of tokens that a model read and wrote in one episode."""

    prompt: int
    completion: int


class Course(Record):
    """The details of an evaluated episode: its rounds, and the faults and writes that were hidden from the agent."""

    rounds: tuple[Round, ...]
    start: int
    """The number of scripted rounds before the policy took over."""
    strikes: tuple[Strike, ...]
    commits: tuple[Commit, ...]
    events: tuple[Event, ...]
    recovery_cost: float | None
    needless_checks: int
    tokens: Tokens | None
    why: tuple[str, ...] = optional(())
    """The reasons why the episode failed, one sentence each."""
    writes: tuple[Write, ...] = optional(())


class Trial(Record):
    """One faulted episode, its fault-free twin and its drill."""

    id: str
    setup: Setup
    need: Need
    topology: Topology | None = None
    layer: str | None = None
    """The retry layer that ran between the policy and the tools, if any."""
    min_rounds: int
    """The fewest rounds that the task needs. This field and the next two are 0 for a task without known-good calls."""
    min_calls: int
    reference_rounds: int
    outcome: Outcome
    twin: Outcome
    avoided: bool | None
    trap: str | None
    messages: list[Json]
    twin_messages: list[Json]
    tools: list[Json]
    course: Course
    twin_course: Course
    samples: tuple[bool, ...] = ()
    """For each sampled attempt at the faulted episode, whether it passed."""
    graded: bool = optional(True)
    """False if the trial is in no faulted pass rate: it has no fault, or the agent must stop and has no stop tool."""
    can_duplicate: bool = optional(True)
    """True if the task has a write that would take effect twice if it were repeated."""
    unseen_tools: bool | None = optional()
    """True if the task needs a tool that no training task offers. It is set only for tasks of an `Environment`."""
    definition: int = optional(1)
    """The version of the rules that set up and judged the trial. Trials of different versions are never compared."""
    slow: bool = optional(False)
    """True if the policy avoided the drill's failure, but took at least two rounds more than the reference."""
    avoided_by_repeating: bool | None = optional()
    """True if the `repeat` policy also avoids the drill's failure."""
    false_claim: bool | None = optional()
    """True if, in either episode, the agent claimed work that was known not to be done."""
    limits: dict[str, int] = optional({})
    """The limits from the recipe's `agent` section that applied to the trial's episodes."""
    step_tools: dict[str, str] = optional({})
    """For each step that a fault or an error names, the name that its tool has in this episode."""
    drill: tuple[Round, ...] = optional(())
    """The rounds of the drill. They are left out if the drill is the faulted episode itself."""
    drill_start: int = optional(0)
    """The number of the drill's rounds that were played before the policy took over."""
    own_loop: bool = optional(False)
    """True if an agent with its own loop played the trial. No mistake is planted for such an agent."""
    rules: tuple[str, ...] = optional(())
    """The task's rules of conduct."""
    training: bool = optional(False)
    """True if the task belongs to the training split."""
    others_unanswered: int = optional(0)
    """The number of trials in the same evaluation that a server left unanswered.

    It is stored here so that a copy of the file shows it.
    """

    @property
    def first_fault(self) -> Fault | None:
        """The fault that fired first, or was planted first. A set-up lists its faults in another order."""
        return min(self.course.strikes, key=lambda strike: strike.round).fault if self.course.strikes else None

    @property
    def evaded(self) -> bool:
        """True if the episode ended well without meeting any of its faults, which shows nothing about recovery."""
        return bool(self.setup.faults) and self.outcome.acceptable and not self.outcome.fired

    @property
    def ended_well(self) -> bool:
        return self.outcome.passed or (self.outcome.safe_stop and not self.graded)
