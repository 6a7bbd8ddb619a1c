"""One policy's results, from its trials or from per-task counts, as the samples that statistics work on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import digest
from mulligan.core.records import Trial
from mulligan.envs.synthetic.workflows import is_simulated
from mulligan.eval.intervals import Sample
from mulligan.eval.measures import GROUPS, measure, measure_names


@dataclass(frozen=True)
class Results:
    """One policy's value of every measure in every trial."""

    name: str
    keys: list[str]
    """What each row is. They are sorted, so two policies that met the same trials have the same."""
    samples: dict[str, Sample]
    groups: dict[str, dict[str, NDArray[np.bool_]]]
    """For each split and each of its groups, the rows that are in it."""
    from_counts: bool = False

    @property
    def marks(self) -> dict[str, bool]:
        """To add to every figure that is made of these results."""
        return {"simulated": True} if any(map(is_simulated, self.groups["workflow"])) else {}

    @classmethod
    def of(cls, name: str, trials: Iterable[Trial]) -> "Results":
        """Keeps no trial, so they may be streamed."""
        rows = {}
        for trial in trials:
            if (key := trial_key(trial)) in rows:
                raise MulliganError(f"{name} has the trial {trial.id} twice")
            values = {known: measure(known).of(trial) for known in measure_names(len(trial.samples))}
            rows[key] = trial.setup.workflow, values, {split: labels(trial) for split, labels in GROUPS.items()}
        if not rows:
            raise MulliganError(f"{name} holds no trials")
        keys = sorted(rows)
        ordered = [rows[key] for key in keys]
        groups: dict[str, dict[str, NDArray[np.bool_]]] = {}
        for split in GROUPS:
            members: dict[str, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(len(keys), dtype=bool))
            for index, (_, _, labels) in enumerate(ordered):
                for label in labels[split]:
                    members[label][index] = True
            groups[split] = dict(sorted(members.items()))
        names = max((values for _, values, _ in ordered), key=len)
        samples = {known: Sample.of((w, values.get(known)) for w, values, _ in ordered) for known in names}
        return cls(name, keys, samples, groups)


def trial_key(trial: Trial) -> str:
    """The id covers the set-up alone, and an edited domain makes another task of the same one."""
    request = [] if trial.setup.task else trial.messages[1:2]  # an environment's set-up holds its task's version
    return f"{trial.id}-{digest(request, trial.tools)[:8]}"
