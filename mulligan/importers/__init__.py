"""Reads logs and outside tasks as episodes, redacts them, and checks turns without running them.

This package is not part of the public API.
"""
