"""Readers of outside episodes, their redaction, and what can be said of a turn without running it. Private."""
