"""Base classes for the suites that give each case a yes or a no, and for those that play recorded worlds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.excerpts import Excerpt
from mulligan.core.job import JournalEntry, Unit
from mulligan.core.records import Json, Record, Turn, optional
from mulligan.envs.replay.recorded import RecordedWorld
from mulligan.eval.intervals import Sample, clustered
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.suite import Suite
from mulligan.models.pool import Models
from mulligan.rollout.episode import EpisodeLoop
from mulligan.rollout.policies import ModelPolicy, policy_of


class Play(Record):
    """One episode of a case as the report shows it, with the turn that was wanted there if one is known."""

    title: str
    """The heading under which the report shows the episode."""
    excerpt: Excerpt
    """The last part of the conversation."""
    wanted: Turn | None = None
    """The turn that was wanted, if one is known."""
    why: tuple[str, ...] = ()
    """The reasons why the episode failed."""

    @classmethod
    def of(cls, title: str, live: EpisodeLoop, wanted: Turn | None = None, why: Iterable[str] = ()) -> "Play":
        view = live.view
        excerpt = Excerpt.of(view.messages, len(replace(view, rounds=()).messages))
        return cls(title=title, excerpt=excerpt, wanted=wanted, why=tuple(why))


class CaseResult(Record):
    """The record of what a policy did in one case of a suite."""

    id: str
    """The case's id, which is the same for every policy."""
    kind: str
    """The kind of case, in the suite's own terms."""
    group: str
    """The group of similar cases that counts as one cluster in statistics."""
    turns: tuple[Turn, ...] = ()
    """The policy's turns."""
    values: dict[str, bool] = {}
    """The case's value on each measure that it counts toward. It is empty if the case could not be judged, as when it
    did not fit the model's context."""
    note: str = ""
    """A short remark on the case, such as how it ended."""
    plays: tuple[Play, ...] = optional(())
    """The case's episodes, as the report shows them."""
    definition: int = optional(1)
    """The version of the rules by which the case was judged."""
    others_unanswered: int = optional(0)
    """The number of cases in the same suite that a server left unanswered."""


@dataclass(frozen=True)
class Measured:
    """A measure's label, and whether more is better (1), worse (-1) or neither."""

    label: str
    better: int = 1


def sample_of(cases: Iterable[CaseResult], measure: str) -> Sample:
    """Returns the cases' values on one measure, clustered by their group."""
    return Sample.of((case.group, case.values.get(measure)) for case in cases)


class CaseSuite(Suite[Unit, CaseResult]):
    """A suite that gives each case a yes or a no on some measures, on which two policies can be gated."""

    entry = JournalEntry[CaseResult]
    definition = 1
    measures: dict[str, Measured]
    unseen = "too_long"
    """The summary's name for the number of cases that have no values."""

    def finish(self, pieces: Iterable[CaseResult], unanswered: int) -> Json:
        return super().finish(
            (case.but(definition=self.definition, others_unanswered=unanswered) for case in pieces), unanswered
        )

    def summary(self, pieces: list[CaseResult]) -> Json:
        return {
            "cases": len(pieces),
            "groups": len({case.group for case in pieces}),
            self.unseen: sum(not case.values for case in pieces),
            "measures": {name: clustered(sample_of(pieces, name)).model_dump() for name in self.measures},
        }


class OutsideSuite(CaseSuite[Unit]):
    """A suite whose cases come from outside the run's world."""

    _simulated = False

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        if spec.layer:
            raise MulliganError(
                f"the {self.name} suite injects no fault, so the retry layer of {spec.name} has nothing to do; "
                "name the policy without it"
            )
        if models.recipe.agent.protocol != "tools":
            raise MulliganError(f"the {self.name} suite is about tool calls, so agent.protocol must be tools")
        self._policy = policy_of(models, spec.source)

    async def _play(self, world: RecordedWorld, rounds: int = 1) -> EpisodeLoop:
        """Plays the policy for up to `rounds` rounds. Raises TooLongError if the case does not fit its context."""
        live, player = EpisodeLoop(world), self._policy.for_episode(self._spec.advice(self._recipe))
        await live.run(player, self._recipe.agent.but(max_rounds=rounds))
        if live.ending == "too_long" or (isinstance(player, ModelPolicy) and player.cramped):
            raise TooLongError("the case does not fit the model's context")
        return live
