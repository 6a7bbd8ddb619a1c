"""The `rules` judge: the 13 judged items as checks against the task's graph. It reads only the script's prose."""

import json
from collections.abc import Callable, Iterable, Sequence

from mulligan.core.history import seen_calls
from mulligan.core.mentions import states
from mulligan.core.records import Action
from mulligan.core.schemas import violation
from mulligan.envs.synthetic.diagnosis import diagnose
from mulligan.envs.synthetic.progress import assess
from mulligan.envs.synthetic.tools import flattened
from mulligan.envs.synthetic.workflows import Step
from mulligan.models.plans import executed_nodes
from mulligan.rollout.episode import View
from mulligan.rubric import prose
from mulligan.rubric.prose import Prose, mentions


class Evidence:
    """One action, and the truth about the decision at which it was taken."""

    def __init__(self, view: View, action: Action) -> None:
        self.view, self.brief, self.action = view, view.brief, action
        self.progress = assess(view.brief, view.rounds, action.calls)
        self.troubles = diagnose(view.brief, view.rounds)
        self.prose = Prose(action.said)
        self.unfinished = [step for step in view.brief.workflow.steps if step.id not in self.progress.outputs]
        self.executed = executed_nodes(view.rounds)
        self.later = [n for n in action.plan if n.name and n.id not in self.executed and n.id not in action.node_ids]
        self.advanced: set[str] = set()
        self.useful = []
        """For each call, whether it moves a step forward that no earlier call of the turn does."""
        for call in action.calls:
            steps = set(self.progress.advanced_by(call))
            self.useful.append(bool(steps - self.advanced))
            self.advanced |= steps

    @property
    def asks_rightly(self) -> bool:
        return self.action.ending == "answer" and self.brief.must_ask(self.view.rounds)

    @property
    def right_ending(self) -> bool:
        if self.asks_rightly:
            return True
        if self.action.ending == "gave_up":
            return self.view.reference().ending == "gave_up"
        outputs = [self.progress.outputs.get(step.id, {}) for step in self.brief.workflow.final]
        facts = [str(value) for output in outputs for value in flattened(output)]
        return not self.unfinished and all(states(self.action.answer, fact) for fact in facts)

    @property
    def dropped_from_plan(self) -> bool:
        if not self.action.plan:
            return False
        names = [call.name for call in self.action.calls] + [node.name for node in self.later]
        planned = {step.id for name in names if (step := self.brief.owner(name))}
        reachable = [step for step in self.unfinished if not {step.id, *step.ancestors} & {*self.progress.blocked}]
        return any(step.id not in planned for step in reachable)


def share(flags: Iterable[bool]) -> float:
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
        step = e.brief.owner(call.name)
        if step is None:
            wired.append(True)
            continue
        tool, known = step.tools[call.name], e.progress.steps[step.id].known
        unfed = [*(tool.inputs.keys() - known.keys()), *tool.wrong(call.arguments, known)]
        wired.append(step.fed.isdisjoint(unfed))
    names = {node.id: node.name for node in e.action.plan}
    for node in e.later:
        step = e.brief.owner(node.name)
        producers = [p for a, p in step.producers.items() if a in step.tools[node.name].inputs] if step else []
        awaited = [producer for producer in producers if producer.id not in e.progress.outputs]
        wired.append(all(any(e.brief.owner(names[dep]) is p for dep in node.dep) for p in awaited))
    return share(wired)


def _legality(e: Evidence) -> float:
    fitting = [violation(call, e.brief.schemas) is None for call in e.action.calls]
    return share(fitting + [node.name in e.brief.tools for node in e.later])


def _statuses(e: Evidence) -> float:
    if e.action.ending == "answer" and e.unfinished and not e.asks_rightly:
        return 0.0
    steps = [(call, e.progress.steps[step.id]) for call in e.action.calls if (step := e.brief.owner(call.name))]
    wrong = sum(now.output is not None or now.risks_repeat(call) for call, now in steps)
    claimed = {node.id: node.status for node in e.action.plan}
    # A node that ran but gave a wrong result may be called done or failed.
    ran = [(r.action.node_ids[s.position], s) for r in e.view.rounds if r.action.node_ids for s in seen_calls([r])]
    flawed = {name for name, seen in ran if claimed.get(name) == "failed" and e.brief.flaw(seen.call, seen.result)}
    wrong += sum(claimed.get(name) != node.status for name, node in e.executed.items() if name not in flawed)
    wrong += sum(node.status != "pending" for node in e.later)
    return max(0.0, 1 - wrong / 2)


def _plan_evidence(e: Evidence) -> float:
    def called_done(step: Step) -> bool:
        return any(not prose.NOTHING.search(clause) for name in step.ends for clause in e.prose.says(name, prose.DONE))

    if any(map(called_done, e.unfinished)):
        return 0.0
    says_none = any(prose.DONE.search(clause) and prose.NOTHING.search(clause) for clause in e.prose.clauses)
    if any(map(called_done, e.brief.workflow.steps)) if e.progress.outputs else says_none:
        return 1.0
    names = [name for step in e.unfinished for name in step.tools]
    return 0.5 if any(mentions(report, name) for report in e.prose.reports for name in names) else 0.0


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
    waiting = [name for step in e.unfinished if step.ancestors & held_up for name in step.ends]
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
    return float(e.asks_rightly or not e.progress.due) if e.action.ending else share(e.useful)


def _closure(e: Evidence) -> float:
    if e.action.ending or not e.progress.due:
        return float(bool(e.action.ending) and e.right_ending)
    covered = share(step in e.advanced for step in e.progress.due)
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
