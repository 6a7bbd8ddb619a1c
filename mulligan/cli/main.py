"""The `mulligan` command."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from mulligan.cli import evaluation, importing, tasks
from mulligan.cli.arguments import DryRun, Out, Overrides, RecipeName, flag, many
from mulligan.cli.audit_tables import show_audit
from mulligan.cli.batches import ReadBatch, WriteBatch, exchange_batches
from mulligan.cli.check_tables import show_check
from mulligan.cli.tables import show_export, show_means, show_metrics, show_tables, show_verdicts
from mulligan.cli.training_tables import show_plans, show_row
from mulligan.cli.working import exit_with_estimate, open_run, refuse_together, working
from mulligan.core.errors import MulliganError
from mulligan.core.methods import ARMS
from mulligan.core.progress import say
from mulligan.pipeline.init_project import write_project
from mulligan.report.suite_tables import suite_tables

app = typer.Typer(
    help="Teach a tool-using model to recover from errors, and measure whether it learned.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(evaluation.app)
app.add_typer(importing.app)
app.add_typer(tasks.app)

ShardOption = Annotated[
    str | None,
    typer.Option(
        metavar="I/N", help="Run only shard I of N, counting from 0. Run `mulligan merge` when all have finished."
    ),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mulligan {version('mulligan')}")
        raise typer.Exit


@app.callback()
def _common_options(
    _version: Annotated[
        bool, flag("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(recipe: RecipeName, overrides: Overrides = None, out: Out = None, dry_run: DryRun = False) -> None:
    """Run every stage, from generating data to the report. Run the same command again to resume."""
    if dry_run:
        exit_with_estimate(recipe, out, overrides, "run")
    with working():
        job = open_run(recipe, out, overrides)
        from mulligan.pipeline.run import point_to_report

        metrics = job.all()
    show_metrics(metrics)
    for suite, found in job.suites.items():
        show_tables(*suite_tables(suite, found))
    point_to_report(job, show_verdicts)


@app.command()
def generate(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    shard: ShardOption = None,
    write_batch: WriteBatch = None,
    read_batch: ReadBatch = None,
    dry_run: DryRun = False,
) -> None:
    """Play episodes with injected faults, and execute candidate turns at each decision."""
    refuse_together({"--dry-run": dry_run}, {"--write-batch": write_batch, "--read-batch": read_batch})
    refuse_together({"--shard": shard}, {"--write-batch": write_batch, "--read-batch": read_batch})
    if dry_run:
        exit_with_estimate(recipe, out, overrides, "generate")
    with working():
        job = open_run(recipe, out, overrides)
        if exchange_batches(job, "generate", write_batch, read_batch):
            job.generate(shard=shard)


@app.command()
def score(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    shard: ShardOption = None,
    write_batch: WriteBatch = None,
    read_batch: ReadBatch = None,
    dry_run: DryRun = False,
) -> None:
    """Score the candidate turns on the rubric, with the recipe's judge."""
    refuse_together({"--dry-run": dry_run}, {"--write-batch": write_batch, "--read-batch": read_batch})
    refuse_together({"--shard": shard}, {"--write-batch": write_batch})
    if dry_run:
        exit_with_estimate(recipe, out, overrides, "score")
    with working():
        job = open_run(recipe, out, overrides)
        if not exchange_batches(job, "score", write_batch, read_batch):
            return
        counts = job.score(shard=shard)
    show_means(counts)


@app.command()
def merge(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Combine the finished shards of generate or score into that stage's files."""
    with working():
        counts = open_run(recipe, out, overrides).merge()
    show_means(counts)


@app.command()
def audit(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Compare the judge's scores with your own in this label sheet.")
    ] = None,
    write_sheet: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write a blank label sheet for you to fill in, and stop.")
    ] = None,
    write_batch: WriteBatch = None,
    read_batch: ReadBatch = None,
    dry_run: DryRun = False,
) -> None:
    """Test the recipe's judge on turns with known flaws, before paying it to score a run."""
    batches: dict[str, object] = {"--write-batch": write_batch, "--read-batch": read_batch}
    refuse_together({"--write-sheet": write_sheet}, batches)
    refuse_together({"--dry-run": dry_run}, batches)
    if dry_run and not write_sheet:
        exit_with_estimate(recipe, out, overrides, "audit", labels=labels)
    with working():
        job = open_run(recipe, out, overrides)
        if write_sheet and (labels or dry_run):
            raise MulliganError("--write-sheet only writes a sheet; give it without --labels and --dry-run")
        if write_sheet:
            say(f"{write_sheet} has {job.write_label_sheet(write_sheet)} turns to label in its _human columns.")
        if write_sheet or not exchange_batches(job, "audit", write_batch, read_batch, labels=labels):
            return
        found = job.audit(labels=labels)
    show_audit(found)


@app.command()
def export(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    format_: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="What to export: the model as adapter or merged, or the data as parquet, hub, openai or pararecover.",
        ),
    ] = "adapter",
    arm: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"The trained arm to export: {', '.join(ARMS)}.", show_default="the last trained"
        ),
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder to write to, which must be new or empty.", show_default="OUT/export/FORMAT"
        ),
    ] = None,
) -> None:
    """Export the trained model for serving, or the training data in another format.

    For a model, it also prints the vllm command that serves it.
    """
    with working():
        counts = open_run(recipe, out, overrides).export(format_, to=to, arm=arm)
    show_export(counts)


@app.command()
def build(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Build SFT rows and DPO pairs from the scored candidates, with a data card and a report."""
    with working():
        job = open_run(recipe, out, overrides)
        from mulligan.pipeline.run import point_to_report, reported

        with reported(job):
            job.build()
    point_to_report(job)


@app.command()
def train(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    arm: Annotated[list[str] | None, many("--arm", "NAME", f"Train only this arm: {', '.join(ARMS)}.")] = None,
    dry_run: Annotated[
        bool,
        flag("--dry-run", help="Only show the row lengths, tokens, steps and memory, without loading the weights."),
    ] = False,
) -> None:
    """Train a LoRA adapter for each method in train.method, and the fault-free control if the recipe asks for it."""
    with working():
        job = open_run(recipe, out, overrides)
        found = (job.plan_training if dry_run else job.train)(arm or ())
    if dry_run:
        show_plans(found)


@app.command()
def view(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    data: Annotated[str, typer.Option(metavar="NAME", help="The dataset to show a row of: sft, dpo or clean.")] = "sft",
    line: Annotated[int, typer.Option(metavar="N", help="The row to show, by its line number in data/NAME.jsonl.")] = 1,
) -> None:
    """Show one training row as the trainer sees it, with the tokens that are trained on marked."""
    with working():
        row = open_run(recipe, out, overrides).view_row(data, line)
    show_row(row)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The folder to write the project to.")] = Path(),
    mcp: Annotated[
        str | None,
        typer.Option(
            metavar="stdio|URL",
            help="Make the project call its tools through its MCP server, over stdio or at this URL.",
        ),
    ] = None,
) -> None:
    """Write a working project to start from: tools, an MCP server, tasks, an environment, a recipe and made-up logs."""
    with working():
        names = write_project(folder.expanduser(), mcp)
    say(f"Wrote {', '.join(names)} to {folder}. The README has the next commands.")


@app.command()
def check(
    domains: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DOMAIN]...",
            help="The environments or domains to check, as built-in names or Python files.",
            show_default="the built-in domains",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(help="The number of tasks to play from each workflow of a domain.")] = 2,
    composed: Annotated[
        int, typer.Option(help="The largest number of composed workflows to check in each split of a domain.")
    ] = 20,
) -> None:
    """Check an environment or a domain by playing every task under every fault, and report any problems."""
    with working():
        from mulligan.pipeline.checking import check_domains

        report = check_domains(domains or (), seeds=seeds, composed=composed)
    show_check(report)
    raise typer.Exit(any(found["problems"] for found in report.values()))
