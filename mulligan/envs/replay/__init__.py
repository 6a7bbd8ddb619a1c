"""Imported episodes, which can be checked but not executed. Private."""
