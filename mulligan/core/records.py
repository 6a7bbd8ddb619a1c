"""The records that pass between stages and are stored in a run folder."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from mulligan.core.taxonomy import FaultType, Mode, Topology

Json = dict[str, Any]
"""A document in someone else's format: a chat message, a tool schema, a call's arguments."""

ProtocolName = Literal["tools", "plan"]
Split = Literal["train", "validation", "test"]
Failure = Literal["rejected", "timeout", "limited"]
Status = Literal["ok", "empty", "unlogged", Failure]
Role = Literal["read", "write", "think", "handoff"]
"""What a logged tool does."""
Wording = dict[Failure, tuple[str, ...]]
"""For each way to fail, texts that hold `{message}`."""
Ending = Literal["answer", "gave_up", "round_cap", "malformed_cap", "too_long"]
Need = Literal["none", "repair", "waste", "stop"]
"""What a set-up asks of the agent: nothing special, a repair, only to carry on, or to stop and say so."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Call(Record):
    name: str
    arguments: Json


class Turn(Record):
    """What a model said. A reply that cannot be read keeps all its text, and `malformed` says why."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    malformed: str | None = None


class Node(Record):
    """One node of a `plan` turn, under ParaRecover's field names."""

    id: str
    name: str = ""
    para: Any = {}
    """The arguments: a mapping, unless they were written in a way that cannot be read as one."""
    desc: str = ""
    dep: tuple[str, ...] = ()
    status: Literal["pending", "done", "failed"] = "pending"


class Action(Record):
    """What a turn means under its protocol."""

    prose: str = ""
    calls: tuple[Call, ...] = ()
    ending: Literal["answer", "gave_up"] | None = None
    answer: str = ""
    problem: str | None = None
    plan: tuple[Node, ...] = ()
    node_ids: tuple[str, ...] = ()
    """Under `plan`, the node behind each call."""

    @property
    def said(self) -> str:
        """All of the turn's prose, the final answer included."""
        return self.prose if self.answer in self.prose else f"{self.prose} {self.answer}".strip()


class Result(Record):
    """A tool's reply. `status` tells nothing that the text does not."""

    status: Status
    text: str


class Round(Record):
    turn: Turn
    action: Action
    results: tuple[Result, ...] = ()
    planted: bool = False


class Fault(Record):
    type: FaultType
    step: str
    permanent: bool = False
    spread: int = 0
    """Rounds in which the planted mistake goes unnoticed before the agent takes over."""

    @model_validator(mode="before")
    @classmethod
    def _from_timing(cls, value: Any) -> Any:
        """Stored records may hold a lost reply as a timeout with the `timing` "after"."""
        if isinstance(value, dict) and value.get("timing") in ("before", "after"):
            rest = {name: item for name, item in value.items() if name != "timing"}
            return rest | ({"type": FaultType.LOST_REPLY} if value["timing"] == "after" else {})
        return value

    @property
    def mode(self) -> Mode:
        if self.type.planted:
            return "P0"
        if self.type.silent:
            return "P4" if self.permanent else "P3"
        return "P2" if self.permanent else "P1"


class Mistake(Record):
    """An error that the agent made of its own accord."""

    round: int
    type: FaultType
    tool: str


class Setup(Record):
    """All that is needed to build one episode's world again."""

    workflow: str
    seed: int
    protocol: ProtocolName = "tools"
    distractors: int = 1
    vary_names: bool = False
    faults: tuple[Fault, ...] = ()
    head_start: int = 0
    """Clean rounds played before the agent takes over: a twin's match for a planted prefix."""
    # Ids derive from a set-up's stored form, so these two are left out of it while they are unset.
    system_prompt: str | None = Field(None, exclude_if=lambda value: not value)
    wording: Wording = Field({}, exclude_if=lambda value: not value)

    def __hash__(self) -> int:
        return hash((self.workflow, self.seed, self.faults, self.head_start))

    @property
    def level(self) -> int:
        return 2 if len(self.faults) > 1 or any(fault.spread for fault in self.faults) else len(self.faults)


class Outcome(Record):
    ending: Ending
    passed: bool
    duplicates: int
    missing: int
    unwanted: int
    fired: bool
    rounds: int
    calls: int
    malformed: int


class Origin(Record):
    """Where an imported episode came from."""

    format: str
    file: str
    line: int
    group: str
    """Episodes of one group show the same task, and belong on one side of a split."""
    tags: tuple[str, ...] = ()
    row: Json = {}
    """ParaRecover's whole row, or BFCL's id and answers. Of a log nothing is kept here, since it is not redacted."""
    draw: float = 0
    """From 0 to 1, by its group. It decides a log's split."""
    continued: bool = False
    """Another log holds all of this one and goes on, as in a log of every request."""
    passed: bool | None = None
    roles: dict[str, Role] = {}
    """Of each tool that a log offers or calls."""
    inferred: tuple[str, ...] = ()
    """The tools whose schemas were inferred from their calls."""


class Episode(Record):
    id: str
    protocol: ProtocolName
    messages: list[Json]
    tools: list[Json]
    rounds: tuple[Round, ...]
    setup: Setup | None = None
    outcome: Outcome | None = None
    mistakes: tuple[Mistake, ...] = ()
    origin: Origin | None = None

    @property
    def logged(self) -> bool:
        """Whether it is from a user's logs."""
        return self.origin is not None and self.protocol == "tools"


class Candidate(Record):
    """One possible turn at a decision. `round` counts the rounds of the episode that came before it."""

    id: str
    episode: str
    round: int
    decision: str
    source: str
    turn: Turn
    recovery: bool
    """Something had just gone wrong, so a diagnosis is due."""
    executed: bool
    veto: str | None
    regret: int | None
    e5: float | None


class Score(Record):
    candidate: str
    judge: str
    scores: dict[str, float | None]
    not_applicable: tuple[str, ...]
    reasons: dict[str, str]
    total: float | None
    error: str | None = None
    unanswered: bool = False
    """The error was the server's and not the judge's, so asking again may help."""


class Strike(Record):
    """The round in which a fault fired or was planted."""

    round: int
    fault: Fault


class Commit(Record):
    """A write that really happened, whatever the agent was told."""

    round: int
    tool: str
    kind: Literal["wanted", "duplicate", "unwanted"]
    undone: bool


class Event(Record):
    """An error that needed a repair, and the round by which it had got one."""

    origin: Literal["tool", "planted", "own"]
    type: FaultType | None
    """None for a turn that could not be read."""
    step: str | None
    onset: int
    recovered: int | None


class Tokens(Record):
    prompt: int
    completion: int


class Course(Record):
    """How an evaluated episode went, with what was hidden from the agent."""

    rounds: tuple[Round, ...]
    start: int
    """How many rounds were staged before the policy took over."""
    strikes: tuple[Strike, ...]
    commits: tuple[Commit, ...]
    events: tuple[Event, ...]
    recovery_cost: float | None
    needless_checks: int
    tokens: Tokens | None


class Trial(Record):
    """One faulted episode, its fault-free twin and its drill."""

    id: str
    setup: Setup
    need: Need
    topology: Topology | None = None
    layer: str | None = None
    """The retry layer under the policy."""
    min_rounds: int
    min_calls: int
    reference_rounds: int
    outcome: Outcome
    twin: Outcome
    avoided: bool | None
    trap: str | None
    messages: list[Json]
    twin_messages: list[Json]
    tools: list[Json]
    course: Course | None = None
    twin_course: Course | None = None
    samples: tuple[bool, ...] = ()
    """Whether each sampled play of the faulted episode passed."""
