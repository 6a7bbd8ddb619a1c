"""What the runner asks of a worker, whether that is this process or one on Ray."""

from collections.abc import Awaitable, Callable
from typing import Any

from mulligan.core.job import Job
from mulligan.models.pool import Models

MakeJob = Callable[[Models], Job[Any, Any]]
"""Makes a job around a worker's own models."""
Attempt = Callable[[str, Any], Awaitable[tuple[str, str | None]]]
"""A job's `attempt`, wherever that runs."""
