"""Defines `mulligan import`, and prints what an import found."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mulligan.cli.arguments import flag, many
from mulligan.cli.tables import show, show_tables
from mulligan.cli.working import working
from mulligan.core.errors import MulliganError
from mulligan.core.records import Json
from mulligan.report.tables import Cell, Table

app = typer.Typer()

_DOUBTS = "The turns that led to them are not trained toward. --error REGEX marks those that are errors."


def _names(given: list[str] | None) -> list[str]:
    return [name.strip() for text in given or () for name in text.split(",") if name.strip()]


@app.command("import")
def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="The files to import: an agent's logs or traces, BFCL tasks or ParaRecover rows. "
            "Each may be JSON or JSON Lines (gzipped or not), CSV or Parquet.",
        ),
    ],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder to create.")] = None,
    tools: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of tool schemas, for logs that have none of their own.")
    ] = None,
    errors: Annotated[
        list[str] | None, many("--error", "REGEX", "Also treat a tool result as an error if it matches this pattern.")
    ] = None,
    outcome: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD[=VALUE]",
            help="The field that marks a log as a success, such as meta.solved or status=resolved.",
        ),
    ] = None,
    group_by: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD",
            help="Keep logs that share a value of this field, such as a customer id, on the same side of the "
            "train/test split.",
            show_default="same task, conversation or opening words",
        ),
    ] = None,
    writes: Annotated[
        list[str] | None,
        many(
            "--writes",
            "NAMES",
            "The tools that change state, as in refund,send_*. The others are then taken to only read.",
        ),
    ] = None,
    thinks: Annotated[
        list[str] | None,
        many("--thinks", "NAMES", "The tools that only help the agent think, such as a scratchpad or a calculator."),
    ] = None,
    handoffs: Annotated[
        list[str] | None, many("--hands-off", "NAMES", "The tools that hand the conversation over to a person.")
    ] = None,
    redact: Annotated[
        bool, flag(help="Replace personal values with pseudonyms. Credentials are always replaced.")
    ] = True,
    fields: Annotated[
        list[str] | None,
        many("--redact-field", "NAMES", "Also redact the values of these fields, as in plan,member_id."),
    ] = None,
    patterns: Annotated[
        list[str] | None, many("--redact-pattern", "REGEX", "Also redact any text that matches this pattern.")
    ] = None,
    preview: Annotated[
        bool,
        flag("--preview", help="Only show the findings and one log as a judge would get it. Nothing is written."),
    ] = False,
    skip_bad: Annotated[
        bool, flag("--skip-bad", help="Skip the records that cannot be read, and list them in skipped.jsonl.")
    ] = False,
    reader: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py",
            help="A Python file whose read(path) function yields the logs from a file in your own format.",
        ),
    ] = None,
) -> None:
    """Import your agent's logs, BFCL tasks or ParaRecover rows into a run folder."""
    with working():
        if not (out or preview):
            raise MulliganError("give --out DIR, or --preview to write nothing")
        from mulligan.pipeline.importing import import_episodes

        found = import_episodes(
            files,
            None if preview else out,
            tools=tools,
            errors=errors or (),
            outcome=outcome,
            group_by=group_by,
            writes=_names(writes),
            thinks=_names(thinks),
            handoffs=_names(handoffs),
            redact=redact,
            redact_fields=_names(fields),
            redact_patterns=patterns or (),
            skip_bad=skip_bad,
            reader=reader,
        )
    _show(found, None if preview else out)


def _listing(counts: Json) -> str:
    return ", ".join(f"{name} {number:,}" for name, number in counts.items())


def _show(found: Json, out: Path | None) -> None:
    done = "Imported" if out else "Would import"
    repeated = f", {found['repeated_rows']:,} of them repeats of an earlier one" if found["repeated_rows"] else ""
    if "faulty" in found:
        show(f"{done} {found['episodes']:,} tasks of BFCL{repeated}.")
        rows: list[list[Cell]] = [[name, fault] for name, fault in found["faulty"].items()]
        note = "These answers contradict their own schemas, so their tasks enter no figure."
        show_tables(Table("", "", ["Faulty task", "Why"], rows, note))
    elif "tags" in found:
        show(f"{done} {found['episodes']:,} episodes of {found['tasks']:,} tasks{repeated}.")
        show_tables(Table("", "", ["Error type", "Tags"], [[*pair] for pair in found["tags"].items()]))
    else:
        show(
            f"{done} {found['episodes'] - found['continued']:,} episodes ({', '.join(found['formats'])}) "
            f"in {found['tasks']:,} groups, with {found['calls']:,} calls and {found['errors']:,} errors{repeated}."
        )
        _show_logs(found)
    if found["skipped"]:
        show(
            f"Left out {found['skipped']:,} that could not be read"
            + (f"; see {out / 'skipped.jsonl'}." if out else ".")
        )
    if shown := found.get("preview"):
        show("\nA judge and the datasets would get these tools and messages, for example:")
        show(*(json.dumps(line, ensure_ascii=False) for line in (*shown["tools"], *shown["messages"])))


def _results(found: Json, kind: str, title: str, note: str) -> Table:
    shown = found.get("results", {})
    rows: list[list[Cell]] = [[name, text, times] for name, own in shown.items() for text, times in own[kind].items()]
    return Table("", title, ["Tool", "Result, with # for a number", "Times"], rows, note)


def _show_logs(found: Json) -> None:
    tools = found["tools"]
    rows: list[list[Cell]] = [
        [
            name,
            (tool["role"] or "-") + "?" * tool["guessed"],
            "inferred" if tool["inferred"] else "declared" if tool["role"] else "none",
            tool["calls"],
            _listing(tool["errors"]),
        ]
        for name, tool in tools.items()
    ]
    guessed = any(tool["guessed"] for tool in tools.values())
    note = "A role with ? is guessed from the name; --writes, --thinks and --hands-off set them." * guessed
    moves: list[list[Cell]] = [[*pair] for pair in found["next_moves"].items()]
    show_tables(
        Table("", "Tools", ["Tool", "Role", "Schema", "Calls", "Errors"], rows, note),
        Table("", "After an error", ["What the agent did next", "Times"], moves),
        _results(found, "errors", "The commonest results that are taken as errors", ""),
        _results(found, "doubtful", "Results that read like errors, and are not taken as such", _DOUBTS),
        _results(found, "others", "The commonest other short results", "If one is a failure, mark it with --error."),
    )
    doubts = sum(tool["doubtful"] for tool in tools.values())
    notes = {
        f"Outcomes: {_listing(found['outcomes'])}.": True,
        "No log succeeded, so none is a drill or gives a clean turn. Is the value after --outcome FIELD= right?": (
            list(found["outcomes"]) == ["failed"]
        ),
        "Without --outcome there are no drills, and every log is trusted.": list(found["outcomes"]) == ["unknown"],
        "No result is taken as an error; --error says what marks one.": not found["errors"],
        f"Results that read like errors but are not marked: {doubts:,}. --preview shows them.": doubts
        and "results" not in found,
        f"Left out as the beginnings of other logs: {found['continued']:,}.": found["continued"],
        f"Passed over as no request to a model: {found['other_spans']:,} spans.": found["other_spans"],
        f"Cut down to their type, for pseudonyms to fit: {', '.join(found['loosened'])}.": found["loosened"],
        f"Calls that worked but do not fit their schema, and so are no targets: {_listing(found['misfits'])}.": (
            found["misfits"]
        ),
        f"Calls without a result: {found['calls_without_result']:,}.": found["calls_without_result"],
        f"Not text, so kept only by name: {_listing(found['parts_without_text'])}.": found["parts_without_text"],
        f"Personal values are kept. Credentials that were replaced: {found['credentials']:,}.": found["redacted"]
        is None,
        f"Values that got a pseudonym: {_listing(found['redacted'] or {}) or 'none'}.": found["redacted"] is not None,
    }
    show("", *(note for note, holds in notes.items() if holds))
