"""A study: every arm and seed of a recipe, each made in an ordinary run folder and kept as a piece."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from mulligan.core.errors import MulliganError
from mulligan.core.files import AnyPath, read_records, write_records, writing
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import seed_of
from mulligan.core.methods import ARMS, DPO, SFT
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe, TrainSettings
from mulligan.core.recipe_file import load_recipe, overridden
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.core.stage_graph import eval_stage, stages
from mulligan.core.trials import Trial
from mulligan.envs.replay.borrowing import with_borrowed
from mulligan.eval.pieces import Piece, read_piece, row_of
from mulligan.eval.study import PAIR_ARMS, findings
from mulligan.pipeline.journal import with_cap_left
from mulligan.pipeline.policy_names import read_policy
from mulligan.pipeline.preflight import check_ahead, check_training_ahead
from mulligan.pipeline.run import Run, run_in
from mulligan.report.study import FILES, write_study
from mulligan.rollout.sampling import workflows_in

_JUDGED_WHOLE = "rubric-only"
"""The arm in whose folder the pool is made, since without the veto every candidate gets a verdict."""
_OTHER_TRIALS = ("waste_trials", "stop_trials")
"""The keys of `eval` for the trials that only the main arms play."""


def _with_needs(stage: Stage) -> list[Stage]:
    return [*(earlier for need in stage.needs for earlier in _with_needs(need)), stage]


class _StudyCell:
    """One arm with one seed. A seed's arms share a run folder, except those on choosing pairs.

    Each of those has a folder of its own, and trains DPO from the seed's `sft` on one pool of that model's candidates.
    """

    def __init__(self, root: Path, recipe: Recipe, arm: str, seed: int) -> None:
        self.arm, self.seed, self._root, pooled = arm, seed, root, arm in PAIR_ARMS
        self._policy = DPO.name if pooled else arm
        self._start = _StudyCell(root, recipe, SFT.name, seed) if pooled else None
        self._pool = _StudyCell(root, recipe, _JUDGED_WHOLE, seed) if pooled and arm != _JUDGED_WHOLE else None
        self._folder = RunFolder(root / "-".join(["seed", str(seed), *[arm] * pooled]))
        main = arm in recipe.study.arms and not pooled
        trials = min(recipe.eval.trials, recipe.study.baseline_trials)
        fewer = recipe.eval.but(trials=trials, **dict.fromkeys(_OTHER_TRIALS, 0))
        recipe = recipe.but(seed=seed, train=recipe.train.but(control=not pooled), eval=recipe.eval if main else fewer)
        if self._start:
            recipe = overridden(recipe.model_dump(mode="json"), recipe.study.pool, "study.pool")
            recipe = recipe.but(
                seed=seed_of(seed, "pool"),
                previous=f"{self._start._folder.root.resolve()}:{SFT.name}",
                build=recipe.build.but(**PAIR_ARMS[arm]),
                train=recipe.train.but(method=(DPO.name,)),
            )
        self._recipe = recipe
        self.spec, recipe = read_policy(self._policy), with_borrowed(self._recipe, self._folder)
        self._stages = stages(self._folder, recipe)
        self.evaluation = eval_stage(self._folder, recipe, self.spec.name, self.spec.source, self.spec.prompted)
        self._adapter = self.spec.source.name if self.spec.source.name in ARMS else None
        self._training = _with_needs(self._stages[self._adapter]) if self._adapter else []
        self._chain = [*self._training, self.evaluation]
        self.name = arm if pooled else self.spec.name
        self._file = root / "pieces" / f"{self.name}-{seed}.json"

    def __str__(self) -> str:
        return f"{self.name} of seed {self.seed}"

    def stored(self) -> Piece | None:
        """Its piece, unless that is out of date. One that was made elsewhere can be judged only by its settings."""
        piece = read_piece(self._file) if self._file.exists() else None
        if piece is None:
            return None
        settings = piece.settings
        if piece.format_version < 3:  # those studies played no waste or stop trials, whatever their recipe said
            settings = settings | {f"eval.{key}": getattr(self._recipe.eval, key) for key in _OTHER_TRIALS}
        if any(stage.changed_since(settings) for stage in self._chain):
            return None
        if self._start and any(stage.changed_since(piece.settings.get("start", {})) for stage in self._start._training):
            return None
        made_here = self.evaluation.outputs[0].exists()
        return None if made_here and any(stage.pending() for stage in self._chain) else piece

    def check(self, trainable: list[TrainSettings]) -> None:
        """`trainable` holds the training settings that other cells have checked, which takes seconds each time."""
        if self._start:
            self._start.check(trainable)
        trained = [stage.name for stage in self._chain if stage.name in ARMS]
        if trained and self._recipe.train not in trainable:
            check_training_ahead(self._recipe.but(previous=None), self._folder)
            trainable.append(self._recipe.train)
        check_ahead(self._recipe.but(previous=None), self._folder, trained, [self.spec])

    def make(self) -> None:
        if self._adapter:
            self._train()
        self._run().evaluate([self._policy])
        trained = {name.partition("/")[0] for name in workflows_in(self._recipe, "train")}
        entries = {stage.name: self._folder.manifest().stages[stage.name] for stage in self._chain}
        piece = Piece(
            arm=self.name,
            seed=self.seed,
            settings=self._settings(self._chain)
            | ({"start": start._settings(start._training)} if (start := self._start) else {}),
            stages={name: {"seconds": entry.seconds, **entry.counts} for name, entry in entries.items()},
            libraries=entries[self.evaluation.name].libraries,
            trials=dict(
                row_of(trial, trained)
                for trial in read_records(self.evaluation.outputs[0], Trial)
                if trial.setup.faults
            ),
        )
        write_records(self._file, [piece])

    def _run(self) -> Run:
        """Its run, under what the other folders have left of the study's spending cap."""
        others = [RunFolder(path) for path in self._root.glob("seed-*") if path != self._folder.root]
        return run_in(with_cap_left(self._recipe, others), self._folder)

    def _settings(self, chain: Sequence[Stage]) -> Json:
        entries = self._folder.manifest().stages
        return {key: value for stage in chain for key, value in entries[stage.name].settings.items()}

    def _score(self) -> None:
        """Unless its data is built: a server's late answer would void the arms trained on it."""
        if self._start:
            self._start._train()
        if self._pool:
            self._pool._score()
            with self._folder.locked():
                for name in ("generate", "score"):
                    self._stages[name].adopt(self._pool._stages[name])
        elif self._stages["build"].pending():
            self._run().generate()
            self._run().score()

    def _train(self) -> None:
        self._score()
        self._run().build()
        self._run().train([stage.name for stage in self._training if stage.name in ARMS])


def _cells(recipe: Recipe, root: Path) -> list[_StudyCell]:
    if recipe.train.rounds > 1 or recipe.previous:
        raise MulliganError("a study trains each arm once from the base model; leave out train.rounds and previous")
    if not recipe.eval.trials:
        raise MulliganError("a study compares its arms on trials; raise eval.trials")
    if recipe.train.method != (SFT.name, DPO.name):
        raise MulliganError("a study's arms are those of train.method=[sft, dpo]")
    if not (recipe.build.use_rubric and recipe.build.use_veto):
        raise MulliganError("a study's dpo uses both the rubric and the veto; veto-only and rubric-only are its arms")
    study = recipe.study
    cells = [_StudyCell(root, recipe, arm, seed) for arm in study.arms for seed in study.seeds(arm, recipe.seed)]
    cells += [_StudyCell(root, recipe, policy, recipe.seed) for policy in study.baselines]
    cells.sort(key=lambda cell: cell.name.partition("+")[0] in (*ARMS, *PAIR_ARMS))
    if twice := [cell for n, cell in enumerate(cells) if str(cell) in map(str, cells[:n])]:
        raise MulliganError(f"study.baselines: {twice[0].name} is in the study already")
    return cells


def _summary(root: Path, recipe: Recipe, cells: Sequence[_StudyCell]) -> Json:
    with writing(root), FileLock(root / ".lock"):  # the seeds may run side by side
        stored = {cell: cell.stored() for cell in cells}
        pieces = [piece for piece in stored.values() if piece]
        found = findings(pieces, [cell.arm for cell in cells]) | {
            "trained": list(recipe.study.arms),
            "to_do": [str(cell) for cell, piece in stored.items() if not piece],
        }
        write_study(root, pieces, found)
    return found


def run_study(
    recipe: AnyPath,
    out: AnyPath | None = None,
    overrides: Sequence[str] = (),
    *,
    arms: Sequence[str] = (),
    seeds: Sequence[int] = (),
) -> Json:
    """Train and evaluate the arms and seeds of a recipe's `study`, or only those named, and return the findings.

    `study.csv`, `study.md` and `study.svg` are written after each. What is finished is not done again.
    """
    loaded, root = load_recipe(recipe, overrides), RunFolder.of(recipe, out).root
    cells = _cells(loaded, root)
    for given, known in ((arms, [cell.arm for cell in cells]), (seeds, [cell.seed for cell in cells])):
        if unknown := [one for one in given if one not in known]:
            raise MulliganError(f"the study has no {unknown[0]!r}; it has {', '.join(map(str, dict.fromkeys(known)))}")
    chosen = [cell for cell in cells if cell.arm in (arms or [cell.arm]) and cell.seed in (seeds or [cell.seed])]
    if not chosen:
        raise MulliganError(f"the study gives {', '.join(arms)} no such seed; add it in study.arms")
    if not (root / "pieces").is_dir() and (taken := [name for name in FILES if (root / name).exists()]):
        raise MulliganError(
            f"{root} is no study's folder, and a study would replace its {taken[0]}; choose another --out"
        )
    due = sorted(
        (cell for cell in chosen if cell.evaluation.unanswered or not cell.stored()), key=lambda cell: cell.seed
    )
    trainable: list[TrainSettings] = []
    for cell in due:
        cell.check(trainable)
    for number, cell in enumerate(due, 1):
        say(f"Study: {cell} ({number} of {len(due)})")
        cell.make()
        _summary(root, loaded, cells)
    return _summary(root, loaded, cells)
