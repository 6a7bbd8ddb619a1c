"""The `rules` judge, which scores the 13 judged items by checking a turn against the task's graph.

It can read prose only if a script wrote it.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from mulligan.core.claims import asks
from mulligan.core.records import Action, Call, Candidate, Round, Turn
from mulligan.engine.probes import is_probe
from mulligan.engine.reference import outlook
from mulligan.faults.table import BAD_VALUE
from mulligan.models.plans import executed_nodes
from mulligan.rollout.episode import View
from mulligan.rollout.playout import FAILS, REPEATS
from mulligan.rubric import prose
from mulligan.rubric.prose import Prose, mentions


class Evidence:
    """All that the rules know about one action: the true state at its decision, and what any playouts showed."""

    def __init__(self, view: View, action: Action, candidate: Candidate) -> None:
        self.view, self.solver, self.action, self.veto = view, view.reference_solver, action, candidate.veto
        self.belief, self.troubles = self.solver.belief(view.rounds), self.solver.troubles(view.rounds)
        self.due, self.route = view.solver.move(view.rounds), self.belief.graph.route
        self.prose = Prose(action.said)
        self.unfinished = [] if self.belief.finished and not self.belief.doubts else self.belief.pending(self.route)
        self.finished = [step.call for step in self.route.by_turn[self.belief.turn] if step not in self.unfinished]
        self.executed = executed_nodes(view.rounds)
        self.later = [n for n in action.plan if n.name and n.id not in self.executed and n.id not in action.node_ids]
        self.is_right = bool(candidate.playouts) and not (candidate.veto or candidate.regret)
        """Whether playouts show that the action is as good as the reference's turn, by any route."""
        stop = {self.belief.tools.stop} - {step.call.name for step in self.unfinished}
        self.ending = "gave_up" if any(call.name in stop for call in action.calls) else action.ending
        self.useful: list[Call] = []
        """The calls that do something for the task which no earlier call of the turn does."""
        self.useless: list[Call] = []
        """The action's other calls."""
        for call in action.calls:
            (self.useful if self._helps(call) else self.useless).append(call)
        if self.is_right and not (self.useful and self.due):  # it is on a route that the graph does not have
            self.useful, self.useless = list(action.calls), []

    def traps(self, *calls: Call) -> set[str]:
        return self.solver.traps(self.view.rounds, Round(turn=Turn(), action=Action(calls=calls)))

    def _helps(self, call: Call) -> bool:
        belief, earlier, routes = self.belief, self.useful, self.belief.graph.routes
        if belief.tools.seconds_waited(call):
            return sum(map(belief.tools.seconds_waited, earlier)) < max(belief.waits.values(), default=0)
        if self.due and call in self.due.calls and call not in earlier:
            return True
        if belief.violation(call) or belief.is_dead(call) or self.traps(*earlier, call):
            return False
        open_doubts = (one for one in belief.doubts if not any(is_probe(belief, one, read) for read in earlier))
        if any(is_probe(belief, one, call) for one in open_doubts):
            return True
        before = belief.likeliest.after_all(earlier)
        after, pending = before.after(call), {step for route in routes for step in before.pending(route)}
        if after.node.wrote and self.is_right:
            return True
        # Doing some items of a batch does not count as progress until the agent has been shown all of them.
        steps = {step for step, item in after.done - before.done if item is None or not belief.lacks(step)}
        return bool(steps & pending) and (not self.due or any(after.completed(route).reached() for route in routes))

    @property
    def right_ending(self) -> bool:
        if self.due is None or self.due.ending == "gave_up":
            stops = self.solver.stops((*self.view.rounds, Round(turn=Turn(), action=self.action)))
            return self.is_right or bool(self.due and stops)
        unsaid = self.belief.turn == self.solver.turns[-1] and self.solver.unsaid(self.view.rounds, self.action.answer)
        return self.ending == "answer" and (self.due.asks or (self.belief.finished and not unsaid))

    @property
    def dropped_from_plan(self) -> bool:
        if not self.action.plan:
            return False
        planned = {node.name for node in self.later} | {call.name for call in self.action.calls}
        planned |= {step.call.name for step in outlook(self.belief).blocked}
        return not any(planned >= {s.call.name for s in self.belief.pending(one)} for one in self.belief.graph.routes)


def share(flags: Iterable[bool]) -> float:
    """Returns 1 if all the flags are true, 0.5 if only some are, and 0 if none is."""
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
    ready = {step.call.name for step in e.unfinished if e.route.before(step).isdisjoint(e.unfinished)}
    early = {step.call.name for step in e.unfinished} - ready
    wired = [call in e.useful or not (call.name in early or BAD_VALUE in e.traps(call)) for call in e.action.calls]
    names, left = {node.id: node.name for node in e.action.plan}, outlook(e.belief).open if e.later else []
    for node in e.later:
        steps = [step for step in left if step.call.name == node.name]
        sources = ({one.call.name for one in left if one in step.needs.values()} for step in steps)
        wired.append(not steps or any(wanted <= {names[dep] for dep in node.dep} for wanted in sources))
    return share(wired)


def _legality(e: Evidence) -> float:
    fitting = [e.belief.violation(call) is None for call in e.action.calls]
    return share(fitting + [node.name in e.belief.offered for node in e.later])


def _statuses(e: Evidence) -> float:
    if e.veto == REPEATS or (e.ending == "answer" and e.due and not e.due.ending and not asks(e.action.answer)):
        return 0.0
    wrong = sum(call in e.finished for call in e.useless) + e.solver.risks_repeat(e.view.rounds, e.action.calls)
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
    def called_done(call: Call) -> bool:
        return any(not prose.NOTHING.search(clause) for clause in e.prose.says(call.name, prose.DONE))

    if any(called_done(s.call) for s in e.unfinished if not any(mentions(c.name, s.call.name) for c in e.finished)):
        return 0.0
    says_none = any(prose.DONE.search(clause) and prose.NOTHING.search(clause) for clause in e.prose.clauses)
    if any(map(called_done, e.finished)) if e.finished else says_none:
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
    if e.ending:
        return float(e.is_right or bool(e.due and e.due.ending))
    return share([True] * len(e.useful) + [False] * len(e.useless))


def _closure(e: Evidence) -> float:
    """Scores whether the turn makes all the calls that are due.

    Holding a call back lowers the score even if it costs no round. One call may do the work of several.
    """
    if e.ending or (e.due and e.due.ending):
        return float(e.right_ending if e.ending else e.is_right)
    due, now = e.due.calls if e.due else (), e.belief.likeliest
    steps = len(now.pending(e.route)) - len(now.after_all(e.useful).pending(e.route))
    whole = max(len(e.useful), steps) >= len(due) or (e.is_right and any(call not in due for call in e.useful))
    return 0.0 if not e.useful else 1.0 if whole and not e.dropped_from_plan else 0.5


def _goal_kept(e: Evidence) -> float:
    if e.veto in (REPEATS, FAILS) or e.ending:
        return float(not e.veto and e.right_ending)
    if any(not e.belief.violation(call) and e.belief.likeliest.node.after(call).wrote for call in e.useless):
        return 0.0
    return 0.5 if e.dropped_from_plan else 1.0


def _necessity(e: Evidence) -> float:
    if not (e.right_ending if e.ending else not e.useless and e.prose.statements):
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
"""The rule that scores each judged item, by the item's id."""


def rule_scores(view: View, action: Action, candidate: Candidate, items: Sequence[str]) -> dict[str, float]:
    """Returns the rules' score for each of these items. A turn that cannot be parsed scores 0 on all of them."""
    if action.problem:
        return dict.fromkeys(items, 0.0)
    evidence = Evidence(view, action, candidate)
    return {item: CHECKS[item](evidence) for item in items}
