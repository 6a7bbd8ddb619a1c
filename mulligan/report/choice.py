"""A run folder keeps the comparison that was chosen with `mulligan report`, so that later commands keep to it."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, validated, write_json
from mulligan.core.folder import RunFolder
from mulligan.core.records import Record
from mulligan.eval.gate import checked_margins
from mulligan.report.contents import ReportContents, gather
from mulligan.report.page import write_page


class Choice(Record):
    """A choice holds the options of `mulligan report`. It is stored as report-tables/choice.json."""

    format_version: Literal[1] = 1
    baseline: str | None = None
    candidate: str | None = None
    margins: dict[str, float | None] = {}

    @property
    def options(self) -> str:
        """Returns the choice as it is typed on the command line, which is empty if nothing was chosen."""
        sides = {"baseline": self.baseline, "candidate": self.candidate}
        margins = (
            f"--margin {name}={'off' if value is None else f'{value:g}'}" for name, value in self.margins.items()
        )
        return " ".join([*(f"--{side} {name}" for side, name in sides.items() if name), *margins])

    def contents(self, folder: RunFolder) -> ReportContents:
        found = gather(folder, self.baseline, self.candidate, checked_margins(self.margins))
        note = (
            f"This comparison was chosen with `mulligan report {self.options}`. It stays until `mulligan report` is "
            "run with other options, or with none."
        )
        return replace(found, notes=[note, *found.notes]) if self.options else found


def _stored_at(folder: RunFolder) -> Path:
    return folder.tables / "choice.json"


def write_chosen(folder: RunFolder, choice: Choice) -> None:
    """Writes the report on this comparison, and keeps the choice in place of any earlier one."""
    write_page(folder, choice.contents(folder))
    if choice.options:
        write_json(_stored_at(folder), choice.model_dump())
    else:
        _stored_at(folder).unlink(missing_ok=True)


def write_again(folder: RunFolder) -> ReportContents:
    """Writes the report again after a stage, on the comparison that was last chosen.

    It returns the run's default comparison, so that no command's own verdict depends on an earlier command's options.
    """
    shown = default = gather(folder)
    if (path := _stored_at(folder)).exists():
        choice = validated(Choice, read_json(path), path)
        try:
            shown = choice.contents(folder)
        except MulliganError:
            note = (
                f"This is the default comparison, because `mulligan report {choice.options}` chose a policy whose "
                "results are now missing or out of date. Run `mulligan eval` for that policy to get it back."
            )
            shown = replace(default, notes=[note, *default.notes])
    write_page(folder, shown)
    return default
