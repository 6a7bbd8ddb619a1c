"""This module finds the policies that were evaluated in a run folder, and whether their results are up to date."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.folder import RunFolder, StageEntry, content_hash
from mulligan.core.methods import ARMS
from mulligan.core.trials import Trial
from mulligan.eval.results import Results, unanswered_in
from mulligan.models.watching import replaced_helper

_ORDER = ("base", *ARMS)


@dataclass(frozen=True)
class EvaluatedPolicy:
    """An evaluated policy is a name in a run folder, which leads to that policy's result files."""

    folder: RunFolder
    name: str

    @property
    def trials(self) -> Path:
        return self.folder.evaluation(self.name) / "trials.jsonl"

    def entry(self, stage: str = "") -> StageEntry | None:
        return self.folder.manifest().stages.get(f"eval/{self.name}{stage}")

    def why_stale(self, stage: str = "") -> str | None:
        """Says which file or served model has changed since this stage ran, if any. A deleted file is no change."""
        if not (entry := self.entry(stage)):
            return None
        adapter = self.folder.adapter(self.name.partition("+")[0])
        files = {"trials": self.trials, "adapter": adapter}  # 0.1.0 has no paths
        files |= {name: self.folder.root.resolve() / path for name, path in entry.paths.items()}
        for name, path in files.items():
            if name in entry.inputs and path.exists() and entry.inputs[name] != content_hash(path):
                if name == "adapter":
                    return f"{self.name} was trained again after its evaluation"
                return f"{self.name} was evaluated before a change to {name}"
        helper = replaced_helper(self.folder, entry)
        return helper and f"{self.name} was evaluated with another model as {helper}"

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

    @property
    def conduct(self) -> Path | None:
        """Returns the file of its conduct suite, if the judge read the trials that it has now."""
        cases = self.trials.with_name("conduct.jsonl")
        return cases if cases.exists() and not self.why_stale("/conduct") else None

    def results(self, name: str, trials: Iterable[Trial]) -> Results:
        return Results.of(name, trials, unanswered_in(self.trials.with_name("metrics.json")))


def rounds_of(folder: RunFolder) -> dict[str, RunFolder]:
    """Returns each training round's folder by the suffix of its policies' names: none, then `@2` and so on."""
    later = sorted((path for path in folder.root.glob("rounds/*") if path.name.isdecimal()), key=lambda p: int(p.name))
    return {"": folder} | {f"@{path.name}": RunFolder(path) for path in later}


def policies_with(folder: RunFolder, file: str) -> dict[str, EvaluatedPolicy]:
    """Returns the policies that have this file: the run's own in the order of training, then the rest."""
    found: dict[str, EvaluatedPolicy] = {}
    for suffix, own in rounds_of(folder).items():
        suite = "" if file.startswith("trials.") else f"/{Path(file).stem}"
        stages = (name.removesuffix(suite) for name in own.manifest().stages if name.endswith(suite))
        order = {name: place for place, name in enumerate([*_ORDER, *(s for s in stages if "/" in s)])}
        names = sorted(path.parent.name for path in own.evaluation("").glob(f"*/{file}"))
        names.sort(key=lambda name: order.get(name.partition("+")[0], order.get(f"eval/{name}", len(order))))
        found |= {name + suffix: EvaluatedPolicy(own, name) for name in names}
    return found


def evaluated(folder: RunFolder, suite: str | None = None) -> dict[str, EvaluatedPolicy]:
    """Returns the policies that have trials, or results of this suite. Fails if there are none."""
    if places := policies_with(folder, f"{suite or 'trials'}.jsonl"):
        return places
    raise MulliganError(
        f"{folder.root} holds no evaluation; run `mulligan eval{f' --suite {suite}' * bool(suite)}` first"
    )


def full_name(given: str, names: Collection[str], folder: Path) -> str:
    """Returns the name that a user means. Its hash may be left out, unless that is what tells two apart."""
    fitting = [given] if given in names else [n for n in names if re.sub(r"-[0-9a-f]{6}(?=\+|$)", "", n) == given]
    if len(fitting) != 1:
        raise MulliganError(f"{folder} has no evaluation of '{given}', but of {', '.join(fitting or names)}")
    return fitting[0]


def latest(names: list[str], *arms: str) -> str | None:
    """Takes the first of these arms that was evaluated, and returns its policy of the last training round."""
    return next((name for arm in arms for name in reversed(names) if name.partition("@")[0] == arm), None)
