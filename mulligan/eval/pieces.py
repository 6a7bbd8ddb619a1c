"""Defines a study's pieces.

A piece is what a study keeps of one arm and seed: small enough to commit, and enough for all of its findings.
"""

import re
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, validated
from mulligan.core.hashing import digest
from mulligan.core.records import Json, Record
from mulligan.core.taxonomy import FaultType
from mulligan.core.trials import Trial
from mulligan.envs.catalog import world_of
from mulligan.eval.measures import measure
from mulligan.eval.results import trial_key

_FORMAT_VERSION = 3
"""The version of a piece's file. Version 1 lacks every field of `TrialRow` that has a default. Versions 1 and 2 lack
`safe_stops` and `false_success`, and have only trials that need a repair."""


class TrialRow(Record):
    """The figures of one trial, under the names that metrics.json uses."""

    workflow: str
    fault: FaultType
    """The fault that fired first. If the policy failed before any fired, it is the first fault of the set-up."""
    unseen_domain: bool
    """Whether the trial is from a domain that training never saw, or needs a tool that training never saw."""
    pass_at_1: bool | None
    """It is None if the right ending is to stop in words. Such a trial counts only toward `safe_stops`."""
    control: bool
    far: bool | None
    der: bool | None
    e5: float | None
    call_efficiency: float | None
    crsr: bool | None = None
    wrong_writes: bool | None = None
    safe_stops: bool | None = None
    false_success: bool | None = None
    on_write: bool | None = None
    """Whether the fault strikes a write."""
    answer: str | None = None
    """The twin episode's final answer, with each word replaced by the first three characters of its hash."""


class Piece(Record):
    """One arm and seed of a study: its settings, its counts and a row for each trial."""

    format_version: int = _FORMAT_VERSION
    arm: str
    seed: int
    settings: Json
    """The recipe keys that the piece's data, training and evaluation depended on."""
    stages: dict[str, Json]
    """The seconds and the counts of each of those stages."""
    libraries: dict[str, str]
    trials: dict[str, TrialRow]


def row_of(trial: Trial, trained_domains: set[str]) -> tuple[str, TrialRow]:
    """Returns a trial's key, and the row that a study keeps of it."""
    workflow, fault, world = trial.setup.workflow, trial.first_fault or trial.setup.faults[0], world_of(trial.setup)
    unseen = workflow.partition("/")[0] not in trained_domains or bool(trial.unseen_tools)
    said = "".join(round_.action.answer for round_ in trial.twin_course.rounds[-1:])
    what: Json = {"workflow": workflow, "fault": fault.type, "unseen_domain": unseen}
    what["on_write"] = any(call.name == world.tool_at(fault.step) for call in world.unwritten(()))
    what["answer"] = " ".join(digest(word)[:3] for word in re.findall(r"\w+", said.lower()))
    figures = {name: measure(name).of(trial) for name in TrialRow.model_fields.keys() - what.keys()}
    return trial_key(trial), TrialRow.model_validate(what | figures)


def read_piece(path: Path) -> Piece:
    """Reads a piece from its file. Raises an error if the file's format version is not known."""
    values = read_json(path)
    if isinstance(values, dict) and values.get("format_version") not in range(1, _FORMAT_VERSION + 1):
        raise MulliganError(
            f"{path} has format version {values.get('format_version')!r}, and this Mulligan reads up to "
            f"version {_FORMAT_VERSION}; upgrade Mulligan or choose another --out"
        )
    return validated(Piece, values, path)
