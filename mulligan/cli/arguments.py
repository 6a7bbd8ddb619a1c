"""What the commands share: their usual arguments, and how a user's mistake ends one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from mulligan.core.errors import MulliganError
from mulligan.core.progress import say

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped one such as smoke.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.sft.epochs=2.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.", show_default="runs/RECIPE")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate calls, tokens and cost, and ask no model.")]


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Ends the command with one line and status 1 on an error that the user can put right."""
    try:
        yield
    except (MulliganError, OSError) as error:
        say(f"error: {error}")
        raise typer.Exit(1) from error
