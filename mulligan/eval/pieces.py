"""What a study keeps of one arm and seed: little enough to commit, and all that its findings need."""

from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, validated, write_text
from mulligan.core.records import Json, Record, Trial
from mulligan.core.taxonomy import FaultType
from mulligan.eval.measures import measure
from mulligan.eval.results import trial_key

_FORMAT_VERSION = 1


class Row(Record):
    """A trial. Its figures are named as in metrics.json."""

    workflow: str
    fault: FaultType
    unseen_domain: bool
    pass_at_1: bool
    control: bool
    far: bool | None
    der: bool | None
    e5: float | None
    call_efficiency: float | None


class Piece(Record):
    """One arm and seed of a study: its settings, its counts and a row for each trial."""

    format_version: int = _FORMAT_VERSION
    arm: str
    seed: int
    settings: Json
    """The keys that its data, its training and its evaluation depended on."""
    stages: dict[str, Json]
    """Each of those stages' seconds and counts."""
    libraries: dict[str, str]
    trials: dict[str, Row]


def row_of(trial: Trial, trained_domains: set[str]) -> tuple[str, Row]:
    workflow = trial.setup.workflow
    what: Json = {"workflow": workflow, "fault": trial.setup.faults[0].type}
    what |= {"unseen_domain": workflow.partition("/")[0] not in trained_domains}
    figures = {name: measure(name).of(trial) for name in Row.model_fields.keys() - what.keys()}
    return trial_key(trial), Row.model_validate(what | figures)


def write_piece(path: Path, piece: Piece) -> None:
    write_text(path, piece.model_dump_json() + "\n")


def read_piece(path: Path) -> Piece:
    values = read_json(path)
    if isinstance(values, dict) and values.get("format_version") != _FORMAT_VERSION:
        raise MulliganError(
            f"{path} has format version {values.get('format_version')!r}, and this Mulligan reads version "
            f"{_FORMAT_VERSION}; upgrade Mulligan or choose another --out"
        )
    return validated(Piece, values, path)
