"""Declares what each stage reads and writes, which decides when the stage must run again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os.path import relpath
from pathlib import Path

from mulligan.core.dependencies import KEY, NOTHING, Dependencies, files, keys
from mulligan.core.folder import RunFolder, previous_adapter
from mulligan.core.methods import ARMS, CONTROL, DPO, METHODS, SFT
from mulligan.core.recipe import BASE, VLLM_KEYS, Recipe, Source, domain_file, rubric_folders
from mulligan.core.records import DEFINITION
from mulligan.core.stage import CODE, POLICY, Stage
from mulligan.core.user_files import code_behind

_ENGINE = keys(KEY.runtime.dtype, KEY.runtime.backend, *(KEY.runtime.vllm[option] for option in VLLM_KEYS))
"""The settings that change the replies of a model that Mulligan loads itself."""
_TRAINING = keys(KEY.train.load_in_4bit, KEY.train.share_prefixes, KEY.train.validation, KEY.train.lora, KEY.train.sft)
_BOOKKEEPING = (
    *("logging_steps", "logging_strategy", "logging_first_step", "logging_nan_inf_filter", "log_level", "disable_tqdm"),
    *("log_level_replica", "log_on_each_node", "run_name", "project", "include_num_input_tokens_seen"),
    *("save_strategy", "save_total_limit", "save_only_model", "save_on_each_node", "ddp_timeout"),
    *("dataloader_num_workers", "dataloader_pin_memory", "dataloader_persistent_workers", "dataloader_prefetch_factor"),
    *("per_device_eval_batch_size", "eval_accumulation_steps", "eval_on_start", "torch_empty_cache_steps"),
    *("gradient_checkpointing", "activation_checkpointing", "gradient_checkpointing_kwargs", "activation_offloading"),
)
"""The trainers' options that change what is logged, or how much memory is used, and not what is learned."""
_IDLE_OPTIONS = keys(*(getattr(KEY.train, arm).options[name] for arm in METHODS for name in _BOOKKEEPING))
_ONE_TURN = keys(KEY.agent.protocol, KEY.agent.max_tokens)
_PROMPT = keys(KEY.eval.prompt)
LOGS_DEFINITION = 2
"""The version of the logs suite's rules. That suite runs no task, so it is versioned apart from the trials."""


def _weights(role: str, name: str) -> Dependencies:
    """Returns a dependency on a local model's files, since a folder can change under the same name."""
    return files({role: Path(name)}).when(name and any(Path(name).glob("*config.json")))


def _model(role: str, source: Source | None) -> Dependencies:
    return _weights(role, source.name) | _ENGINE.when(source.in_process) if source else NOTHING


def _player(role: str, source: Source | None) -> Dependencies:
    """Returns the dependencies of a model, script or agent that takes turns.

    Unlike a judge, a model also depends on `thinking`.
    """
    if source and source.function:
        return files({source.function[0].name: source.function[0]}) | _code([source.function[0]])
    return _model(role, source) | keys(KEY.thinking).when(source and (source.url or source.in_process))


def _student(recipe: Recipe) -> Dependencies:
    return keys(KEY.model, KEY.template, KEY.thinking) | _weights("model", recipe.model_name).when(recipe.has_weights)


def _previous(recipe: Recipe, *, control: bool = False) -> Dependencies:
    return files({"the previous round's adapter": previous_adapter(recipe, control=control)})


def _code(domains: Iterable[Path | None]) -> Dependencies:
    found = [(file, domain.parent) for domain in filter(None, domains) for file in code_behind(domain)]
    return files({f"{CODE}{relpath(file, beside)}": file for file, beside in found})


def _world(recipe: Recipe) -> Dependencies:
    own = recipe.world.domain_files
    return keys(KEY.world, KEY.agent) | files({f"domain {path.name}": path for path in own}) | _code(own)


def _logs(folder: RunFolder, recipe: Recipe, *more: object) -> Dependencies:
    """Returns a dependency on the logs, their split and any `more` keys, or on nothing if the run has no logs."""
    logs = folder.source_of("logs", recipe.logs.folder)
    return keys(KEY.logs.validation, KEY.logs.test, *more) | files({"the logs": logs.episodes}) if logs else NOTHING


def _bfcl(folder: RunFolder, recipe: Recipe) -> Dependencies:
    tasks = folder.source_of("bfcl", recipe.eval.bfcl.folder)
    return keys(KEY.eval.bfcl.tasks) | files({"the tasks": tasks.episodes if tasks else None})


def _judge(recipe: Recipe) -> Dependencies:
    judge = recipe.score.judge
    rubric = files(dict(zip(("rubric", "base rubric"), rubric_folders(recipe.score.rubric), strict=False)))
    found = keys(KEY.score) | rubric | _model("judge", judge) | keys(KEY.model).when(judge.name == "base")
    for_models = keys(KEY.score.attempts, KEY.score.max_tokens, KEY.score.max_reason)
    return found.without(for_models.when(judge.name == "rules"))


def _generation(folder: RunFolder, recipe: Recipe) -> Dependencies:
    wanted = recipe.generate
    players = {
        "rollout": wanted.rollout,
        "teacher": wanted.teacher,
        "finisher": wanted.finisher,
        "user": recipe.world.user,
    }
    has_a_part = (
        wanted.wants_student or wanted.natural_episodes > 0 or BASE in (wanted.rollout, wanted.teacher, wanted.finisher)
    )
    found = keys(KEY.seed, KEY.generate) | keys(KEY.train.control).when(recipe.asks_student)
    found = found.without(keys(KEY.generate.student).when(not has_a_part))
    if recipe.student != BASE:  # then `base` is a server, and how local models are run changes nothing
        players = {role: recipe.student if one == BASE and role != "user" else one for role, one in players.items()}
        players["student"] = recipe.student if has_a_part else None
    found |= files({"episodes.jsonl": folder.episodes}).when(folder.imported == "plans")
    for role, source in players.items():
        found |= _player(role, source)
    if (has_a_part and recipe.student == BASE) or any(one and one.name == "base" for one in players.values()):
        found |= _student(recipe) | _ENGINE | _previous(recipe)
    else:  # a stored run may list the student's files, since earlier releases asked it for answers
        found = found.without(Dependencies(files=(_student(recipe) | _previous(recipe)).files))
    found = found.without(keys(KEY.generate.playouts).when(wanted.finisher == Source(name="reference")))
    return found | _world(recipe) | _logs(folder, recipe, KEY.logs.planted, KEY.logs.clean)


def _played_in_training(recipe: Recipe) -> Dependencies:
    made = KEY.generate
    found = keys(made.episodes, made.stop_episodes, made.clean_episodes, made.weights) | _ENGINE
    found |= _world(recipe) | _player("user", recipe.world.user)
    return (found | _judge(recipe).when(recipe.train.grpo.rubric_weight)).without(keys(KEY.train.sft))


def stages(folder: RunFolder, recipe: Recipe) -> dict[str, Stage]:
    """Returns the stages from `generate` to the training of each arm, in order."""

    def stage(name: str, reads: list[Path], more: Dependencies, writes: list[Path], *needs: Stage) -> Stage:
        own = files({path.relative_to(folder.root).as_posix(): path for path in reads})
        return Stage(folder, recipe, name, "train" if name in ARMS else name, own | more, tuple(writes), needs)

    made, rows, pairs = [folder.generated, folder.candidates], folder.rows(SFT.name), folder.rows(DPO.name)
    rendering, adapter = _student(recipe) | keys(KEY.seed), folder.adapter
    idle = _IDLE_OPTIONS | keys(KEY.train.sft.tree_tokens).when(not recipe.train.share_prefixes)
    training = (rendering | keys(KEY.runtime.dtype) | _TRAINING).without(idle)
    control = training | keys(KEY.train.dpo.epochs) | _world(recipe) | _logs(folder, recipe)
    control = control.without(files({"data/twins.jsonl": folder.rows("twins")}).when(not recipe.has_twins))
    generate = stage("generate", [], _generation(folder, recipe), made)
    judging = _judge(recipe) | keys(KEY.build.use_veto).when(recipe.score.judge.name != "rules")
    score = stage("score", made, judging, [folder.scores], generate)
    twins = [folder.rows("twins")] * recipe.has_twins
    mix = recipe.build.mix_file
    selection = rendering | keys(KEY.build) | files({"build.mix_file": Path(mix).expanduser() if mix else None})
    selection = selection.without(keys(KEY.build.mix_share, KEY.build.mix_redact).when(not mix))
    build = stage("build", [*made, folder.scores], selection, [rows, pairs, *twins, folder.card], score)
    found = {one.name: one for one in (generate, score, build)}
    for arm, method in METHODS.items():
        before, more = recipe.train.before(arm), training | keys(getattr(KEY.train, arm))
        more |= _previous(recipe).when(not before) | (NOTHING if method.built else _played_in_training(recipe))
        reads = [*[folder.rows(arm)] * method.built, *([adapter(before)] if before else [])]
        found[arm] = stage(arm, reads, more, [adapter(arm)], *[found[before]] if before else [build] * method.built)
    reads = [rows, *[pairs] * (DPO.name in recipe.train.method), *twins]
    found[CONTROL] = stage(CONTROL, reads, control | _previous(recipe, control=True), [adapter(CONTROL)], build)
    return found


def _eval_player(folder: RunFolder, recipe: Recipe, role: str, source: Source | None) -> Dependencies:
    """Returns the dependencies of an evaluation's player, which may be the student with one of the run's adapters."""
    name = source.name if source and not source.url else None
    if name in ARMS:
        return files({"adapter" if role == "policy" else role: folder.adapter(name)}) | _student(recipe) | _ENGINE
    return _player(role, source) | _student(recipe).when(name == "base")


def _eval_world(folder: RunFolder, recipe: Recipe) -> Dependencies:
    return (
        _world(recipe).without(keys(KEY.world.composed).when(recipe.eval.split != "train"))
        | keys(KEY.eval.split, KEY.eval.composed)
        | _eval_player(folder, recipe, "user", recipe.world.user)
    )


def _policy(folder: RunFolder, recipe: Recipe, source: Source | None, prompted: bool) -> Dependencies:
    return POLICY | keys(KEY.eval.seed) | _eval_player(folder, recipe, "policy", source) | _PROMPT.when(prompted)


def eval_stage(folder: RunFolder, recipe: Recipe, name: str, source: Source, prompted: bool = False) -> Stage:
    """Returns the stage that plays the trials with one policy."""
    source = recipe.resolved(source)
    found = _policy(folder, recipe, source, prompted) | _eval_world(folder, recipe)
    found |= keys(KEY.eval.trials, KEY.eval.waste_trials, KEY.eval.stop_trials, KEY.eval.weights, KEY.eval.samples)
    found |= keys(KEY.eval.temperature, KEY.seed).when(recipe.eval.samples)
    outputs = (folder.evaluation(name) / "trials.jsonl", folder.evaluation(name) / "metrics.json")
    return Stage(folder, recipe, f"eval/{name}", "eval", found, outputs, source=source, definition=DEFINITION)


@dataclass(frozen=True)
class _Suite:
    """A suite's dependencies: its `own` keys and files, and whether it runs the policy and reads the trials."""

    own: Callable[[RunFolder, Recipe], Dependencies]
    plays: bool = True
    reads_trials: bool = False
    definition: int = DEFINITION


def _onsets(folder: RunFolder, recipe: Recipe) -> Dependencies:
    assessor = _eval_player(folder, recipe, "assessor", recipe.eval.forecast.assessor)
    helper = _eval_player(folder, recipe, "helper", recipe.eval.forecast.helper)
    return assessor | helper | _eval_world(folder, recipe) | keys(KEY.eval.forecast)


def _held_out_logs(folder: RunFolder, recipe: Recipe) -> Dependencies:
    return _logs(folder, recipe) | _ONE_TURN | keys(KEY.agent.max_malformed, KEY.eval.split, KEY.eval.logs)


def _regression(folder: RunFolder, recipe: Recipe) -> Dependencies:
    own = files({f"domain {name}": domain_file(name) for name in recipe.eval.regression_domains or ()})
    own |= _code(map(domain_file, recipe.eval.regression_domains or ()))
    return own | keys(
        KEY.eval.regression_tasks, KEY.eval.regression_domains, KEY.eval.split, KEY.world.domains, KEY.agent
    )


def _decisions(folder: RunFolder, recipe: Recipe) -> Dependencies:
    return _eval_world(folder, recipe) | keys(KEY.eval.decision_episodes, KEY.eval.stop_trials)


_SUITES = {
    "decisions": _Suite(_decisions),
    "regression": _Suite(_regression),
    "logs": _Suite(_held_out_logs, definition=LOGS_DEFINITION),
    "bfcl": _Suite(lambda folder, recipe: _bfcl(folder, recipe) | _ONE_TURN, definition=1),
    "reflection": _Suite(lambda folder, recipe: _eval_world(folder, recipe) | keys(KEY.eval.reflection)),
    "memory": _Suite(lambda folder, recipe: _eval_world(folder, recipe) | keys(KEY.eval.memory)),
    "onsets": _Suite(_onsets, reads_trials=True),
    "conduct": _Suite(lambda folder, recipe: _judge(recipe), plays=False, reads_trials=True, definition=1),
    "rubric": _Suite(lambda folder, recipe: _judge(recipe), plays=False, reads_trials=True, definition=1),
}


def suite_stage(evaluation: Stage, name: str) -> Stage:
    """Returns the stage that runs a suite for the policy of this evaluation."""
    folder, recipe, trials, suite = evaluation.folder, evaluation.recipe, evaluation.outputs[0], _SUITES[name]
    policy = _policy(folder, recipe, evaluation.source, prompted=_PROMPT.keys <= evaluation.depends_on.keys)
    found = policy.when(suite.plays) | suite.own(folder, recipe) | files({"trials": trials}).when(suite.reads_trials)
    outputs = (trials.with_name(f"{name}.jsonl"), trials.with_name(f"{name}.json"))
    needs = (evaluation,) if suite.reads_trials else ()
    return Stage(
        folder, recipe, f"{evaluation.name}/{name}", "eval", found, outputs, needs, evaluation.source, suite.definition
    )


def forecast_stage(onsets: Sequence[Stage]) -> Stage:
    """Returns the stage that fits the forecaster on the output of these stages."""
    folder, found = onsets[0].folder, keys(KEY.eval.forecast) | files({one.name: one.outputs[0] for one in onsets})
    outputs = (folder.evaluation("forecast.jsonl"), folder.evaluation("forecast.json"))
    return Stage(folder, onsets[0].recipe, "forecast", "eval", found, outputs, tuple(onsets))


def probe_stage(folder: RunFolder, recipe: Recipe) -> Stage:
    """Returns the stage that finds the faults which the previous round's model still fails."""
    found = _previous(recipe) | _student(recipe) | _ENGINE | _world(recipe)
    return Stage(folder, recipe, "probe", "run", found | keys(KEY.seed, KEY.train.round_trials), (folder.failures,))


def audit_stage(folder: RunFolder, recipe: Recipe, name: str, labels: Path | None) -> Stage:
    """Returns the stage that tests the judge on turns with known flaws, and against a sheet of `labels`."""
    found = _judge(recipe) | _model("second", recipe.audit.second_judge) | _world(recipe) | files({"labels": labels})
    found |= keys(KEY.audit.calibration, KEY.audit.pairs, KEY.audit.probes, KEY.audit.vetoed, KEY.audit.second_judge)
    found |= keys(KEY.audit.claims, KEY.model, KEY.seed)
    outputs = (folder.audit(name) / "cases.jsonl", folder.audit(name) / "audit.json")
    return Stage(folder, recipe, f"audit/{name}", "audit", found, outputs)


class _TasksStage(Stage):
    """The stage of `mulligan tasks`.

    It is always due, as it writes to the user's task file, which the manifest does not track.
    """

    def why_due(self) -> str:
        return "looks for what the task file lacks"

    def _save_recipe(self) -> None:
        """Saves nothing.

        The stage may run with other settings, such as a stronger model, than those that made the data.
        """


def tasks_stage(folder: RunFolder, recipe: Recipe, environment: str, source: Source | None) -> Stage:
    """Returns the stage that finds known-good calls in the logs, and by having `source` play the requests."""
    source, own = source and recipe.resolved(source), recipe.world.domain_files
    found = POLICY | keys(KEY.seed, KEY.agent, KEY.generate.temperature, KEY.world.user)
    found |= files({f"domain {path.name}": path for path in own}) | _code(own)
    found |= _eval_player(folder, recipe, "policy", source) | _eval_player(folder, recipe, "user", recipe.world.user)
    outputs = (folder.found_tasks(environment),)
    return _TasksStage(folder, recipe, f"tasks/{environment}", "tasks", found, outputs, source=source)
