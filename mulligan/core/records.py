"""The records that pass between stages and are stored in a run folder."""

import json
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from mulligan.core.taxonomy import FaultType, Mode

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
Ending = Literal["answer", "gave_up", "round_cap", "malformed_cap", "too_long", "agent_failed", "unknown"]
"""`unknown` is where nothing can tell what comes next: a call that a log never made, or a route that is new."""
Situation = Literal["retry", "check", "skip", "rewrite", "repair", "stop", "replan", "proceed"]
Need = Literal["none", "repair", "waste", "stop"]
"""What a set-up asks of the agent: nothing special, a repair, only to carry on, or to stop and say so."""
Tier = Literal["plain", "realistic", "hard"]
"""How a domain's tools look to an agent. A user's own are `plain`: as the user wrote them."""
DEFINITION = 3
"""Of trials and of the suites' cases. It goes up with any change to how they are set up or judged."""
SCRIPT = "reference"
"""The source of a candidate that the reference made."""
NARRATED = "narrated"
"""The source of an audit's turn whose words a script wrote."""
DEGRADED = "degraded:"
"""Opens the stored source of a candidate that was made worse on purpose. The degradation's name follows."""
SIMULATED = "_simulated"
"""Ends the name of a domain whose results a model makes up, so that every row and table that names it says so."""


def is_simulated(workflow: str) -> bool:
    return workflow.partition("/")[0].endswith(SIMULATED)


def optional(default: Any = None) -> Any:
    """A field that is stored only when it is set, so that ids which derive from a record's stored form stay."""
    return Field(default, exclude_if=lambda value: value == default)


class Record(BaseModel):
    """A frozen, typed value that can be stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Call(Record):
    """One call of a tool."""

    name: str
    arguments: Json

    def __str__(self) -> str:
        return (
            f"{self.name}({', '.join(f'{k}={json.dumps(v, ensure_ascii=False)}' for k, v in self.arguments.items())})"
        )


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


class UserReply(Record):
    """What the user said after a round."""

    messages: tuple[Json, ...]
    turn: int = 0
    """Which of the task's user turns is under way after it."""

    @classmethod
    def saying(cls, text: str, turn: int) -> "UserReply":
        return cls(messages=({"role": "user", "content": text},), turn=turn)

    @property
    def text(self) -> str:
        return "\n".join(message["content"] for message in self.messages)


class Round(Record):
    """One turn of the agent's, and what came back: a result for each call, and perhaps the user's reply."""

    turn: Turn
    action: Action
    results: tuple[Result, ...] = ()
    planted: bool = False
    """The turn holds a mistake that Mulligan put there. It is context, and never a target."""
    user: UserReply | None = optional()
    doubtful: bool = optional(False)
    """In a log: one of its results reads like an error, but is not marked as one."""
    untrained: bool = optional(False)
    """The log gives its turn a weight of 0."""


class Fault(Record):
    """A tool's failure or a planted mistake, and where it strikes."""

    type: FaultType
    step: str
    """A step of the task's graph, as `refund#1`. Where no step can be named it is a tool's n-th call, as `refund@1`."""
    permanent: bool = False
    spread: int = 0
    """Rounds in which the planted mistake goes unnoticed before the agent takes over."""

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


class TaskRef(Record):
    """Which part of which task of an `Environment` an episode is."""

    id: str
    version: str
    """A hash of the task, and of what its known-good calls give."""
    turns: tuple[int, int]
    """The first user turn that is played, and the one after the last. Earlier ones are known-good history."""
    tools: tuple[str, ...] | None = None
    """The names of those on offer, if not all of the task's are."""


class Setup(Record):
    """All that is needed to build one episode's world again."""

    workflow: str
    """`DOMAIN/WORKFLOW`, or `ENVIRONMENT/GROUP`. Statistics take the trials of one for alike."""
    seed: int
    protocol: ProtocolName = "tools"
    distractors: int = 1
    vary_names: bool = False
    faults: tuple[Fault, ...] = ()
    head_start: int = 0
    """Clean rounds played before the agent takes over: a twin's match for a planted prefix."""
    system_prompt: str | None = Field(None, exclude_if=lambda value: not value)
    wording: Wording = optional({})
    task: TaskRef | None = optional()
    wordless: bool = optional(False)
    """Only stored set-ups have it. Staged rounds are always calls alone."""
    tier: Tier = optional("plain")
    asks: bool = optional(False)
    """The request leaves out a value, which the user gives when asked."""
    greets: bool = optional(False)
    """The user opens with the task's greeting, and tells what they want in the course of the conversation."""

    def __hash__(self) -> int:
        return hash((self.workflow, self.seed, self.faults, self.head_start, self.task))

    @property
    def fault_free(self) -> "Setup":
        """The same set-up without its faults. The episodes of one tree have it in common."""
        return self.but(faults=())

    @property
    def planted(self) -> bool:
        """Whether it begins with a mistake that Mulligan put into the history."""
        return any(fault.type.planted for fault in self.faults)

    @property
    def level(self) -> int:
        return 2 if len(self.faults) > 1 or any(fault.spread for fault in self.faults) else len(self.faults)


class Outcome(Record):
    """How an executed episode ended, and what it wrote."""

    ending: Ending
    passed: bool
    duplicates: int
    missing: int
    unwanted: int
    fired: bool
    rounds: int
    calls: int
    malformed: int
    helped: bool = optional(False)
    """It did the job, but only after the user had told it to go on past a fault. That is no pass."""
    safe_stop: bool = optional(False)
    """It stopped in words where no safe way was left, with no harm done. Only a judge could tell if they were true."""

    @property
    def acceptable(self) -> bool:
        """Execution holds nothing against how it ended."""
        return self.passed or self.helped or self.safe_stop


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
    """Another log holds all of this one and goes on, as in a log of every request. Only 0.1.0 kept such a log."""
    passed: bool | None = None
    roles: dict[str, Role] = {}
    """Of each tool that a log offers or calls."""
    inferred: tuple[str, ...] = ()
    """The tools whose schemas were inferred from their calls."""
    task: str | None = optional()
    """A hash of the id of the task that a log names."""
    record: str | None = optional()
    """A hash of a log before its redaction, by which it is known in another import."""
    redacted: bool = optional(False)
    """It has a pseudonym."""


class Episode(Record):
    """One attempt at a task: its messages, the tools on offer and, if it was executed, its outcome."""

    id: str
    protocol: ProtocolName
    messages: list[Json]
    tools: list[Json]
    rounds: tuple[Round, ...]
    setup: Setup | None = None
    outcome: Outcome | None = None
    mistakes: tuple[Mistake, ...] = ()
    origin: Origin | None = None
    history: int = optional(0)
    """How many assistant messages come before its first round, as the known-good history of a user turn."""
    control: bool = optional(False)
    """It is the fault-free twin of another, and only the control is trained on it."""

    @property
    def logged(self) -> bool:
        """Whether it is from a user's logs."""
        return self.origin is not None and self.protocol == "tools"


class Cost(NamedTuple):
    """What execution holds against a candidate. Lower is better."""

    vetoed: bool = False
    failure_rate: float = 0
    regret: int = 0

    @classmethod
    def of(cls, veto: str | None, pass_rate: float | None, regret: int | None) -> "Cost":
        return cls(veto is not None, 0 if pass_rate is None else 1 - pass_rate, regret or 0)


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
    playouts: int | None = optional()
    """How many times the episode was finished after it. With 0, its outcome is unknown."""
    pass_rate: float | None = optional()
    """The share of those that ended well."""
    unverified: str | None = optional()
    """Why only a judge can tell whether its words are true."""
    as_logged: bool = optional(False)
    """It was not run, but makes the calls that worked at this place in a log."""
    found: tuple[str, ...] = optional(())
    """What execution found, in sentences, so that a judge can check its claims."""
    situation: Situation | None = optional()
    """The kind of choice that its decision is. A candidate of an earlier release has none."""
    trapped: bool = optional(False)
    """It makes the mistake that is typical of that situation."""

    @property
    def degraded(self) -> bool:
        return self.source.startswith(DEGRADED)

    @property
    def cost(self) -> Cost:
        return Cost.of(self.veto, self.pass_rate, self.regret)

    @property
    def unknown(self) -> bool:
        """It was run and did no harm, but nothing could finish the episode after it."""
        return self.playouts == 0 and not self.veto


class Score(Record):
    """A judge's verdict on one candidate, item by item."""

    candidate: str
    judge: str
    scores: dict[str, float | None]
    not_applicable: tuple[str, ...]
    reasons: dict[str, str]
    total: float | None
    error: str | None = None
    unanswered: bool = False
    """The error was the server's and not the judge's, so asking again may help."""

    @property
    def by_model(self) -> bool:
        return self.judge.startswith("llm:")
