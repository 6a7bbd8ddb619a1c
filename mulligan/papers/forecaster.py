"""ReCoF: experts and an assessor's verdict, fused into a forecast that an error will not be recovered from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import hstack
from scipy.special import expit
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from mulligan.eval.intervals import Floats
from mulligan.papers.onsets import Observed

Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]

FOLDS = 3
_MOST_TEST_FOLDS, _BOOTSTRAPS, _FUSION_C = 5, 200, 0.01
_OTHERS_WEIGHT = 0.3
_FAMILIES: list[Callable[[], Any]] = [
    lambda: LogisticRegression(class_weight="balanced", max_iter=1000),
    lambda: SVC(class_weight="balanced"),
    lambda: ExtraTreesClassifier(40, min_samples_leaf=2, class_weight="balanced", random_state=0),
]


@dataclass(frozen=True)
class Events:
    """A row an onset."""

    observed: Sequence[Observed]
    verdicts: Floats
    """1 where the assessor expects no recovery, 0 where it expects one, and a half where it gave no verdict."""
    policies: Rows
    workflows: Rows
    unrecovered: Flags


@dataclass(frozen=True)
class Forecast:
    scores: Floats
    flags: Flags


def _features(events: Events, train: Rows) -> Any:
    """For all rows, in a vocabulary of the training rows. Ids and amounts are left out, being different every time."""
    words = TfidfVectorizer(token_pattern=r"[^\W\d]{2,}", ngram_range=(1, 2), sublinear_tf=True, max_features=4000)
    words.fit([events.observed[row].text for row in train])
    signs = np.log1p([seen.signs for seen in events.observed]) / 2
    return hstack([words.transform([seen.text for seen in events.observed]), signs], format="csr")


def _scores(model: Any, inputs: Any, labels: Flags, weights: Floats, asked: Any) -> Floats:
    if len(set(labels)) < 2:  # nothing tells the rows apart, so all get the smoothed rate
        return np.full(asked.shape[0], (labels.sum() + 1) / (len(labels) + 2))
    model.fit(inputs, labels, sample_weight=weights)
    found = expit(model.decision_function(asked)) if isinstance(model, SVC) else model.predict_proba(asked)[:, 1]
    return np.asarray(found, dtype=float)


def _experts(events: Events, train: Rows, bank: Sequence[tuple[Callable[[], Any], float]]) -> Floats:
    """Each row's scores from its own policy's experts. An expert is a family, and the weight of other policies."""
    inputs, found = _features(events, train), np.empty((len(events.policies), len(bank)))
    for policy in np.unique(events.policies):
        own = events.policies == policy
        for column, (family, others) in enumerate(bank):
            rows = train if others else train[own[train]]
            weights = np.where(own[rows], 1.0, others)
            found[own, column] = _scores(family(), inputs[rows], events.unrecovered[rows], weights, inputs[own])
    return found


def fusion_inputs(events: Events, scores: Floats) -> Floats:
    """2D + M + 1 columns: the scores, the scores times the verdict, the policy, and the verdict."""
    verdicts = events.verdicts[:, None]
    return np.hstack([scores, verdicts * scores, np.eye(events.policies.max() + 1)[events.policies], verdicts])


def threshold(scores: Floats, labels: Flags) -> float:
    """The median, over bootstrap draws, of the threshold with the best Macro-F1. Ties go to the nearest to a half."""
    if not len(scores):
        return 0.5
    distinct = np.unique(scores)
    options = np.array([0.5, distinct[0] - 1e-9, distinct[-1] + 1e-9, *(distinct[1:] + distinct[:-1]) / 2])
    options = options[np.lexsort((options, abs(options - 0.5)))]
    drawn = np.random.default_rng(0).multinomial(len(scores), np.full(len(scores), 1 / len(scores)), _BOOTSTRAPS)
    flags, truth = scores[:, None] >= options, labels[:, None]
    hits, clears, wrong = (drawn @ part.astype(float) for part in (flags & truth, ~flags & ~truth, flags != truth))
    macro_f1 = sum(right / np.maximum(2 * right + wrong, 1) for right in (hits, clears))
    return float(np.median(options[np.argmax(np.round(macro_f1, 12), axis=1)]))


def _fused(events: Events, train: Rows, test: Rows) -> Forecast:
    folds = [(train[a], train[b]) for a, b in GroupKFold(FOLDS).split(train, groups=events.workflows[train])]
    pooling = (0, _OTHERS_WEIGHT) if len(set(events.policies)) > 1 else (0,)
    by_fold = [fusion_inputs(events, _experts(events, fit, [*product(_FAMILIES, pooling)])) for fit, _ in folds]
    unseen = np.empty_like(by_fold[0])  # each training row's inputs, from experts that did not see its workflow
    for (_, held), inputs in zip(folds, by_fold, strict=True):
        unseen[held] = inputs[held]
    validation, scores = np.empty(len(unseen)), np.zeros(len(test))
    for (fit, held), inputs in zip(folds, by_fold, strict=True):
        fusion, asked = LogisticRegression(C=_FUSION_C), np.vstack([unseen[held], inputs[test]])
        # Each class of each policy has the same part.
        weights = compute_sample_weight("balanced", 2 * events.policies[fit] + events.unrecovered[fit])
        found = _scores(fusion, unseen[fit], events.unrecovered[fit], weights, asked)
        validation[held], scores = found[: len(held)], scores + found[len(held) :] / FOLDS
    own = (train[events.policies[train] == policy] for policy in range(events.policies.max() + 1))
    thresholds = np.array([threshold(validation[rows], events.unrecovered[rows]) for rows in own])
    return Forecast(scores, scores >= thresholds[events.policies[test]])


def _single(events: Events, train: Rows, test: Rows) -> Forecast:
    """A logistic regression on each policy's own errors, with no pooling, assessor or fusion."""
    scores = _experts(events, train, [(_FAMILIES[0], 0)])[test, 0]
    return Forecast(scores, scores >= 0.5)


def constant(events: Events) -> Forecast:
    """What each policy's errors mostly came to, in hindsight. Fitted by fold, it would flip with the fold left out."""
    flags = (2 * np.bincount(events.policies, events.unrecovered) > np.bincount(events.policies))[events.policies]
    return Forecast(flags.astype(float), flags)


def forecasts(events: Events) -> dict[str, Forecast]:
    """Every row's forecast by each method, from a fit on other workflows than its own. Needs four workflows."""
    rows = np.arange(len(events.policies))
    methods = {"recof": _fused, "single": _single}
    found = {name: Forecast(np.empty(len(rows)), np.empty(len(rows), dtype=bool)) for name in methods}
    splits = GroupKFold(min(_MOST_TEST_FOLDS, len(set(events.workflows)))).split(rows, groups=events.workflows)
    for train, test in splits:
        for name, method in methods.items():
            part = method(events, train, test)
            found[name].scores[test], found[name].flags[test] = part.scores, part.flags
    return found
