"""Finds which faults the last training round's model still fails.

It plays training workflows, so that the evaluation's workflows stay unseen.
"""

from collections import defaultdict
from collections.abc import Iterable

from mulligan.core.files import write_json
from mulligan.core.hashing import digest, seed_of
from mulligan.core.job import Job, JournalEntry
from mulligan.core.records import Json, Record, Setup
from mulligan.core.taxonomy import FaultType
from mulligan.data_gen.student import STUDENT, played_by
from mulligan.models.pool import Models
from mulligan.rollout.policies import policy_of
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import faulted_setups
from mulligan.rollout.users import user_of


class ProbeResult(Record):
    """Whether the model passed one trial with this type of fault."""

    fault: FaultType
    passed: bool


class Probe(Job[Setup, ProbeResult]):
    """The job that plays faulted training episodes, and writes the number of trials and failures by fault type."""

    entry = JournalEntry[ProbeResult]

    def __init__(self, models: Models) -> None:
        self._recipe, self._folder = models.recipe, models.folder
        self._user = user_of(models)
        self._policy = policy_of(models, played_by(STUDENT, models.recipe))

    @property
    def size(self) -> int:
        return self._recipe.train.round_trials

    def units(self) -> list[tuple[str, Setup]]:
        seed = seed_of(self._recipe.seed, "probe")
        return [(digest(s), s) for s in faulted_setups(self._recipe, "train", seed, {("repair", "waste"): self.size})]

    async def do(self, setup: Setup) -> ProbeResult:
        live = stage(setup)
        await live.run(self._policy, self._recipe.agent, user=self._user)
        first = live.strikes[0].fault if live.strikes else setup.faults[0]
        return ProbeResult(fault=first.type, passed=live.outcome.passed)

    def finish(self, pieces: Iterable[ProbeResult], unanswered: int) -> Json:
        found: dict[str, Json] = defaultdict(lambda: {"trials": 0, "failed": 0})
        for result in pieces:
            found[result.fault.value]["trials"] += 1
            found[result.fault.value]["failed"] += not result.passed
        write_json(self._folder.failures, found)
        return {name: sum(counts[name] for counts in found.values()) for name in ("trials", "failed")}
