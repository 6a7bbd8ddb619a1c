"""What each stage reads and writes, and so when it must be done again."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, write_json, write_text
from mulligan.core.folder import RunFolder, content_hash, previous_adapter
from mulligan.core.hashing import digest
from mulligan.core.progress import say
from mulligan.core.recipe import ARMS, VLLM_KEYS, Recipe, Section, Source, load_recipe, rubric_folders
from mulligan.core.records import Json

_LONGEST_VALUE = 200
_IN_THE_WORLD = "world agent eval.split eval.composed"


@dataclass(frozen=True)
class Stage:
    folder: RunFolder
    recipe: Recipe
    name: str
    command: str
    keys: tuple[str, ...]
    """The recipe keys that its output depends on."""
    inputs: dict[str, Path]
    outputs: tuple[Path, ...]
    needs: tuple["Stage", ...] = ()
    source: Source | None = None

    def _matters(self, path: str) -> bool:
        return any(f"{path}.".startswith(f"{key}.") for key in self.keys)

    def _settings(self) -> Json:
        flat = _flatten(self.recipe) | (_flatten(self.source, "policy.") if self.source else {})
        return {path: value for path, value in flat.items() if self._matters(path)}

    def _hashes(self) -> dict[str, str]:
        return {name: content_hash(path) for name, path in self.inputs.items()}

    @property
    def fingerprint(self) -> str:
        """Work that was begun under one fingerprint can be finished under the same."""
        return digest(self.name, self._settings(), self._hashes(), version("mulligan"))

    @property
    def _begun(self) -> Path:
        """Holds the outputs' times from before the work, until the manifest has the work's entry."""
        return self.folder.cache() / "begun" / f"{self.name}.json"

    def _times(self) -> list[int | None]:
        return [path.stat().st_mtime_ns if path.exists() else None for path in self.outputs]

    def why_due(self) -> str | None:
        """Why the stage has to run, or None if its output is up to date."""
        entry = self.folder.manifest().stages.get(self.name)
        if entry is None:
            return "has not been run"
        if gone := [path for path in self.outputs if not path.exists()]:
            return f"has lost {gone[0]}"
        if self._begun.exists() and read_json(self._begun) != self._times():
            return "was stopped while it replaced its output"
        settings = self._settings()
        for key in settings | {key: None for key in entry.settings if self._matters(key)}:
            # A key that is newer than the stage's output leaves that output standing until a user sets the key.
            then, now = entry.settings.get(key, _defaults().get(key, "unset")), settings.get(key, "unset")
            if then != now:
                return f"was run with {key}={_brief(then)}, not {_brief(now)}"
        hashes = self._hashes()
        if changed := [name for name in hashes | entry.inputs if entry.inputs.get(name) != hashes.get(name)]:
            return f"was run before a change to {changed[0]}"
        return None

    def pending(self) -> bool:
        """Whether this stage, or one before it, has to run."""
        return any(need.pending() for need in self.needs) or self.why_due() is not None

    def check_needs(self) -> None:
        for need in self.needs:
            need.require(self.name)

    def require(self, user: str) -> None:
        """Fails unless this stage and those before it are up to date."""
        self.check_needs()
        if reason := self.why_due():
            sharded = (
                " or `mulligan merge`" if self.name in ("generate", "score") and self.folder.shard_caches() else ""
            )
            raise MulliganError(
                f"{user} needs {self.name}, which in {self.folder.root} {reason}; "
                f"run `mulligan {self.command}`{sharded} first, with the same recipe and overrides"
            )

    @property
    def unanswered(self) -> int:
        """How many units of the stored output a server left unanswered."""
        entry = self.folder.manifest().stages.get(self.name)
        return int(entry.counts.get("unanswered", 0)) if entry else 0

    def run(self, work: Callable[[], Json], *, main: bool = True, again: bool = False) -> bool:
        """Do `work` if it is due or wanted `again`, and tell if it was. Only the main rank speaks and records."""
        self.check_needs()
        if self.why_due() is None and not again:
            if main:
                say(f"{self.name}: up to date")
            return False
        if not main:
            work()
            return True
        hashes, started = self._hashes(), time.monotonic()
        if not self._begun.exists():
            write_json(self._begun, self._times())
        try:
            counts = work()
            seconds = round(time.monotonic() - started, 1)
            self._save_recipe()
            self.folder.record(self.name, self._settings(), hashes, seconds, counts)
        except BaseException:
            if read_json(self._begun) == self._times():
                self._begun.unlink()
            raise
        self._begun.unlink()
        shown = {key.replace("_", " "): n for key, n in counts.items() if isinstance(n, int) or key == "cost"}
        say(f"{self.name}: {', '.join(f'{name} {n:,}' for name, n in shown.items())} ({seconds:.0f} s)")
        return True

    def _save_recipe(self) -> None:
        """An evaluation or audit may run under other settings, which must not replace those of the data."""
        recipe, path = self.recipe, self.folder.recipe
        if self.command in ("eval", "audit") and path.exists():
            recipe = load_recipe(path).but(**{self.command: getattr(recipe, self.command)})
        write_text(path, yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False))


def _brief(value: object) -> str:
    """A system prompt may run to pages."""
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _flatten(values: Section | Json, prefix: str = "") -> Json:
    if isinstance(values, Section):
        values = values.identity if isinstance(values, Source) else dict(values)
    flat: Json = {}
    for key, value in values.items():
        nested = isinstance(value, Section | dict)
        flat |= _flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": to_jsonable_python(value)}
    return flat


@cache
def _defaults() -> Json:
    return _flatten(Recipe(model="")) | _flatten(Source(name=""), "policy.")


def _engine(*sources: Source | None) -> str:
    """The keys that change the replies of a model that is loaded in process, if one of these is."""
    loaded = any(source and source.in_process for source in sources)
    return f" runtime.dtype runtime.backend {' '.join(f'runtime.vllm.{key}' for key in VLLM_KEYS)}" if loaded else ""


def _thinking(*sources: Source | None) -> str:
    """The key, if one of these policies is a model."""
    return " thinking" if any(source and (source.url or source.in_process) for source in sources) else ""


def _previous(recipe: Recipe, arm: str) -> dict[str, Path]:
    adapter = previous_adapter(recipe, arm)
    return {"the previous round's adapter": adapter} if adapter else {}


def _domain_files(recipe: Recipe) -> dict[str, Path]:
    return {f"domain {path.name}": path for path in recipe.world.domain_files}


def _logs(folder: RunFolder, recipe: Recipe) -> tuple[str, dict[str, Path]]:
    """The keys and the file that a split of the logs depends on, if there are logs."""
    logs = folder.source_of("logs", recipe.logs.folder)
    return (" logs.validation logs.test", {"the logs": logs.episodes}) if logs else ("", {})


def _rubric_files(recipe: Recipe) -> dict[str, Path]:
    return dict(zip(("rubric", "base rubric"), rubric_folders(recipe.score.rubric), strict=False))


def _local(**sources: str | Source | None) -> dict[str, Path]:
    """Models that are folders can change under the same name, so their content counts as an input."""
    names = {role: s if isinstance(s, str) else s.name for role, s in sources.items() if s}
    return {role: Path(name) for role, name in names.items() if any(Path(name).glob("*config.json"))}


def stages(folder: RunFolder, recipe: Recipe) -> dict[str, Stage]:
    """Every stage up to the adapters, in order."""
    found: dict[str, Stage] = {}

    def add(name: str, keys: str, inputs: list[Path], outputs: list[Path], after: str = "", /, **more: Path) -> None:
        named = {path.relative_to(folder.root).as_posix(): path for path in inputs} | more
        command = "train" if name in ARMS else name
        needs = (found[after],) if after else ()
        found[name] = Stage(folder, recipe, name, command, tuple(keys.split()), named, tuple(outputs), needs)

    wanted, model, domains = recipe.generate, _local(model=recipe.model), _domain_files(recipe)
    tuned = model | _previous(recipe, "dpo")
    sources = [source.name for source in (wanted.rollout, wanted.teacher) if source]
    student = wanted.student_samples > 0 or wanted.natural_episodes > 0 or "base" in sources
    players = (wanted.rollout, wanted.teacher, Source(name="base") if student else None)
    split, logs = _logs(folder, recipe)
    keys = "seed world agent generate" + " model template" * student + split + " logs.planted logs.clean" * bool(logs)
    made = [folder.generated, folder.candidates]
    add(
        "generate",
        keys + _engine(*players) + _thinking(*players),
        [folder.episodes] if folder.imported == "plans" else [],
        made,
        **_local(rollout=wanted.rollout, teacher=wanted.teacher) | (tuned if student else {}) | domains | logs,
    )
    add(
        "score",
        "score" + (" model" if recipe.score.judge.name == "base" else "") + _engine(recipe.score.judge),
        made,
        [folder.scores],
        "generate",
        **_rubric_files(recipe) | _local(judge=recipe.score.judge),
    )
    sft, dpo = folder.rows("sft"), folder.rows("dpo")
    rendering = "model template thinking seed"
    add("build", f"{rendering} build", [*made, folder.scores], [sft, dpo, folder.card], "score", **model)
    training = (
        f"{rendering} runtime.dtype train.load_in_4bit train.share_prefixes train.validation train.lora train.sft"
    )
    add("sft", training, [sft], [folder.adapter("sft")], "build", **tuned)
    add("dpo", f"{training} train.dpo", [dpo, folder.adapter("sft")], [folder.adapter("dpo")], "sft", **model)
    control = f"{training} train.dpo.epochs world agent{split}"
    add(
        "clean",
        control,
        [sft, dpo],
        [folder.adapter("clean")],
        "build",
        **model | domains | logs | _previous(recipe, "clean"),
    )
    return found


def _players(folder: RunFolder, recipe: Recipe, **roles: Source | None) -> tuple[str, dict[str, Path]]:
    """The keys and files that these policies' episodes in the evaluation's workflows depend on."""
    own = {role: source.name for role, source in roles.items() if source and not source.url}
    student = any(name in ("base", *ARMS) for name in own.values())
    keys = f"{_IN_THE_WORLD} eval.seed policy" + (" model template" if student else "")
    inputs = _local(**{role: source for role, source in roles.items() if own.get(role) not in ARMS})
    for role, name in own.items():
        if name in ARMS:
            inputs["adapter" if role == "policy" else role] = folder.adapter(name)
    inputs |= (_local(model=recipe.model) if student else {}) | _domain_files(recipe)
    return keys + _engine(*roles.values()) + _thinking(*roles.values()), inputs


def eval_stage(folder: RunFolder, recipe: Recipe, name: str, source: Source, prompted: bool = False) -> Stage:
    keys, inputs = _players(folder, recipe, policy=source)
    keys += " eval.trials eval.waste_trials eval.stop_trials eval.samples"
    keys += " eval.temperature seed" * bool(recipe.eval.samples) + " eval.prompt" * prompted
    outputs = (folder.evaluation(name) / "trials.jsonl", folder.evaluation(name) / "metrics.json")
    return Stage(folder, recipe, f"eval/{name}", "eval", tuple(keys.split()), inputs, outputs, source=source)


def suite_stage(evaluation: Stage, suite: str) -> Stage:
    """A suite for the policy of that stage. `rubric` and `onsets` work on its trials."""
    folder, recipe, trials = evaluation.folder, evaluation.recipe, evaluation.outputs[0]
    judge, forecast = recipe.score.judge, recipe.eval.forecast
    if suite == "rubric":
        keys = "score" + " model" * (judge.name == "base") + _engine(judge)
        inputs = _rubric_files(recipe) | _local(judge=judge)
    elif suite in ("logs", "bfcl"):
        keys, inputs = _players(folder, recipe, policy=evaluation.source)
        tasks = folder.source_of("bfcl", recipe.eval.bfcl.folder) if suite == "bfcl" else None
        more, files = _logs(folder, recipe) if suite == "logs" else ("", {"the tasks": tasks.episodes} if tasks else {})
        keys = keys.replace(_IN_THE_WORLD, "agent.protocol agent.max_tokens") + more
        keys += " eval.split eval.logs agent.max_malformed" if suite == "logs" else " eval.bfcl.tasks"
        keys += " eval.prompt" * ("eval.prompt" in evaluation.keys)
        inputs = {name: path for name, path in inputs.items() if name not in _domain_files(recipe)} | files
    else:
        others = {"assessor": forecast.assessor, "helper": forecast.helper} if suite == "onsets" else {}
        keys, inputs = _players(folder, recipe, policy=evaluation.source, **others)
        keys += f" eval.{'forecast' if others else suite}" + " eval.prompt" * ("eval.prompt" in evaluation.keys)
    on_trials = suite in ("rubric", "onsets")
    return replace(
        evaluation,
        name=f"{evaluation.name}/{suite}",
        keys=tuple(keys.split()),
        inputs=inputs | ({"trials": trials} if on_trials else {}),
        outputs=(trials.with_name(f"{suite}.jsonl"), trials.with_name(f"{suite}.json")),
        needs=(evaluation,) if on_trials else (),
    )


def forecast_stage(onsets: Sequence[Stage]) -> Stage:
    """Fits the forecaster on what those stages found."""
    folder, inputs = onsets[0].folder, {stage.name: stage.outputs[0] for stage in onsets}
    outputs = (folder.evaluation("forecast.jsonl"), folder.evaluation("forecast.json"))
    return Stage(folder, onsets[0].recipe, "forecast", "eval", ("eval.forecast",), inputs, outputs, tuple(onsets))


def probe_stage(folder: RunFolder, recipe: Recipe) -> Stage:
    """Finds the faults that the previous round's model still fails."""
    keys = "model template thinking seed world agent train.round_trials" + _engine(Source(name="base"))
    inputs = _previous(recipe, "dpo") | _local(model=recipe.model) | _domain_files(recipe)
    return Stage(folder, recipe, "probe", "run", tuple(keys.split()), inputs, (folder.failures,))


def audit_stage(folder: RunFolder, recipe: Recipe, name: str, labels: Path | None) -> Stage:
    judge, second = recipe.score.judge, recipe.audit.second_judge
    keys = "model seed world agent score audit.pairs audit.probes audit.vetoed audit.second_judge"
    inputs = _rubric_files(recipe) | _local(judge=judge, second=second) | _domain_files(recipe)
    return Stage(
        folder,
        recipe,
        f"audit/{name}",
        "audit",
        tuple((keys + _engine(judge, second)).split()),
        inputs | ({"labels": labels} if labels else {}),
        (folder.audit(name) / "cases.jsonl", folder.audit(name) / "audit.json"),
    )
