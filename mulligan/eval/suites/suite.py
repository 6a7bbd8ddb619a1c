"""The base classes of the suites. A suite evaluates one policy, and writes a file of records and their summary."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records, write_json, write_records
from mulligan.core.job import Job, Piece, Unit
from mulligan.core.recipe import Source
from mulligan.core.records import Json, is_simulated
from mulligan.core.trials import Trial
from mulligan.eval.policy_spec import PolicySpec
from mulligan.models.pool import Models
from mulligan.rollout.policies import ModelPolicy
from mulligan.rollout.sampling import workflows_in


class Suite(Job[Unit, Piece]):
    """A suite is an evaluation of one policy beyond the trials. It resumes like any stage.

    `logs` and `bfcl` work on imported episodes, `regression` on other domains, and the others on the tasks of
    `eval.split`. `conduct`, `rubric` and `forecast` read a policy's trials, and run those first if they are due.
    """

    name: str

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        self._models, self._recipe, self._spec = models, models.recipe, spec
        self._folder = models.folder.evaluation(spec.name)

    @property
    def _simulated(self) -> bool:
        return any(map(is_simulated, workflows_in(self._recipe, self._recipe.eval.split)))

    @abstractmethod
    def summary(self, pieces: list[Piece]) -> Json: ...

    def finish(self, pieces: Iterable[Piece], unanswered: int) -> Json:
        kept = list(pieces)
        summary = self.summary(kept) | {"unanswered": unanswered} | ({"simulated": True} if self._simulated else {})
        write_records(self._folder / f"{self.name}.jsonl", kept)
        write_json(self._folder / f"{self.name}.json", summary)
        return {name: value for name, value in summary.items() if type(value) is int and value}

    def _model(self, source: Source, role: str) -> ModelPolicy:
        if not (source.url or source.in_process):
            raise MulliganError(
                f"the {self.name} suite needs a model as its {role}, and {source.name} is not one; "
                "name a Hub id, a folder or MODEL@URL"
            )
        return ModelPolicy(self._models, source)


class TrialSuite(Suite[Trial, Piece]):
    """A suite that works on the trials that the eval stage has stored for the policy."""

    @property
    def size(self) -> int:
        return int(self._models.folder.manifest().stages[f"eval/{self._spec.name}"].counts["trials"])

    def units(self) -> Iterator[tuple[str, Trial]]:
        return ((trial.id, trial) for trial in read_records(self._folder / "trials.jsonl", Trial))
