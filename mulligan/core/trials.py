"""The records that an evaluation stores: a trial, and the details of each of its episodes."""

from typing import Literal

from mulligan.core.records import Fault, Json, Need, Outcome, Record, Round, Setup, optional
from mulligan.core.taxonomy import FaultType, Topology


class Strike(Record):
    """A fault, with the round in which it fired or was planted."""

    round: int
    """The round, counted from 0."""
    fault: Fault
    """The fault."""


class Commit(Record):
    """A write that really happened, whatever the agent was told."""

    round: int
    """The round in which the write took effect."""
    tool: str
    """The tool that made the write."""
    kind: Literal["wanted", "duplicate", "unwanted"]
    """Whether the task wanted the write, already had it, or did not ask for it."""
    undone: bool
    """True if a later call reversed the write."""
    arguments: Json = optional({})
    """The arguments of the call."""


class Write(Record):
    """Compares a write that a failed episode should have made with the write that it made.

    Either one may be missing.
    """

    tool: str
    """The name of the tool."""
    verdict: Literal["right", "wrong", "missing", "duplicate", "not asked for", "undone"]
    """The result of the comparison."""
    wanted: Json | None = None
    """The arguments of the write that the task wanted."""
    made: Json | None = None
    """The arguments of the write that was made."""
    differing: tuple[str, ...] = ()
    """The names of the arguments in which the two differ."""


class Event(Record):
    """An error event is an error that needed a repair, with the rounds in which it began and was repaired.

    It is a fault that fired, a mistake of the agent's own, or an unreadable turn. A mistake that only wastes effort is
    not an event. A further mistake on a step whose event is still open continues that event.

    An event is recovered in the first round after which its step is done, with no more duplicate or wrong writes than
    before. So a blind retry that writes twice is not a recovery. Giving up is a recovery if the step is out of reach.
    An event that holds up no step is recovered by the next round without a mistake.
    """

    origin: Literal["tool", "planted", "own"]
    """Whether a tool failed, Mulligan planted a mistake, or the agent made its own."""
    type: FaultType | None
    """The type of the error, or None for a turn that could not be parsed."""
    step: str | None
    """The step that the error holds up, if any."""
    onset: int
    """The round in which the error began.

    An error in the scripted rounds has its onset in the last of them, and is not an event if those rounds repaired it.
    """
    recovered: int | None
    """The round in which the error was recovered from, or None if it never was."""


class Tokens(Record):
    """The numbers of tokens that a model read and wrote in one episode."""

    prompt: int
    """The prompt tokens of all the episode's requests."""
    completion: int
    """The tokens of all the model's replies."""


class Course(Record):
    """The details of an evaluated episode: its rounds, and the faults and writes that were hidden from the agent."""

    rounds: tuple[Round, ...]
    """The rounds of the episode. Other fields refer to them by their index, from 0."""
    start: int
    """The number of scripted rounds before the policy took over."""
    strikes: tuple[Strike, ...]
    """The faults that fired or were planted."""
    commits: tuple[Commit, ...]
    """The writes that really took effect."""
    events: tuple[Event, ...]
    """The error events."""
    recovery_cost: float | None
    """The episode's value of the measure `recovery_cost`, or None if that does not apply."""
    needless_checks: int
    """The number of checks and repeated reads that a fault-free episode did not need."""
    tokens: Tokens | None
    """The tokens used, or None for a script or for a server that reports no usage."""
    why: tuple[str, ...] = optional(())
    """The reasons why the episode failed, one sentence each."""
    writes: tuple[Write, ...] = optional(())
    """For a failed episode, the writes that it should have made beside those that it made."""


class Trial(Record):
    """One faulted episode, its fault-free twin and its drill.

    The reference can pass every trial within the limit on rounds. After a planted mistake, the twin starts where the
    mistake was made, with that work still to do.
    """

    id: str
    """The trial's id, which is a hash of its set-up."""
    setup: Setup
    """The task and its faults."""
    need: Need
    """The response that the faults call for: `repair`, `waste`, `stop` or `none`."""
    topology: Topology | None = None
    """The task's topology, from C1 to C4."""
    layer: str | None = None
    """The retry layer that ran between the policy and the tools, if any."""
    min_rounds: int
    """The fewest rounds that the task needs. This field and the next two are 0 for a task without known-good calls."""
    min_calls: int
    """The fewest calls that the task needs."""
    reference_rounds: int
    """The number of rounds that the reference needs under the same faults."""
    outcome: Outcome
    """The verdict on the faulted episode."""
    twin: Outcome
    """The verdict on the fault-free twin."""
    avoided: bool | None
    """Whether the policy passed the drill, or None if the trial has no drill."""
    trap: str | None
    """The trap that the policy fell into in the drill, if any."""
    messages: list[Json]
    """The faulted episode's conversation, in OpenAI's chat form."""
    twin_messages: list[Json]
    """The twin's conversation."""
    tools: list[Json]
    """The schemas of the tools on offer."""
    course: Course
    """The details of the faulted episode."""
    twin_course: Course
    """The details of the twin."""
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
