"""This module counts the figures of the data card while the build goes through its decisions and rows."""

import re
from collections import Counter, defaultdict

from mulligan.core.records import Json
from mulligan.data_gen.rows import Row
from mulligan.data_gen.student import STUDENTS_OWN, UNAIDED

_BY = ("judge", "schemas", "faults", "natural", "after", "workflow", "situation")
_LISTS = ("faults", "natural")
"""These fields join several values with a plus sign, which a composed workflow's name has too."""
_SOURCES = ("completion_source", "chosen_source", "rejected_source")
_VALUE = re.compile(r"\S*[\d_]\S*|\b[a-z]+[A-Z]\w*")
_OPENING = 3  # words


def against_itself(trace: Json) -> bool:
    """Whether a pair is two of the student's own turns, with different outcomes."""
    return trace["outcomes_differ"] and all(trace[side] in STUDENTS_OWN for side in _SOURCES[1:])


class Wording:
    """This class measures how varied the texts of some turns are. All numbers, ids and tool names count as one word."""

    def __init__(self) -> None:
        self.turns = self.worded = 0
        self.texts: set[int] = set()
        self.openings: Counter[str] = Counter()

    def add(self, text: str) -> None:
        self.turns += 1
        if words := _VALUE.sub("X", text).split():
            self.worded += 1
            self.texts.add(hash(tuple(words)))
            self.openings[" ".join(words[:_OPENING])] += 1


class Makeup:
    """This class counts what one dataset is made of."""

    def __init__(self) -> None:
        self.rows = self.recovery = self.unexecuted = self.longer_chosen = self.shorter_chosen = 0
        self.renamed = self.parallel = 0
        self.traps: Counter[str] = Counter()
        """This counts the pairs that reject a trap, by their situation."""
        self.by: dict[str, Counter[str]] = defaultdict(Counter)
        self.wording: dict[bool, Wording] = defaultdict(Wording)
        """The wording is measured separately for targets with calls (True) and without (False)."""
        self.against_itself: Counter[tuple[bool, bool]] = Counter()
        """This counts the pairs of two student turns, by whether they follow trouble and whether both are unaided."""

    def add(self, row: Row) -> None:
        trace, (better, *_) = row.trace, next(iter(row.sides.values()))
        gap = trace.get("chosen_tokens", 0) - trace.get("rejected_tokens", 0)
        self.rows += 1
        self.renamed += bool(trace["copy"])
        self.parallel += len(better.get("tool_calls", ())) > 1
        self.traps[trace["situation"]] += trace.get("trap", False)
        self.recovery += trace["recovery"]
        self.unexecuted += not trace["executed"]
        self.longer_chosen += gap > 0
        self.shorter_chosen += gap < 0
        self.wording["tool_calls" in better].add(better["content"])
        if "rejected" in trace and against_itself(trace):
            self.against_itself[trace["recovery"], trace["chosen_source"] == trace["rejected_source"] == UNAIDED] += 1
        for field in trace.keys() & {*_BY, *_SOURCES}:
            self.by[field].update(trace[field].split("+") if field in _LISTS else [trace[field]])


class Tally:
    """This class counts both datasets and what was left out. Decisions are counted by the trouble that they follow."""

    def __init__(self) -> None:
        self.sft, self.dpo = Makeup(), Makeup()
        self.mixed_in = 0
        """This counts the rows from the user's own file, which are in no other count."""
        self.decisions: Counter[str] = Counter()
        self.situations: Counter[str] = Counter()
        """This counts the same decisions by their situation."""
        self.with_target: Counter[str] = Counter()
        self.why_none: dict[str, Counter[str]] = defaultdict(Counter)
        """This counts the reasons why candidates were left out, at the decisions that gave no target."""
        self.no_target: Counter[str] = Counter()
        self.no_pair: Counter[str] = Counter()

    def add_decision(self, trace: Json, has_target: bool, reasons: Counter[str]) -> None:
        after = trace["after"]
        self.situations[trace["situation"]] += 1
        self.decisions[after] += 1
        self.with_target[after] += has_target
        self.no_target += reasons
        if not has_target:
            self.why_none[after] += reasons
