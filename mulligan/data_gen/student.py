"""This module says which model is the student, and names the sources of the candidates that each player gives."""

from mulligan.core.folder import previous_adapter
from mulligan.core.recipe import BASE, Recipe, Source
from mulligan.core.records import SCRIPT

STUDENT, REFERENCE = BASE, Source(name="reference")
UNAIDED = "student"
NOTED = "student:noted"
"""This source marks a turn that the student took with a private hint."""
IN_THE_TWIN = "student:twin"
"""This source marks an answer that the student gave to the same result in the episode without its trouble."""
STUDENTS_OWN = (UNAIDED, IN_THE_TWIN, NOTED)


def played_by(source: Source, recipe: Recipe) -> Source:
    """Returns the model that plays a source's part. In a later round, the student is the previous round's adapter."""
    if source != STUDENT:
        return source
    tuned = previous_adapter(recipe) if recipe.student == BASE else None
    return Source(name=str(tuned)) if tuned else recipe.student or source


def role_of(source: Source, otherwise: str) -> str:
    return {STUDENT: UNAIDED, REFERENCE: SCRIPT}.get(source, otherwise)
