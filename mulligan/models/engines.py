"""The vLLM engines that are running. One serves a model and all its adapters, and can outlast a stage."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from mulligan.core.records import Json

Weights = tuple[str, str | None]
"""A base model, and the adapter on it if there is one."""


class _Closable(Protocol):
    def close(self) -> None: ...


E = TypeVar("E", bound=_Closable)


@dataclass(eq=False)
class _Running:
    arguments: Json
    engine: Any
    users: int = 0


_running: list[_Running] = []
_coming: list[list[Weights]] = []
"""For each block of `keeping_engines` that is open, the weights that will be asked within it."""


def _close_idle(but: Sequence[Json] = ()) -> None:
    for idle in [one for one in _running if not one.users and one.arguments not in but]:
        _running.remove(idle)
        idle.engine.close()


@contextmanager
def keeping_engines(coming: Iterable[Weights]) -> Iterator[None]:
    """Within this block an engine stays up from one stage to the next, and is started with room for these adapters."""
    _coming.append(list(coming))
    try:
        yield
    finally:
        _coming.pop()
        if not _coming:
            _close_idle()


def coming_weights() -> list[Weights]:
    return [weights for block in _coming for weights in block]


@contextmanager
def using_engine(arguments: Json, start: Callable[[Json], E], beside: Sequence[Json]) -> Iterator[E]:
    """Yields the engine with these arguments, which is started if none is running.

    `beside` are the arguments of the stage's other engines. Any other idle engine first gives its memory back.
    """
    _close_idle(but=[arguments, *beside])
    if not (found := next((one for one in _running if one.arguments == arguments), None)):
        _running.append(found := _Running(arguments, start(arguments)))
    found.users += 1
    try:
        yield found.engine
    finally:
        found.users -= 1
        if not _coming:
            _close_idle()
