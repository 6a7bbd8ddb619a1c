"""This module defines tables and their cells, which are then rendered for the terminal, a sheet or the page."""

from dataclasses import dataclass, replace

from mulligan.core.records import Json

SIMULATED_NOTE = "Simulated: a model made up tool results behind these figures."


@dataclass(frozen=True)
class Figure:
    """A figure is a value in a table, with its interval and count if it has them."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int | None = None
    share: bool = True
    """True means that the value is a share of 1, which is shown in percent."""
    signed: bool = False
    cases: Json | None = None
    """These keys of the page's address select the cases that the figure counts: a measure, a policy and a group."""

    def leading_to(
        self, measure: str | None, policy: str, group: str | None = None, *, case_set: str | None = None
    ) -> "Figure":
        """Returns the figure with a link to its cases. They are of its table's set, unless `case_set` names another."""
        return replace(self, cases={"set": case_set, "by": measure, "right": policy, "group": group})

    @classmethod
    def of(cls, estimate: Json | None, *, share: bool = True, signed: bool = False) -> "Figure":
        value, low, high, n = ((estimate or {}).get(key) for key in ("value", "low", "high", "n"))
        return cls(value, low, high, n, share, signed)

    def _number(self, value: float, digits: int) -> str:
        places = digits if self.share else 0 if abs(self.value or 0) >= 100 else max(1, digits)
        scaled = value * (100 if self.share else 1)
        return f"{scaled:{'+' * self.signed}.{places}f}" if scaled else f"{0:.{places}f}"

    def parts(self, digits: int = 0) -> tuple[str, str]:
        """Returns the value and its interval as text."""
        if self.value is None:
            return "-", ""
        ends = [self._number(end, digits) for end in (self.low, self.high) if end is not None]
        return self._number(self.value, digits), f"[{', '.join(ends)}]" if ends else ""


class Count(int):
    """A count is the number of a policy's cases that have one note, with a link to those cases."""

    cases: Json

    @classmethod
    def of(cls, count: int, policy: str, text: str) -> "Count":
        made = cls(count)
        made.cases = {"right": policy, "note": text}
        return made


Cell = str | int | float | Figure | None


def text_of(cell: Cell, digits: int = 0) -> str:
    if isinstance(cell, Figure):
        return " ".join(filter(None, cell.parts(digits)))
    if isinstance(cell, float):
        return f"{cell:.3f}" if cell >= 0.001 else "<0.001"
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell


@dataclass(frozen=True)
class Table:
    """A table holds findings under a title, with a note that says how to read them."""

    name: str
    """This is the name of its CSV file, without the suffix."""
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""
    digits: int = 0
    """A percentage is shown with this many decimals."""
    case_set: str = "trials"
    """Its figures link to this set of cases, which is a set of trials or a suite."""

    @property
    def textual(self) -> list[bool]:
        """Says for each column whether it holds only text, and so is aligned to the left."""
        return [all(isinstance(row[index], str) for row in self.rows) for index in range(len(self.header))]
