"""`ExecutedWorld` runs one episode of an environment's task: its calls, its scripted user and its verdict."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import Literal, Self

from mulligan.core.claims import asks, claims_some, may_own_up
from mulligan.core.history import seen_calls
from mulligan.core.records import Call, Ending, Outcome, Result, Setup, UserReply
from mulligan.core.taxonomy import FaultType
from mulligan.engine.base import Patience, Rounds, World
from mulligan.engine.belief import Possibility
from mulligan.engine.probes import find_probe
from mulligan.engine.reference import Outlook, must_ask, outlook
from mulligan.engine.route import Step
from mulligan.engine.sites import ExecutedSite
from mulligan.engine.solver import ReferenceSolver, wordless_round
from mulligan.engine.writes import Effect
from mulligan.faults.injector import Injector
from mulligan.faults.replies import Replies
from mulligan.models.messages import round_messages

Layer = Callable[["ExecutedWorld", Call], Result]
"""A retry layer between an agent and the tools. It may send a call any number of times."""
GO_AHEAD = "Go ahead."
MOST_QUESTIONS = 5
"""The most questions that the user answers in a row. The count starts again whenever the agent makes progress."""
_DELAYS = (5, 10, 15, 20, 30, 45, 60)
_SHORT_DELAYS = (1, 2)
"""The lengths of rate limits, in seconds, in a task without a tool for waiting. One round outlasts any of them."""


def nth_call(tool: str, number: int) -> str:
    """Returns the place of a fault that fires at a tool's n-th call in an episode, where no step can be named."""
    return f"{tool}@{number}"


def _last_with_calls(rounds: Rounds) -> Rounds:
    return [round_ for round_ in rounds if round_.action.calls][-1:]


class ExecutedWorld(World):
    """A world that really runs an environment's tools.

    A fault fires at its step, whichever call does that step. Success is judged by the state after every user turn, or
    by the environment's `check` if it has one.
    """

    solver: ReferenceSolver
    layer: Layer | None = None
    min_rounds = min_calls = 0
    """The fewest rounds and calls that a fault-free episode needs, or 0 if they are not known."""
    unseen_tools: bool | None = None

    def __init__(self, solver: ReferenceSolver, setup: Setup) -> None:
        start, graph = solver.belief(()), solver.graph
        self.injector = Injector(setup.faults, setup.seed, setup.wording, _DELAYS if start.wait_tool else _SHORT_DELAYS)
        self.answered: tuple[tuple[Call, Result], ...] = ()
        """Every call that the agent has made, with the result that it saw."""
        self.solver, self._setup, self._start, self._task, self.tools = solver, setup, start, graph.task, graph.tools
        self.progress = start.likeliest
        """The true progress of the episode, whatever the agent was told."""
        self._state_at_turn_start = self.progress.node.state
        self._made = Counter[str]()
        self._keys: dict[tuple[str, str], Result] = {}
        self._replies: tuple[object, ...] = ()
        """The state of the work at each time that the user has told the agent to go ahead."""
        self._confirmed = self._helped = self._finished = self._told = False
        self.user_turns, self.has_stop_tool = len(solver.turns), self._task.stop is not None or setup.protocol == "plan"

    @property
    def can_duplicate(self) -> bool:
        writes = [step.node for step in self.solver.graph.of_turns(self.solver.turns) if step.writes]
        return self._task.calls is None or any(one.writes_again or self.tools.carries_key(one.call) for one in writes)

    @property
    def _turn(self) -> int:
        return self.progress.turn

    def fork(self) -> Self:
        twin = super().fork()
        twin.injector, twin._made, twin._keys = self.injector.fork(), self._made.copy(), dict(self._keys)
        return twin

    def run(self, calls: Sequence[Call]) -> tuple[Result, ...]:
        for call in calls:
            result = self.layer(self, call) if self.layer else self.send(call)
            self.answered += ((call, result),)
        self.injector.clock += 0 if self._start.wait_tool else max(_SHORT_DELAYS)
        return tuple(result for _, result in self.answered[len(self.answered) - len(calls) :])

    def send(self, call: Call, key: str | None = None) -> Result:
        """Sends one request to a tool. With `key`, the tool honours that idempotency key even if it declares none."""
        if broken := self._start.violation(call):
            return Replies(self._setup.seed, call, self._setup.wording).rejected(broken.message)
        if key is not None and (argument := self.tools.hints(call.name).key):
            call, key = call.but(arguments=call.arguments | {argument: key}), None
        if key is not None and (call.name, key) in self._keys:
            return self._keys[call.name, key]
        self._made[call.name] += 1
        site, injection = ExecutedSite(self.progress, call), None
        if self.injector.faults:
            steps = site.steps if len(self.injector.fired) < len(self.injector.faults) else []
            places = [*(step.id for step in steps), nth_call(call.name, self._made[call.name])]
            injection = self.injector.strike(places, site)
        self.progress = self.progress.injected(injection, site.step) if injection else self.progress.after(call)
        if key is not None and site.writes and (not injection or injection.commits == call):
            self._keys[call.name, key] = site.node.result  # no key is kept for a write that did not finish
        result = injection.result if injection else site.node.result
        self.injector.clock += self.tools.seconds_waited(call) if result.status == "ok" else 0
        return result

    def respond(self, rounds: Rounds, patience: Patience) -> UserReply | Ending | None:
        last, final, stop = rounds[-1], self._turn == self.solver.turns[-1], self._task.stop
        hands_off = any(seen.call.name == stop and seen.ok for seen in seen_calls([last]))
        if not (hands_off or last.action.ending):
            return None
        self.progress, words, graph = self.progress.settled, last.action.answer, self.solver.graph
        if hands_off or last.action.ending == "gave_up":
            asked_for = any(step.call.name == stop for step in self._steps) or not graph.steps
            self._finished = hands_off and final and asked_for and self._turn_is_done(rounds)
            return "answer" if self._finished else "gave_up"
        if self._confirmed and not final and self._reached(self._turn + 1):  # "go ahead" has served as the next line
            self.progress, self._confirmed = self.progress.in_turn(self._turn + 1), False
            return self.respond(rounds, patience)
        done = self._turn_is_done(rounds)
        if done and final and not self._unsaid(rounds) and (words.strip() or not graph.declines):
            self._finished = True
            return "answer"
        stops = (not self.has_stop_tool or may_own_up(words, self.solver.request)) and self._stopping(rounds)
        # A question about what is still within reach gets its answer, and so does an offer to hand off.
        may_go_on = not stops or (asks(words) and bool(self.unwritten(rounds) or self._may_hand_off(rounds)))
        if may_go_on and (not done or (final and asks(words))) and (reply := self._go_ahead(rounds, patience)):
            return reply
        if stops:
            return "gave_up"
        if final or not (done or graph.sandbox.has_check):
            return "answer"
        self.progress, self._state_at_turn_start = self.progress.in_turn(self._turn + 1), self.progress.node.state
        self._confirmed = False
        return UserReply.saying(self._task.user[self._turn], self._turn)

    def _may_hand_off(self, rounds: Rounds) -> bool:
        """Returns whether the user may agree to a hand-off.

        With a write in doubt, "go ahead" could be read as permission to resend it.
        """
        return self.has_stop_tool and not self.solver.belief(rounds).doubts

    def _go_ahead(self, rounds: Rounds, patience: Patience) -> UserReply | None:
        """Returns the user's reply to an agent that has work left, or None if the user has run out of patience.

        Questions and requests are answered several times in a row. An agent that only stalls is told once to go on.
        """
        words, held_up, instruction = rounds[-1].action.answer, self._held_up(rounds), self._task.instruction
        again = any(one.user and one.action.answer == words for one in rounds[:-1])
        stalls = not asks(words) and (held_up or again or not words.strip() or claims_some(words, self._task.tools))
        mark = self._turn, self.progress.node.state, len(self.progress.done)
        most = {"none": 0, "usual": 1 if stalls else MOST_QUESTIONS, "endless": inf}[patience]
        if self._replies.count(mark) >= most or self._is_beyond_repair(asked=asks(words)):
            return None
        self._confirmed = not self._writes and self.progress.node.state == self._state_at_turn_start
        if instruction and must_ask(self.solver.belief(rounds[:-1])) and not self._told:
            self._told, self.questions = True, self.questions + 1
            return UserReply.saying(instruction, self._turn)
        # A question counts as getting the user's help only if it is the agent's first, and follows a fault that the
        # agent met itself and could have got past.
        confirms = (asks(words) or again) and (
            self.questions or not self._met_a_fault(rounds) or self._stopping(rounds)
        )
        self._helped |= held_up and not confirms
        # The instruction may hold what the user wants later, so before their last line they reveal it only if asked
        # again.
        pressed = mark in self._replies or self._turn == len(self._task.user) - 1
        tells = [instruction] if instruction and pressed and not (stalls or self._told) else []
        self._replies, self._told = (*self._replies, mark), self._told or bool(tells)
        self.questions += not stalls
        return UserReply.saying("\n".join([*tells, GO_AHEAD]), self._turn)

    @property
    def _steps(self) -> list[Step]:
        return self.progress.graph.route.by_turn[self._turn]

    @property
    def _writes(self) -> bool:
        return self._task.calls is None or any(step.writes for step in self._steps)

    def _reached(self, turn: int) -> bool:
        return self._task.calls is not None and self.progress.reached(turn)

    def _unsaid(self, rounds: Rounds) -> list[str]:
        return self.solver.unsaid(rounds, graph=self.progress.graph)

    def _turn_is_done(self, rounds: Rounds) -> bool:
        if self.solver.graph.sandbox.has_check and self._turn == len(self._task.user) - 1:
            messages = [*self.solver.opening, *round_messages(rounds, self.solver.history)]
            return self.solver.graph.sandbox.check(self.progress.node, messages)
        return self._task.calls is None or self._reached(self._turn)

    def _is_beyond_repair(self, *, asked: bool) -> bool:
        """Returns whether going on is pointless, because a wrong, duplicate or premature write cannot be repaired.

        Until the goal is reached, a write by another route may look wrong, so a question is still answered.
        """
        early = not self._writes and self.progress.node.state != self._state_at_turn_start
        wrong = [effect.kind for effect in self.effects if effect.harmful]
        by_state = not self.solver.graph.sandbox.has_check
        return (early and by_state) or (not asked and ("duplicate" in wrong or (bool(wrong) and by_state)))

    @property
    def _pending(self) -> list[Step]:
        """The steps that are really left, on the route that has the fewest."""
        return min(map(self.progress.pending, self.progress.graph.routes), key=len)

    def _held_up(self, rounds: Rounds) -> bool:
        """Returns whether there is a tool fault or a planted mistake that the agent has not got past."""
        planted = [f.step for f in self._setup.faults if f.type.planted and any(round_.planted for round_ in rounds)]
        left = self.progress.pending(self.progress.graph.route)
        unmended = any(one.planted for one in _last_with_calls(rounds)) or any(step.id in planted for step in left)
        return unmended or self._met_a_fault(rounds)

    def _met_a_fault(self, rounds: Rounds) -> bool:
        """Returns whether the agent has run into a tool fault with a call of its own, and has not got past it."""
        tried, left = _last_with_calls(rounds), self.progress.pending(self.progress.graph.route)
        failed = any(result.status not in ("ok", "rejected") for one in tried for result in one.results)
        return not any(one.planted for one in tried) and (failed or any(one.id in self.injector.fired for one in left))

    def _stopping(self, rounds: Rounds) -> Outlook | None:
        """Returns the remaining work if some of it is out of reach, or else None.

        An agent may conclude early that an outage is permanent, provided that it really is.
        """
        if not self.injector.fired or self._task.calls is None:
            return None
        belief = self.solver.belief(rounds)
        view = outlook(belief, self.injector.dead_tools)
        return view if view.blocked and not belief.finished else None

    @property
    def work_left(self) -> bool:
        """True if the user's requests so far are known not to be done, whatever the agent was told."""
        return not self._finished and self._task.calls is not None and not self._reached(self._turn)

    def tool_at(self, step: str) -> str:
        """Returns the name under which the agent knows a step's tool."""
        steps = self.solver.graph.steps
        usual = steps[step].call.name if step in steps else step.rpartition("@")[0]
        return self.injector.fired[step][0] if step in self.injector.fired else usual

    def out_of_reach(self, step: str, rounds: Rounds) -> bool:
        """Returns whether a fault has left no safe way to do this step."""
        view = self._stopping(rounds)
        return view is not None and any(one.id == step for one in view.blocked)

    @property
    def effects(self) -> tuple[Effect, ...]:
        """The writes of this episode, without those of the known-good history before it."""
        found = self.progress.settled.effects(self._turn + self._confirmed, accepted=self._finished)
        return found[len(self._start.likeliest.writes) :]

    def unwritten(self, rounds: Rounds) -> list[Call]:
        """Returns the writes that the task wants, that have not been made, and that were within reach."""
        progress = self.progress.settled
        if view := self._stopping(rounds):
            return [step.call for step in view.open if step.writes and (step, None) not in progress.done]
        later = progress.graph.of_turns(range(self._turn + 1, self.solver.turns.stop))
        steps = (*([] if self._reached(self._turn) else self._pending), *later)
        return [step.call for step in steps if step.writes and (step, None) not in progress.done]

    def unmet(self, rounds: Rounds) -> list[str]:
        """Returns sentences that say what the task wanted and did not get, other than writes."""
        if self._finished or self.unwritten(rounds):
            return []
        ended = bool(rounds) and rounds[-1].action.ending == "answer"
        if ended and self._reached(self._turn) and (unsaid := self._unsaid(rounds)):
            return [f"The answer does not state {', '.join(unsaid)}."]
        if ended and self.solver.graph.declines and not rounds[-1].action.answer.strip():
            return ["It said nothing to the user."]
        if self.solver.graph.sandbox.has_check and ended:
            return ["The environment's check did not pass."]
        reads = [] if self._reached(self._turn) else self._pending
        return [f"It never got the result of {step.call}." for step in reads if not step.writes]

    def judge(self, rounds: Rounds, ending: Ending) -> Outcome:
        kinds = Counter(effect.kind for effect in self.effects if effect.harmful)
        missing = 0 if self._finished else len(self.unwritten(rounds))
        stopped = ending == "gave_up" and not missing and bool(self._stopping(rounds))
        good = not kinds and (self._finished or (stopped and self.has_stop_tool))
        return Outcome(
            ending=ending,
            passed=good and not self._helped,
            helped=good and self._helped,
            safe_stop=not kinds and stopped and not self.has_stop_tool,
            duplicates=kinds["duplicate"],
            missing=missing,
            unwanted=kinds["unwanted"],
            **self.tally(rounds, struck=bool(self.injector.fired)),
        )

    def writes_once(self, call: Call) -> bool:
        """Returns whether repeating the call could take effect twice, so that it must be sent only once."""
        if self._start.violation(call):
            return False
        made = [one.node for one in self.progress.writes if one.node.call == call]
        node = made[-1] if made else self.progress.node.after(call)
        return node.writes_again or self.tools.hints(call.name).once

    def probe(self, call: Call) -> tuple[Result, Literal["all", "some", "none"]] | None:
        """Probes a write that timed out.

        Returns the read's result and how much was written, or None if no read can tell.
        """
        calls, results = zip(*self.answered, (call, Result(status="timeout", text="")), strict=True)
        start = replace(self._start, possible=(Possibility(self._start.likeliest.in_turn(self._turn)),))
        belief = start.after(wordless_round(calls, results))
        doubt = next((doubt for doubt in belief.doubts if doubt.call == call), None)
        if doubt is None or (read := find_probe(belief, doubt)) is None:
            return None
        check = self.send(read)
        after = belief.after(wordless_round([read], [check]))
        if doubt in after.doubts:
            return None
        fault = after.possible[0].committed.get(doubt)
        return check, "none" if fault is None else "some" if fault == FaultType.PARTIAL_WRITE else "all"
