"""The messages between a worker and its parent.

The parent never imports the user's code, so no message may contain any.
"""

import io
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

from mulligan.core.errors import MulliganError
from mulligan.core.user_files import is_installed

T = TypeVar("T")
P = ParamSpec("P")
_PLAIN = (str, int, float, dict, list, tuple)


class Hosted(Generic[P, T]):
    """A function that stays in the worker. The parent is sent a stand-in, whose calls are run there."""

    def __init__(self, function: Callable[P, T]) -> None:
        self._function = function

    def __call__(self, /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._function(*arguments, **options)


@dataclass(frozen=True)
class Printed:
    """Text that the user's code wrote to `sys.stdout` or `sys.stderr`."""

    stream: str
    text: str


@dataclass(frozen=True)
class Raised:
    """The error that a request ended in, and its traceback in the worker."""

    error: Exception
    traceback: str


@cache
def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return bool(file) and not is_installed(str(file))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, hosted: list[Callable[..., Any]]) -> None:
        super().__init__(file)
        self._hosted = hosted

    def reducer_override(self, value: Any) -> Any:
        """Sends an instance of a user's class as the plain type, or the Mulligan class, that it extends."""
        if isinstance(value, Hosted):
            self._hosted.append(value)
            return _stand_in, (len(self._hosted) - 1,)
        kind = type(value)
        if not _is_users((value if isinstance(value, type | FunctionType) else kind).__module__):
            return NotImplemented
        if isinstance(value, Enum):
            return _same, (value.value,)
        if plain := next((one for one in _PLAIN if isinstance(value, one)), None):
            return plain, (plain(value),)
        if ours := next((one for one in kind.__mro__ if one.__module__.startswith("mulligan.")), None):
            if isinstance(value, Exception):
                return ours, (str(value),)
            return object.__new__, (ours,), value.__getstate__()
        raise MulliganError(
            f"{value!r:.80} is not JSON, so no task's call and no request can have it as a value; convert it to text, "
            "a number, a list or a dict"
        )


def _same(value: T) -> T:
    return value


def _stand_in(number: int) -> Any:
    """A placeholder in a pickle, which `unpacked` replaces with a function that calls the worker."""
    raise NotImplementedError


def packed(value: object, hosted: list[Callable[..., Any]]) -> bytes:
    """Pickles a value. Each `Hosted` function in it is appended to `hosted`, and is sent as its index there."""
    _Pickler(file := io.BytesIO(), hosted).dump(value)
    return file.getvalue()


class _Unpickler(pickle.Unpickler):
    stand_in: Callable[[int], object]

    def find_class(self, module: str, name: str) -> Any:
        return self.stand_in if (module, name) == (__name__, _stand_in.__name__) else super().find_class(module, name)


def unpacked(message: bytes, stand_in: Callable[[int], object]) -> Any:
    unpickler = _Unpickler(io.BytesIO(message))
    unpickler.stand_in = stand_in
    return unpickler.load()
