"""`mulligan tasks`."""

from collections import defaultdict
from typing import Annotated

import typer

from mulligan.cli.arguments import Out, Overrides, RecipeName, many
from mulligan.cli.tables import show
from mulligan.cli.working import open_run, refuse_together, working
from mulligan.core.records import Json
from mulligan.rollout.finding import PLAYS

app = typer.Typer()
_SHOWN_A_REASON = 20


@app.command()
def tasks(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Out = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_PATH",
            help="Who plays the requests: MODEL@URL, a Hub id, a folder, or your own agent as agent.py:run.",
            show_default="the recipe's model",
        ),
    ] = None,
    plays: Annotated[
        int | None, typer.Option(metavar="N", help="How often each request is played.", show_default=str(PLAYS))
    ] = None,
    accept: Annotated[list[str] | None, many("--accept", "ID|all", "Only confirm this task's proposed goal.")] = None,
) -> None:
    """Find known-good calls for your requests, from a model's plays or from imported logs, and write a task file."""
    refuse_together({"--accept": accept}, {"--policy": policy, "--plays": plays is not None})
    if accept:
        with working():
            accepted = open_run(recipe, out, overrides).accept_tasks(accept)
        show(f"Tasks that were unconfirmed and are now confirmed: {len(accepted):,}.")
        return
    with working():
        report = open_run(recipe, out, overrides).make_tasks(policy, plays=PLAYS if plays is None else plays)
    for name, found in report.items():
        _show_found(name, found, recipe)
    raise typer.Exit(any(found["left_out"] and not (found["made"] or found["before"]) for found in report.values()))


def _show_found(name: str, found: Json, recipe: str) -> None:
    made, left_out = len(found["made"]), found["left_out"]
    holds = f" {found['file']} has {found['before'] + made:,}." if made or found["before"] else ""
    show(f"{name}: made {made:,} task{'s' * (made != 1)}, and left out {len(left_out):,}.{holds}")
    if not (left_out or holds):
        show("Each of its tasks has calls of its own, and no imported log gives another.")
    by_reason = defaultdict(list)
    for one in left_out:
        by_reason[one["reason"]].append(f"  {one['id']}: {one['detail']}" if one["detail"] else f"  {one['id']}")
    for reason, cases in by_reason.items():
        show("", f"{len(cases):,} left out: {reason}.", *cases[:_SHOWN_A_REASON])
        if len(cases) > _SHOWN_A_REASON:
            show(f"  The other {len(cases) - _SHOWN_A_REASON:,} are in {found['record']}.")
    if not (unconfirmed := found["unconfirmed"]):
        return
    show("", f"Unconfirmed goals: {len(unconfirmed):,}. Plays that agree may all be wrong, so these are not used yet.")
    if idle := [f"  {name}" for name in found["without_writes"] if name in unconfirmed]:
        show("These change nothing, which is right only for a question or a request to decline:", *idle)
    show(f"Read the file, mend or delete what is wrong, and run `mulligan tasks {recipe} --accept all`.")
