"""The `mulligan` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from mulligan.cli.tables import show_check, show_import, show_means, show_metrics
from mulligan.core.errors import MulliganError
from mulligan.core.progress import say
from mulligan.pipeline.checking import check_domains
from mulligan.pipeline.importing import import_episodes
from mulligan.pipeline.run import Run

app = typer.Typer(
    help="Teach a tool-using model to recover from errors, and measure whether it learned.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or smoke, quickstart or replan.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.sft.epochs=2.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.", show_default="runs/RECIPE")]


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (MulliganError, OSError) as error:
        say(f"error: {error}")
        raise typer.Exit(1) from error


@app.command()
def run(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Run every stage. The same command again carries on after the last finished stage."""
    with _reporting():
        job = Run(recipe, out, overrides or ())
        show_metrics(job.all())
        say(f"Data, adapters and trials are in {job.path}")


@app.command()
def generate(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Roll out faulted episodes, and play out candidates for each decision."""
    with _reporting():
        Run(recipe, out, overrides or ()).generate()


@app.command()
def score(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Score every candidate against the rubric."""
    with _reporting():
        show_means(Run(recipe, out, overrides or ()).score())


@app.command()
def build(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Write SFT rows, DPO pairs and their data card."""
    with _reporting():
        Run(recipe, out, overrides or ()).build()


@app.command()
def train(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Train the SFT and DPO adapters, and the control if the recipe asks for it."""
    with _reporting():
        Run(recipe, out, overrides or ()).train()


@app.command("eval")
def evaluate(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME_OR_PATH",
            help="base, clean, sft, dpo, reference, idle, give-up, retry, believe, claim-success, a Hub id, "
            "a model or adapter folder, or MODEL@URL. Add +B0, +B2, +B2-K, +B5 or +B6 for a retry layer under it. "
            "May be repeated.",
            show_default="base and the run's adapters",
        ),
    ] = None,
) -> None:
    """Evaluate policies on workflows that training never saw. Needs no judge."""
    with _reporting():
        show_metrics(Run(recipe, out, overrides or ()).evaluate(policy or ()))


@app.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="ParaRecover rows, as JSON Lines.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder to create.")],
) -> None:
    """Read outside episodes into a run folder, for a model to replan on."""
    with _reporting():
        show_import(import_episodes(files, out))


@app.command()
def check(
    domains: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DOMAIN]...", help="Built-in names or Python files.", show_default="every built-in"),
    ] = None,
    seeds: Annotated[int, typer.Option(help="Tasks a workflow.")] = 2,
    composed: Annotated[int, typer.Option(help="Composed workflows a split, at most.")] = 20,
) -> None:
    """Prove domains sound: every task solvable or rightly a stop, every silent fault visible, no leak into training."""
    with _reporting():
        report = check_domains(domains or (), seeds=seeds, composed=composed)
    show_check(report)
    raise typer.Exit(any(found["problems"] for found in report.values()))
