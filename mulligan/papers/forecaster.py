"""Implements ReCoF, which forecasts whether an agent will fail to recover from an error.

It fuses the scores of several classifiers, the experts, with the verdict of an assessor model.
"""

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
    """The forecaster's data, as arrays with one row for each error onset."""

    observed: Sequence[Observed]
    verdicts: Floats
    """The assessor's verdicts: 1 if it expects no recovery, 0 if it expects one, and 0.5 if it gave no verdict."""
    policies: Rows
    workflows: Rows
    unrecovered: Flags


@dataclass(frozen=True)
class Forecast:
    """A forecast for each onset: a score, and a flag that is true where no recovery is expected."""

    scores: Floats
    flags: Flags


def _features(events: Events, train: Rows) -> Any:
    """Returns the features of all rows, with a TF-IDF vocabulary that is fitted on the training rows.

    Ids and amounts are left out, since they differ every time.
    """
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
    """Returns each row's scores from the experts of its own policy.

    Each expert in `bank` is a family of classifiers, with the weight that it gives to other policies' rows.
    """
    inputs, found = _features(events, train), np.empty((len(events.policies), len(bank)))
    for policy in np.unique(events.policies):
        own = events.policies == policy
        for column, (family, others) in enumerate(bank):
            rows = train if others else train[own[train]]
            weights = np.where(own[rows], 1.0, others)
            found[own, column] = _scores(family(), inputs[rows], events.unrecovered[rows], weights, inputs[own])
    return found


def fusion_inputs(events: Events, scores: Floats) -> Floats:
    """Returns the inputs of the fusion model, which are 2D + M + 1 columns for D experts and M policies.

    They are the experts' scores, those scores times the verdict, the policy as one-hot columns, and the verdict.
    """
    verdicts = events.verdicts[:, None]
    return np.hstack([scores, verdicts * scores, np.eye(events.policies.max() + 1)[events.policies], verdicts])


def threshold(scores: Floats, labels: Flags) -> float:
    """Returns the median, over bootstrap draws, of the threshold with the best Macro-F1.

    Ties go to the threshold that is nearest to 0.5.
    """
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
        # Each class of each policy gets the same total weight.
        weights = compute_sample_weight("balanced", 2 * events.policies[fit] + events.unrecovered[fit])
        found = _scores(fusion, unseen[fit], events.unrecovered[fit], weights, asked)
        validation[held], scores = found[: len(held)], scores + found[len(held) :] / FOLDS
    own = (train[events.policies[train] == policy] for policy in range(events.policies.max() + 1))
    thresholds = np.array([threshold(validation[rows], events.unrecovered[rows]) for rows in own])
    return Forecast(scores, scores >= thresholds[events.policies[test]])


def _single(events: Events, train: Rows, test: Rows) -> Forecast:
    """Forecasts with one logistic regression on each policy's own errors, with no pooling, assessor or fusion."""
    scores = _experts(events, train, [(_FAMILIES[0], 0)])[test, 0]
    return Forecast(scores, scores >= 0.5)


def constant(events: Events) -> Forecast:
    """Returns the baseline that always forecasts a policy's commonest outcome.

    That outcome is taken from all rows, in hindsight, since one that is fitted by fold would flip with the fold that is
    left out.
    """
    flags = (2 * np.bincount(events.policies, events.unrecovered) > np.bincount(events.policies))[events.policies]
    return Forecast(flags.astype(float), flags)


def forecasts(events: Events) -> dict[str, Forecast]:
    """Returns every row's forecast by each method, fitted without the row's own workflow. It needs four workflows."""
    rows = np.arange(len(events.policies))
    methods = {"recof": _fused, "single": _single}
    found = {name: Forecast(np.empty(len(rows)), np.empty(len(rows), dtype=bool)) for name in methods}
    splits = GroupKFold(min(_MOST_TEST_FOLDS, len(set(events.workflows)))).split(rows, groups=events.workflows)
    for train, test in splits:
        for name, method in methods.items():
            part = method(events, train, test)
            found[name].scores[test], found[name].flags[test] = part.scores, part.flags
    return found
