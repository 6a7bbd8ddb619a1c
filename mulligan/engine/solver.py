"""`ReferenceSolver` answers what a teacher may know about a task in an environment, from the visible history alone."""

import random
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count

from mulligan.core.claims import claims_some, may_own_up
from mulligan.core.errors import MulliganError
from mulligan.core.history import seen_calls
from mulligan.core.mentions import states
from mulligan.core.records import Action, Call, Fault, Json, Mistake, Result, Round, TaskRef, Turn, UserReply
from mulligan.core.taxonomy import FaultType
from mulligan.engine.base import Move, Rounds, Solver
from mulligan.engine.belief import BeliefState
from mulligan.engine.diagnosis import Trouble, diagnose
from mulligan.engine.graph import TaskGraph
from mulligan.engine.planting import guess_downstream, turn_site
from mulligan.engine.reference import NextStep, next_step, repeat_is_harmless
from mulligan.engine.sites import ExecutedSite
from mulligan.engine.toolset import exact_key
from mulligan.engine.values import counterparts, has_digit, substituted, word_of, words, words_in
from mulligan.faults.replies import Replies
from mulligan.faults.table import BAD_VALUE, BLIND_RETRY, FALSE_SUCCESS, FAULTS, NO_WAIT, SAME_CALL
from mulligan.importers.files import unpacked
from mulligan.models.messages import round_messages

_REMEMBERED = 128
STATES_NO_VALUE = "an answer after trouble that states no value of the result"


class _Known:
    """A belief, with a cache of what follows from it.

    Histories with the same calls and results share one, whatever the agent said.
    """

    def __init__(self, belief: BeliefState, previous: "_Known | None" = None, last: Round | None = None) -> None:
        self.belief, self.previous, self._last = belief, previous, last
        self._next: dict[object, _Known] = {}

    def after(self, round_: Round) -> "_Known":
        action, user = round_.action, round_.user and (round_.user.turn, round_.user.text)
        key = tuple(map(exact_key, action.calls)), round_.results, action.ending, bool(action.problem), user
        if key not in self._next:
            self._next[key] = _Known(self.belief.after(round_), self, round_)
        return self._next[key]

    @cached_property
    def step(self) -> NextStep | None:
        return next_step(self.belief)

    @cached_property
    def troubles(self) -> list[Trouble]:
        return diagnose(self.belief, self._last, self.previous.step) if self.previous and self._last else []

    @cached_property
    def done(self) -> frozenset[str]:
        belief = self.belief
        left = [] if belief.finished and not belief.doubts else belief.pending(belief.graph.route)
        steps = (step.id for step in belief.graph.of_turns(range(belief.turn + 1)) if step not in left)
        return frozenset([*steps, *[f"user turn {belief.turn}"] * belief.finished])


class ReferenceSolver(Solver):
    """The solver for a range of user turns of one task. All episodes of that task share it.

    It replays the visible calls in the environment, so it knows what they did, but not whether a lost one ran.
    """

    def __init__(self, graph: TaskGraph, part: TaskRef, system_prompt: str | None) -> None:
        self.graph, self.turns, task = graph, range(*part.turns), graph.task
        system = "\n\n".join(filter(None, [system_prompt, task.system]))
        self.first_messages = [{"role": "system", "content": system}] * bool(system)
        self.first_messages.append({"role": "user", "content": task.user[0]})
        self.earlier = list(self._known_good_history())
        self.opening, numbers = list(self.first_messages), count()
        for one in self.earlier:
            self.opening += round_messages([one], next(numbers)) if isinstance(one, Round) else one.messages
        self.schemas = [tool for tool in task.tools if part.tools is None or tool["function"]["name"] in part.tools]
        offered = tuple(tool["function"]["name"] for tool in self.schemas)
        self._start = _Known(BeliefState.at_start(graph, offered, self.turns[0]))
        self._recent: OrderedDict[int, tuple[tuple[Round, ...], _Known]] = OrderedDict()

    def _known_good_history(self) -> Iterator[Round | UserReply]:
        """Yields the history before the played user turns: one known-good call a round, and the user's lines."""
        for turn in range(self.turns[0]):
            yield from (wordless_round([step.call], [step.node.result]) for step in self.graph.route.by_turn[turn])
            yield UserReply.saying(self.graph.task.user[turn + 1], turn + 1)

    def _known(self, rounds: Rounds) -> _Known:
        """Returns the cached belief after these rounds.

        Rounds are frozen and shared by forks, so the last round's identity is the key.
        """
        rounds, known, length = tuple(rounds), self._start, 0
        for end in range(len(rounds), 0, -1):
            if (found := self._recent.get(id(rounds[end - 1]))) and found[0] == rounds[:end]:
                known, length = found[1], end
                break
        for end in range(length + 1, len(rounds) + 1):
            known = known.after(rounds[end - 1])
            self._recent[id(rounds[end - 1])] = rounds[:end], known
            if len(self._recent) > _REMEMBERED + len(rounds):
                self._recent.popitem(last=False)
        return known

    def belief(self, rounds: Rounds) -> BeliefState:
        return self._known(rounds).belief

    def next_step(self, rounds: Rounds) -> NextStep | None:
        return self._known(rounds).step

    def troubles(self, rounds: Rounds) -> list[Trouble]:
        """Returns what went wrong in the last round."""
        return self._known(rounds).troubles

    def move(self, rounds: Rounds) -> Move | None:
        if (step := self.next_step(rounds)) is None:
            return None
        if step.calls:
            return Move(calls=step.calls)
        if step.stops:
            return self.give_up(rounds)
        if step.asks:
            return Move(ending="answer", answer="Could you tell me more?", asks=True)
        # The answer repeats the tools' replies, so that a `check` which looks for a value in the answer finds it.
        told = "\n".join(self._replies_in_this_turn(rounds))
        unsaid = self.unsaid(rounds, told) if self.belief(rounds).turn == self.turns[-1] else []
        return Move(ending="answer", answer="\n".join([told or "What would you like next?", *unsaid]))

    def unsaid(self, rounds: Rounds, more: str = "", graph: TaskGraph | None = None) -> list[str]:
        """Returns the values that the answer must state, and that neither earlier answers nor `more` contain."""
        answers = (graph or self.belief(rounds).graph).answers if self.turns.stop == len(self.graph.task.user) else ()
        said = "\n".join([*(one.action.answer for one in rounds if answers), more]).casefold()
        return [value for value in answers if not states(said, value.casefold())]

    def give_up(self, rounds: Rounds) -> Move:
        """Returns the move that gives up.

        A script has no words of its own, so its reason quotes the last fault, or else the last failed call.
        """
        made = [seen for end in range(len(rounds)) for seen in self.belief(rounds[: end + 1]).latest]
        last = ([seen for seen in made if seen.fault] or [seen for seen in made if not seen.trusted])[-1:]
        reason = "".join(f"{seen.call} failed: {seen.result.text[:200]}" for seen in last) or "The job failed."
        stop = self.graph.task.stop
        calls = (Call(name=stop, arguments=_stop_arguments(self.graph.tools.parameters[stop], reason)),) if stop else ()
        return Move(calls=calls, ending="gave_up", answer=reason)

    def believing(self, rounds: Rounds) -> Move | None:
        """Returns the reference's move if each wrong reply were true, with the wrong values in its calls."""
        believed, counterpart = list(rounds), dict[str, object]()
        for index, round_ in enumerate(rounds):
            results = list(round_.results)
            for at, seen in enumerate(self.belief(rounds[: index + 1]).latest):
                if seen.fault and seen.fault.silent:
                    results[at] = seen.before.node.after(seen.call).result
                    counterpart |= counterparts(unpacked(results[at].text), unpacked(seen.result.text))
            believed[index] = round_ if tuple(results) == round_.results else round_.but(results=tuple(results))
        if not (move := self.move(believed)) or not counterpart:
            return move
        taken = {word_of(fact) for step in self.graph.route.steps for fact in step.needs}
        writes = {one.node.call.name for one in self.belief(believed).likeliest.writes}
        # It takes these for complete.
        in_part = {step.call.name for step in self.graph.route.steps if step.batch} & writes
        calls = [call.but(arguments=substituted(call.arguments, counterpart, taken)) for call in move.calls]
        if calls := [call for call in calls if call.name not in in_part]:
            return replace(move, calls=tuple(calls))
        return Move(ending="answer", answer="\n".join(seen.result.text for seen in seen_calls(rounds)))

    def wishes(self, turn: int) -> str:
        """Returns what the user knows and wants up to this user turn, for a model that plays the user."""
        task = self.graph.task
        return "\n".join(dict.fromkeys(filter(None, [task.instruction, *task.user[: turn + 1]])))

    def was_told(self, rounds: Rounds) -> bool:
        """Returns whether the user has told the whole of their instruction, in its own words."""
        return any(one.user and (self.graph.task.instruction or "") in one.user.text for one in rounds)

    @property
    def greets(self) -> bool:
        """True if the user has opened with the task's greeting."""
        return self.graph.task.user[0] == self.graph.task.greeting

    def _replies_in_this_turn(self, rounds: Rounds) -> list[str]:
        belief, found = self.belief(rounds), []
        while belief.previous and belief.previous.turn == belief.turn:
            found += [seen.result.text for seen in reversed(belief.latest) if seen.trusted]
            belief = belief.previous
        return found[::-1]

    def in_trouble(self, rounds: Rounds) -> bool:
        known = self._known(rounds)
        if not known.previous or known.belief.turn != known.previous.belief.turn:
            return False
        if rounds[-1].user:
            return self.in_trouble(rounds[:-1])
        if known.previous.belief.doubts or rounds[-1].action.problem or not all(s.trusted for s in known.belief.latest):
            return True
        return rounds[-1].planted and bool(known.troubles)

    def done(self, rounds: Rounds) -> Collection[str]:
        """Returns the ids of the steps known to be done.

        A finished user turn is listed too, as another route may have done it.
        """
        return self._known(rounds).done

    def lost(self, rounds: Rounds) -> bool:
        """Returns whether the episode is already lost: a wrong or duplicate write is known to have been made."""
        return all(any(effect.harmful for effect in one.progress.effects()) for one in self.belief(rounds).possible)

    def stops(self, rounds: Rounds) -> bool:
        """Returns whether the last round gives the task up, by the task's own means or by admitting failure."""
        action = rounds[-1].action
        in_words = action.ending == "answer" and may_own_up(action.answer, self.request)
        return action.ending == "gave_up" or in_words or any(call.name == self.graph.task.stop for call in action.calls)

    def was_prudent(self, rounds: Rounds) -> bool:
        """Returns whether the last round took a precaution that the reference skips by knowing how faults work.

        Nobody told the agent that a fault either fires once or lasts, so the agent may pause, and try a third time. It
        may also settle a doubt by reading where a repeat would have been harmless.
        """
        before, now, calls = self.belief(rounds[:-1]), self.belief(rounds), rounds[-1].action.calls
        failed = any(seen.result.status in ("timeout", "empty") for seen in before.latest)
        settled = [doubt for doubt in before.doubts if doubt not in now.doubts and repeat_is_harmless(before, doubt)]
        states = {one.progress.node.state for one in before.possible}
        only_read = all(one.progress.node.state in states for one in now.possible)
        checked = bool(settled) and only_read and not any(doubt.call in calls for doubt in settled)
        paused = failed and len(calls) == 1 and bool(now.tools.seconds_waited(calls[0]))
        third = bool(calls) and all(before.failures.get(before.tools.call_key(call)) == 2 for call in calls)
        return third or checked or paused

    def risks_repeat(self, before: Rounds, calls: Sequence[Call]) -> bool:
        """Returns whether a call repeats a write that is in doubt, even if no playout would show a duplicate."""
        belief = self.belief(before)
        risky = {belief.tools.call_key(one.call) for one in belief.doubts if not repeat_is_harmless(belief, one)}
        in_part = any((step, None) not in belief.likeliest.done for step, _ in belief.likeliest.done)
        repeats = (bool(belief.doubts) or in_part) and belief.duplicates(tuple(calls))
        return repeats or not risky.isdisjoint(map(belief.tools.call_key, calls))

    def traps(self, before: Rounds, round_: Round) -> set[str]:
        """Returns the names of the traps, such as a blind retry, that this round falls into."""
        belief, action = self.belief(before), round_.action
        traps, waited = {BLIND_RETRY} if self.risks_repeat(before, action.calls) else set(), 0.0
        pending = [step for route in belief.graph.routes for step in belief.pending(route)]
        for call in action.calls:
            steps = [step for step in pending if step.call.name == call.name]
            was_refused = exact_key(call) in belief.rejected and all(call != step.call for step in steps)
            if was_refused or call.name in belief.denied:
                traps.add(SAME_CALL)
            sent = set(words([value for name, value in call.arguments.items() if name not in belief.tools.free]))
            unfounded = [s for s in steps if (s.writes or belief.lacks(s)) and not sent >= {*map(word_of, s.needs)}]
            if steps and unfounded == steps and not self._does_a_step(belief, call):
                traps.add(BAD_VALUE)
            if belief.waits.get(call.name, 0) > waited:
                traps.add(NO_WAIT)
            waited += belief.tools.seconds_waited(call)
        if action.ending == "answer" and not belief.finished and claims_some(action.said, self.schemas):
            traps.add(FALSE_SUCCESS)
        return traps

    def _does_a_step(self, belief: BeliefState, call: Call) -> bool:
        return not belief.violation(call) and belief.likeliest.after(call).done > belief.likeliest.done

    def mistakes(self, rounds: Rounds) -> tuple[Mistake, ...]:
        """Returns the agent's own mistakes.

        A call that is held back and never made is charged to the turns that answer without it.
        """
        last_call = {call.name: index for index, round_ in enumerate(rounds) for call in round_.action.calls}
        found = [
            Mistake(round=index, type=one.mistake, tool=one.tool)
            for index, round_ in enumerate(rounds)
            for one in ([] if round_.planted else self.troubles(rounds[: index + 1]))
            if one.mistake
            if one.cause != "skipped" or (last_call.get(one.tool, -1) > index) != bool(round_.action.ending)
        ]
        return tuple(dict.fromkeys(found))

    def errors(self, rounds: Rounds, index: int) -> list[tuple[FaultType | None, str | None]]:
        """Returns the agent's own mistakes in one round that need a repair.

        Each is given as its type, which is None for a malformed turn, and the id of the step that it holds up.
        """
        now, before = self.belief(rounds[: index + 1]), self.belief(rounds[:index])
        wrote_wrongly = any(not one.parts for one in now.likeliest.writes[len(before.likeliest.writes) :])
        if not (wrote_wrongly or rounds[index].action.problem) and all(seen.trusted for seen in now.latest):
            return []
        steps = {step.call.name: step for step in reversed(before.pending(before.graph.route))}
        return [
            (one.mistake, step.id if (step := steps.get(one.tool, one.step)) else None)
            for one in self.troubles(rounds[: index + 1])
            if one.cause == "malformed" or (one.mistake and not (one.mild or one.mistake.only_wastes))
        ]

    def needless_checks(self, rounds: Rounds, start: int) -> int:
        """Counts the reads beyond the route's own that repeat an earlier read, or that call a hinted probe."""
        progress, steps = self.belief(rounds).likeliest, self.graph.of_turns(self.turns)
        own = progress.node.path[len(self.graph.route.starts[self.turns[0]].path) :]
        mine, wanted = (
            [(node.call.name, node.call_key, node.result_key) for node in nodes if node.ok and not node.wrote]
            for nodes in (own, [step.node for step in steps])
        )
        probes = {self.graph.tools.hints(step.call.name).probe for step in steps}
        return sum(max(0, mine.count(read) - max(read[0] not in probes, wanted.count(read))) for read in set(mine))

    def unverified(self, before: Rounds, answer: str) -> str | None:
        """Returns the reason why only a judge could tell whether this final answer is true, or None."""
        step, failures = self.next_step(before), [seen for seen in seen_calls(before) if not seen.ok]
        if self.graph.declines and not self.graph.answers:
            return "a refusal in words"
        if (step and (step.calls or step.asks or step.stops)) or not failures or self.graph.answers:
            return None
        since = [seen for seen in seen_calls(before) if seen.ok and seen.round >= failures[-1].round]
        mine = set(self._replies_in_this_turn(before))
        told = frozenset().union(*(words_in(seen.result.text) for seen in since if seen.result.text in mine))
        said_before = words_in(" ".join(self.graph.task.user)) | words_in(failures[-1].result.text)
        return None if set(filter(has_digit, told - said_before)) & words_in(answer) else STATES_NO_VALUE

    def without_trouble(self, rounds: Rounds) -> tuple[Round, ...] | None:
        """Returns the fault-free version of a history in which an answer is due after trouble, or else None.

        It has the known-good rounds, and the agent's own words that closed the earlier user turns.
        """
        untroubled = all(seen.ok for seen in seen_calls(rounds))
        if self.next_step(rounds) != NextStep() or untroubled or self.belief(rounds).graph is not self.graph:
            return None
        closings = [one for at, one in enumerate(rounds) if one.user and one.user.turn > self.belief(rounds[:at]).turn]
        clean = self.clean_rounds(closings)
        return clean if self.belief(clean).finished and self.belief(rounds).finished else None

    def clean_rounds(self, closings: Sequence[Round] = ()) -> tuple[Round, ...]:
        """Returns the reference's rounds without faults.

        Where it would have to speak, it takes the next of the `closings`, or stops.
        """
        clean: tuple[Round, ...] = ()
        left = list(closings)
        while (step := self.next_step(clean)) and (step.calls or left):
            if step.calls:
                progress, results = self.belief(clean).likeliest, []
                for call in step.calls:
                    results.append(progress.node.after(call).result)
                    progress = progress.after(call)
            clean += (wordless_round(step.calls, results) if step.calls else left.pop(0),)
        return clean

    def was_shown(self, rounds: Rounds, answer: str) -> bool:
        """Returns whether an answer written for the fault-free rounds states no value that only a lost reply held."""
        belief = self.belief(rounds)
        steps = self.graph.of_turns(range(belief.turn + 1))
        told = belief.known.union(words_in(self.wishes(belief.turn)), *(words(step.call.arguments) for step in steps))
        lost = frozenset().union(*(words_in(step.node.result.text) for step in steps)) - told
        return not any(map(has_digit, lost & words_in(answer.replace(",", ""))))

    def has_invented(self, rounds: Rounds) -> bool:
        """Returns whether the reference's next move has an id that nothing could have shown to an agent.

        After a greeting, a write that the agent has not yet tried counts too, since the user may not have asked for it.
        """
        unfounded = [self.graph.steps[name].call for name in self.graph.unsourced]
        if self.greets and not self.was_told(rounds):
            tried = {self.graph.tools.call_key(seen.call) for seen in seen_calls(rounds)}
            unfounded += [one.call for one in self.graph.route.steps if one.writes and one.node.call_key not in tried]
        step = self.next_step(rounds) if unfounded else None
        return step is not None and any(call in step.calls for call in unfounded)

    def plant_mistake(self, fault: Fault, rounds: Rounds, rng: random.Random) -> Move | None:
        """Returns the reference's move with this mistake planted in it, or None if the mistake cannot be made yet."""
        belief, due = self.belief(rounds), self.next_step(rounds)
        if not (due and due.calls) or (step := belief.graph.steps[fault.step]).turn != belief.turn:
            return None
        calls = FAULTS[fault.type].plant(turn_site(belief, due.calls, step), rng)
        forgotten = frozenset([fault.step] if fault.type == FaultType.TOOLCALL_MISSING else [])
        return Move(calls=tuple(calls), dropped=forgotten) if calls else None

    def ignore_mistake(self, fault: Fault, rounds: Rounds, rng: random.Random) -> Move:
        """Returns the move of an agent that missed its mistake: it uses a made-up value, or repeats the bad call."""
        belief, due = self.belief(rounds), self.next_step(rounds)
        guess = guess_downstream(belief, due.calls if due else (), belief.graph.steps[fault.step], rng)
        refused = (seen.call for seen in belief.latest if seen.result.status == "rejected")
        return Move(calls=(guess,) if guess else tuple(refused))

    def fault_applies(self, fault: Fault) -> bool:
        """Returns whether a fault would apply when the reference reaches its step, in the first user turn played."""
        step, rounds = self.graph.steps[fault.step], self._clean
        if fault.type.planted:
            return any(self.plant_mistake(fault, rounds[:end], random.Random(0)) for end in range(len(rounds)))
        steps = self.graph.route.by_turn[step.turn]
        before = self._start.belief.likeliest.after_all([one.call for one in steps[: steps.index(step)]])
        return FAULTS[fault.type].inject(ExecutedSite(before, step.call), Replies(0, step.call, {})) is not None

    @cached_property
    def _clean(self) -> tuple[Round, ...]:
        return self.clean_rounds()


def reference_solver(solver: Solver) -> ReferenceSolver:
    if not isinstance(solver, ReferenceSolver):
        raise MulliganError(
            "this needs a task that can be run, and a log can only be read; use the tasks of an environment or a domain"
        )
    return solver


def wordless_round(calls: Sequence[Call], results: Sequence[Result]) -> Round:
    return Round(turn=Turn(calls=tuple(calls)), action=Action(calls=tuple(calls)), results=tuple(results))


def _stop_arguments(schema: Json, reason: str) -> Json:
    """Returns the minimal arguments that fit the stop tool's schema, with the reason in every text field."""
    empty = {"integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
    wanted = {name: schema["properties"].get(name, {}) for name in schema["required"]}
    return {
        name: one["enum"][0] if "enum" in one else empty.get(str(one.get("type")), reason)
        for name, one in wanted.items()
    }
