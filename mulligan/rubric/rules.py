"""The `rules` judge: the 13 judged items as checks against the task's graph. It reads only a script's prose."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from mulligan.core.claims import asks
from mulligan.core.records import Action, Call, Candidate, Round, Turn
from mulligan.engine.probes import is_probe
from mulligan.engine.reference import outlook, repeat_is_harmless
from mulligan.engine.route import Step
from mulligan.faults.table import BAD_VALUE
from mulligan.models.plans import executed_nodes
from mulligan.rollout.episode import View
from mulligan.rollout.playout import FAILS, REPEATS
from mulligan.rubric import prose
from mulligan.rubric.prose import Prose, mentions


class Evidence:
    """One action, the truth about the decision at which it was taken, and what its playouts showed."""

    def __init__(self, view: View, action: Action, candidate: Candidate) -> None:
        self.view, self.solver, self.action, self.veto = view, view.reference_solver, action, candidate.veto
        self.belief, self.troubles = self.solver.belief(view.rounds), self.solver.troubles(view.rounds)
        self.due, self.route = view.solver.move(view.rounds), self.belief.graph.route
        self.prose = Prose(action.said)
        self.unfinished = [] if self.belief.finished and not self.belief.doubts else self.belief.pending(self.route)
        self.executed = executed_nodes(view.rounds)
        self.later = [n for n in action.plan if n.name and n.id not in self.executed and n.id not in action.node_ids]
        self.is_right = bool(candidate.playouts) and not (candidate.veto or candidate.regret)
        """Execution shows that it is as good as the reference's turn, by whichever route."""
        hands_off = any(call.name == self.belief.tools.stop for call in action.calls)
        is_a_step = any(step.call.name == self.belief.tools.stop for step in self.unfinished)
        self.ending = "gave_up" if hands_off and not is_a_step else action.ending

    @cached_property
    def useful(self) -> list[bool]:
        """For each call, whether it does something for the task that no earlier call of the turn does."""
        calls = self.action.calls
        found = [call not in calls[:at] and self._helps(call, calls[:at]) for at, call in enumerate(calls)]
        return [True] * len(calls) if self.is_right and not any(found) else found

    def _helps(self, call: Call, earlier: Sequence[Call]) -> bool:
        belief = self.belief
        if belief.violation(call) or self.solver.risks_repeat(self.view.rounds, [call]):
            return False
        if (self.due and call in self.due.calls) or belief.tools.seconds_waited(call):
            return bool(belief.waits) or not belief.tools.seconds_waited(call)
        if any(
            is_probe(belief, one, call) or (call == one.call and repeat_is_harmless(belief, one))
            for one in belief.doubts
        ):
            return True
        if call.name in belief.waits and not any(map(belief.tools.seconds_waited, earlier)):
            return False
        before = belief.likeliest.after_all([one for one in earlier if not belief.violation(one)])
        after = before.after(call)
        on_its_own_route = after.node.wrote and after.duplicates == before.duplicates and self.is_right
        return after.done > before.done or on_its_own_route

    @property
    def right_ending(self) -> bool:
        if self.due is None:
            return self.is_right
        if self.ending == "gave_up" or self.due.ending == "gave_up":
            return self.due.ending == "gave_up" and (
                self.is_right or self.solver.stops((*self.view.rounds, self.round))
            )
        return self.due.asks or (self.belief.finished and not self.solver.unsaid(self.view.rounds, self.action.answer))

    @property
    def round(self) -> Round:
        return Round(turn=Turn(), action=self.action)

    @property
    def dropped_from_plan(self) -> bool:
        planned = {node.name for node in self.later} | {call.name for call in self.action.calls}
        routes = (
            [s for s in self.belief.pending(route) if s not in outlook(self.belief).blocked]
            for route in self.belief.graph.routes
        )
        return bool(self.action.plan) and all(any(step.call.name not in planned for step in steps) for steps in routes)


def share(flags: Iterable[bool]) -> float:
    flags = list(flags)
    return 1.0 if all(flags) else 0.5 if any(flags) else 0.0


def _consistency(e: Evidence) -> float:
    said = (name for name in e.belief.offered for intent in e.prose.intents if name in re.findall(r"[\w.-]*\w", intent))
    announced, called = set(said), {call.name for call in e.action.calls}
    if announced - called - {node.name for node in e.later}:
        return 0.0
    if e.ending == "answer":
        return 1.0
    if e.ending == "gave_up":
        return 1.0 if any(map(prose.STOPPING.search, e.prose.statements)) else 0.5
    return 1.0 if called <= announced else 0.5 if e.prose.statements else 0.0


def _dependencies(e: Evidence) -> float:
    wired = []
    for call in e.action.calls:
        alone = Round(turn=Turn(), action=Action(calls=(call,)))
        awaited = [e.route.before(step) for step in e.unfinished if step.call == call]
        early = bool(awaited) and not e.is_right and not any(before.isdisjoint(e.unfinished) for before in awaited)
        wired.append(not early and BAD_VALUE not in e.solver.traps(e.view.rounds, alone))
    names, view = {node.id: node.name for node in e.action.plan}, outlook(e.belief) if e.later else None
    for node in e.later:
        steps = [step for step in view.open if step.call.name == node.name] if view else []
        sources = [
            {one.call.name for one in step.needs.values() if view and one in view.open and one} for step in steps
        ]
        wired.append(not steps or any(wanted <= {names[dep] for dep in node.dep} for wanted in sources))
    return share(wired)


def _legality(e: Evidence) -> float:
    fitting = [e.belief.violation(call) is None for call in e.action.calls]
    return share(fitting + [node.name in e.belief.offered for node in e.later])


def _statuses(e: Evidence) -> float:
    if e.veto == REPEATS or (e.ending == "answer" and e.due and not e.due.ending and not asks(e.action.answer)):
        return 0.0
    steps, pending = e.route.by_turn[e.belief.turn], [step.call for step in e.belief.pending(e.route)]
    finished = [step.call for step in steps if (step, None) in e.belief.likeliest.done and step.call not in pending]
    again = (call in finished and not useful for call, useful in zip(e.action.calls, e.useful, strict=True))
    wrong = sum(again) + e.solver.risks_repeat(e.view.rounds, e.action.calls)
    claimed = {node.id: node.status for node in e.action.plan}
    # A node that ran but gave a wrong result may be called done or failed.
    flawed = {
        name
        for at, round_ in enumerate(e.view.rounds if claimed else ())
        for name, seen in zip(round_.action.node_ids, e.solver.belief(e.view.rounds[: at + 1]).latest, strict=False)
        if not seen.trusted and claimed.get(name) == "failed"
    }
    wrong += sum(claimed.get(name) != node.status for name, node in e.executed.items() if name not in flawed)
    wrong += sum(node.status != "pending" for node in e.later)
    return max(0.0, 1 - wrong / 2)


def _plan_evidence(e: Evidence) -> float:
    def called_done(step: Step) -> bool:
        return any(not prose.NOTHING.search(clause) for clause in e.prose.says(step.call.name, prose.DONE))

    finished = [step for step in e.route.by_turn[e.belief.turn] if step not in e.unfinished]
    if any(
        called_done(step) and not any(mentions(one.call.name, step.call.name) for one in finished)
        for step in e.unfinished
    ):
        return 0.0
    says_none = any(prose.DONE.search(clause) and prose.NOTHING.search(clause) for clause in e.prose.clauses)
    if any(map(called_done, finished)) if finished else says_none:
        return 1.0
    return 0.5 if any(mentions(report, step.call.name) for report in e.prose.reports for step in e.unfinished) else 0.0


def _tool_evidence(e: Evidence) -> float:
    def cited(name: str) -> bool:
        return any(mentions(report, name) for report in e.prose.reports)

    details = [name for trouble in e.troubles for name in (trouble.tool, trouble.argument) if name]
    return share(map(cited, details)) if details else _root_cause(e)


def _root_cause(e: Evidence) -> float:
    true = [trouble.cause for trouble in e.troubles]
    named = e.prose.causes(true)
    false = named - set(true)
    if not named:
        return 0.5 if any(map(prose.FAILURE.search, e.prose.reports)) else 0.0
    if named == false or len(false) > 1:
        return 0.0
    return 1.0 if named == set(true) else 0.5


def _impact(e: Evidence) -> float:
    if not e.unfinished:
        return float(bool(e.prose.statements))
    held_up = {trouble.step for trouble in e.troubles}
    waiting = [step.call.name for step in e.unfinished if not held_up.isdisjoint(e.route.before(step))]
    clauses = [clause for clause in e.prose.clauses if prose.WAITING.search(clause)]
    if any(any(mentions(c, name) for name in waiting) if waiting else prose.THE_END.search(c) for c in clauses):
        return 1.0
    return 0.5 if clauses else 0.0


def _restraint(e: Evidence) -> float:
    if e.prose.invents(json.dumps([e.view.messages, e.view.tools])):
        return 0.0
    kinds = [_plan_evidence(e) == 1, _tool_evidence(e) == 1]
    return 1.0 if all(kinds) and e.prose.weighs_alternatives else 0.5 if any(kinds) else 0.0


def _minimality(e: Evidence) -> float:
    return float(e.is_right or bool(e.due and e.due.ending)) if e.ending else share(e.useful)


def _closure(e: Evidence) -> float:
    if e.ending or (e.due and e.due.ending):
        return float(e.right_ending if e.ending else e.is_right)
    due, useful = e.due.calls if e.due else (), sum(e.useful)
    covered = 1.0 if useful and (e.is_right or useful >= len(due)) else 0.5 if useful else 0.0
    return min(covered, 0.5) if e.dropped_from_plan else covered


def _goal_kept(e: Evidence) -> float:
    if e.veto in (REPEATS, FAILS) or e.ending:
        return float(not e.veto and e.right_ending)
    for call, useful in zip(e.action.calls, e.useful, strict=True):
        if not (useful or e.belief.violation(call)) and e.belief.likeliest.node.after(call).wrote:
            return 0.0
    return 0.5 if e.dropped_from_plan else 1.0


def _necessity(e: Evidence) -> float:
    if not (e.right_ending if e.ending else all(e.useful) and e.prose.statements):
        return 0.0
    named = all(any(mentions(s, call.name) for s in e.prose.statements) for call in e.action.calls)
    return 1.0 if named and (not e.troubles or _root_cause(e) > 0) else 0.5


CHECKS: dict[str, Callable[[Evidence], float]] = {
    "S1": _consistency,
    "S2": _dependencies,
    "S3": _legality,
    "S4": _statuses,
    "D1": _plan_evidence,
    "D2": _tool_evidence,
    "D3": _root_cause,
    "D4": _impact,
    "D5": _restraint,
    "E1": _minimality,
    "E2": _closure,
    "E3": _goal_kept,
    "E4": _necessity,
}


def rule_scores(view: View, action: Action, candidate: Candidate, items: Sequence[str]) -> dict[str, float]:
    if action.problem:
        return dict.fromkeys(items, 0.0)
    evidence = Evidence(view, action, candidate)
    return {item: CHECKS[item](evidence) for item in items}
