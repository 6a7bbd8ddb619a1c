"""What each stage reads and writes, and so when it must be done again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mulligan.core.folder import RunFolder, previous_adapter
from mulligan.core.recipe import ARMS, VLLM_KEYS, Recipe, Source, rubric_folders
from mulligan.core.stage import Stage

_IN_THE_WORLD = "world agent eval.split eval.composed"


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
