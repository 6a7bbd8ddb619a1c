"""The arguments that the commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

flag = partial(typer.Option, metavar="")
"""Returns an option that takes no value. Without the empty metavar, the help would show `<bool>` after it."""
RecipeName = Annotated[
    str,
    typer.Argument(
        metavar="RECIPE", help="The run's settings: a YAML file, or the name of a built-in recipe such as smoke."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings that override the recipe's, such as train.sft.epochs=2."),
]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The run folder, which holds the data, the adapters and the results.",
        show_default="runs/RECIPE",
    ),
]
DryRun = Annotated[
    bool, flag("--dry-run", help="Only estimate the requests, tokens and cost, without calling any model.")
]


def many(name: str, metavar: str, help_: str, default: str | bool = True) -> object:
    """Returns an option that may be repeated. `default` is the text that the help shows as its default."""
    return typer.Option(name, metavar=metavar, help=f"{help_} May be repeated.", show_default=default)
