"""The hidden log of every committed write."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from mulligan.core.records import Call
from mulligan.envs.synthetic.tasks import GraphTask
from mulligan.envs.synthetic.tools import Tool

Part = tuple[str, Hashable]
"""A step, and one of its sub-writes."""


@dataclass(frozen=True)
class CommittedWrite:
    """One committed write, or one item of a batch."""

    call: Call
    part: Part | None
    """What it fulfils, or None for a write that nobody asked for."""
    duplicate: bool = False
    """An equal effect stood already. Undoing it later does not make that good."""
    undone: bool = False


@dataclass(frozen=True)
class EffectLog:
    """Every write of an episode, in order."""

    effects: tuple[CommittedWrite, ...] = ()

    @property
    def standing(self) -> list[Part | None]:
        return [effect.part for effect in self.effects if not effect.undone]

    @property
    def duplicates(self) -> int:
        return sum(effect.duplicate for effect in self.effects)

    @property
    def unwanted(self) -> int:
        return self.standing.count(None)

    def after(self, call: Call, task: GraphTask) -> "EffectLog":
        """The log once this write has been committed."""
        tool, step = task.brief.tools[call.name], task.step_of(call)
        if step is None:
            return self._undoing(tool, call, task) or EffectLog((*self.effects, CommittedWrite(call, None)))
        log = self
        for item in tool.parts(call.arguments):
            repeated = tool.writes == "once" and (step.id, item) in log.standing
            log = EffectLog((*log.effects, CommittedWrite(call, (step.id, item), repeated)))
        return log

    def _undoing(self, tool: Tool, call: Call, task: GraphTask) -> "EffectLog | None":
        """None unless the call is the inverse of a write that was made, or that the task asks for."""

        def undoes(write: Call) -> bool:
            return task.brief.tools[write.name].inverse is tool and tool.made(call, task.brief.values(write))

        if not any(map(undoes, [*(effect.call for effect in self.effects), *task.calls.values()])):
            return None
        return EffectLog(tuple(replace(e, undone=True) if undoes(e.call) else e for e in self.effects))
