"""Lets work go on past requests that wait for a batch's replies, as far as it does not depend on them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from mulligan.core.errors import BackendError


class AwaitedError(BackendError):
    """A request has been put into a batch, so its reply comes only in a later round."""


Aside = Callable[[], AbstractContextManager[None]]
"""A context manager that marks a step whose result the requests of later steps do not depend on."""


@contextmanager
def looking_ahead() -> Iterator[Aside]:
    """Lets a block go on past the steps that wait for a batch, so that one round holds the later requests too.

    If any step waited, the block ends in its `AwaitedError`, so nothing that was made without a reply is kept.

        with looking_ahead() as aside:
            with aside():
                await ask_about_the_first_decision()
            await ask_about_the_second_decision()
    """
    awaited: list[AwaitedError] = []

    @contextmanager
    def aside() -> Iterator[None]:
        try:
            yield
        except AwaitedError as error:
            awaited.append(error)

    yield aside
    if awaited:
        raise awaited[0]
