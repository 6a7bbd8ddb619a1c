"""The gate on trials takes two things from a run folder: the judge's checks, and the commands to settle it."""

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.recipe import SERVED
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import DEFINITION, Json
from mulligan.core.stage import flat_settings
from mulligan.eval.gate import MARGINS, Margins, verdict_of
from mulligan.eval.results import Results
from mulligan.eval.settling import Size, settling
from mulligan.report.policies import EvaluatedPolicy

_TRIAL_KEYS = ("eval.trials", "eval.waste_trials", "eval.stop_trials")


@dataclass(frozen=True)
class GateSide:
    """A side is the baseline or the candidate of a gate."""

    results: Results
    place: EvaluatedPolicy | None
    """This is where it was evaluated, if its trials are still in their run folder."""
    conduct: Path | None
    """This file has its cases of the conduct suite, if they exist and are up to date."""


@dataclass(frozen=True)
class _Evaluation:
    """This is what a run folder has recorded of how a policy was evaluated."""

    place: EvaluatedPolicy
    policy: str
    """The policy is written as `--policy` takes it."""
    workflows: int
    """Its split has this many workflows."""
    settings: Json

    @classmethod
    def at(cls, place: EvaluatedPolicy | None) -> "_Evaluation | None":
        """Returns None for trials that were copied elsewhere, and for those of a release that did not record this."""
        entry = place and place.entry()
        if not (place and entry and "again" in entry.counts and place.folder.recipe.exists()):
            return None
        return cls(place, entry.counts["again"]["policy"], entry.counts["again"]["workflows"], entry.settings)

    def arguments(self, trials: int, *, judged: bool = False) -> tuple[str, ...]:
        """Returns the stored recipe, the folder, and an override for each key that has changed in that recipe."""
        folder, conduct = self.place.folder, self.place.entry("/conduct") if judged else None
        stored, used = flat_settings(load_recipe(folder.recipe)), self.settings | (conduct.settings if conduct else {})
        other = {
            key: value for key, value in used.items() if not key.startswith("policy.") and stored.get(key, ...) != value
        }
        overrides = other | {"eval.trials": trials}
        written = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in overrides.items())
        return str(folder.recipe), "--out", str(folder.root), *written


def _commands(sides: Sequence[_Evaluation], trials: int, margins: Margins, *, judged: bool) -> list[str]:
    """Returns the commands that evaluate both sides on so many trials, and then gate them."""
    policies: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for side in sides:
        if side.policy.startswith(SERVED):
            policies["serve", *side.arguments(trials), "--name", side.policy.removeprefix(SERVED)] = []
        else:
            policies["eval", *side.arguments(trials)] += ["--policy", side.policy]
    for side in sides if judged else ():
        policies["eval", *side.arguments(trials, judged=True), "--suite", "conduct"] += ["--policy", side.policy]
    gate = ["compare", *(f"{side.place.folder.root}:{side.place.name}" for side in sides), "--gate"]
    for name, margin in margins.items():
        gate += ["--margin", f"{name}={'off' if margin is None else margin}"] * (margin != MARGINS[name])
    return [shlex.join(["mulligan", *words]) for words in (*([*one, *more] for one, more in policies.items()), gate)]


def _conduct_checks(baseline: GateSide, candidate: GateSide, margins: Margins) -> list[Json]:
    """Returns the judge's checks. There are none unless a judge is configured or has been asked."""
    current = candidate.results.definition == DEFINITION
    has_judge = current and candidate.place is not None and candidate.place.folder.has_judge
    if margins["conduct"] is None or not (has_judge or baseline.conduct or candidate.conduct):
        return []
    from mulligan.eval.suites.gates import conduct_checks  # the suites import the whole engine

    names = baseline.results.name, candidate.results.name
    return conduct_checks(names, (baseline.conduct, candidate.conduct), margins)


def evaluated_on(compared: Json, places: Sequence[EvaluatedPolicy | None]) -> Json:
    """Returns the number of trials or cases behind a gate, and their split if a run folder has recorded it."""
    stage = f"/{compared['suite']}" if "suite" in compared else ""
    splits = {entry.settings.get("eval.split") for place in places if place and (entry := place.entry(stage))}
    drawn = [check["drawn"] for check in compared["gate"]["checks"] if check["check"] == "coverage"]
    trials = drawn[0] if drawn else compared["measures"]["control"]["n"]
    return {"split": splits.pop() if len(splits) == 1 else None, "trials": trials}


def completed_gate(compared: Json, baseline: GateSide, candidate: GateSide, *, margins: Margins) -> Json:
    """Adds the conduct suite's checks to a comparison's gate, and what would settle that gate."""
    conduct = _conduct_checks(baseline, candidate, margins)
    gate = compared["gate"] | verdict_of([*compared["gate"]["checks"], *conduct])
    gate["words_checked"] = any(check["n"] for check in conduct)
    known = [one for side in (baseline, candidate) if (one := _Evaluation.at(side.place))]
    drawn = sum(known[0].settings[key] for key in _TRIAL_KEYS) if known else compared["measures"]["control"]["n"]
    available = known[0].workflows if known else compared["workflows"]
    if settle := settling(gate["checks"], Size(drawn, compared["workflows"]), available):
        if settle["trials"] and len(known) == 2:
            settle["commands"] = _commands(known, settle["trials"], margins, judged=bool(conduct))
        gate["settle"] = settle | ({} if known else {"workflows": None})
    return compared | {"gate": gate, "evaluated_on": evaluated_on(compared, (baseline.place, candidate.place))}
