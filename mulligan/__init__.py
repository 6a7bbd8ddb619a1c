"""Teach tool-using language models to recover from errors, and measure whether they learned.

The names below are the whole public API. Every subpackage is private and may change.
"""

from mulligan.core.errors import MulliganError
from mulligan.pipeline.importing import import_episodes
from mulligan.pipeline.run import Run

__all__ = ["MulliganError", "Run", "import_episodes"]
