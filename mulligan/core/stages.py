"""What each stage reads and writes, and so when it must be done again."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from mulligan.core.errors import MulliganError
from mulligan.core.files import shipped, write_text
from mulligan.core.folder import RunFolder, content_hash
from mulligan.core.progress import say
from mulligan.core.recipe import ARMS, Recipe, Source, load_recipe
from mulligan.core.records import Json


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

    def _settings(self) -> Json:
        values = self.recipe.model_dump(mode="json")
        flat = _flatten(values | ({"policy": self.source.model_dump()} if self.source else {}))
        return {
            path: value
            for path, value in flat.items()
            if any(f"{path}.".startswith(f"{key}.") for key in self.keys) and not path.endswith(".api_key_env")
        }

    def _hashes(self) -> dict[str, str]:
        return {name: content_hash(path) for name, path in self.inputs.items()}

    def why_due(self) -> str | None:
        """Why the stage has to run, or None if its output is up to date."""
        entry = self.folder.manifest().stages.get(self.name)
        if entry is None:
            return "has not been run"
        if gone := [path for path in self.outputs if not path.exists()]:
            return f"has lost {gone[0]}"
        for key, value in self._settings().items():
            # A key that is newer than the stage's output leaves that output standing until a user sets the key.
            if entry.settings.get(key, _defaults().get(key)) != value:
                return f"was run with {key}={entry.settings.get(key)}, not {value}"
        if changed := [name for name, value in self._hashes().items() if entry.inputs.get(name) != value]:
            return f"was run before a change to {changed[0]}"
        return None

    def pending(self) -> bool:
        """Whether this stage, or one before it, has to run."""
        return any(need.pending() for need in self.needs) or self.why_due() is not None

    def check_needs(self) -> None:
        for need in self.needs:
            need.check_needs()
            if reason := need.why_due():
                raise MulliganError(
                    f"{self.name} needs {need.name}, which in {self.folder.root} {reason}; "
                    f"run `mulligan {need.command}` first, with the same recipe and overrides"
                )

    def run(self, work: Callable[[], Json], *, main: bool = True) -> None:
        """Do `work` unless it is up to date. Of several ranks, only the main one speaks and records."""
        self.check_needs()
        if self.why_due() is None:
            if main:
                say(f"{self.name}: up to date")
            return
        hashes, started = self._hashes(), time.monotonic()
        counts = work()
        if main:
            seconds = round(time.monotonic() - started, 1)
            self.folder.record(self.name, self._settings(), hashes, seconds, counts)
            self._save_recipe()
            shown = [f"{key.replace('_', ' ')} {value:,}" for key, value in counts.items() if isinstance(value, int)]
            say(f"{self.name}: {', '.join(shown)} ({seconds:.0f} s)")

    def _save_recipe(self) -> None:
        """An evaluation may run under other settings, which must not replace those that the data was made with."""
        recipe, path = self.recipe, self.folder.recipe
        if self.command == "eval" and path.exists():
            recipe = load_recipe(path).but(eval=recipe.eval)
        write_text(path, yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False))


def _flatten(values: Json, prefix: str = "") -> Json:
    flat: Json = {}
    for key, value in values.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


@cache
def _defaults() -> Json:
    return _flatten(Recipe(model="").model_dump(mode="json"))


def _domain_files(recipe: Recipe) -> dict[str, Path]:
    return {f"domain {path.name}": path for path in recipe.world.domain_files}


def rubric_folder(recipe: Recipe) -> Path:
    for path in (Path(recipe.score.rubric), shipped("rubric", recipe.score.rubric)):
        if (path / "items.yaml").is_file():
            return path
    raise MulliganError(f"score.rubric: '{recipe.score.rubric}' is neither 'sde' nor a folder that holds items.yaml")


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
    sources = [source.name for source in (wanted.rollout, wanted.teacher) if source]
    student = wanted.student_samples > 0 or wanted.natural_episodes > 0 or "base" in sources
    add(
        "generate",
        "seed world agent generate" + (" model template runtime.dtype" if student else ""),
        [folder.episodes] if folder.imported else [],
        [folder.episodes, folder.candidates],
        **_local(rollout=wanted.rollout, teacher=wanted.teacher) | (model if student else {}) | domains,
    )
    made = [folder.episodes, folder.candidates]
    add(
        "score",
        "score" + (" model" if recipe.score.judge.name == "base" else ""),
        made,
        [folder.scores],
        "generate",
        rubric=rubric_folder(recipe),
        **_local(judge=recipe.score.judge),
    )
    sft, dpo = folder.rows("sft"), folder.rows("dpo")
    add("build", "model template seed build", [*made, folder.scores], [sft, dpo, folder.card], "score", **model)
    training = "model template seed runtime.dtype train.lora train.sft"
    add("sft", training, [sft], [folder.adapter("sft")], "build", **model)
    add("dpo", f"{training} train.dpo", [dpo, folder.adapter("sft")], [folder.adapter("dpo")], "sft", **model)
    control = f"{training} train.dpo.epochs world agent"
    add("clean", control, [sft, dpo], [folder.adapter("clean")], "build", **model | domains)
    return found


def eval_stage(folder: RunFolder, recipe: Recipe, name: str, source: Source) -> Stage:
    arm = not source.url and source.name in ARMS
    student = arm or (not source.url and source.name == "base")
    inputs = {"adapter": folder.adapter(source.name)} if arm else _local(policy=source)
    return Stage(
        folder,
        recipe,
        f"eval/{name}",
        "eval",
        ("world", "agent", "eval", "runtime.dtype", "policy", *(["model", "template"] if student else [])),
        inputs | (_local(model=recipe.model) if student else {}) | _domain_files(recipe),
        (folder.evaluation(name) / "trials.jsonl", folder.evaluation(name) / "metrics.json"),
        source=source,
    )
