"""This module gathers what a report shows from a run folder: its trials, its suites, and each gate's verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, read_lines, read_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.methods import CONTROL, DPO, LAST_FIRST, SFT
from mulligan.core.records import Json
from mulligan.core.trials import Trial
from mulligan.eval.comparison import comparison, why_unlike
from mulligan.eval.gate import MARGINS, Margins
from mulligan.eval.metrics import metrics
from mulligan.eval.results import Results
from mulligan.eval.suites.gates import CASE_SUITES, suite_comparison
from mulligan.report.episodes import Episodes
from mulligan.report.policies import EvaluatedPolicy, full_name, latest, policies_with, rounds_of
from mulligan.report.trial_gate import GateSide, completed_gate
from mulligan.rollout.policies import SCRIPTED

TRIALS = "trials"
_GATES = ("logs", TRIALS, "bfcl", "regression")
"""The gates are listed in this order, so that those on the user's own data come first."""


@dataclass(frozen=True)
class TrialSet:
    """A trial set holds the results of policies that met the same trials."""

    results: dict[str, Results]

    @cached_property
    def metrics(self) -> dict[str, Json]:
        return {name: metrics(own) for name, own in self.results.items()}


@dataclass(frozen=True)
class ReportContents:
    """This is all that a report shows of a run's evaluations."""

    places: dict[str, EvaluatedPolicy]
    trial_sets: dict[str, TrialSet]
    """The first is called `trials`, and is the one of the verdict if there is one."""
    episodes: dict[str, Episodes]
    gates: dict[str, Json]
    """Each gate has a comparison here, and the first gives the report its headline."""
    suites: dict[str, dict[str, Json]]
    notes: list[str]


def _sides(
    names: Sequence[str], baseline: str | None, candidate: str | None, alike: Callable[[str, str], bool]
) -> tuple[str | None, str | None]:
    """Chooses the baseline and the candidate: the last trained arm against the control, or else against base.

    Without arms, they are the first and the last policy of the largest set of trials.
    """

    def peers(name: str) -> list[str]:
        return [other for other in names if other != name and alike(other, name)]

    others = [name for name in names if name != baseline]
    candidate = (
        candidate
        or latest(others, *LAST_FIRST)
        or max(reversed(others), key=lambda n: (n.partition("+")[0] not in SCRIPTED, len(peers(n))), default=None)
    )
    fitting = peers(candidate) if candidate else []
    first = min(fitting, key=lambda name: name.partition("+")[0] in SCRIPTED, default=None)  # a script is no rival
    return baseline or latest(fitting, CONTROL, "base") or first, candidate


def _alike(a: Results, b: Results) -> bool:
    return not (a.training or b.training or why_unlike(a, b))


def _trial_sets(results: dict[str, Results], judged: Sequence[str]) -> dict[str, TrialSet]:
    """Groups the policies by their trials. The set of the `judged` ones comes first, and the others follow by size."""
    agent = next((results[name] for name in judged if results[name].own_loop), None)
    groups: list[dict[str, Results]] = [{}] if judged else []
    for name, own in results.items():
        if judged and (agent or not own.own_loop) and not why_unlike(own, results[judged[-1]]):
            groups[0][name] = own.against(agent) if agent else own
            continue
        firsts = ((group, next(iter(group.values()))) for group in groups[bool(judged) :])
        group = next((g for g, first in firsts if first.own_loop == own.own_loop and not why_unlike(first, own)), None)
        groups.append({name: own}) if group is None else group.update({name: own})
    groups[bool(judged) :] = sorted(groups[bool(judged) :], key=lambda g: -sum(len(own.keys) for own in g.values()))
    return {TRIALS + f"-{number}" * (number > 1): TrialSet(group) for number, group in enumerate(groups, 1)}


def _current(places: dict[str, EvaluatedPolicy], named: Sequence[str | None], notes: list[str]) -> list[str]:
    for name in filter(None, named):
        places[name].require_current()
    stale = {name: why for name, at in places.items() if (why := at.why_stale())}
    notes += [f"{name} is left out: {why}. Run `mulligan eval` to bring it back." for name, why in stale.items()]
    return [name for name in places if name not in stale]


def gather(
    folder: RunFolder, baseline: str | None = None, candidate: str | None = None, margins: Margins = MARGINS
) -> ReportContents:
    """Reads a run folder for its report, and chooses the two policies to compare unless they are named."""
    places, notes = policies_with(folder, "trials.jsonl"), list[str]()
    everyone = places | {
        name: at for suite in CASE_SUITES for name, at in policies_with(folder, f"{suite}.json").items()
    }
    baseline, candidate = (name and full_name(name, everyone, folder.root) for name in (baseline, candidate))
    if baseline and baseline == candidate:
        raise MulliganError(f"the baseline and the candidate are both {baseline}; name two different policies")
    episodes = {n: Episodes(n) for n in _current(places, [n for n in (baseline, candidate) if n in places], notes)}
    results = {
        n: places[n].results(n, own.collect(read_records(places[n].trials, Trial))) for n, own in episodes.items()
    }
    # With the newest adapter left out, a verdict on the one before it would be taken for a verdict on the run.
    candidate = candidate or latest([name for name in everyone if name != baseline], *LAST_FIRST)
    gates: dict[str, Json] = {}
    if all(name in results for name in filter(None, (baseline, candidate))):
        a, b = _sides(list(results), baseline, candidate, lambda a, b: _alike(results[a], results[b]))
        if a and b:
            sides = (GateSide(results[name], places[name], places[name].conduct) for name in (a, b))
            gates[TRIALS] = completed_gate(comparison(results[a], results[b], margins=margins), *sides, margins=margins)
            notes += [*places[a].note(), *places[b].note()]
            if a == "base" and b.partition("@")[0] in (SFT.name, DPO.name):
                notes.append(
                    "Part of a gain over base may come from learning the format of the calls, and not from better "
                    "recovery. To tell the two apart, set train.control=true, which trains the baseline clean on "
                    "fault-free episodes."
                )
        elif b and len(results) > 1:
            notes.append(
                f"No other policy met the trials of {b}, so they give no verdict. Evaluate one with the same keys."
            )
    judged = [gates[TRIALS][side] for side in ("baseline", "candidate")] if gates else []
    notes += [
        f"{name} lacks {own.unanswered} trials that its server left unanswered. Run `mulligan eval` again for them."
        for name, own in results.items()
        if own.unanswered
    ]
    suites = _suites(folder, notes)
    for suite in suites.keys() & _GATES:
        names, (a, b) = list(suites[suite]), judged or (baseline, candidate)
        before = "base" if suite == "regression" else a if a in names else baseline  # the control may have lost as much
        a, b = _sides(names, before, b, lambda a, b: True)
        if a and b and a != b and {a, b} <= {*names}:
            files = {name: everyone[name].trials.with_name(f"{suite}.jsonl") for name in (a, b)}
            with suppress(MulliganError):  # they met other cases, which has its note
                gates[suite] = suite_comparison(suite, files, margins)
    ordered = {name: gates[name] for name in _GATES if name in gates}
    return ReportContents(everyone, _trial_sets(results, judged), episodes, ordered, suites, notes)


def _again(suite: str) -> str:
    return f"Run `mulligan eval --suite {suite}` again."


def _suites(folder: RunFolder, notes: list[str]) -> dict[str, dict[str, Json]]:
    """Reads each suite's findings by policy. Those that are out of date are left out, with a note."""
    found: dict[str, dict[str, Json]] = {}
    for suite in (*CASE_SUITES, "rubric", "reflection", "memory"):
        places = policies_with(folder, f"{suite}.json")
        for name, at in places.items():
            if not at.why_stale(f"/{suite}"):
                found.setdefault(suite, {})[name] = read_json(at.trials.with_name(f"{suite}.json"))
            else:
                notes.append(f"The {suite} suite of {name} is out of date, and left out. {_again(suite)}")
        files = (read_lines(places[name].trials.with_name(f"{suite}.jsonl")) for name in found.get(suite, ()))
        cases = {digest([row.get("setup") or row.get("trial") or row["id"] for _, row in rows]) for rows in files}
        if len(cases) > 1:
            notes.append(f"In the {suite} suite, the policies did not all meet the same cases. {_again(suite)}")
    for suffix, own in rounds_of(folder).items():
        forecast = read_json(path) if (path := own.evaluation("forecast.json")).exists() else {}
        if any(EvaluatedPolicy(own, name).why_stale("/onsets") for name in forecast):
            notes.append(f"The forecast suite is out of date, and left out. {_again('forecast')}")
        elif forecast:
            found["forecast"] = found.get("forecast", {}) | {name + suffix: one for name, one in forecast.items()}
    return found
