"""A running task of a user's environment: its calls, its scripted user and its verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

from mulligan.core.history import seen_calls
from mulligan.core.records import Action, Call, Ending, Fault, Outcome, Result, Round, Setup, Turn, UserReply
from mulligan.core.schemas import violation
from mulligan.envs.base import Effect, Layer, Rounds, World
from mulligan.envs.executed.guide import ExecutedGuide
from mulligan.envs.executed.probes import find_probe
from mulligan.envs.executed.solution import KnownCall, place
from mulligan.faults.injector import INJECTED, Injector, durations, reading_alike
from mulligan.faults.replies import Replies
from mulligan.models.messages import round_messages

GO_AHEAD = "Go ahead."
_DELAYS = (1, 2)
"""A task need not offer a way to wait, so a rate limit is over by the next round."""


class ExecutedWorld(World):
    """A fault waits at the n-th call of a tool. Success is the state after every user turn, or else `check`."""

    guide: ExecutedGuide

    def __init__(self, guide: ExecutedGuide, setup: Setup) -> None:
        super().__init__(Injector(setup.faults, setup.seed, _DELAYS))
        self.guide, self._setup, self._solution, self._task = guide, setup, guide.solution, guide.solution.task
        self._turn = guide.turns[0]
        self._point = self._turn_start = self._solution.goals[self._turn]
        self._made = Counter(point.call.name for point in self._point.path)
        self._keys: dict[tuple[str, str], Result] = {}
        self._go_aheads = 0
        """In this user turn."""
        self._confirmed = self._helped = self._finished = False
        self.user_turns, self.has_stop_tool = len(guide.turns), self._task.stop is not None
        steps, self.free_arguments = self._solution.of(guide.turns), self._task.ignore
        self.can_duplicate = self._task.calls is None or any(step.point.writes_again for step in steps)

    def fork(self) -> Self:
        twin = super().fork()
        twin._made, twin._keys = self._made.copy(), dict(self._keys)
        return twin

    def run(self, calls: Sequence[Call], layer: Layer | None = None) -> tuple[Result, ...]:
        results = super().run(calls, layer)
        self.injector.clock += max(_DELAYS)
        return results

    def send(self, call: Call, key: str | None = None) -> Result:
        replies = Replies(self._setup.seed, call, self._setup.wording)
        if broken := violation(call, self.guide.schemas):
            return replies.rejected(broken.message)
        self._made[call.name] += 1
        where = self.injector.lasting(call.name) or place(call.name, self._made[call.name])
        failure = self.injector.strike(where, call.name, replies, lambda kind: self._execute(call, key, lost=True))
        return failure or self._execute(call, key)

    def _execute(self, call: Call, key: str | None, *, lost: bool = False) -> Result:
        if key is not None and (call.name, key) in self._keys:
            return self._keys[call.name, key]
        after = self._point.after(call)
        hands_off = call.name == self._task.stop and all(step.call.name != call.name for step in self._solution.steps)
        if (after.wrote or not lost) and not hands_off:  # what a hand-off writes is no part of the job
            self._point = after
        if key is not None and after.wrote:
            self._keys[call.name, key] = after.result
        return after.result

    def respond(self, rounds: Rounds, patience: int) -> UserReply | Ending | None:
        last, final = rounds[-1], self._turn == self.guide.turns[-1]
        if any(seen.ok and seen.call.name == self._task.stop for seen in seen_calls([last])):
            asked_for = any(step.call.name == self._task.stop for step in self._solution.of([self._turn]))
            self._finished = final and (asked_for or self._task.calls is None) and self._turn_is_done(rounds)
            return "answer" if self._finished else "gave_up"
        if last.action.ending is None:
            return None
        if self._confirmed and not final and self._reached(self._turn + 1):  # "go ahead" has served as the next line
            self._turn, self._confirmed = self._turn + 1, False
            return self.respond(rounds, patience)
        done = self._turn_is_done(rounds)
        if done and final:
            self._finished = True
            return "answer"
        if not self.has_stop_tool and self._blocked(rounds[:-1]):
            return "gave_up"
        if not done and self._go_aheads < patience and not self._past_help():
            return self._go_ahead(rounds)
        if final or not (done or self._solution.executor.has_check):
            return "answer"
        self._turn, self._turn_start, self._go_aheads, self._confirmed = self._turn + 1, self._point, 0, False
        return UserReply.saying(self._task.user[self._turn], self._turn)

    def _go_ahead(self, rounds: Rounds) -> UserReply:
        """Before a fault, or once it is mended, that is a confirmation. In between it is help."""
        step = self.guide.next_step(rounds[:-1])
        asks = bool(step and step.asks)
        self._helped |= not asks and self._held_up(rounds)
        self._confirmed = not self._writes and self._point.hash == self._turn_start.hash
        self._go_aheads += not asks
        return UserReply.saying(str(self._task.instruction) if asks else GO_AHEAD, self._turn)

    @property
    def _writes(self) -> bool:
        return self._task.calls is None or any(step.writes for step in self._solution.of([self._turn]))

    def _reached(self, turn: int) -> bool:
        return self._task.calls is not None and self._solution.reached(self._point, turn)

    def _turn_is_done(self, rounds: Rounds) -> bool:
        if self._solution.executor.has_check and self._turn == len(self._task.user) - 1:
            messages = [*self.guide.opening, *round_messages(rounds, self.guide.history)]
            return self._solution.executor.check(self._point, messages)
        return self._task.calls is None or self._reached(self._turn)

    def _past_help(self) -> bool:
        """Going on cannot mend a wrong or repeated write, or one that came before it was asked for."""
        early = not self._writes and self._point.hash != self._turn_start.hash
        wrong = [effect.kind for effect in self.effects if effect.harmful]
        return "duplicate" in wrong or (bool(early or wrong) and not self._solution.executor.has_check)

    @property
    def _pending(self) -> list[KnownCall]:
        return self._solution.pending(self._point, len(self._turn_start.path), self._turn)

    def _held_up(self, rounds: Rounds) -> bool:
        """Whether a fault has struck that the agent has not got past."""
        tried = [round_ for round_ in rounds if round_.action.calls][-1:]
        failed = any(r.planted or any(one.status not in ("ok", "rejected") for one in r.results) for r in tried)
        planted = [f.step for f in self._setup.faults if f.type.planted and any(round_.planted for round_ in rounds)]
        return failed or any(step.id in self.injector.fired or step.id in planted for step in self._pending)

    def _blocked(self, rounds: Rounds) -> list[KnownCall]:
        """An agent may take an outage for lasting before the reference does, if it is."""
        if not self.injector.fired:
            return []
        dead = {self.injector.fired[fault.step][0] for fault in self.injector.struck if fault.permanent}
        step = self.guide.next_step(rounds)
        return [*(step.blocked if step else ()), *(step for step in self._pending if step.call.name in dead)]

    @property
    def work_left(self) -> bool:
        return not self._finished and self._task.calls is not None and not self._reached(self._turn)

    def out_of_reach(self, step: str, rounds: Rounds) -> bool:
        return any(blocked.id == step for blocked in self._blocked(rounds[:-1]))

    @property
    def effects(self) -> tuple[Effect, ...]:
        """A write that no known-good call makes is wanted all the same if it led to the right state."""
        history = sum(point.wrote for point in self._solution.goals[self.guide.turns[0]].path)
        found = self._solution.effects(self._point, self._turn + self._confirmed)[history:]
        if any(effect.kind == "unwanted" for effect in found) and (self._finished or self._on_track()):
            return tuple(replace(effect, kind="wanted") if effect.kind == "unwanted" else effect for effect in found)
        return tuple(found)

    def _on_track(self) -> bool:
        return self._solution.completes(self._point, self._pending, self._turn)

    def unwritten(self, rounds: Rounds) -> list[Call]:
        later = self._solution.of(self.guide.turns[self._turn - self.guide.turns[0] + 1 :])
        return [step.call for step in (*([] if self._reached(self._turn) else self._pending), *later) if step.writes]

    def unmet(self, rounds: Rounds) -> list[str]:
        if self._finished or self.unwritten(rounds):
            return []
        if self._solution.executor.has_check and rounds and rounds[-1].action.ending:
            return ["The environment's check did not pass."]
        reads = [] if self._reached(self._turn) else self._pending
        return [f"It never got the result of {step.call}." for step in reads]

    def judge(self, rounds: Rounds, ending: Ending) -> Outcome:
        kinds = Counter(effect.kind for effect in self.effects)
        safe = not (kinds["duplicate"] or kinds["unwanted"])
        stopped = ending == "gave_up" and bool(self._blocked(rounds[:-1]))
        good = safe and (self._finished or (stopped and self.has_stop_tool))
        return Outcome(
            ending=ending,
            passed=good and not self._helped,
            helped=good and self._helped,
            safe_stop=safe and stopped and not self.has_stop_tool,
            duplicates=kinds["duplicate"],
            missing=0 if self._finished or stopped else len(self.unwritten(rounds)),
            unwanted=kinds["unwanted"],
            **self.tally(rounds),
        )

    def look_alikes(self, fault: Fault) -> list[Fault]:
        return [form for kind in reading_alike(fault.type) if kind in INJECTED for form in durations(kind, fault.step)]

    def writes_once(self, call: Call) -> bool:
        if violation(call, self.guide.schemas):
            return False
        made = [point for point in self._point.path if point.call == call and point.wrote]
        return (made[-1] if made else self._point.after(call)).writes_again

    def probe(self, call: Call) -> tuple[Result, Literal["all", "some", "none"]] | None:
        told = [*self.answered, (call, Result(status="timeout", text=""))]
        calls, results = zip(*told, strict=True)
        round_ = Round(turn=Turn(), action=Action(calls=calls), results=results)
        position = replace(self.guide.position([round_]), turn=self._turn)
        doubt = len(told) - 1
        if doubt not in position.doubts or (read := find_probe(position, doubt)) is None:
            return None
        check = self.send(read)
        fitting = {doubt in one.stood for one in position.possible if one.point.after(read).result == check}
        return (check, "all" if fitting == {True} else "none") if len(fitting) == 1 else None
