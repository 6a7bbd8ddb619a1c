"""Errors that a user can act on."""

import difflib
from collections.abc import Iterable


class MulliganError(Exception):
    """A problem with the user's input or set-up. The message is one line that names the cause."""


class BackendError(MulliganError):
    """A model could not be reached or gave no reply. This says nothing about how good its answer would have been."""


class TooLongError(MulliganError):
    """A prompt does not fit the model's context. Asking again cannot help."""


class AgentError(MulliganError):
    """An agent that runs its own loop hung or died. Only its current episode fails."""


def nearest(word: str, known: Iterable[str]) -> str:
    """Returns the known name that is most like `word`."""
    return difflib.get_close_matches(word, list(known), n=1, cutoff=0)[0]


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
