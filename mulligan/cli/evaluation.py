"""The commands that evaluate policies and compare them."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from mulligan.cli.arguments import DryRun, Out, Overrides, RecipeName, flag, many
from mulligan.cli.batches import ReadBatch, WriteBatch, exchange_batches
from mulligan.cli.tables import show, show_metrics, show_tables
from mulligan.cli.working import exit_with_estimate, open_run, refuse_together, working
from mulligan.core.errors import MulliganError
from mulligan.core.files import writing
from mulligan.core.folder import RunFolder
from mulligan.core.progress import say
from mulligan.eval.gate import MARGINS
from mulligan.pipeline import stored_results
from mulligan.report.ci_files import as_junit, as_summary
from mulligan.report.gate_text import gate_table, lines_below, verdict
from mulligan.report.metric_tables import all_measures, by_group, contrasts
from mulligan.report.suite_tables import SUITE_TABLES, suite_contrasts, suite_tables

app = typer.Typer()

GATE_CLOSED = 3
_RESULTS = "Give RUN_DIR:POLICY, a trials.jsonl file or its folder, or per-task counts as FILE.csv or FILE.csv:ARM."
AsJson = Annotated[bool, flag("--json", help="Print JSON in place of tables.")]
Method = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="How intervals are computed: clustered by workflow, or percentile for UndoBench's bootstrap.",
    ),
]
_DEFAULTS = ", ".join(f"{name}={margin:g}" for name, margin in MARGINS.items())
Margin = Annotated[
    list[str] | None,
    many(
        "--margin",
        "NAME=FRACTION",
        "Set a margin of the gate, such as control=0.05 to allow a loss of 5 points. NAME=off turns a check off.",
        _DEFAULTS,
    ),
]


def _margins(given: list[str] | None) -> dict[str, float | None]:
    margins: dict[str, float | None] = {}
    for text in given or ():
        name, _, value = (part.strip().lower() for part in text.partition("="))
        try:
            margins[name] = None if value == "off" else float(value)
        except ValueError as error:
            raise MulliganError(f"--margin {text}: write NAME=FRACTION, such as control=0.05, or NAME=off") from error
    return margins


def _write_in_place(path: Path, text: str) -> None:
    """Writes into the file itself and not a replacement, since a CI system may have mounted it or be watching it."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


@app.command("eval")
def evaluate(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    policy: Annotated[
        list[str] | None,
        many(
            "--policy",
            "NAME_OR_PATH",
            "The policy to evaluate: the untrained model (base), a trained arm (clean, sft, dpo, grpo), "
            "your own agent (agent.py:run), a script (reference, idle, give-up, retry, repeat, believe, "
            "claim-success), a Hub id, a model or adapter folder, MODEL@URL, or a mapping as in a recipe. "
            "Append +prompt to give it a recovery prompt. Append +B0, +B2, +B2-K, +B5 or +B6 to put one of "
            "UndoBench's retry layers between it and the tools.",
            default="base, eval.baselines and the run's adapters",
        ),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Run this suite in place of the trials: {', '.join(SUITE_TABLES)}."),
    ] = None,
    write_batch: WriteBatch = None,
    read_batch: ReadBatch = None,
    dry_run: DryRun = False,
) -> None:
    """Evaluate policies on workflows that training never saw. Only the conduct and rubric suites need a judge."""
    refuse_together({"--dry-run": dry_run}, {"--write-batch": write_batch, "--read-batch": read_batch})
    if dry_run:
        exit_with_estimate(recipe, out, overrides, "eval", policies=policy or (), suite=suite)
    with working():
        job = open_run(recipe, out, overrides)
        from mulligan.pipeline.run import point_to_report, reported

        if not exchange_batches(job, suite or "eval", write_batch, read_batch, policies=policy or ()):
            return
        with reported(job):
            found = job.evaluate(policy or ()) if suite is None else job.evaluate_suite(suite, policy or ())
    if suite is None:
        show_metrics(found)
    else:
        show_tables(*suite_tables(suite, found))
    point_to_report(job)


@app.command()
def serve(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    name: Annotated[str, typer.Option(help="A name for your agent. Its results are stored as served-NAME.")] = "agent",
    port: Annotated[
        int | None, typer.Option(help="The port to listen on, at 127.0.0.1.", show_default="runtime.port")
    ] = None,
) -> None:
    """Serve the trials to your own agent as local MCP servers. The command ends when all have been played."""
    ports = [one for one in overrides or () if one.startswith("runtime.port=") and one != f"runtime.port={port}"]
    refuse_together({"--port": port is not None}, {"runtime.port": ports})
    with working():
        job = open_run(recipe, out, [*(overrides or ()), *([] if port is None else [f"runtime.port={port}"])])
        from mulligan.pipeline.run import point_to_report, reported

        with reported(job):
            metrics = job.serve(name)
    show_metrics(metrics)
    point_to_report(job)


@app.command()
def study(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    arm: Annotated[list[str] | None, many("--arm", "NAME", "Run only this arm of the study.")] = None,
    seed: Annotated[list[int] | None, many("--seed", "N", "Run only this seed of the study.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train and evaluate several arms and seeds, to measure what recovery training gains. Run it again to resume."""
    with working():
        from mulligan.pipeline.study import run_study
        from mulligan.report.study import aim_lines, study_table

        found = run_study(recipe, out, overrides or (), arms=arm or (), seeds=seed or ())
    if as_json:
        print(json.dumps(found))
    else:
        show_tables(study_table(found, ["pass_at_1", "control"]))
        show("", *aim_lines(found))
    say(f"The whole table, the plot and the counts are in {RunFolder.of(recipe, out).root}")
    if found["to_do"]:
        say(f"Still to do: {', '.join(found['to_do'])}")


@app.command()
def stats(
    results: Annotated[str, typer.Argument(metavar="FILE", help=f"The results of one policy. {_RESULTS}")],
    method: Method = "clustered",
    by: Annotated[
        str | None,
        typer.Option(
            metavar="SPLIT",
            help="Show the figures for each group of trials, split by "
            "need, fault, level, axis, mode, topology, tools, domain or workflow.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show every measure of one policy with its 95% interval, from stored trials or per-task counts."""
    with working():
        found = stored_results.stats(results, method=method)
        if by and f"by_{by}" not in found:
            splits = [name.removeprefix("by_") for name in found if name.startswith("by_")]
            raise MulliganError(f"--by {by}: {results} can be split by {', '.join(splits)}")
    if as_json:
        print(json.dumps(found))
    elif by:
        show_tables(by_group({"": found}, by, ["pass_at_1", "control", "far"]))
    else:
        show_tables(replace(all_measures({method.capitalize(): found}, method), digits=2))


@app.command()
def compare(
    baseline: Annotated[str, typer.Argument(metavar="A", help=f"The baseline's results. {_RESULTS}")],
    candidate: Annotated[
        str, typer.Argument(metavar="B", help="The candidate's results on the same trials, given in the same way.")
    ],
    gate: Annotated[
        bool,
        flag(
            "--gate", help=f"Show only the gate's checks and verdict. Exit with status {GATE_CLOSED} unless B passes."
        ),
    ] = False,
    suite: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Compare on this suite in place of the trials: logs, bfcl, regression or conduct."
        ),
    ] = None,
    margin: Margin = None,
    method: Method = "clustered",
    as_json: AsJson = False,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a short summary of the gate, for a pull request.")
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the gate's checks as JUnit XML.")
    ] = None,
) -> None:
    """Compare a candidate B with a baseline A: whether B recovers better, how certain that is, and what got worse."""
    with working():
        if markdown and junit and markdown.expanduser().resolve() == junit.expanduser().resolve():
            raise MulliganError(f"--markdown and --junit both name {junit}; give each a file of its own")
        found = stored_results.compare(baseline, candidate, method=method, margins=_margins(margin), suite=suite)
        if commands := found["gate"].get("settle", {}).get("commands"):  # the last is this command again
            for option, path in (("--markdown", markdown), ("--junit", junit)):
                commands[-1] += f" {option} {shlex.quote(str(path))}" if path else ""
        if markdown:
            _write_in_place(markdown.expanduser(), as_summary(found))
        if junit:
            _write_in_place(junit.expanduser(), as_junit(found))
    if as_json:
        print(json.dumps(found))
    elif gate:
        show_tables(gate_table(found))
        show("Leave out --gate to see every measure.")
    elif suite:
        show_tables(suite_contrasts(found), gate_table(found))
    else:
        overall, groups, worse = contrasts(found)
        clear = [row for row in groups.rows if row[-1] != "unclear"]
        note = f"In {len(groups.rows) - len(clear)} more groups the difference is unclear; --json has them."
        show_tables(overall, replace(groups, rows=clear, note=note), worse, gate_table(found))
    if not as_json:
        show("\n" + ". ".join(verdict(found)), *lines_below(found))
    raise typer.Exit(GATE_CLOSED if gate and not found["gate"]["passed"] else 0)


@app.command()
def report(
    run: Annotated[
        str, typer.Argument(metavar="DIR_OR_RECIPE", help="The run to report on, given as its folder or its recipe.")
    ],
    out: Out = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The policy that the candidate is compared with.", show_default="clean, or else base"
        ),
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The policy that the gate judges.", show_default="the last trained"),
    ] = None,
    margin: Margin = None,
) -> None:
    """Write a run's report as report.html, which opens offline, and its tables as CSV and Markdown."""
    with working():
        given = Path(run).expanduser()
        beside = given.parent if (given.parent / "manifest.json").exists() and given.name == "recipe.yaml" else None
        if out and (given / "manifest.json").exists() and given.resolve() != out.expanduser().resolve():
            raise MulliganError(f"{run} and --out {out} each name a run folder; give only one of them")
        folder = RunFolder.of(run, out or beside or (given if given.is_dir() else None))
        page = stored_results.write_report(
            folder.root, baseline=baseline, candidate=candidate, margins=_margins(margin)
        )
        say(f"Wrote {page}, and its tables to {folder.tables}")
