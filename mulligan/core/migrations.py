"""What a run that an earlier release stored means today. Its files stay as they are, and are read through these."""

from mulligan.core.records import Fault, Json
from mulligan.core.trials import Trial

EARLIER_VALUES: Json = {"generate.voice": "none", "eval.regression_tasks": 0}
EARLIER_VALUES |= {"generate.fill_from_built_in": False, "build.balance": False, "build.renamed_share": 0}
EARLIER_VALUES |= {"generate.faults_per_task": 1}
"""For each later key whose default is not what 0.1.0 did, the value that is nearest to it."""
_REMOVED_VALUES = {"generate.voice": ("reference", "none"), "world.tier": ("plain", "realistic")}
"""For each key that has lost a value, that value and the one that stands for it."""
ANY_VALUE = frozenset({"build.use_veto", "train.control"})
"""Keys that a stage has come to depend on. Earlier output, which does not list the key, serves under any value."""
EARLIER_RUBRICS = frozenset({"5e78f915f04e6617", "89f06d55b840e890"})
"""The hashes of the rubrics that 0.1.0 shipped. Scores that were paid for under them stand."""


def current_value(key: str, stored: object) -> object:
    """What a value in a stored recipe or manifest is read as."""
    removed, replacement = _REMOVED_VALUES.get(key, (stored, stored))
    return replacement if stored == removed else stored


def current_recipe(stored: Json) -> Json:
    """A run stores every key of its recipe, so one that is absent did not exist yet."""
    for key in EARLIER_VALUES | _REMOVED_VALUES:
        heading, name = key.split(".")
        if isinstance(section := stored.get(heading), dict) and (name in section or key in EARLIER_VALUES):
            value = current_value(key, section.get(name, EARLIER_VALUES.get(key)))
            stored = stored | {heading: section | {name: value}}
    return stored


def made_without_twins(generate_settings: Json) -> bool:
    """The reference voice made no twins and ignored `train.control`. Its control has only the fault-free episodes."""
    return "train.control" not in generate_settings


def false_claim_in(trial: Trial) -> bool | None:
    """0.1.0 did not read an answer's words, and its trials keep the figure that it gave: any answer was a claim."""
    if trial.definition > 1:
        return trial.false_claim
    outcome = trial.outcome
    undone = outcome.missing or outcome.unwanted or (trial.need == "stop" and not outcome.passed)
    return outcome.ending == "answer" and bool(undone)


def fault_of(trial: Trial) -> Fault | None:
    """The fault that a trial's figures are filed under. Before definition 3 that was the first that it lists."""
    return trial.first_fault if trial.definition > 2 else trial.setup.faults[0]
