"""Translates what an earlier release stored into today's terms. The stored files are never rewritten.

Only a run folder's own recipe.yaml and manifest are read in this way, and their stages stay up to date. Any other
recipe with a removed value is refused. The candidates of a run under the removed `reference` voice keep their words,
but building its data again gives one target for each decision.
"""

from copy import deepcopy

from mulligan.core.records import Fault, Json
from mulligan.core.trials import Trial

EARLIER_VALUES: Json = {"generate.voice": "none", "eval.regression_tasks": 0}
EARLIER_VALUES |= {"generate.fill_from_built_in": False, "build.balance": False, "build.renamed_share": 0}
EARLIER_VALUES |= {"train.sft.weigh_tokens": False}
"""For each key added since 0.1.0 whose default changes behaviour, the value that comes nearest to what 0.1.0 did."""
_REMOVED_VALUES = {"generate.voice": ("reference", "none"), "world.tier": ("plain", "realistic")}
"""For each key with a value that has been removed, the removed value and its replacement."""
ANY_VALUE = frozenset({"build.use_veto", "train.control"})
"""The keys that a stage did not depend on in earlier releases.

Output that does not list such a key stays valid under any value.
"""
EARLIER_RUBRICS = frozenset({"5e78f915f04e6617", "89f06d55b840e890"})
"""The hashes of the rubrics that 0.1.0 shipped. Scores made under them stay valid, since they were paid for."""


def current_value(key: str, stored: object) -> object:
    """Returns today's equivalent of a value in a stored recipe or manifest."""
    removed, replacement = _REMOVED_VALUES.get(key, (stored, stored))
    return replacement if stored == removed else stored


def current_recipe(stored: Json) -> Json:
    """Returns today's equivalent of a stored recipe. A run stores every key, so an absent key did not exist yet."""
    current = deepcopy(stored)
    for key in EARLIER_VALUES | _REMOVED_VALUES:
        *headings, name = key.split(".")
        section: object = current
        for heading in headings:
            section = section.get(heading) if isinstance(section, dict) else None
        if isinstance(section, dict) and (name in section or key in EARLIER_VALUES):
            section[name] = current_value(key, section.get(name, EARLIER_VALUES.get(key)))
    return current


def made_without_twins(generate_settings: Json) -> bool:
    """Returns whether episodes were generated without fault-free twins, as under the removed `reference` voice.

    That voice ignored `train.control`, so the control of such a run has only the fault-free episodes.
    """
    return "train.control" not in generate_settings


def false_claim_in(trial: Trial) -> bool | None:
    """Returns whether the trial has a false claim of success.

    0.1.0 did not read an answer's words and took any answer for a claim. Its trials keep the figure that it gave.
    """
    if trial.definition > 1:
        return trial.false_claim
    outcome = trial.outcome
    undone = outcome.missing or outcome.unwanted or (trial.need == "stop" and not outcome.passed)
    return outcome.ending == "answer" and bool(undone)


def fault_of(trial: Trial) -> Fault | None:
    """Returns the fault that a trial is counted under: the first to fire or, before definition 3, the first listed."""
    return trial.first_fault if trial.definition > 2 else trial.setup.faults[0]
