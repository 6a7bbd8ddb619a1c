"""The arguments that the commands share."""

from pathlib import Path
from typing import Annotated

import typer

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped one such as smoke.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.sft.epochs=2.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.", show_default="runs/RECIPE")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate calls, tokens and cost, and ask no model.")]
