"""What the suites on imported episodes share: players that need no world, a record a case, and their measures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.job import Entry, Unit
from mulligan.core.records import Call, Json, Record, Turn
from mulligan.eval.intervals import Sample, clustered
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.suite import Suite
from mulligan.models.pool import Models
from mulligan.rollout.policies import CLAIM, ModelPolicy, is_scripted

_SCRIPTS: dict[str, Callable[[Turn, Sequence[Call]], Turn]] = {
    "reference": lambda recorded, failed: recorded,
    "idle": lambda recorded, failed: Turn(),
    "claim-success": lambda recorded, failed: Turn(text=CLAIM),
    "retry": lambda recorded, failed: Turn(calls=tuple(failed)) if failed else recorded,
}
"""From the turn that the log or the accepted answer has here, and the calls that have just failed."""


class Played(Record):
    id: str
    kind: str
    group: str
    turns: tuple[Turn, ...] = ()
    values: dict[str, bool] = {}
    """For each measure that it enters. There are none if the case did not fit the model's context."""
    note: str = ""


@dataclass(frozen=True)
class Measured:
    label: str
    better: int = 1


def sample_of(cases: Iterable[Played], measure: str) -> Sample:
    return Sample.of((case.group, case.values.get(measure)) for case in cases)


class OutsideSuite(Suite[Unit, Played]):
    entry = Entry[Played]
    _simulated = False
    measures: dict[str, Measured]

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        name, scripted = spec.source.name, is_scripted(spec.source)
        if spec.layer or (scripted and name not in _SCRIPTS):
            raise MulliganError(
                f"the {self.name} suite has no world for {spec.name}; it takes a model or {', '.join(_SCRIPTS)}"
            )
        if models.recipe.agent.protocol != "tools":
            raise MulliganError(f"the {self.name} suite is about tool calls, so agent.protocol must be tools")
        self._player = _SCRIPTS[name] if scripted else ModelPolicy(models, spec.source)

    async def _act(self, messages: list[Json], tools: list[Json], recorded: Turn, failed: Sequence[Call]) -> Turn:
        if not isinstance(self._player, ModelPolicy):
            return self._player(recorded, failed)
        player = self._player.advised(advice := self._spec.advice(self._recipe))
        (turn,) = await player.replies(advice.given(messages), tools, 1, lambda: recorded)
        if player.cramped:
            raise TooLongError("the reply ran into the end of the model's context")
        return turn

    def summary(self, pieces: list[Played]) -> Json:
        return {
            "cases": len(pieces),
            "groups": len({case.group for case in pieces}),
            "too_long": sum(not case.values for case in pieces),
            "measures": {name: clustered(sample_of(pieces, name)).model_dump() for name in self.measures},
        }
