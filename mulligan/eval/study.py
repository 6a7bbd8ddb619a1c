"""A study's findings: each arm's figures, `dpo` against the others, and whether it meets the aims."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from mulligan.core.errors import MulliganError
from mulligan.core.records import Json
from mulligan.core.taxonomy import FaultType
from mulligan.eval.contrasts import Pair
from mulligan.eval.gate import MET, MISSED, UNMEASURED, UNSETTLED
from mulligan.eval.intervals import Sample, clustered
from mulligan.eval.pieces import Piece, Row

CANDIDATE, CONTROL = "dpo", "clean"
GAIN, LOSS, MOST_DUPLICATES, LEAST_PASSED = 0.25, 0.03, 0.05, 0.5
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Column:
    label: str
    measure: str
    among: Callable[[Row], bool] = lambda row: True


COLUMNS = {
    "pass_at_1": Column("Pass@1", "pass_at_1"),
    "seen_domains": Column("In seen domains", "pass_at_1", lambda row: not row.unseen_domain),
    "unseen_domains": Column("In unseen domains", "pass_at_1", lambda row: row.unseen_domain),
    "control": Column("No fault", "control"),
    "far": Column("Failure avoidance", "far"),
    "e5": Column("Round efficiency", "e5"),
    "call_efficiency": Column("Call efficiency", "call_efficiency"),
    "lost_replies_passed": Column("Lost replies: passed", "pass_at_1", lambda row: row.fault == FaultType.LOST_REPLY),
    "lost_replies_duplicated": Column("Lost replies: duplicated", "der", lambda row: row.fault == FaultType.LOST_REPLY),
}
_Trials = dict[str, Row]


def _sample(seeds: Sequence[_Trials], column: Column) -> Sample:
    """A trial counts once, with its mean over the seeds: meeting it again with another model makes it no new trial."""
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    for key, row in (item for trials in seeds for item in trials.items()):
        value = getattr(row, column.measure) if column.among(row) else None
        values[row.workflow, key] += [] if value is None else [value]
    return Sample.of((workflow, fmean(own) if own else None) for (workflow, _), own in sorted(values.items()))


def _figures(seeds: Sequence[_Trials]) -> Json:
    found = {name: clustered(_sample(seeds, column)).model_dump() for name, column in COLUMNS.items()}
    shown = {row.fault for trials in seeds for row in trials.values()}

    def passed(kind: FaultType) -> Json:
        return clustered(_sample(seeds, Column("", "pass_at_1", lambda row: row.fault == kind))).model_dump()

    return found | {"by_fault": {kind.value: passed(kind) for kind in FaultType if kind in shown}}


def _differences(pairs: Sequence[tuple[_Trials, _Trials]], names: Sequence[str], *, both_pass: bool = False) -> Json:
    """Of the second side less the first, over the trials that both met."""
    kept = [
        [key for key in a.keys() & b.keys() if not both_pass or (a[key].pass_at_1 and b[key].pass_at_1)]
        for a, b in pairs
    ]
    a, b = ([{key: pair[n][key] for key in keys} for pair, keys in zip(pairs, kept, strict=True)] for n in (0, 1))
    return {
        name: Pair(_sample(a, COLUMNS[name]), _sample(b, COLUMNS[name])).difference().model_dump() for name in names
    }


def _contrast(baseline: dict[int, _Trials], candidate: dict[int, _Trials]) -> Json | None:
    """Over the seeds that both have, so that each model meets the one that was made from the same episodes."""
    seeds = sorted(baseline.keys() & candidate.keys())
    pairs = [(baseline[seed], candidate[seed]) for seed in seeds]
    if not pairs:
        return None
    both_pass = _differences(pairs, ("e5", "call_efficiency"), both_pass=True)
    return {"seeds": seeds, **_differences(pairs, list(COLUMNS)), "both_pass": both_pass}


def _gained(contrast: Json) -> str:
    if contrast["value"] < GAIN - _ROUNDING:
        return MISSED
    return MET if (contrast["low"] or 0) > 0 else UNSETTLED


def _kept(contrast: Json, loss: float) -> str:
    """So fine a margin is missed only if the whole interval is beyond it."""
    if contrast["low"] is None:
        return UNSETTLED
    return MISSED if contrast["high"] < -loss else MET if contrast["low"] >= -loss else UNSETTLED


def _aims(arms: Json, contrasts: Json) -> dict[str, str]:
    def state(arm: str, name: str, judge: Callable[[Json], str]) -> str:
        return judge(contrasts[arm][name]) if arm in contrasts and contrasts[arm][name]["n"] else UNMEASURED

    lost = UNMEASURED
    if CANDIDATE in arms and (own := arms[CANDIDATE]["all"])["lost_replies_passed"]["n"]:
        few = own["lost_replies_duplicated"]["value"] <= MOST_DUPLICATES + _ROUNDING
        lost = MET if few and own["lost_replies_passed"]["value"] >= LEAST_PASSED - _ROUNDING else MISSED
    return {
        "pass_at_1": state(CONTROL, "pass_at_1", _gained),
        "far": state(CONTROL, "far", _gained),
        "control": state(CONTROL, "control", lambda contrast: _kept(contrast, LOSS)),
        "lost_replies": lost,
        "sft": state("sft", "pass_at_1", lambda contrast: _kept(contrast, 0)),
    }


def _check_same_trials(pieces: Sequence[Piece]) -> None:
    """A trial's key is its set-up's id and then a hash of its task, so one id with two keys is an edited domain."""
    keys: dict[str, tuple[str, Piece]] = {}
    for piece in pieces:
        for key, row in piece.trials.items():
            first, other = keys.setdefault(key.partition("-")[0], (key, piece))
            if first != key:
                raise MulliganError(
                    f"{other.arm} of seed {other.seed} and {piece.arm} of seed {piece.seed} met different versions of "
                    f"{row.workflow}; delete the older one's piece, and it is done again"
                )


def findings(pieces: Sequence[Piece]) -> Json:
    _check_same_trials(pieces)
    trials: dict[str, dict[int, _Trials]] = defaultdict(dict)
    for piece in pieces:
        trials[piece.arm][piece.seed] = piece.trials
    arms = {
        arm: {"all": _figures([*seeds.values()]), "seeds": {str(seed): _figures([own]) for seed, own in seeds.items()}}
        for arm, seeds in trials.items()
    }
    candidate = trials.get(CANDIDATE, {})
    contrasts = {arm: found for arm in trials if arm != CANDIDATE and (found := _contrast(trials[arm], candidate))}
    workflows = {row.workflow for piece in pieces for row in piece.trials.values()}
    return {"workflows": len(workflows), "arms": arms, "contrasts": contrasts, "aims": _aims(arms, contrasts)}
