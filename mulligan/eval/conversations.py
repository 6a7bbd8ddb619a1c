"""Converts a trial's episodes to logs that `mulligan import` reads, so that what a policy did can be trained on."""

from collections.abc import Iterator

from mulligan.core.history import seen_calls
from mulligan.core.records import Json
from mulligan.core.trials import Trial


def conversations_of(trial: Trial) -> Iterator[Json]:
    """Yields a trial's faulted episode and its twin as logs.

    A planted mistake is not the policy's own turn, so it gets a weight of 0.
    """
    task = {"task_id": trial.setup.task.id} if trial.setup.task else {"conversation_id": trial.id}
    for messages, course, outcome in (
        (trial.messages, trial.course, trial.outcome),
        (trial.twin_messages, trial.twin_course, trial.twin),
    ):
        failed = [not seen.ok for seen in seen_calls(course.rounds)]
        planted = [round_.planted for round_ in course.rounds]
        marked = []
        for message in reversed(messages):  # the known-good history comes before the rounds
            if message["role"] == "tool":
                message = message | {"is_error": bool(failed and failed.pop())}
            elif message["role"] == "assistant" and planted and planted.pop():
                message = message | {"weight": 0}
            marked.append(message)
        yield task | {"passed": outcome.acceptable, "tools": trial.tools, "messages": marked[::-1]}
