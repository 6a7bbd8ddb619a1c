"""Writing a run's data or model into a folder of its own."""

from contextlib import suppress
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import replacing
from mulligan.core.folder import RunFolder
from mulligan.core.methods import ARMS
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.core.stage_graph import stages
from mulligan.data_gen.exports import EXPORTS
from mulligan.envs.catalog import load_domains
from mulligan.report.contents import gather
from mulligan.report.verdicts import gates_of
from mulligan.train.export import MODEL_EXPORTS, export_model


def _needed(format: str, arm: str | None, last: str) -> str:
    """The stage that must be up to date."""
    if format not in (*MODEL_EXPORTS, *EXPORTS):
        raise MulliganError(f"no format '{format}'; the formats are {', '.join([*MODEL_EXPORTS, *EXPORTS])}")
    if arm and format in EXPORTS:
        raise MulliganError(f"--arm is for the formats {' and '.join(MODEL_EXPORTS)}, and {format} holds data")
    if arm and arm not in ARMS:
        raise MulliganError(f"no arm '{arm}'; the arms are {', '.join(ARMS)}")
    return EXPORTS[format][0] if format in EXPORTS else arm or last


def _verdicts(folder: RunFolder, arm: str) -> list[str]:
    """Of each gate that has current results for this arm."""
    with suppress(MulliganError):  # it has none
        return [gate.line for gate in gates_of(gather(folder, candidate=arm))]
    return []


def export(recipe: Recipe, folder: RunFolder, format: str, arm: str | None, to: Path | None) -> Json:
    needed = _needed(format, arm, last := recipe.train.method[-1])
    if format in MODEL_EXPORTS:
        folder.base_model(recipe)  # a served model has no adapter
        if not any(folder.adapter(one).exists() for one in ARMS):
            raise MulliganError(
                f"no adapter has been trained yet in {folder.root}; run `mulligan run` first, with the same recipe and "
                "overrides. To export the data, add --format openai, parquet or hub"
            )
    name = format if arm in (None, last) else f"{format}-{arm}"
    target = (to.expanduser() if to else folder.root / "export" / name).resolve()
    if to and target.exists() and (target.is_file() or any(target.iterdir())):
        raise MulliganError(f"{to} is not an empty folder; choose another --to")
    load_domains(recipe.world.domains)
    with folder.locked():
        if not (needed == "generate" and folder.imported == "plans"):
            stages(folder, recipe)[needed].require("export")
        with replacing(target) as scratch:
            scratch.mkdir()
            if format in EXPORTS:
                found = EXPORTS[format][1](folder, scratch)
            else:
                verdicts = _verdicts(folder, needed)
                found = export_model(recipe, folder, needed, format == "merged", scratch, target, verdicts)
                for line in verdicts or [f"note: no gate has judged this {needed}; `mulligan eval` would"]:
                    say(line)
    say(f"export: written to {target}")
    return found
