"""The arguments that the commands share."""

from pathlib import Path
from typing import Annotated

import typer

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped one such as smoke.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.sft.epochs=2.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.", show_default="runs/RECIPE")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate calls, tokens and cost, and ask no model.")]


def many(flag: str, metavar: str, help_: str, default: str | bool = True) -> object:
    """An option that may be repeated. `default` is what the help shows as that."""
    return typer.Option(flag, metavar=metavar, help=f"{help_} May be repeated.", show_default=default)
