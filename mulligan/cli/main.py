"""The `mulligan` command."""

from pathlib import Path
from typing import Annotated

import typer

from mulligan.cli import evaluation, importing, tasks
from mulligan.cli.arguments import DryRun, Out, Overrides, RecipeName, many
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
    str | None, typer.Option(metavar="I/N", help="Do only part I of N, from 0. Then `mulligan merge`.")
]


@app.command()
def run(recipe: RecipeName, overrides: Overrides = None, out: Out = None, dry_run: DryRun = False) -> None:
    """Run every stage. The same command again carries on where it stopped."""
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
    """Roll out faulted episodes, and play out candidates for each decision."""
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
    """Score every candidate against the rubric."""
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
    """Write the files of generate or score from its finished shards."""
    with working():
        counts = open_run(recipe, out, overrides).merge()
    show_means(counts)


@app.command()
def audit(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Your scores, to compare the judge's with.")
    ] = None,
    write_sheet: Annotated[Path | None, typer.Option(metavar="CSV", help="Only write a blank label sheet.")] = None,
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
            help="The model as adapter or merged, or the data as parquet, hub, openai or pararecover.",
        ),
    ] = "adapter",
    arm: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{', '.join(ARMS)}.", show_default="the last trained")
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder.", show_default="OUT/export/FORMAT")
    ] = None,
) -> None:
    """Write the model for serving, and print its vllm command. Or write the data in another format."""
    with working():
        counts = open_run(recipe, out, overrides).export(format_, to=to, arm=arm)
    show_export(counts)


@app.command()
def build(recipe: RecipeName, overrides: Overrides = None, out: Out = None) -> None:
    """Write SFT rows, DPO pairs and their data card, and a report in which to read them."""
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
    arm: Annotated[list[str] | None, many("--arm", "NAME", f"Only one of {', '.join(ARMS)}.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show lengths, tokens, steps and memory, and load no weights.")
    ] = False,
) -> None:
    """Train an adapter for each of train.method, and the control if the recipe asks for it."""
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
    data: Annotated[str, typer.Option(metavar="NAME", help="sft, dpo or clean.")] = "sft",
    line: Annotated[int, typer.Option(metavar="N", help="The row's line in data/NAME.jsonl.")] = 1,
) -> None:
    """Show a row as the trainer sees it, with its trained tokens marked."""
    with working():
        row = open_run(recipe, out, overrides).view_row(data, line)
    show_row(row)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
    mcp: Annotated[str | None, typer.Option(metavar="stdio|URL", help="Reach the tools as an MCP server.")] = None,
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
            metavar="[DOMAIN]...", help="Built-in names or Python files.", show_default="the built-in domains"
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(help="Tasks a workflow.")] = 2,
    composed: Annotated[int, typer.Option(help="Composed workflows a split, at most.")] = 20,
) -> None:
    """Play every task of an environment or a domain under every fault, and say what is wrong with it."""
    with working():
        from mulligan.pipeline.checking import check_domains

        report = check_domains(domains or (), seeds=seeds, composed=composed)
    show_check(report)
    raise typer.Exit(any(found["problems"] for found in report.values()))
