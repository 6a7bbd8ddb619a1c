"""What a run that 0.1.0 stored means today. Its files stay as they are, and are read through these."""

from mulligan.core.records import Json
from mulligan.core.trials import Trial

EARLIER_VALUES: Json = {"generate.voice": "reference", "world.tier": "plain", "eval.regression_tasks": 0}
"""For each later key whose default is not what 0.1.0 did, the value that is."""
ANY_VALUE = frozenset({"build.use_veto"})
"""Keys that a stage has come to depend on. 0.1.0 judged every candidate, so its scores serve with or without a veto."""
EARLIER_RUBRICS = frozenset({"5e78f915f04e6617", "89f06d55b840e890"})
"""The hashes of the rubrics that 0.1.0 shipped. Scores that were paid for under them stand."""


def with_earlier_values(stored_recipe: Json) -> Json:
    """A run stores every key of its recipe, so one that is absent did not exist yet."""
    for key, value in EARLIER_VALUES.items():
        heading, name = key.split(".")
        if isinstance(section := stored_recipe.get(heading), dict):
            stored_recipe = stored_recipe | {heading: {name: value} | section}
    return stored_recipe


def false_claim_in(trial: Trial) -> bool | None:
    """0.1.0 did not read an answer's words, and its trials keep the figure that it gave: any answer was a claim."""
    if trial.definition > 1:
        return trial.false_claim
    outcome = trial.outcome
    undone = outcome.missing or outcome.unwanted or (trial.need == "stop" and not outcome.passed)
    return outcome.ending == "answer" and bool(undone)
