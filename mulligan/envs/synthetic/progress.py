"""Where a task stands, worked out from the task's graph and the visible history alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from mulligan.core.history import Seen, seen_calls
from mulligan.core.records import Call, Json, Round
from mulligan.core.schemas import violation
from mulligan.envs.synthetic.conversions import with_conversions
from mulligan.envs.synthetic.solution import known_values
from mulligan.envs.synthetic.step_status import StepStatus, standing
from mulligan.envs.synthetic.tasks import Brief
from mulligan.envs.synthetic.tools import wait

_MOST_REREADS = 2


@dataclass
class Progress:
    """Where every step of a task stands."""

    given: Json
    """The values that the user has given."""
    steps: dict[str, StepStatus] = field(default_factory=dict)
    outputs: dict[str, Json] = field(default_factory=dict)
    """The result of each finished step."""
    lost: bool = False
    """A write has been committed that was wrong or repeated, or can never be shown right, and it cannot be undone."""
    has_other_unit: bool = False
    """A result in another unit stands unconverted."""

    @property
    def due(self) -> dict[str, Call]:
        """For each step that can be advanced now, the best call for it."""
        return {name: now.options[0] for name, now in self.steps.items() if now.options}

    @property
    def calls(self) -> list[Call]:
        """The due calls. Where several steps must wait, the longest wait serves them all."""
        due = list(self.due.values())
        longest = max((c for c in due if c.name == wait.name), key=lambda c: c.arguments["seconds"], default=None)
        return [call for call in due if call.name != wait.name or call is longest]

    @property
    def sources(self) -> dict[str, Seen]:
        return {name: now.source for name, now in self.steps.items() if now.source}

    @property
    def unsure(self) -> list[str]:
        return [name for name, now in self.steps.items() if now.unsure]

    @property
    def blocked(self) -> list[str]:
        return [name for name, now in self.steps.items() if now.blocked]

    def advanced_by(self, call: Call) -> list[str]:
        return [name for name, now in self.steps.items() if now.is_option(call)]


class _Same(tuple[Round, ...]):
    """Rounds as a cache key. They are frozen but hold dicts, so they are hashed by identity."""

    def __hash__(self) -> int:
        return hash(tuple(map(id, self)))


def assess(brief: Brief, rounds: Sequence[Round], next_calls: Sequence[Call] = ()) -> Progress:
    """The result is shared, so it must not be changed: one decision asks about the same history many times.

    `next_calls` are about to be judged. They show whether the agent has converted a result in another unit.
    """
    progress = _assess(brief, _Same(rounds))
    return _progress(brief, rounds, next_calls) if next_calls and progress.has_other_unit else progress


@lru_cache(maxsize=256)
def _assess(brief: Brief, rounds: _Same) -> Progress:
    return _progress(brief, rounds, ())


def _progress(brief: Brief, rounds: Sequence[Round], next_calls: Sequence[Call]) -> Progress:
    seen = [s for s in seen_calls(rounds) if s.result.status != "rejected" or not violation(s.call, brief.schemas)]
    seen.sort(key=lambda one: (one.round, brief.phase(one.call)))
    history, has_other_unit = with_conversions(brief, seen, next_calls)
    since: Counter[str] = Counter()
    rereads: Counter[str] = Counter()
    while True:
        progress, stale = Progress(brief.told(rounds), has_other_unit=has_other_unit), None
        for step in brief.workflow.steps:
            source = step.producers.get(step.tool.contested or "")
            known = known_values(step, progress.given, progress.outputs)
            shown = [progress.steps[producer.id].source for producer in step.producers.values()]
            fed_in = max((seen.round for seen in shown if seen), default=-1)
            now = progress.steps[step.id] = standing(brief, step, known, history, since[step.id], fed_in)
            if now.output is not None:
                progress.outputs[step.id] = now.output
            elif source and now.refused and not now.unsure and rereads[source.id] < _MOST_REREADS:
                stale, since[source.id] = source.id, now.refused.round + 1
                break
        if stale is None:
            _mind_wrong_writes(brief, history, progress)
            return progress
        rereads[stale] += 1


def _mind_wrong_writes(brief: Brief, history: list[Seen], progress: Progress) -> None:
    """Have each wrong write undone where its tool allows, and otherwise call the task lost."""
    writes = [seen for seen in history if seen.ok and brief.tools[seen.call.name].writes != "no"]
    undone_by = {step.tool.inverse.name: step for step in brief.workflow.steps if step.tool.inverse}
    unproven = False
    for index, seen in enumerate(writes):
        tool, step = brief.tools[seen.call.name], brief.owner(seen.call.name) or undone_by.get(seen.call.name)
        if step is None:
            progress.lost = True
            continue
        now, inverse = progress.steps[step.id], step.tool.inverse
        if tool is inverse:
            settled = any(
                s.call.name in step.ends and tool.made(seen.call, brief.values(s.call)) for s in writes[:index]
            )
        else:
            settled = any(inverse and inverse.made(s.call, brief.values(seen.call)) for s in writes[index:])
        # Undoing a guess does not make good a duplicate, and while the step lacks an input one cannot be ruled out.
        unproven |= not now.ready and tool is not inverse and any(s.call.name == tool.name for s in writes[:index])
        if settled or tool.made(seen.call, now.known):
            continue
        wrong = bool(tool.wrong(seen.call.arguments, now.known))
        if inverse and tool is not inverse and (wrong or not now.ready):
            now.options = [inverse.call(brief.values(seen.call))]
        else:
            progress.lost |= wrong
            unproven = True
    progress.lost |= any(now.repeated for now in progress.steps.values()) or (unproven and not progress.due)
