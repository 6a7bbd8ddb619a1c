"""A task's known-good calls, run once: what each gives, which of them write, and where each user turn must end."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mulligan.core.hashing import digest
from mulligan.core.records import Call, Json, Turn
from mulligan.core.schemas import violation
from mulligan.envs.base import Effect
from mulligan.envs.environment import Task
from mulligan.envs.executed.states import Executor, Point
from mulligan.envs.executed.values import words, words_in
from mulligan.models.messages import assistant_message, tool_messages


def place(tool: str, number: int) -> str:
    """The name of a tool's n-th call in a conversation."""
    return f"{tool}#{number}"


@dataclass(frozen=True, eq=False)
class KnownCall:
    """One known-good call."""

    id: str
    turn: int
    point: Point
    """Where it leads on the known-good route."""
    needs: frozenset[str]
    """The values in its arguments that the user's lines do not give, but an earlier reply or the instruction does."""

    @property
    def call(self) -> Call:
        return self.point.call

    @property
    def writes(self) -> bool:
        return self.point.wrote


class KnownRoute:
    """The known-good route through one task. A task without known-good calls has no steps."""

    def __init__(self, task: Task, executor: Executor, doubling: Callable[[], Container[str]]) -> None:
        """`doubling` gives the tools whose repeat is a second effect in some task of the environment."""
        self.task, self.executor, self.doubling = task, executor, doubling
        self.goals = [executor.start(task)]
        """The point before each user turn, and last the one after them all."""
        self.steps: list[KnownCall] = []
        self.problems: dict[int, str] = {}
        """For a user turn whose own calls fail, how."""
        made: Counter[str] = Counter()
        supplied = set(words_in(task.instruction or ""))
        for turn, calls in enumerate(task.calls or [()] * len(task.user)):
            point, said = self.goals[-1], words_in(" ".join([task.system or "", *task.user[: turn + 1]]))
            for call in calls:
                if broken := violation(call, task.tools):
                    self.problems.setdefault(turn, f"its call of {call.name} breaks the schema: {broken.message}")
                    continue
                if not (point := point.after(call)).ok:
                    self.problems.setdefault(turn, f"its call of {call.name} fails: {point.result.text[:200]}")
                made[call.name] += 1
                needs = supplied.intersection(words(call.arguments)) - said
                self.steps.append(KnownCall(place(call.name, made[call.name]), turn, point, frozenset(needs)))
                supplied |= words_in(point.result.text)
            self.goals.append(point)

    @cached_property
    def version(self) -> str:
        definition = self.task.model_dump(exclude={"data", "split", "group"})
        return digest(definition, self.goals[0].hash, [(s.point.hash, s.point.result_key) for s in self.steps])[:8]

    def of(self, turns: Iterable[int]) -> list[KnownCall]:
        wanted = set(turns)
        return [step for step in self.steps if step.turn in wanted]

    def history(self, turn: int) -> list[Json]:
        """The user's lines up to this one, with the known-good calls between them. The agent says nothing."""
        messages: list[Json] = []
        for earlier, line in enumerate(self.task.user[: turn + 1]):
            messages.append({"role": "user", "content": line})
            for step in self.of([earlier]) if earlier < turn else ():
                said, index = Turn(calls=(step.call,)), self.steps.index(step)
                messages += [assistant_message(said, index), *tool_messages(said, index, [step.point.result.text])]
        return messages

    def state_reached(self, point: Point, turn: int) -> bool:
        """Whether the state is as it must be after a user turn. The same writes may have left rows in another order."""
        goal = self.goals[turn + 1]
        if point.hash == goal.hash:
            return True
        mine, wanted = (sorted(one.call_key for one in end.path if one.wrote) for end in (point, goal))
        return mine == wanted and point.unordered_hash == goal.unordered_hash

    def reached(self, point: Point, turn: int) -> bool:
        """Whether a user turn's work is done. One that writes nothing must have got its last known-good result."""
        steps = self.of([turn])
        if not self.state_reached(point, turn):
            return False
        if any(step.writes for step in steps):  # if they cancel out, the state alone would pass doing nothing
            undone = self.goals[turn].hash == self.goals[turn + 1].hash
            return not undone or not self.pending(point, len(self.goals[turn].path), turn)
        return not steps or any(_shows(one, steps[-1].point) for one in point.path)

    def pending(self, point: Point, since: int, turn: int) -> list[KnownCall]:
        """A user turn's steps that the calls from the `since`-th on have not made needless."""
        steps, made = self.of([turn]), [one for one in point.path[since:] if one.ok or one.wrote]
        hashes = {one.hash for one in made if one.wrote}
        passed = max((at + 1 for at, step in enumerate(steps) if step.writes and step.point.hash in hashes), default=0)
        left: list[KnownCall] = []
        for at, step in enumerate(steps):
            if same := next((one for one in made if _does(one, step)), None):
                made.remove(same)
                left = [other for other in left if other.writes] if step.writes else left  # its reads have served
            elif at >= passed:
                left.append(step)
        return left

    def completes(self, point: Point, steps: Sequence[KnownCall], turn: int) -> bool:
        for step in steps:
            point = point.after(step.call)
        return self.reached(point, turn)

    def is_needed(self, step: KnownCall) -> bool:
        """False for a read that the verdict would not miss. A fault there would be passed by ignoring it."""
        steps = self.of([step.turn])
        feeds = any(later.needs & words_in(step.point.result.text) for later in steps[steps.index(step) + 1 :])
        others = [other for other in steps if other is not step]
        return step.writes or feeds or not self.completes(self.goals[step.turn], others, step.turn)

    def effects(self, point: Point, turn: int) -> list[Effect]:
        """Every write on the way to a point, as it looks from that user turn."""
        steps = [step for step in self.of(range(turn + 1)) if step.writes]
        asked, hashes = Counter(step.point.call_key for step in steps), {step.point.hash for step in steps}
        writes, effects = [one for one in point.path if one.wrote], []
        for index, one in enumerate(writes):
            same = [earlier for earlier in writes[:index] if earlier.call_key == one.call_key]
            if len(same) < asked[one.call_key] or one.hash in hashes or (self.task.calls is None and not same):
                effects.append(Effect(one.call, "wanted"))
            elif same and same[-1].writes_again and not _undone(same[-1], one):
                effects.append(Effect(one.call, "duplicate"))
            else:
                effects.append(Effect(one.call, "wanted" if self.task.calls is None else "unwanted"))
        return effects


def _undone(first: Point, again: Point) -> bool:
    return bool(first.parent and again.parent and first.parent.hash == again.parent.hash)


def _shows(point: Point, wanted: Point) -> bool:
    """Any tool may give the result, unless it is so bare that every tool could."""
    telling = words_in(wanted.result.text) - {"True", "False", "None"}
    return point.ok and point.result_key == wanted.result_key and bool(telling or point.call.name == wanted.call.name)


def _does(point: Point, step: KnownCall) -> bool:
    return point.wrote and point.call_key == step.point.call_key if step.writes else _shows(point, step.point)
