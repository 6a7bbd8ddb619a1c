"""What the runner asks of a worker, whether that is this process or one on Ray."""

from collections.abc import Awaitable, Callable
from typing import Any

from mulligan.core.job import Job
from mulligan.models.pool import Models

MakeJob = Callable[[Models], Job[Any, Any]]
"""Makes a job around a worker's own models."""
Attempt = Callable[[str, Any], Awaitable[tuple[str, str | None]]]
"""From a unit's id and the unit to its entry as text, and why it went unanswered if it did."""


def attempt_with(job: Job[Any, Any]) -> Attempt:
    async def attempt(name: str, unit: Any) -> tuple[str, str | None]:
        entry = await job.attempt(name, unit)
        return entry.model_dump_json(), entry.unanswered

    return attempt
