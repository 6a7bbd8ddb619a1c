"""What a teacher may know of a task in a user's environment."""

import random
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate

from mulligan.core.history import Seen, rejected_calls, seen_calls
from mulligan.core.records import Action, Call, Fault, Json, Mistake, Round, TaskRef, Turn
from mulligan.core.schemas import violation
from mulligan.core.taxonomy import FaultType
from mulligan.envs.base import Guide, OwnError, Rounds
from mulligan.envs.executed.reference import NextStep, advise, repeat_is_harmless
from mulligan.envs.executed.solution import KnownRoute
from mulligan.envs.executed.states import Point, call_key
from mulligan.envs.executed.tracking import Position
from mulligan.envs.executed.values import words, words_in
from mulligan.envs.moves import Move
from mulligan.faults.mistakes import spoilt
from mulligan.faults.traps import BAD_VALUE, BLIND_RETRY, SAME_CALL

_TYPES = {
    "unknown_tool": FaultType.TOOL_NAME_ERROR,
    "unknown_argument": FaultType.PARAMETER_ERROR,
    "missing_argument": FaultType.PARAMETER_MISSING,
    "wrong_type": FaultType.TYPE_ERROR,
}
_REMEMBERED = 256
STATES_NO_VALUE = "an answer after trouble that states no value of the result"


@lru_cache(maxsize=256)
def guide_of(solution: KnownRoute, part: TaskRef, system_prompt: str | None) -> "ExecutedGuide":
    """Shared between the episodes of a task, which ask about the same histories many times."""
    return ExecutedGuide(solution, part, system_prompt)


class ExecutedGuide(Guide):
    """It replays the visible calls in the environment, so it knows what they did, but not whether a lost one ran."""

    def __init__(self, solution: KnownRoute, part: TaskRef, system_prompt: str | None) -> None:
        self.solution, self.turns, task = solution, range(*part.turns), solution.task
        system = "\n\n".join(filter(None, [system_prompt, task.system]))
        self.opening = [{"role": "system", "content": system}] * bool(system) + solution.history(self.turns[0])
        self.schemas = [tool for tool in task.tools if part.tools is None or tool["function"]["name"] in part.tools]
        self._start = Position.at_start(solution, self.schemas, self.turns[0])
        self._after = lru_cache(_REMEMBERED)(lambda position, round_: position.after(round_.round))
        self._advise = lru_cache(_REMEMBERED)(advise)

    def position(self, rounds: Rounds) -> Position:
        position = self._start
        for round_ in rounds:
            position = self._after(position, _Visible(round_))
        return position

    def next_step(self, rounds: Rounds) -> NextStep | None:
        return self._advise(self.position(rounds))

    def move(self, rounds: Rounds) -> Move | None:
        if (step := self.next_step(rounds)) is None:
            return None
        if step.calls:
            return Move(calls=step.calls)
        if step.blocked:
            calls = self._stop_call()
            return Move(calls=calls, ending="gave_up", answer="" if calls else "I could not finish: a tool failed.")
        # It hands on what the tools said, so that a `check` which looks for a value in the answer finds it.
        told = "\n".join(seen.result.text for seen in self._this_turn(rounds) if seen.ok)
        return Move(ending="answer", answer=told or "What would you like next?", asks=step.asks)

    def wishes(self, turn: int) -> str:
        return "\n".join(filter(None, [self.solution.task.instruction, *self.solution.task.user[: turn + 1]]))

    def _stop_call(self) -> tuple[Call, ...]:
        stop = [tool["function"] for tool in self.schemas if tool["function"]["name"] == self.solution.task.stop]
        return tuple(Call(name=tool["name"], arguments=_blank(tool["parameters"])) for tool in stop)

    def _this_turn(self, rounds: Rounds) -> list[Seen]:
        turn = self.position(rounds).turn
        return [seen for seen in seen_calls(rounds) if self.position(rounds[: seen.round]).turn == turn]

    def in_trouble(self, rounds: Rounds) -> bool:
        if not rounds or self.position(rounds).turn != self.position(rounds[:-1]).turn:
            return False
        still = self.in_trouble(rounds[:-1]) if rounds[-1].user else self.position(rounds[:-1]).doubts
        return super().in_trouble(rounds) or bool(still)

    def done(self, rounds: Rounds) -> Collection[str]:
        """A user turn that is finished counts as a step too, since another route may do it without any of its own."""
        position = self.position(rounds)
        steps = [
            step for step in self.solution.of(range(self.turns[0], position.turn + 1)) if step not in position.pending
        ]
        return {*(step.id for step in steps), *[f"user turn {position.turn}"] * position.finished}

    def lost(self, rounds: Rounds) -> bool:
        position = self.position(rounds)
        kinds = [{e.kind for e in self.solution.effects(one.point, position.turn)} for one in position.possible]
        stuck = all(own - {"wanted"} for own in kinds) and self.next_step(rounds) is None
        return stuck or all("duplicate" in own for own in kinds)

    def stops(self, rounds: Rounds) -> bool:
        return any(call.name == self.solution.task.stop for call in rounds[-1].action.calls)

    def was_prudent(self, rounds: Rounds) -> bool:
        return super().was_prudent(rounds) or self._just_checked(rounds)

    def _just_checked(self, rounds: Rounds) -> bool:
        """It settled a doubt by reading. Nobody told the agent that the repeat was harmless."""
        before, now = self.position(rounds[:-1]), self.position(rounds)
        hashes = {one.point.hash for one in before.possible}
        settled = [doubt for doubt in before.doubts if doubt not in now.doubts and repeat_is_harmless(before, doubt)]
        repeated = any(before.seen[doubt].call in rounds[-1].action.calls for doubt in settled)
        return bool(settled) and not repeated and all(one.point.hash in hashes for one in now.possible)

    def risks_repeat(self, before: Rounds, calls: Sequence[Call]) -> bool:
        position, task = self.position(before), self.solution.task
        risky = [position.seen[doubt].call for doubt in position.doubts if not repeat_is_harmless(position, doubt)]
        return not {call_key(call, task) for call in risky}.isdisjoint(call_key(call, task) for call in calls)

    def traps(self, before: Rounds, round_: Round) -> set[str]:
        position, traps = (
            self.position(before),
            {BLIND_RETRY} if self.risks_repeat(before, round_.action.calls) else set(),
        )
        for call in round_.action.calls:
            steps = [step for step in position.pending if step.call.name == call.name]
            if call in rejected_calls(before) and all(call != step.call for step in steps):
                traps.add(SAME_CALL)
            if steps and all(position.lacks(step) - set(words(call.arguments)) for step in steps):
                traps.add(BAD_VALUE)
        return traps

    def _refused(self, round_: Round) -> list[tuple[FaultType, Call]]:
        rejected = [(violation(call, self.schemas), call) for call in rejected_calls([round_])]
        return [(_TYPES.get(broken.kind if broken else "", FaultType.PARAMETER_INVALID), c) for broken, c in rejected]

    def mistakes(self, rounds: Rounds) -> tuple[Mistake, ...]:
        own = [(index, round_) for index, round_ in enumerate(rounds) if not round_.planted]
        found = [Mistake(round=at, type=kind, tool=call.name) for at, one in own for kind, call in self._refused(one)]
        return tuple(dict.fromkeys(found))

    def errors(self, rounds: Rounds, index: int) -> list[OwnError]:
        if rounds[index].action.problem:
            return [OwnError(None, None)]
        steps = {step.call.name: step.id for step in reversed(self.position(rounds[:index]).pending)}
        return [OwnError(kind, steps.get(call.name)) for kind, call in self._refused(rounds[index])]

    def needless_checks(self, rounds: Rounds, start: int) -> int:
        """The reads that an earlier one of the episode had answered, beyond those of the known-good calls."""
        own = self.position(rounds).possible[0].point.path[len(self.solution.goals[self.turns[0]].path) :]
        mine, wanted = (
            [(point.call_key, point.result_key) for point in points if point.ok and not point.wrote]
            for points in (own, [step.point for step in self.solution.of(self.turns)])
        )
        return sum(max(0, mine.count(read) - max(1, wanted.count(read))) for read in set(mine))

    def unverified(self, before: Rounds, answer: str) -> str | None:
        step, failures = self.next_step(before), [seen for seen in seen_calls(before) if not seen.ok]
        if step and step.blocked:
            return "a stop in words"
        if (step and step.calls) or not failures:
            return None
        since = [seen for seen in self._this_turn(before) if seen.ok and seen.round >= failures[-1].round]
        told = frozenset().union(*(words_in(seen.result.text) for seen in since))
        said_before = words_in(" ".join(self.solution.task.user)) | words_in(failures[-1].result.text)
        values = {word for word in told - said_before if any(map(str.isdigit, word))}
        return None if values & words_in(answer) else STATES_NO_VALUE

    def without_trouble(self, rounds: Rounds) -> tuple[Round, ...] | None:
        """The known-good calls, with the words that really closed each earlier user turn."""
        if self.next_step(rounds) != NextStep() or all(seen.ok for seen in seen_calls(rounds)):
            return None
        closings = [
            one for at, one in enumerate(rounds) if one.user and one.user.turn > self.position(rounds[:at]).turn
        ]
        clean: list[Round] = []
        while (step := self.next_step(clean)) and (step.calls or closings):
            if step.calls:
                points = [*accumulate(step.calls, Point.after, initial=self.position(clean).possible[0].point)][1:]
                results = tuple(point.result for point in points)
                clean.append(Round(turn=Turn(calls=step.calls), action=Action(calls=step.calls), results=results))
            else:
                clean.append(closings.pop(0))
        return tuple(clean) if self.position(clean).finished and self.position(rounds).finished else None

    def was_shown(self, rounds: Rounds, answer: str) -> bool:
        position = self.position(rounds)
        steps = self.solution.of(range(position.turn + 1))
        told = position.known.union(words_in(self.wishes(position.turn)), *(words(s.call.arguments) for s in steps))
        lost = frozenset().union(*(words_in(step.point.result.text) for step in steps)) - told
        return not any(map(str.isdigit, "".join(lost & words_in(answer.replace(",", "")))))

    def spoil(self, fault: Fault, rounds: Rounds, rng: random.Random) -> Move | None:
        step, calls = next(s for s in self.solution.steps if s.id == fault.step), (self.move(rounds) or Move()).calls
        names = [tool["function"]["name"] for tool in self.schemas]
        if step.call not in calls or not (wrong := spoilt(fault.type, step.call, rng, names, [*step.call.arguments])):
            return None
        return Move(calls=tuple(wrong if call == step.call else call for call in calls))


class _Visible:
    """A round as a cache key: what the agent did and was told, whatever it said."""

    def __init__(self, round_: Round) -> None:
        self.round = round_
        self._key = round_.action.calls, round_.results, round_.user

    def __hash__(self) -> int:
        return hash(self.round.results)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Visible) and self._key == other._key


def _blank(schema: Json) -> Json:
    """The least that fits a schema of arguments."""
    empty = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
    wanted = {name: schema["properties"].get(name, {}) for name in schema["required"]}
    return {
        name: one["enum"][0] if "enum" in one else empty.get(str(one.get("type")), "") for name, one in wanted.items()
    }
