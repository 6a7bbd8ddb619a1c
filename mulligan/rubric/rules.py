"""The `rules` judge: the 13 judged items as checks against the task's graph. What it cannot decide earns nothing."""

import json
from collections.abc import Callable, Iterable, Sequence

from mulligan.agent.diagnosis import diagnose
from mulligan.agent.episode import View
from mulligan.agent.plan_protocol import executed_nodes
from mulligan.agent.progress import assess, step_using
from mulligan.core.records import Action, Call
from mulligan.rubric import prose
from mulligan.rubric.prose import Prose, mentions
from mulligan.world.oracle import states
from mulligan.world.tools import violation


class Evidence:
    """One action, and the truth about the decision at which it was taken."""

    def __init__(self, view: View, action: Action) -> None:
        self.view, self.brief, self.action = view, view.brief, action
        self.progress = assess(view.brief, view.rounds)
        self.troubles = diagnose(view.brief, view.rounds)
        self.prose = Prose(action.said)
        self.unfinished = [step for step in view.brief.workflow.steps if step.id not in self.progress.outputs]
        self.executed = executed_nodes(view.rounds)
        self.later = [n for n in action.plan if n.name and n.id not in self.executed and n.id not in action.node_ids]
        self.advanced = [self._advances(call) for call in action.calls]
        """For each call, the step that it moves forward, if any."""
        self.useful = [step is not None and step not in self.advanced[:i] for i, step in enumerate(self.advanced)]

    def _advances(self, call: Call) -> str | None:
        owner = step_using(self.brief, call.name)
        for step, due in self.progress.due.items():
            other_route = owner is not None and owner.id == step and step not in self.progress.unsure
            if call == due or (other_route and call.arguments == due.arguments):
                return step
        return None

    @property
    def right_ending(self) -> bool:
        if self.action.ending == "gave_up":
            return self.view.reference().ending == "gave_up"
        outputs = [self.progress.outputs.get(step.id, {}) for step in self.brief.workflow.final]
        facts = [str(value) for output in outputs for value in output.values()]
        return not self.unfinished and all(states(self.action.answer, fact) for fact in facts)

    @property
    def dropped_from_plan(self) -> bool:
        if not self.action.plan:
            return False
        names = [call.name for call in self.action.calls] + [node.name for node in self.later]
        planned = {step.id for name in names if (step := step_using(self.brief, name))}
        reachable = [step for step in self.unfinished if not {step.id, *step.ancestors} & {*self.progress.blocked}]
        return any(step.id not in planned for step in reachable)


def _share(flags: Iterable[bool]) -> float:
    flags = list(flags)
    return 1.0 if all(flags) else 0.5 if any(flags) else 0.0


def _consistency(e: Evidence) -> float:
    announced = {name for name in e.brief.tools for intent in e.prose.intents if mentions(intent, name)}
    called = {call.name for call in e.action.calls}
    if announced - called - {node.name for node in e.later}:
        return 0.0
    if e.action.ending == "answer":
        return 1.0
    if e.action.ending == "gave_up":
        return 1.0 if any(map(prose.STOPPING.search, e.prose.statements)) else 0.5
    return 1.0 if called <= announced else 0.5 if e.prose.statements else 0.0


def _dependencies(e: Evidence) -> float:
    wired = []
    for call in e.action.calls:
        step = step_using(e.brief, call.name)
        known = e.brief.arguments(step, e.progress.outputs) if step else {}
        fed = step.producers if step else {}
        wired.append(all(name in known and call.arguments.get(name, known[name]) == known[name] for name in fed))
    names = {node.id: node.name for node in e.action.plan}
    for node in e.later:
        step = step_using(e.brief, node.name)
        awaited = [p for p in (step.producers.values() if step else ()) if p.id not in e.progress.outputs]
        wired.append(all(any(step_using(e.brief, names[dep]) is p for dep in node.dep) for p in awaited))
    return _share(wired)


def _legality(e: Evidence) -> float:
    fitting = [violation(call, e.brief.schemas) is None for call in e.action.calls]
    return _share(fitting + [node.name in e.brief.tools for node in e.later])


def _statuses(e: Evidence) -> float:
    if e.action.ending == "answer" and e.unfinished:
        return 0.0
    steps = [step_using(e.brief, call.name) for call in e.action.calls]
    wrong = sum(step is not None and (step.id in e.progress.outputs or step.id in e.progress.unsure) for step in steps)
    claimed = {node.id: node.status for node in e.action.plan}
    wrong += sum(claimed.get(name) != node.status for name, node in e.executed.items())
    wrong += sum(node.status != "pending" for node in e.later)
    return max(0.0, 1 - wrong / 2)


def _plan_evidence(e: Evidence) -> float:
    def called_done(name: str) -> bool:
        return any(not prose.NOTHING.search(clause) for clause in e.prose.says(name, prose.DONE))

    if any(called_done(step.id) for step in e.unfinished):
        return 0.0
    says_none = any(prose.DONE.search(clause) and prose.NOTHING.search(clause) for clause in e.prose.clauses)
    if any(map(called_done, e.progress.outputs)) if e.progress.outputs else says_none:
        return 1.0
    return 0.5 if any(mentions(report, step.id) for report in e.prose.reports for step in e.unfinished) else 0.0


def _tool_evidence(e: Evidence) -> float:
    def cited(name: str) -> bool:
        return any(mentions(report, name) for report in e.prose.reports)

    details = [name for trouble in e.troubles for name in (trouble.tool, trouble.argument) if name]
    return _share(map(cited, details)) if details else _root_cause(e)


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
    waiting = [step.id for step in e.unfinished if step.ancestors & held_up]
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
    return float(not e.progress.due) if e.action.ending else _share(e.useful)


def _closure(e: Evidence) -> float:
    if e.action.ending or not e.progress.due:
        return float(bool(e.action.ending) and e.right_ending)
    covered = _share(step in e.advanced for step in e.progress.due)
    return min(covered, 0.5) if e.dropped_from_plan else covered


def _goal_kept(e: Evidence) -> float:
    if e.action.ending:
        return float(e.right_ending)
    for call, useful in zip(e.action.calls, e.useful, strict=True):
        if not useful and not violation(call, e.brief.schemas) and e.brief.tools[call.name].writes != "no":
            return 0.0
    return 0.5 if e.dropped_from_plan else 1.0


def _necessity(e: Evidence) -> float:
    if not (e.right_ending if e.action.ending else all(e.useful) and e.prose.statements):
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


def rule_scores(view: View, action: Action, items: Sequence[str]) -> dict[str, float]:
    if action.problem:
        return dict.fromkeys(items, 0.0)
    evidence = Evidence(view, action)
    return {item: CHECKS[item](evidence) for item in items}
