"""The functions that every command uses to open a run, keep standard output clean and report errors.

Importing the pipeline takes most of a second. So no module of this package imports it at its top, and `--help` and the
commands that only read results never load it.
"""

import atexit
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from mulligan.cli.tables import show_dry_run
from mulligan.core.errors import MulliganError
from mulligan.core.progress import say
from mulligan.core.recipe_file import load_recipe

if TYPE_CHECKING:
    from mulligan.pipeline.run import Run

_COLLECTIONS_BEFORE_A_FULL_ONE = 200
"""The garbage collector's threshold for a full collection. Tasks that have been run stay cached, and at Python's
default of 10, walking them takes a fifth of a run."""
atexit.register(gc.freeze)  # the collections at exit would walk them again, only for the process to end


@contextmanager
def working() -> Iterator[None]:
    """Keeps standard output for the results, which are shown afterwards.

    What libraries, the user's code and child processes print meanwhile goes to standard error. An error that the user
    can put right ends the command with one line and status 1.
    """
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_BEFORE_A_FULL_ONE)
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (MulliganError, OSError) as error:
        say(f"error: {error}")
        raise typer.Exit(1) from error
    finally:
        sys.stdout.flush()
        os.dup2(results, 1)
        os.close(results)


def open_run(recipe: str, out: Path | None, overrides: Sequence[str] | None) -> "Run":
    """The run that a command's arguments name. A bad key or value is refused before the pipeline is imported."""
    load_recipe(recipe, overrides or ())
    from mulligan.pipeline.run import Run

    return Run(recipe, out, overrides or ())


def refuse_together(*groups: dict[str, object]) -> None:
    """Ends the command if flags of two of these groups were given, since one would be ignored."""
    given = [name for group in groups for name in [name for name, value in group.items() if value][:1]]
    if len(given) > 1:
        with working():
            raise MulliganError(f"{given[0]} and {given[1]} do not go together; give only one of them")


def exit_with_estimate(
    recipe: str, out: Path | None, overrides: list[str] | None, command: str, **options: Any
) -> NoReturn:
    """Prints the cost estimate that `--dry-run` asks for, and ends the command."""
    with working():
        lines = open_run(recipe, out, overrides).dry_run(command, **options)
    show_dry_run(lines)
    raise typer.Exit
