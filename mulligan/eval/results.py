"""Holds one policy's results, from its trials or from per-task counts, as the samples that statistics work on."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json
from mulligan.core.hashing import digest
from mulligan.core.records import DEFINITION, is_simulated
from mulligan.core.trials import Trial
from mulligan.eval.intervals import Sample
from mulligan.eval.measures import GROUPS, measure, measure_names
from mulligan.models.messages import CUT_OFF

NO_PLANTED = "An agent with a loop of its own cannot be given a history, so those with a planted mistake are left out."


@dataclass(frozen=True)
class Results:
    """One policy's value of every measure in every trial."""

    name: str
    keys: list[str]
    """The key of each row. They are sorted, so two policies that met the same trials have the same list."""
    samples: dict[str, Sample]
    groups: dict[str, dict[str, NDArray[np.bool_]]]
    """A mask of the rows in each group, by the split and then the group's label."""
    from_counts: bool = False
    definition: int = DEFINITION
    unanswered: int = 0
    """The number of further trials that are missing because a server left them unanswered."""
    unplayed: frozenset[str] = frozenset()
    """The rows in which the prompt was too long for the policy to take a single turn."""
    limits: dict[str, int] = field(default_factory=dict)
    reached: frozenset[str] = frozenset()
    """The names of the `limits` at which at least one episode was stopped."""
    planted: frozenset[str] = frozenset()
    """The rows with a planted mistake."""
    own_loop: bool = False
    training: bool = False
    evaded: frozenset[str] = frozenset()
    """The rows that the policy passed without meeting a fault."""
    unplaced: frozenset[str] = frozenset()
    """The rows whose task has no known-good calls, so that the fault may be on a tool which a right agent never
    calls."""

    def against(self, other: "Results") -> "Results":
        """Returns these results without the rows that the `other` policy could not be given.

        An agent with its own loop cannot be given a planted mistake.
        """
        if not (other.own_loop and self.planted and len(self.planted) < len(self.keys)):
            return self
        return replace(self.only({*self.keys} - self.planted), unanswered=self.unanswered, planted=frozenset())

    def only(self, keys: Collection[str]) -> "Results":
        """Returns the results of these rows alone. The rows that are dropped are counted as unanswered."""
        rows = np.array([key in keys for key in self.keys], dtype=bool)
        groups = {
            split: {label: own[rows] for label, own in labels.items() if own[rows].any()}
            for split, labels in self.groups.items()
        }
        samples = {name: sample.where(rows) for name, sample in self.samples.items()}
        kept = [key for key in self.keys if key in keys]
        lost = self.unanswered + len(self.keys) - len(kept)
        return replace(self, keys=kept, samples=samples, groups=groups, unanswered=lost)

    @property
    def marks(self) -> dict[str, bool]:
        """The flags to attach to every figure that is made from these results, such as `simulated`."""
        return {"simulated": True} if any(map(is_simulated, self.groups["workflow"])) else {}

    @classmethod
    def of(cls, name: str, trials: Iterable[Trial], unanswered: int = 0) -> "Results":
        """Computes the results of some trials.

        No trial is kept, so they may be streamed. `unanswered` is needed for trials from 0.1.0, which do not record how
        many others went unanswered.
        """
        rows, definitions, unplayed, planted, own_loop, training = {}, set(), set(), set(), False, False
        limits: dict[str, int] = {}
        reached: set[str] = set()
        evaded, unplaced = set[str](), set[str]()
        for trial in trials:
            if (key := trial_key(trial)) in rows:
                raise MulliganError(f"{name} has the trial {trial.id} twice; remove one, or evaluate it again")
            limits, reached = limits | trial.limits, reached | _reached(trial)
            definitions.add(trial.definition)
            planted |= {key} if trial.setup.planted else set()
            evaded |= {key} if trial.evaded else set()
            unplaced |= set() if trial.min_rounds else {key}
            own_loop, training = own_loop or trial.own_loop, training or trial.training
            unanswered = max(unanswered, trial.others_unanswered)
            if trial.outcome.ending == "too_long" and len(trial.course.rounds) == trial.course.start:
                unplayed.add(key)
            values = {known: measure(known).of(trial) for known in measure_names(len(trial.samples))}
            rows[key] = trial.setup.workflow, values, {split: labels(trial) for split, labels in GROUPS.items()}
        if not rows:
            raise MulliganError(f"{name} holds no trials")
        if len(definitions) > 1:
            raise MulliganError(f"{name} mixes trials that different versions of Mulligan judged; evaluate it again")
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
        played = unanswered, frozenset(unplayed), limits, frozenset(reached), frozenset(planted), own_loop, training
        return cls(
            name, keys, samples, groups, False, definitions.pop(), *played, frozenset(evaded), frozenset(unplaced)
        )


def _reached(trial: Trial) -> set[str]:
    endings = {trial.outcome.ending, trial.twin.ending}
    cut_off = any(round_.turn.malformed == CUT_OFF for round_ in (*trial.course.rounds, *trial.twin_course.rounds))
    found = {"max_rounds": "round_cap" in endings, "max_malformed": "malformed_cap" in endings, "max_tokens": cut_off}
    return {name for name, holds in found.items() if holds}


def trial_key(trial: Trial) -> str:
    """Returns the key by which a trial is matched between policies.

    A trial's id covers only its set-up, and an edited domain makes a different task from the same set-up. So the key
    also has a hash of the request and the tools.
    """
    request = [] if trial.setup.task else trial.messages[1:2]  # an environment's set-up holds its task's version
    return f"{trial.id}-{digest(request, trial.tools)[:8]}" + f"-{trial.definition}" * (trial.definition > 1)


def unanswered_in(summary: Path) -> int:
    """Returns the number of unanswered trials or cases in an evaluation's summary file, or 0 if there is no file."""
    found = read_json(summary) if summary.exists() else None
    return int(found.get("unanswered", 0)) if isinstance(found, dict) else 0
