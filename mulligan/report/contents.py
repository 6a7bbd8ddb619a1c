"""What a run folder holds for a report: its evaluations, the comparison of two, and the suites' findings."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, read_lines, read_records
from mulligan.core.folder import RunFolder, StageEntry, content_hash
from mulligan.core.hashing import digest
from mulligan.core.methods import ARMS, LAST_FIRST
from mulligan.core.records import Json, Trial
from mulligan.eval.comparison import comparison, why_unlike
from mulligan.eval.gate import Margins
from mulligan.eval.metrics import metrics
from mulligan.eval.results import Results, unanswered_in
from mulligan.eval.suites.gates import GATED, suite_comparison
from mulligan.report.episodes import Episodes
from mulligan.report.metric_tables import verdict

_ORDER = ("base", *ARMS)


@dataclass(frozen=True)
class EvaluatedPolicy:
    """A policy that was evaluated in a run folder, and the way to its files there."""

    folder: RunFolder
    name: str

    @property
    def trials(self) -> Path:
        return self.folder.evaluation(self.name) / "trials.jsonl"

    def entry(self, stage: str = "") -> StageEntry | None:
        return self.folder.manifest().stages.get(f"eval/{self.name}{stage}")

    def why_stale(self, stage: str = "") -> str | None:
        """How a file that one of its stages was made from has changed since. One that is gone tells nothing."""
        if not (entry := self.entry(stage)):
            return None
        files = {
            "trials": self.trials,
            "adapter": self.folder.adapter(self.name.partition("+")[0]),
        }  # 0.1.0 has no paths
        files |= {name: self.folder.root.resolve() / path for name, path in entry.paths.items()}
        for name, path in files.items():
            if name in entry.inputs and path.exists() and entry.inputs[name] != content_hash(path):
                what = (
                    "trained again after its evaluation"
                    if name == "adapter"
                    else f"evaluated before a change to {name}"
                )
                return f"{self.name} was {what}"
        return None

    def require_current(self, suite: str | None = None) -> None:
        if why := self.why_stale(f"/{suite}" if suite else ""):
            again = f"mulligan eval{f' --suite {suite}' * bool(suite)}"
            raise MulliganError(
                f"{self.folder.root}: {why}, so its results are not of what is there now; run `{again}`"
            )

    def note(self, stage: str = "") -> list[str]:
        """Stored results cannot tell whether a server still has the model that they are of."""
        entry = self.entry(stage)
        if not (entry and entry.settings.get("policy.url")):
            return []
        name, when = entry.settings["policy.name"], f"on {entry.finished}" if entry.finished else "then"
        return [f"{self.name} is whatever its server had as {name} {when}; if that has changed, evaluate it again."]

    def results(self, name: str, trials: Iterable[Trial]) -> Results:
        return Results.of(name, trials, unanswered_in(self.trials.with_name("metrics.json")))


def rounds_of(folder: RunFolder) -> dict[str, RunFolder]:
    """Each round's folder, by the suffix of its policies' names: none for the first, then `@2` and so on."""
    later = sorted((path for path in folder.root.glob("rounds/*") if path.name.isdecimal()), key=lambda p: int(p.name))
    return {"": folder} | {f"@{path.name}": RunFolder(path) for path in later}


def _policies_with(folder: RunFolder, file: str) -> dict[str, EvaluatedPolicy]:
    """The policies that have this file: the run's own in the order of their training, then the rest as evaluated."""
    found: dict[str, EvaluatedPolicy] = {}
    for suffix, own in rounds_of(folder).items():
        stages = (name for name in own.manifest().stages if name.startswith("eval/"))
        order = {name: place for place, name in enumerate([*_ORDER, *stages])}
        names = sorted(path.parent.name for path in own.evaluation("").glob(f"*/{file}"))
        names.sort(key=lambda name: order.get(name.partition("+")[0], order.get(f"eval/{name}", len(order))))
        found |= {name + suffix: EvaluatedPolicy(own, name) for name in names}
    return found


def evaluated(folder: RunFolder, suite: str | None = None) -> dict[str, EvaluatedPolicy]:
    """The policies that have trials in a run folder, or results of this suite. Fails if there are none."""
    if places := _policies_with(folder, f"{suite or 'trials'}.jsonl"):
        return places
    raise MulliganError(
        f"{folder.root} holds no evaluation; run `mulligan eval{f' --suite {suite}' * bool(suite)}` first"
    )


def full_name(given: str, names: Collection[str], folder: Path) -> str:
    """The one of `names` that a user means. Its hash may be left out, unless that is what tells two apart."""
    fitting = [given] if given in names else [n for n in names if re.sub(r"-[0-9a-f]{6}(?=\+|$)", "", n) == given]
    if len(fitting) != 1:
        raise MulliganError(f"{folder} has no evaluation of '{given}', but of {', '.join(fitting or names)}")
    return fitting[0]


def latest(names: list[str], *arms: str) -> str | None:
    """The last round's policy of the first of these arms that there is."""
    return next((name for arm in arms for name in reversed(names) if name.partition("@")[0] == arm), None)


@dataclass(frozen=True)
class ReportContents:
    """All that a report shows: each policy's results, the comparison of two, the suites and the notes."""

    results: dict[str, Results]
    metrics: dict[str, Json]
    episodes: dict[str, Episodes]
    compared: Json | None
    suites: dict[str, dict[str, Json]]
    suites_compared: dict[str, Json]
    notes: list[str]


def gather(folder: RunFolder, baseline: str | None, candidate: str | None, margins: Margins) -> ReportContents:
    """Reads a run folder for its report, and chooses the two policies to compare unless they are named."""
    places = evaluated(folder)
    baseline, candidate = (name and full_name(name, places, folder.root) for name in (baseline, candidate))
    named, last = candidate, latest([name for name in places if name != baseline], *LAST_FIRST)
    stale = {name: why for name, at in places.items() if (why := at.why_stale())}
    for name in filter(None, (baseline, candidate, [*places][-1] if len(stale) == len(places) else None)):
        places[name].require_current()
    places = {name: at for name, at in places.items() if name not in stale}
    episodes = {name: Episodes(name) for name in places}
    results = {n: at.results(n, episodes[n].collect(read_records(at.trials, Trial))) for n, at in places.items()}
    others = [name for name in places if name != baseline] or list(places)
    candidate = candidate or latest(others, *LAST_FIRST) or others[-1]
    unlike = {name: why for name, own in results.items() if (why := why_unlike(own, results[candidate]))}
    alike = [name for name in places if name not in unlike and name != candidate]
    baseline = baseline or latest(alike, "clean", "base") or next(iter(alike), None)
    # With the newest adapter left out, a verdict on the one before it would be taken for a verdict on the run.
    judged = named or last not in stale
    compared = comparison(results[baseline], results[candidate], margins=margins) if baseline and judged else None
    notes = [f"{name} is left out: {why}." for name, why in unlike.items()]
    notes += [f"{name} is left out: {why}." for name, why in stale.items()]
    notes += [note for name in filter(None, (baseline, candidate)) for note in places[name].note()]
    if baseline == "base" and candidate.partition("@")[0] in ARMS:
        notes.append("A gain over base mixes format with recovery. train.control=true trains clean, the fair baseline.")
    results = {name: own for name, own in results.items() if name not in unlike}
    notes += [
        f"{name} lacks {n} trials that its server left unanswered."
        for name in results
        if (entry := places[name].entry()) and (n := entry.counts.get("unanswered"))
    ]
    figures = {name: metrics(own) for name, own in results.items()}
    suites, gated = _suites(folder, notes), {}
    for suite in GATED:
        before = "base" if suite == "regression" else baseline  # the control may have lost as much
        if (
            judged
            and before
            and before != candidate
            and {before, candidate} <= suites.get(suite, {}).keys() & places.keys()
        ):
            files = {name: places[name].trials.with_name(f"{suite}.jsonl") for name in (before, candidate)}
            with suppress(MulliganError):  # they met other cases, which has its note
                gated[suite] = suite_comparison(suite, files, margins)
                notes.append(f"{verdict(gated[suite])[0]}.")
    return ReportContents(results, figures, episodes, compared, suites, gated, notes)


def _suites(folder: RunFolder, notes: list[str]) -> dict[str, dict[str, Json]]:
    """Each suite's findings by policy. Those that newer trials or adapters have outdated are left out, with a note."""
    found: dict[str, dict[str, Json]] = {}
    for suite in (*GATED, "rubric", "reflection", "memory"):
        places = _policies_with(folder, f"{suite}.json")
        for name, at in places.items():
            if not at.why_stale(f"/{suite}"):
                found.setdefault(suite, {})[name] = read_json(at.trials.with_name(f"{suite}.json"))
            else:
                notes.append(f"The {suite} suite of {name} is out of date, and left out.")
        cases = (places[name].trials.with_name(f"{suite}.jsonl") for name in found.get(suite, ()))
        if (
            len(
                {
                    digest([row.get("setup") or row.get("trial") or row["id"] for _, row in read_lines(path)])
                    for path in cases
                }
            )
            > 1
        ):
            notes.append(f"In the {suite} suite, the policies did not all meet the same cases.")
    for suffix, own in rounds_of(folder).items():
        forecast = read_json(path) if (path := own.evaluation("forecast.json")).exists() else {}
        if any(EvaluatedPolicy(own, name).why_stale("/onsets") for name in forecast):
            notes.append("The forecast suite is out of date, and left out.")
        elif forecast:
            found["forecast"] = found.get("forecast", {}) | {name + suffix: one for name, one in forecast.items()}
    return found
