"""This module shows one trial in the terminal, as the baseline and the candidate played it."""

from collections.abc import Iterator
from textwrap import shorten

from mulligan.core.records import Json
from mulligan.report.contents import TRIALS, ReportContents
from mulligan.report.episodes import FAULTED

_WIDTH = 110


def _line(text: str) -> str:
    return shorten("".join(c if c.isprintable() else " " for c in text), _WIDTH, placeholder=" ...")


def _played(episode: Json) -> Iterator[str]:
    for round_ in episode["rounds"]:
        yield from [f"  says   {_line(round_['text'])}"] * bool(round_["text"])
        for name, arguments, _, result in round_["calls"]:
            yield f"  {'given' if round_['by'] else 'calls'}  {_line(f'{name} {arguments}')}"
            yield f"      -> {_line(result)}"
        yield from [f"  user   {_line(round_['user'])}"] if round_["user"] else ()
    yield " ".join(["  passed." if episode["passed"] else "  FAILED.", *map(_line, episode["why"])])


def before_and_after(found: ReportContents) -> list[str]:
    """Shows a trial that only the candidate passes. It prefers a short one whose task the baseline can do."""
    if not (compared := found.gates.get(TRIALS)):
        return []
    names = compared["baseline"], compared["candidate"]
    (a, b), results = (found.episodes[name] for name in names), found.trial_sets[TRIALS].results[names[1]]
    outcomes = {key: (a.cell(key, "passed"), b.cell(key, "passed")) for key in results.keys if key in a.places}
    if not (won := [key for key, outcome in outcomes.items() if outcome == (0, 1)]):
        return []
    key = min(won, key=lambda k: (not a.cell(k, "control"), k in results.planted, a.cell(k, "rounds"), k))
    before, after = (side.packs[side.places[key]] for side in (a, b))
    lost = sum(outcome == (1, 0) for outcome in outcomes.values())
    lines = [
        f"One of the {len(won)} trials that only {names[1]} passes ({lost} only {names[0]}): {a.cell(key, 'faults')}",
        f"  user   {_line(before['opening'][-1]['user'])}",
    ]
    return [*lines, names[0], *_played(before["episodes"][FAULTED]), names[1], *_played(after["episodes"][FAULTED])]
