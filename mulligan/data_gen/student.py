"""Who the student is, and what each player's candidates are called."""

from mulligan.core.folder import previous_adapter
from mulligan.core.recipe import Recipe, Source

STUDENT, REFERENCE = Source(name="base"), Source(name="reference")
IN_THE_TWIN = "student:twin"
"""The source of an answer that the student gave to the same result, in the episode without its trouble."""


def played_by(source: Source, recipe: Recipe) -> Source:
    """Who plays the part. In a later round, the student is the model that the round before has tuned."""
    tuned = previous_adapter(recipe, "dpo")
    return Source(name=str(tuned)) if tuned and source == STUDENT else source


def role_of(source: Source, otherwise: str) -> str:
    return {STUDENT: "student", REFERENCE: "reference"}.get(source, otherwise)
