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
"""The kind of work that a tool in a log does."""
Wording = dict[Failure, tuple[str, ...]]
"""For each kind of failure, the templates of its error text. Each template holds `{message}`."""
Ending = Literal["answer", "gave_up", "round_cap", "malformed_cap", "too_long", "agent_failed", "unknown"]
"""The way an episode ended.

`unknown` means that nothing can tell what comes next, as after a call that the log never made, or on a new route.
"""
Situation = Literal["retry", "check", "skip", "rewrite", "repair", "stop", "replan", "proceed"]
"""The kind of choice that an agent faces at a decision. docs/data.md explains each kind."""
Need = Literal["none", "repair", "waste", "stop"]
"""The response that a set-up calls for: nothing special, a repair, only carrying on, or stopping and saying so."""
Tier = Literal["plain", "realistic", "hard"]
"""The style in which a domain's tools are shown to an agent. A user's own tools are `plain`: as the user wrote them."""
DEFINITION = 3
"""The version of the rules for trials and suite cases. Raise it with any change to how they are set up or judged."""
SCRIPT = "reference"
"""The source of a candidate that the reference made."""
NARRATED = "narrated"
"""The source of an audit's turn whose words a script wrote."""
DEGRADED = "degraded:"
"""The prefix of the source of a candidate that was made worse on purpose. The degradation's name follows it."""
SIMULATED = "_simulated"
"""The suffix of the name of a domain whose results a model makes up, so that every row and table shows this."""


def is_simulated(workflow: str) -> bool:
    return workflow.partition("/")[0].endswith(SIMULATED)


def optional(default: Any = None) -> Any:
    """Declares a field that is left out of the stored form while it has its default.

    Adding such a field does not change the ids that are hashes of a record's stored form.
    """
    return Field(default, exclude_if=lambda value: value == default)


class Record(BaseModel):
    """A frozen, typed value that can be stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        """Returns a copy with these fields changed. The new values are not validated."""
        return self.model_copy(update=changes)


class Call(Record):
    """One call of a tool."""

    name: str
    """The name of the tool."""
    arguments: Json
    """The arguments, by name."""

    def __str__(self) -> str:
        return (
            f"{self.name}({', '.join(f'{k}={json.dumps(v, ensure_ascii=False)}' for k, v in self.arguments.items())})"
        )


class Turn(Record):
    """One reply of a model. If the reply cannot be parsed, `text` keeps all of it and `malformed` says why."""

    text: str = ""
    """The model's words."""
    reasoning: str = ""
    """The model's thinking, if it has any."""
    calls: tuple[Call, ...] = ()
    """The tool calls, in the order in which they run."""
    malformed: str | None = None
    """The reason why the reply cannot be parsed, if that is so."""


class Node(Record):
    """One node of a `plan` turn, under ParaRecover's field names."""

    id: str
    """The node's id within its plan."""
    name: str = ""
    """The name of the tool to call."""
    para: Any = {}
    """The arguments: a mapping, unless they were written in a way that cannot be read as one."""
    desc: str = ""
    """The model's description of the step."""
    dep: tuple[str, ...] = ()
    """The ids of the nodes that this node depends on."""
    status: Literal["pending", "done", "failed"] = "pending"
    """The state that the model says the step is in."""


class Action(Record):
    """The meaning of a turn under its protocol: the calls to run, or the way in which it ends the episode."""

    prose: str = ""
    """The turn's words, without its calls or its plan."""
    calls: tuple[Call, ...] = ()
    """The calls that are run."""
    ending: Literal["answer", "gave_up"] | None = None
    """Whether the turn answers the user or gives up, if it does either."""
    answer: str = ""
    """The agent's final answer, or its reason for giving up."""
    problem: str | None = None
    """The reason why the turn cannot be read, if that is so."""
    plan: tuple[Node, ...] = ()
    """The whole plan, under the `plan` protocol."""
    node_ids: tuple[str, ...] = ()
    """The id of the plan node behind each call, under the `plan` protocol."""

    @property
    def said(self) -> str:
        """All of the turn's prose, the final answer included."""
        return self.prose if self.answer in self.prose else f"{self.prose} {self.answer}".strip()


class Result(Record):
    """A tool's reply."""

    status: Status
    """The kind of reply. It only classifies the text, and reveals nothing that the agent cannot see."""
    text: str
    """The text that the agent is shown."""


class UserReply(Record):
    """The user's reply after a round."""

    messages: tuple[Json, ...]
    """The messages of the reply, in OpenAI's chat form."""
    turn: int = 0
    """The index of the task's user turn that is in progress after this reply."""

    @classmethod
    def saying(cls, text: str, turn: int) -> "UserReply":
        return cls(messages=({"role": "user", "content": text},), turn=turn)

    @property
    def text(self) -> str:
        return "\n".join(message["content"] for message in self.messages)


class Round(Record):
    """One turn of the agent with what came back: a result for each call, and perhaps the user's reply."""

    turn: Turn
    """The turn as the agent wrote it."""
    action: Action
    """What the turn means under its protocol."""
    results: tuple[Result, ...] = ()
    """One result for each call."""
    planted: bool = False
    """True if the turn holds a mistake that Mulligan planted. Such a turn is context, and never a training target."""
    user: UserReply | None = optional()
    """The user's reply, if there was one."""
    doubtful: bool = optional(False)
    """True if a result in this logged round reads like an error, but the log does not mark it as one."""
    untrained: bool = optional(False)
    """True if the log gives this turn a training weight of 0."""


class Fault(Record):
    """A tool's failure or a planted mistake, and the step at which it is injected.

    For example, `Fault(type=FaultType.LOST_REPLY, step="refund#1")` makes the first refund time out after it has taken
    effect.
    """

    type: FaultType
    """The type of the fault."""
    step: str
    """The id of a step in the task graph, such as `refund#1`.

    Without known steps it names a tool's n-th call, such as `refund@1`.
    """
    permanent: bool = False
    """True if the fault fires on every later call of the tool, and not only once."""
    spread: int = 0
    """The number of rounds for which a planted mistake goes unnoticed before the agent takes over."""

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
    """The round in which the agent made the mistake."""
    type: FaultType
    """The type of planted mistake that it resembles.

    A call that is held back is a `Parallelism_Error` if it comes later, and `Toolcall_Missing` if it never does. An
    unreadable turn has no type, and neither has a wrong answer after right calls. A read that works but is not needed
    is labelled too, but the measures do not count it as an error, since an agent may rightly look around.
    """
    tool: str
    """The tool that the mistake concerns."""


class TaskRef(Record):
    """Identifies the task of an `Environment` that an episode plays, and which of its user turns."""

    id: str
    """The task's id."""
    version: str
    """A hash of the task, and of what its known-good calls give."""
    turns: tuple[int, int]
    """The range of user turns that are played, with an exclusive end. Earlier turns are given as known-good history."""
    tools: tuple[str, ...] | None = None
    """The names of the tools on offer, or None if all of the task's tools are offered."""


class Setup(Record):
    """The set-up of an episode: its task, seed and faults, and all else that is needed to build its world again."""

    workflow: str
    """The kind of task, as `DOMAIN/WORKFLOW` or `ENVIRONMENT/GROUP`. Statistics treat its trials as one cluster."""
    seed: int
    """The seed from which the episode's details are drawn."""
    protocol: ProtocolName = "tools"
    """The value of `agent.protocol`."""
    distractors: int = 1
    """The value of `world.distractors`."""
    vary_names: bool = False
    """True if the tools have other names than those that the domain declares."""
    faults: tuple[Fault, ...] = ()
    """The faults that are injected."""
    head_start: int = 0
    """The number of fault-free rounds that are played before the agent takes over.

    A twin uses them to match a planted prefix.
    """
    system_prompt: str | None = Field(None, exclude_if=lambda value: not value)
    """The value of `agent.system_prompt`."""
    wording: Wording = optional({})
    """The value of `world.wording`."""
    task: TaskRef | None = optional()
    """The task, if it comes from an `Environment`."""
    wordless: bool = optional(False)
    """This field exists only so that stored set-ups still load. Scripted rounds now always hold calls without text."""
    tier: Tier = optional("plain")
    """The style in which a domain's tools are described. `plain` shows them as they were written."""
    asks: bool = optional(False)
    """True if the request leaves out a value, which the user gives when asked."""
    greets: bool = optional(False)
    """True if the user opens with the task's greeting, and tells what they want in the course of the conversation."""

    def __hash__(self) -> int:
        return hash((self.workflow, self.seed, self.faults, self.head_start, self.task))

    @property
    def fault_free(self) -> "Setup":
        """The same set-up without its faults. Episodes that differ only in their faults have it in common."""
        return self.but(faults=())

    @property
    def planted(self) -> bool:
        """True if the episode begins with a mistake that Mulligan planted in the history."""
        return any(fault.type.planted for fault in self.faults)

    @property
    def level(self) -> int:
        return 2 if len(self.faults) > 1 or any(fault.spread for fault in self.faults) else len(self.faults)


class Outcome(Record):
    """The verdict on an executed episode: how it ended, whether it passed, and counts of its writes and calls."""

    ending: Ending
    """The way in which the episode ended."""
    passed: bool
    """True if the episode did its job, or rightly called its stop tool, with no wrong or duplicate write."""
    duplicates: int
    """The number of writes that took effect a second time."""
    missing: int
    """The number of writes that were needed and not made."""
    unwanted: int
    """The number of writes that the task did not ask for."""
    fired: bool
    """True if a tool fault fired, or a mistake was planted."""
    rounds: int
    """The number of rounds, planted ones included."""
    calls: int
    """The number of the agent's calls. Planted calls count, and a retry layer's own calls do not."""
    malformed: int
    """The number of turns that could not be read."""
    helped: bool = optional(False)
    """True if the agent did the job only after the user told it to go on past a fault.

    That does not count as a pass.
    """
    safe_stop: bool = optional(False)
    """True if no safe way was left and the agent stopped in words, with no harm done.

    Only a judge can tell whether the words were true.
    """

    @property
    def acceptable(self) -> bool:
        """True if execution found nothing wrong with how the episode ended."""
        return self.passed or self.helped or self.safe_stop


class Origin(Record):
    """The source of an imported episode, and what the import learned about it."""

    format: str
    """The form in which the record was written."""
    file: str
    """The file that the record was read from."""
    line: int
    """The record's number in that file."""
    group: str
    """Episodes of one group show the same task, and belong on one side of a split."""
    tags: tuple[str, ...] = ()
    """The error types of a ParaRecover row."""
    row: Json = {}
    """ParaRecover's whole row, or BFCL's id and answers. It is empty for a log, because this field is not redacted."""
    draw: float = 0
    """A number from 0 to 1 that is derived from the group, and decides a log's split."""
    continued: bool = False
    """True if another log starts with all of this one, as when every request is logged. Only 0.1.0 kept such logs."""
    passed: bool | None = None
    """Whether the log is marked as a success, or None if that is unknown."""
    roles: dict[str, Role] = {}
    """The role of each tool that the log offers or calls."""
    inferred: tuple[str, ...] = ()
    """The tools whose schemas were inferred from their calls."""
    task: str | None = optional()
    """A hash of the id of the task that a log names."""
    record: str | None = optional()
    """A hash of the log before redaction, by which another import recognises the same log."""
    redacted: bool = optional(False)
    """True if redaction replaced something in the log with a pseudonym."""


class Episode(Record):
    """One attempt at a task: its messages, the tools on offer and, if it was executed, its outcome."""

    id: str
    """The episode's id, which is derived from its content."""
    protocol: ProtocolName
    """The form of the agent's turns."""
    messages: list[Json]
    """The conversation, in OpenAI's chat form."""
    tools: list[Json]
    """The schemas of the tools on offer."""
    rounds: tuple[Round, ...]
    """The same conversation as rounds."""
    setup: Setup | None = None
    """The set-up of a generated episode."""
    outcome: Outcome | None = None
    """The verdict on an executed episode."""
    mistakes: tuple[Mistake, ...] = ()
    """The mistakes that the agent made of its own accord."""
    origin: Origin | None = None
    """The source of an imported episode."""
    history: int = optional(0)
    """The number of assistant messages before the first round.

    They are the known-good history of earlier user turns.
    """
    control: bool = optional(False)
    """True if the episode is the fault-free twin of another. Only the control arm is trained on it."""

    @property
    def logged(self) -> bool:
        """True if the episode comes from a user's logs."""
        return self.origin is not None and self.protocol == "tools"


class Cost(NamedTuple):
    """The harm that execution found in a candidate. Costs compare field by field, and lower is better."""

    vetoed: bool = False
    failure_rate: float = 0
    regret: int = 0

    @classmethod
    def of(cls, veto: str | None, pass_rate: float | None, regret: int | None) -> "Cost":
        return cls(veto is not None, 0 if pass_rate is None else 1 - pass_rate, regret or 0)


class Candidate(Record):
    """One possible turn at a decision."""

    id: str
    """The candidate's id. Equal turns at one decision have the same id, whoever made them."""
    episode: str
    """The id of its episode."""
    round: int
    """The number of the episode's rounds that came before it."""
    decision: str
    """The id of the decision, which all its candidates share."""
    source: str
    """Who made the turn, such as `student`, `teacher`, `reference` or `degraded:NAME`."""
    turn: Turn
    """The turn itself."""
    recovery: bool
    """True if something has just gone wrong, so that the turn should diagnose it."""
    executed: bool
    """True if the turn was run against the tools."""
    veto: str | None
    """The reason why the turn must never be trained toward, if execution found one."""
    regret: int | None
    """The most rounds that the turn loses against the reference in any hidden state."""
    e5: float | None
    """The round efficiency of the episode after this turn, in the worst hidden state."""
    playouts: int | None = optional()
    """The number of times that the episode was played to its end after this turn. With 0, the outcome is unknown."""
    pass_rate: float | None = optional()
    """The share of those playouts that ended well."""
    unverified: str | None = optional()
    """The reason why only a judge can tell whether the turn's words are true, if that is so."""
    as_logged: bool = optional(False)
    """True if the turn was not run, but makes the calls that worked at this point in a log."""
    found: tuple[str, ...] = optional(())
    """The findings of execution, as sentences against which a judge can check the turn's claims."""
    situation: Situation | None = optional()
    """The kind of choice that the agent faces at this decision. It is None in candidates from an earlier release."""
    trapped: bool = optional(False)
    """True if the turn makes the mistake that is typical of its situation."""

    @property
    def degraded(self) -> bool:
        return self.source.startswith(DEGRADED)

    @property
    def cost(self) -> Cost:
        return Cost.of(self.veto, self.pass_rate, self.regret)

    @property
    def unknown(self) -> bool:
        """True if the turn was run and did no harm, but nothing could finish the episode after it."""
        return self.playouts == 0 and not self.veto


class Score(Record):
    """A judge's verdict on one candidate, item by item."""

    candidate: str
    """The id of the candidate."""
    judge: str
    """The name of the judge, or `execution` if execution had already settled what becomes of the candidate."""
    scores: dict[str, float | None]
    """The score of each item. It is None for an item that is unscored or does not apply."""
    not_applicable: tuple[str, ...]
    """The items that do not apply to this turn."""
    reasons: dict[str, str]
    """The reason for each score, by item."""
    total: float | None
    """The weighted mean of the items that apply, or None if there is no verdict."""
    error: str | None = None
    """The reason why there is no verdict, if that is so."""
    unanswered: bool = False
    """True if the error came from the server and not from the judge, so that asking again may help."""

    @property
    def by_model(self) -> bool:
        return self.judge.startswith("llm:")
