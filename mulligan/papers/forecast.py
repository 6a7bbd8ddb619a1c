"""Scores the forecasts of non-recovery, and compares help that follows them with help that is given at random."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, read_records, write_json, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.records import Json
from mulligan.eval.contrasts import Pair
from mulligan.eval.intervals import Estimate, Floats, Sample
from mulligan.papers.forecaster import FOLDS, Events, Flags, Forecast, Rows, constant, forecasts
from mulligan.papers.onsets import Forked, Onset

_BUDGETS = (0.1, 0.25, 0.5)


def quality(workflows: Rows, truth: Flags, scores: Floats, flags: Flags) -> Json:
    """Returns a forecast's Macro-F1, precision, recall, accuracy and AUC, with non-recovery as the positive class.

    Macro-F1 has a percentile bootstrap interval over workflows.
    """
    hits, clears, wrong = (part.astype(float) for part in (flags & truth, ~flags & ~truth, flags != truth))
    classes = [Sample(workflows, 2 * right, 2 * right + wrong) for right in (hits, clears)]
    macro_f1 = Estimate(value=sum(f1.mean for f1 in classes if f1.n) / 2, n=len(truth))
    if len(set(workflows)) > 1:
        low, high = np.percentile(sum(np.nan_to_num(f1.resampled()) for f1 in classes) / 2, [2.5, 97.5]).tolist()
        macro_f1 = macro_f1.but(low=low, high=high)
    return {
        "macro_f1": macro_f1.model_dump(),
        "precision": float(hits.sum() / flags.sum()) if flags.any() else None,
        "recall": float(hits.sum() / truth.sum()) if truth.any() else None,
        "accuracy": float(1 - wrong.mean()),
        "auc": float(roc_auc_score(truth, scores)) if len(set(truth)) > 1 else None,
    }


def highest(scores: Floats, budget: float) -> Floats:
    """Returns each row's chance of being in the top `budget` share by score. Tied rows share the remaining places."""
    ordered = np.sort(scores)
    upto = np.searchsorted(ordered, scores, "right")
    above, equal = len(scores) - upto, upto - np.searchsorted(ordered, scores)
    return np.clip((budget * len(scores) - above) / equal, 0, 1)


def gain(workflows: Rows, alone: Floats, helped: Floats, chosen: Floats) -> Json:
    """Compares the pass rate when the `chosen` onsets get help with the expected rate when as many random ones do."""
    random, guided = (alone + share * (helped - alone) for share in (chosen.mean(), chosen))
    pair = Pair(Sample(workflows, random, np.ones(len(alone))), Sample(workflows, guided, np.ones(len(alone))))
    return {"budget": float(chosen.mean())} | pair.difference().model_dump()


def _help(workflows: Rows, alone: Floats, helped: Floats, scores: Floats, flags: Flags) -> Json:
    chosen = {"threshold": flags.astype(float)} | {f"{budget:g}": highest(scores, budget) for budget in _BUDGETS}
    gains = {name: gain(workflows, alone, helped, share) for name, share in chosen.items()}
    return {"never": float(alone.mean()), "always": float(helped.mean()), "gains": gains}


def _of_policy(
    rows: list[tuple[Forked, Onset]], workflows: Rows, truth: Flags, parts: dict[str, tuple[Floats, Flags]]
) -> Json:
    if not rows:
        return {"forecasts": {}, "help": {}}
    alone = np.array([float(trial.passed) for trial, _ in rows])
    helped = {kind: np.array([float(onset.helped[kind]) for _, onset in rows]) for kind in rows[0][1].helped}
    return {
        "forecasts": {method: quality(workflows, truth, *part) for method, part in parts.items()},
        "help": {kind: _help(workflows, alone, passed, *parts["recof"]) for kind, passed in helped.items()},
    }


def forecast(folder: RunFolder, names: Sequence[str]) -> Json:
    """Fits and scores the forecasters on these policies' stored onsets, writes the findings, and returns the counts."""
    stored = {name: read_json(folder.evaluation(name) / "onsets.json") for name in names}
    rows = [
        (policy, trial, onset)
        for policy, name in enumerate(names)
        for trial in read_records(folder.evaluation(name) / "onsets.jsonl", Forked)
        for onset in trial.onsets
    ]
    known, workflows = np.unique([trial.workflow for _, trial, _ in rows], return_inverse=True)
    if len(known) <= FOLDS:
        raise MulliganError(
            f"a forecast needs errors in {FOLDS + 1} workflows, and the trials have them in {len(known)}; "
            "evaluate on more workflows, or raise eval.trials"
        )
    verdicts = np.array([0.5 if onset.verdict is None else float(onset.verdict) for _, _, onset in rows])
    truth, policies = np.array([onset.unrecovered for *_, onset in rows]), np.array([policy for policy, *_ in rows])
    events = Events([onset.observed for *_, onset in rows], verdicts, policies, workflows, truth)
    found = forecasts(events) | {"constant": constant(events)}
    if any(summary["assessor"] for summary in stored.values()):
        found["assessor"] = Forecast(verdicts, verdicts > 0.5)
    for policy, name in enumerate(names):
        own = np.flatnonzero(policies == policy)
        parts = {method: (one.scores[own], one.flags[own]) for method, one in found.items()}
        stored[name] |= _of_policy([rows[row][1:] for row in own], workflows[own], truth[own], parts)
    lines = (
        {"policy": names[policy], "trial": trial.trial, "round": onset.round, "unrecovered": onset.unrecovered}
        | {"score": float(found["recof"].scores[row]), "flagged": bool(found["recof"].flags[row])}
        for row, (policy, trial, onset) in enumerate(rows)
    )
    write_records(folder.evaluation("forecast.jsonl"), lines)
    write_json(folder.evaluation("forecast.json"), stored)
    return {"onsets": len(rows), "unrecovered": int(truth.sum()), "workflows": len(known)}
