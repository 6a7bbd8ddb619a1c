"""Tells a recipe key that the user wrote from a key that was left at its default."""

from mulligan.core.recipe import Section


def is_given(section: Section, key: str) -> bool:
    """Returns whether the user set this key.

    A saved recipe spells out every key of a section, so there only a value other than the default counts as set.
    """
    fields, written = type(section).model_fields, section.model_fields_set
    return bool(getattr(section, key) != fields[key].default) or (key in written and written != fields.keys())
