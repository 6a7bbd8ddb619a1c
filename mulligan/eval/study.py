"""Computes a study's findings: each arm's figures, `dpo` against the other arms, and whether it meets the aims."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean

from mulligan.core.errors import MulliganError
from mulligan.core.methods import ARMS, CONTROL, DPO, METHODS, SFT
from mulligan.core.records import Json
from mulligan.core.taxonomy import FaultType
from mulligan.eval.contrasts import Pair
from mulligan.eval.gate import MET, MISSED, UNMEASURED, UNSETTLED
from mulligan.eval.intervals import Sample, clustered
from mulligan.eval.pieces import Piece, TrialRow

CANDIDATE, BASE = DPO.name, "base"
PAIR_ARMS: dict[str, Json] = {
    "rubric-and-veto": {},
    "veto-only": {"use_rubric": False},
    "rubric-only": {"use_veto": False},
}
"""The arms that differ in how their pairs are chosen, with their `build` keys. The first is compared with the rest."""
GAIN, OVER_CHEAP, OVER_SFT, LOSS = 0.30, 0.20, 0.05, 0.03
LEAST_CRSR, LEAST_PASSED, MOST_DUPLICATES = 0.8, 0.7, 0.05
_NO_ALTERNATIVE = (*METHODS, *PAIR_ARMS, "reference", "retry", "believe", "give-up")
"""The arms that do not count as an alternative to recovery training: they are trained to recover, or are scripts that
know the solution."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Column:
    """A figure of a study: what a trial adds to it, and which trials count."""

    label: str
    of: Callable[[TrialRow], float | None]
    among: Callable[[TrialRow], bool] = lambda row: True
    with_stops: bool = False
    """Whether the trials count whose right ending is to stop in words. They have no Pass@1."""

    def value(self, row: TrialRow) -> float | None:
        """Returns what the trial adds, or None if it does not count."""
        counts = self.among(row) and (self.with_stops or row.pass_at_1 is not None)
        return self.of(row) if counts else None


def _lost_reply(row: TrialRow) -> bool:
    return row.fault == FaultType.LOST_REPLY


def _unwritten(row: TrialRow) -> bool:
    return row.fault == FaultType.TIMEOUT_ERROR and bool(row.on_write)


_PASSED = attrgetter("pass_at_1")
COLUMNS = {
    "pass_at_1": Column("Pass@1", _PASSED),
    "seen_domains": Column("Seen tools", _PASSED, lambda row: not row.unseen_domain),
    "unseen_domains": Column("Unseen tools", _PASSED, lambda row: row.unseen_domain),
    "crsr": Column("CRSR", attrgetter("crsr")),
    "control": Column("No fault", attrgetter("control")),
    "harm": Column("Wrong or duplicate writes", lambda row: bool(row.der or row.wrong_writes)),
    "der": Column("Duplicates", attrgetter("der")),
    "wrong_writes": Column("Wrong writes", attrgetter("wrong_writes")),
    "false_success": Column("False claims of success", attrgetter("false_success")),
    "safe_stops": Column("Safe stops", attrgetter("safe_stops"), with_stops=True),
    "far": Column("Failure avoidance", attrgetter("far")),
    "e5": Column("Round efficiency", attrgetter("e5")),
    "call_efficiency": Column("Call efficiency", attrgetter("call_efficiency")),
    "lost_replies_passed": Column("Timed out after the write: passed", _PASSED, _lost_reply),
    "lost_replies_duplicated": Column("Timed out after the write: duplicated", attrgetter("der"), _lost_reply),
    "unwritten_passed": Column("Timed out before the write: passed", _PASSED, _unwritten),
    "lost_replies_crsr": Column("Timed out after the write: CRSR", attrgetter("crsr"), _lost_reply),
    "unwritten_crsr": Column("Timed out before the write: CRSR", attrgetter("crsr"), _unwritten),
}
_Trials = dict[str, TrialRow]


def _sample(seeds: Sequence[_Trials], column: Column) -> Sample:
    """Returns a column's sample, in which each trial counts once, with its mean over the seeds.

    The same trial played by another seed's model is not a new trial.
    """
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    for key, row in (item for trials in seeds for item in trials.items()):
        value = column.value(row)
        values[row.workflow, key] += [] if value is None else [value]
    return Sample.of((workflow, fmean(own) if own else None) for (workflow, _), own in sorted(values.items()))


def _figures(seeds: Sequence[_Trials]) -> Json:
    found = {name: clustered(_sample(seeds, column)).model_dump() for name, column in COLUMNS.items()}
    shown = {row.fault for trials in seeds for row in trials.values()}

    def passed(kind: FaultType) -> Json:
        return clustered(_sample(seeds, Column("", _PASSED, lambda row: row.fault == kind))).model_dump()

    return found | {"by_fault": {kind.value: passed(kind) for kind in FaultType if kind in shown}}


def _differences(pairs: Sequence[tuple[_Trials, _Trials]], names: Sequence[str], *, both_pass: bool = False) -> Json:
    """Returns the second side minus the first on each named column, over the trials that both sides met."""
    kept = [
        [key for key in a.keys() & b.keys() if not both_pass or (a[key].pass_at_1 and b[key].pass_at_1)]
        for a, b in pairs
    ]
    a, b = ([{key: pair[n][key] for key in keys} for pair, keys in zip(pairs, kept, strict=True)] for n in (0, 1))
    return {
        name: Pair(_sample(a, COLUMNS[name]), _sample(b, COLUMNS[name])).difference().model_dump() for name in names
    }


def _contrast(baseline: dict[int, _Trials], candidate: dict[int, _Trials], *, untrained: bool = False) -> Json | None:
    """Compares two arms over the seeds that both have, or returns None if there are none.

    Each model is thus compared with the one that was made from the same episodes. An `untrained` baseline is the same
    at every seed.
    """
    seeds = sorted(candidate.keys() if untrained else baseline.keys() & candidate.keys())
    pairs = [(baseline[min(baseline) if untrained else seed], candidate[seed]) for seed in seeds]
    if not pairs:
        return None
    both_pass = _differences(pairs, ("e5", "call_efficiency"), both_pass=True)
    return {"seeds": seeds, **_differences(pairs, list(COLUMNS)), "both_pass": both_pass}


def _likeness(base: _Trials, seeds: Sequence[_Trials]) -> float | None:
    """Returns the mean word F1 between an arm's final answers and the base model's, on the twins that both pass."""
    scores = []
    for one, other in ((base[key], own[key]) for own in seeds for key in own.keys() & base.keys()):
        if one.control and other.control and one.answer and other.answer is not None:
            a, b = Counter(one.answer.split()), Counter(other.answer.split())
            scores.append(2 * (a & b).total() / (a.total() + b.total()))
    return fmean(scores) if scores else None


def _gained(contrast: Json, least: float) -> str:
    if contrast["value"] < least - _ROUNDING:
        return MISSED
    return MET if (contrast["low"] or 0) > 0 else UNSETTLED


def _earns_its_place(over_sft: Json) -> bool:
    before, after = over_sft["der"]["baseline"], over_sft["der"]["candidate"]
    halved = before and 2 * (after or 0) <= before + _ROUNDING and (over_sft["wrong_writes"]["value"] or 0) <= _ROUNDING
    return bool(halved or over_sft["pass_at_1"]["value"] >= OVER_SFT - _ROUNDING)


def _at_least(estimate: Json, least: float) -> str:
    return UNMEASURED if estimate["value"] is None else MET if estimate["value"] >= least - _ROUNDING else MISSED


def _handles_timeouts(own: Json) -> str:
    passed = [own[name]["value"] for name in ("lost_replies_crsr", "unwritten_crsr")]
    if None in passed:
        return UNMEASURED
    few = (own["lost_replies_duplicated"]["value"] or 0) <= MOST_DUPLICATES + _ROUNDING
    return MET if few and min(passed) >= LEAST_PASSED - _ROUNDING else MISSED


def _aims(arms: Json, contrasts: Json, cheap: str | None) -> dict[str, str]:
    """Returns the state of each of the study's aims.

    The first two also need their interval to be above zero. The others are judged by their point estimates.
    """

    def state(arm: str | None, judge: Callable[[Json], str | bool]) -> str:
        found = judge(contrasts[arm]) if arm in contrasts else UNMEASURED
        return found if isinstance(found, str) else MET if found else MISSED

    return {
        "pass_at_1": state(CONTROL, lambda one: _gained(one["pass_at_1"], GAIN)),
        "cheap": state(cheap, lambda one: _gained(one["pass_at_1"], OVER_CHEAP)),
        "sft": state(SFT.name, _earns_its_place),
        "crsr": _at_least(arms[CANDIDATE]["all"]["crsr"], LEAST_CRSR) if CANDIDATE in arms else UNMEASURED,
        "timeouts": _handles_timeouts(arms[CANDIDATE]["all"]) if CANDIDATE in arms else UNMEASURED,
        "control": state(CONTROL, lambda one: _at_least(one["control"], -LOSS)),
        "efficiency": state(CONTROL, lambda one: _at_least(one["both_pass"]["e5"], 0)),
    }


def _check_same_trials(pieces: Sequence[Piece]) -> None:
    """Raises an error if the pieces were judged by different rules, or met different versions of a task.

    A trial's key has its set-up's id, a hash of its task and its definition, so one id with two keys means that the
    task was edited.
    """
    by_definition = {tuple(key.split("-")[2:]): piece for piece in pieces for key in piece.trials}
    if len(by_definition) > 1:
        older = by_definition[min(by_definition)]
        raise MulliganError(
            f"an earlier version of Mulligan judged {older.arm} of seed {older.seed} by other rules than the other "
            "pieces; delete its piece, and run the study again to redo it"
        )
    keys: dict[str, tuple[str, Piece]] = {}
    for piece in pieces:
        for key, row in piece.trials.items():
            first, other = keys.setdefault(key.partition("-")[0], (key, piece))
            if first != key:
                raise MulliganError(
                    f"{other.arm} of seed {other.seed} and {piece.arm} of seed {piece.seed} met different versions of "
                    f"{row.workflow}; delete the older one's piece, and run the study again to redo it"
                )


def findings(pieces: Sequence[Piece], planned: Sequence[str] = ()) -> Json:
    """Returns a study's findings from its pieces.

    No best alternative is named until every alternative among the `planned` arms has a piece.
    """
    _check_same_trials(pieces)
    trials: dict[str, dict[int, _Trials]] = defaultdict(dict)
    for piece in pieces:
        trials[piece.arm][piece.seed] = piece.trials
    arms = {
        arm: {"all": _figures([*seeds.values()]), "seeds": {str(seed): _figures([own]) for seed, own in seeds.items()}}
        for arm, seeds in trials.items()
    }
    candidate = trials.get(CANDIDATE, {})
    contrasts = {
        arm: found
        for arm in trials
        if arm != CANDIDATE
        and (found := _contrast(trials[arm], candidate, untrained=arm.partition("+")[0] not in (*ARMS, *PAIR_ARMS)))
    }
    alternatives = [arm for arm in (*contrasts, *planned) if arm.partition("+")[0] not in _NO_ALTERNATIVE]
    known = alternatives if contrasts.keys() >= set(alternatives) else []
    cheap = min(known, key=lambda arm: contrasts[arm]["pass_at_1"]["value"], default=None)
    full, *ablated = PAIR_ARMS
    base = next(iter(trials.get(BASE, {}).values()), {})
    return {
        "workflows": len({row.workflow for piece in pieces for row in piece.trials.values()}),
        "arms": arms,
        "contrasts": contrasts,
        "best_alternative": cheap,
        "pair_contrasts": {
            arm: found
            for arm in (*ablated, SFT.name)
            if (found := _contrast(trials.get(arm, {}), trials.get(full, {})))
        },
        "like_base": {arm: _likeness(base, [*trials[arm].values()]) for arm in ARMS if arm in trials},
        "aims": _aims(arms, contrasts, cheap),
    }
