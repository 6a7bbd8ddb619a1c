"""The reference policy. It knows the task's graph, and learns of values and faults only from what it can see."""

from collections.abc import Sequence
from dataclasses import replace

from mulligan.core.history import visible_rng
from mulligan.core.records import Round
from mulligan.envs.moves import Move, Words
from mulligan.envs.synthetic import wording
from mulligan.envs.synthetic.diagnosis import diagnose
from mulligan.envs.synthetic.progress import assess
from mulligan.envs.synthetic.tasks import Brief


def reference_move(brief: Brief, rounds: Sequence[Round]) -> Move:
    progress, workflow = assess(brief, rounds), brief.workflow
    if progress.lost:
        return Move(Words(intent=wording.STOP), ending="gave_up", answer=wording.LOST)

    if brief.withheld and brief.must_ask(rounds):
        return Move(ending="answer", answer=wording.question(brief.withheld.noun), asks=True)

    words = wording.opening(brief, rounds)
    if troubles := diagnose(brief, rounds):
        rng = visible_rng(brief.request, rounds, "wording")
        held_up = [workflow.step(trouble.step) for trouble in troubles if trouble.step]
        waiting = [s.tool.name for step in held_up for s in workflow.downstream(step) if s.id not in progress.outputs]
        unfinished = len(progress.outputs) < len(workflow.steps)
        finished = [progress.steps[name].name for name in progress.outputs]
        first = [call.name for call in rounds[-1].action.calls[:1] if call.name in finished]
        words = replace(
            words,
            diagnosis=wording.diagnosis(troubles, rng),
            risk=wording.risk([progress.steps[step.id] for step in held_up], troubles),
            status=wording.status(first or finished),
            status_first=bool(first),
            impact=wording.impact(waiting, rng) if unfinished else "",
        )

    if calls := tuple(progress.calls):
        return Move(replace(words, intent=wording.intent(calls)), calls)
    if progress.blocked:
        stuck = progress.steps[progress.blocked[0]]
        reason = wording.reason_to_stop(stuck.name, bool(stuck.unsure))
        return Move(replace(words, intent=wording.STOP), ending="gave_up", answer=reason)
    return Move(words, ending="answer", answer=wording.answer(progress.outputs[step.id] for step in workflow.final))
