"""A run: one recipe, one folder, and the stages between them."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from mulligan.agent.policies import is_scripted
from mulligan.agent.sampling import faulted_setups
from mulligan.agent.staging import stage
from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, validated
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.progress import say, wait_for
from mulligan.core.recipe import ARMS, TINY_MODEL, Recipe, Source, load_recipe
from mulligan.core.records import Json
from mulligan.core.stages import eval_stage, stages
from mulligan.data_gen.build import build
from mulligan.data_gen.generate import generate
from mulligan.data_gen.replan import replan
from mulligan.eval.evaluate import evaluate, trial_setups
from mulligan.models.sources import locate
from mulligan.pipeline.estimate import time_estimate
from mulligan.rubric.scoring import RULES, check_judge, score
from mulligan.train.arms import train_arm
from mulligan.world.layers import LAYERS


class Run:
    """The stages of one recipe in one folder. A stage whose output is up to date is not done again.

    `recipe` is a YAML file or the name of a shipped recipe, `out` defaults to `runs/RECIPE`, and `overrides` are
    `key=value` strings as on the command line. Every method raises `MulliganError` for what a user can put right.
    """

    def __init__(
        self, recipe: str | PathLike[str], out: str | PathLike[str] | None = None, overrides: Sequence[str] = ()
    ) -> None:
        self._recipe = load_recipe(Path(recipe), overrides)
        self._folder = RunFolder.of(Path(recipe), Path(out) if out else None)
        self._stages = stages(self._folder, self._recipe)
        self._arms = ["sft", "dpo", *(["clean"] if self._recipe.train.control else [])]

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._folder.root

    def all(self) -> dict[str, Json]:
        """Every stage in order. Returns what `evaluate` returns."""
        self._preflight()
        self.generate()
        self.score()
        self.build()
        self.train()
        return self.evaluate()

    def generate(self) -> Json:
        """Roll out episodes and gather candidates, or let a model replan on imported ones. Returns the counts."""
        work = replan if self._folder.imported else generate
        return self._do("generate", lambda: wait_for(work(self._recipe, self._folder)))

    def score(self) -> Json:
        """Score every candidate against the rubric. Returns the counts, and each dimension's mean under `means`."""
        return self._do("score", lambda: wait_for(score(self._recipe, self._folder)))

    def build(self) -> Json:
        """Write the SFT rows, the DPO pairs and their data card. Returns the counts."""
        return self._do("build", partial(build, self._recipe, self._folder))

    def train(self) -> dict[str, Json]:
        """Train `sft`, then `dpo` from it, and `clean` if the recipe asks. Returns each one's counts."""
        return {arm: self._do(arm, partial(train_arm, arm, self._recipe, self._folder)) for arm in self._arms}

    def evaluate(self, policies: Sequence[str] = ()) -> dict[str, Json]:
        """Evaluate policies, by default the base model and the run's adapters. Returns each one's metrics by name.

        A policy that ends in a retry layer, as `dpo+B6` does, is evaluated on top of that layer.
        """
        trained = [arm for arm in ARMS if arm in self._arms and self._folder.adapter(arm).exists()]
        named = [_policy(text) for text in policies or ["base", *trained]]
        results = {}
        with self._folder.locked():
            for source, _ in named:
                self._check(source)
            for source, layer in named:
                name = _folder_name(source) + (f"+{layer}" if layer else "")
                results[name] = self._evaluate(name, source, layer)
        return results

    def _evaluate(self, name: str, source: Source, layer: str | None) -> Json:
        recipe, folder = self._recipe, self._folder
        eval_stage(folder, recipe, name, source).run(lambda: wait_for(evaluate(recipe, folder, name, source, layer)))
        metrics: Json = read_json(folder.evaluation(name) / "metrics.json")
        return metrics

    def _do(self, name: str, work: Callable[[], Json]) -> Json:
        with self._folder.locked():
            self._make_tiny_model()
            self._stages[name].run(work)
        return self._folder.manifest().stages[name].counts

    def _check(self, source: Source) -> None:
        if not source.url and not is_scripted(source):
            self._make_tiny_model()
            locate(source, self._recipe, self._folder)

    def _preflight(self) -> None:
        """Find what would fail late before anything is overwritten, and say how long the rest will take."""
        recipe, folder = self._recipe, self._folder
        arms = [arm for arm in self._arms if self._stages[arm].pending()]
        settled = [name for name in ["base", *self._arms] if name not in arms]
        evaluations = len(arms) + sum(eval_stage(folder, recipe, n, Source(name=n)).pending() for n in settled)
        if not evaluations:
            return
        check_judge(recipe, folder)
        trial_setups(recipe)
        with folder.locked():
            self._check(Source(name="base"))
            if recipe.score.judge != RULES and self._stages["score"].pending():
                self._check(recipe.score.judge)
        if not folder.imported:
            say(time_estimate(recipe, folder, arms, evaluations))

    def _make_tiny_model(self) -> None:
        path = Path(self._folder.base_model(self._recipe))
        if self._recipe.model == TINY_MODEL and not path.exists():
            from mulligan.models.tiny import make_tiny_model

            setups = faulted_setups(Recipe(model=TINY_MODEL), "train", 0, {("repair",): 40})
            views = [stage(setup).finished_by_reference().view for setup in setups]
            make_tiny_model(path, [json.dumps([view.messages, view.tools]).replace("\\", "") for view in views])


def _policy(text: str) -> tuple[Source, str | None]:
    layered = re.fullmatch(r"(.+)\+([Bb]\d[\w-]*)", text)
    name, layer = layered.groups() if layered and not Path(text).exists() else (text, None)
    if layer and layer not in LAYERS:
        raise MulliganError(f"policy {text}: no retry layer '{layer}'; the layers are {', '.join(LAYERS)}")
    return validated(Source, name, f"policy {text}"), layer


def _folder_name(source: Source) -> str:
    """A built-in name stays as it is. Any other gets a hash, since two paths or servers may end alike."""
    if not source.url and (is_scripted(source) or source.name in ("base", *ARMS)):
        return source.name
    stem = re.sub(r"[^\w.-]+", "-", Path(source.name).name).strip(".-")
    return f"{stem}-{digest(source.name, source.url)[:6]}"
