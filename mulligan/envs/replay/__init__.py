"""Replays imported episodes, which can be checked but not executed. This package is private."""
