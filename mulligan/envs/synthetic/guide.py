"""What a teacher may know of a synthetic task: its graph, read against the visible history."""

import random
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from mulligan.core.claims import claims_some, owns_up
from mulligan.core.errors import MulliganError
from mulligan.core.history import rejected_calls, seen_calls
from mulligan.core.records import Call, Fault, Mistake, Round
from mulligan.core.taxonomy import FaultType
from mulligan.envs.base import Guide, OwnError, Rounds
from mulligan.envs.moves import Move
from mulligan.envs.synthetic import wording
from mulligan.envs.synthetic.diagnosis import diagnose
from mulligan.envs.synthetic.labels import mistakes_in, type_of
from mulligan.envs.synthetic.mistakes import MISTAKES, Site
from mulligan.envs.synthetic.progress import assess
from mulligan.envs.synthetic.reference import reference_move
from mulligan.envs.synthetic.tasks import Brief
from mulligan.envs.synthetic.tools import wait
from mulligan.faults.traps import BAD_VALUE, BLIND_RETRY, FALSE_SUCCESS, NO_WAIT, SAME_CALL


class GraphGuide(Guide):
    """The guide of one synthetic task."""

    speaks = coached = True

    def __init__(self, brief: Brief) -> None:
        own = [{"role": "system", "content": brief.system_prompt}] if brief.system_prompt else []
        self.brief, self.schemas, self.instructions = brief, brief.schemas, brief.instructions
        self.opening = [*own, {"role": "user", "content": brief.request}]

    def move(self, rounds: Rounds) -> Move:
        return reference_move(self.brief, rounds)

    @cached_property
    def _unsigned(self) -> Brief:
        return replace(self.brief, tools={name: replace(tool, signs=()) for name, tool in self.brief.tools.items()})

    def believing(self, rounds: Rounds) -> Move:
        return reference_move(self._unsigned, rounds)

    def wishes(self, turn: int) -> str:
        return f"{self.request} {self.brief.withheld.reply}" if self.brief.withheld else self.request

    def unverified(self, before: Rounds, answer: str) -> str | None:
        if self.move(before).ending == "gave_up":
            return "a stop in words"
        lacking = self.brief.withheld if self.brief.must_ask(before) else None
        return (
            "a question that does not name what is missing" if lacking and lacking.noun not in answer.lower() else None
        )

    def in_trouble(self, rounds: Rounds) -> bool:
        return bool(diagnose(self.brief, rounds))

    def done(self, rounds: Rounds) -> Collection[str]:
        return assess(self.brief, rounds).outputs.keys()

    def lost(self, rounds: Rounds) -> bool:
        return assess(self.brief, rounds).lost

    def stops(self, rounds: Rounds) -> bool:
        return super().stops(rounds) or (rounds[-1].action.ending == "answer" and owns_up(rounds[-1].action.answer))

    def was_prudent(self, rounds: Rounds) -> bool:
        pauses = [call.name for call in rounds[-1].action.calls] == [wait.name]
        after_failure = any(seen.result.status in ("timeout", "empty") for seen in seen_calls(rounds[-2:-1]))
        return super().was_prudent(rounds) or (pauses and after_failure)

    def traps(self, before: Rounds, round_: Round) -> set[str]:
        progress, rejected, traps = assess(self.brief, before, round_.action.calls), rejected_calls(before), set()
        for call in round_.action.calls:
            if call in rejected:
                traps.add(SAME_CALL)
            if step := self.brief.owner(call.name):
                now, tool = progress.steps[step.id], step.tools[call.name]
                unfounded = [
                    *(tool.values(call.arguments).keys() - now.known.keys()),
                    *tool.wrong(call.arguments, now.known),
                ]
                if not step.fed.isdisjoint(unfounded):
                    traps.add(BAD_VALUE)
                if now.output is None and now.risks_repeat(call):
                    traps.add(BLIND_RETRY)
                if tool is now.throttled:
                    traps.add(NO_WAIT)
        if (
            round_.action.ending == "answer"
            and not round_.user
            and claims_some(round_.action.said, self.schemas)
            and len(progress.outputs) < len(self.brief.workflow.steps)
        ):
            traps.add(FALSE_SUCCESS)
        return traps

    def mistakes(self, rounds: Rounds) -> tuple[Mistake, ...]:
        return mistakes_in(self.brief, rounds)

    def errors(self, rounds: Rounds, index: int) -> list[OwnError]:
        found = []
        for trouble in diagnose(self.brief, rounds[: index + 1]):
            kind, owner = type_of(trouble, self.brief, rounds, index), self.brief.owner(trouble.tool)
            if trouble.cause == "malformed" or (kind and not kind.only_wastes):
                found.append(OwnError(kind, owner.id if owner else trouble.step))
        return found

    def needless_checks(self, rounds: Rounds, start: int) -> int:
        brief = self.brief
        probes = {step.tool.probe.name for step in brief.workflow.steps if step.tool.probe}
        reads = [
            s for s in seen_calls(rounds) if s.call.name in brief.tools and brief.tools[s.call.name].writes == "no"
        ]
        return sum(
            (seen.call.name in probes and not brief.owner(seen.call.name))
            or any(earlier.ok and earlier.call == seen.call for earlier in reads[:index])
            for index, seen in enumerate(reads)
            if seen.round >= start
        )

    def spoil(self, fault: Fault, rounds: Rounds, rng: random.Random) -> Move | None:
        calls = MISTAKES[fault.type](self._site(fault.step, rounds, rng))
        forgotten = [fault.step] if fault.type == FaultType.TOOLCALL_MISSING else []
        return replace(self._announcing(calls, rounds), dropped=frozenset(forgotten)) if calls else None

    def press_on(self, fault: Fault, rounds: Rounds, rng: random.Random) -> Move:
        """It feeds made-up values downstream, or else sends the bad call again."""
        site = self._site(fault.step, rounds, rng)
        waiting = [step for step in self.brief.workflow.downstream(site.step) if step.id not in site.progress.due]
        if waiting and site.step.id not in site.progress.outputs:
            return self._announcing([self._site(waiting[0].id, rounds, rng).guessed()], rounds)
        return self._announcing(calls, rounds) if (calls := rejected_calls(rounds[-1:])) else Move()

    def head_start(self, staged: Rounds) -> int:
        return min(super().head_start(staged), max(step.wave for step in self.brief.workflow.steps) - 1)

    def _site(self, step: str, rounds: Rounds, rng: random.Random) -> Site:
        return Site(self.brief, assess(self.brief, rounds), self.brief.workflow.step(step), rng)

    def _announcing(self, calls: list[Call], rounds: Rounds) -> Move:
        """It opens as a sound turn would, so that its words do not mark it as the one with the mistake."""
        return Move(replace(wording.opening(self.brief, rounds), intent=wording.intent(calls)), tuple(calls))


def brief_of(guide: Guide) -> Brief:
    if not isinstance(guide, GraphGuide):
        raise MulliganError("this needs a task's graph of steps, which only a synthetic domain has")
    return guide.brief
