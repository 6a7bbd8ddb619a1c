"""This module estimates what GRPO will do, before any of its episodes have been played."""

from functools import cached_property
from math import ceil
from statistics import fmean

from mulligan.core.progress import say_once
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.data_gen.control import episode_rows
from mulligan.data_gen.rows import Example, sequence_tokens
from mulligan.models.chat import ChatFormat
from mulligan.rollout.starts import Starts
from mulligan.train.data import split_rows
from mulligan.train.plan import Plan
from mulligan.train.prefixes import header_of

_SAMPLED = 16


class GroupPlan(Plan):
    """This is the plan for GRPO. Its lengths, tokens and memory are estimated from the reference's episodes."""

    def __init__(self, arm: str, recipe: Recipe, base: str, chat: ChatFormat) -> None:
        self.starts, rows = Starts(recipe, recipe.train.grpo.from_failure), []
        for live in (self.starts[number] for number in range(min(_SAMPLED, recipe.train.grpo.groups))):
            first, episode = len(live.rounds), live.finished_by_reference().record()
            if len(episode.rounds) == first:  # a task without known-good calls
                live.play(live.view.write(live.view.reference()))
                episode = live.record()
            rows += episode_rows(episode, chat.thinking, range(first, len(episode.rounds)))
        super().__init__(arm, recipe, base, chat, split_rows(rows, chat))
        self.no_header = self.no_header or "its episodes are not known before the step"

    @property
    def _steps_an_epoch(self) -> int:
        return ceil(self.recipe.train.grpo.groups / self._units_a_step)

    @property
    def groups(self) -> int:
        """The number of groups in one epoch, rounded up to whole optimizer steps."""
        return self._steps_an_epoch * self._units_a_step

    def _computed(self, examples: list[Example]) -> int:
        samples, shared = self.recipe.train.grpo.samples, 0 if self.unshared else header_of(examples)
        return shared + samples * (super()._computed(examples) - shared)

    @cached_property
    def counts(self) -> Json:
        groups, samples = self.steps * self._units_a_step, self.recipe.train.grpo.samples
        each = {
            "tokens": samples * fmean(map(sequence_tokens, self.units)),
            "computed_tokens": fmean(map(self._computed, self.units)),
            "labelled_tokens": samples * fmean(sum(example.labelled for example in unit) for unit in self.units),
        }
        return {"groups": groups} | {name: round(groups * tokens) for name, tokens in each.items()}

    def _notes(self) -> list[str]:
        estimate = (
            f"the tokens and memory of {self.arm} are those of the reference's episodes, and a model's may be longer"
        )
        return [estimate, *self._override_notes(), *self._fit_notes()]

    def outcome(self, log: list[Json]) -> Json:
        """Returns the counts of what was really played, which replace the estimates."""
        steps, ranks = [entry for entry in log if "reward" in entry], self.launch.processes
        spans = [
            (entry, entry["step"] - before["step"]) for before, entry in zip([{"step": 0}, *steps], steps, strict=False)
        ]

        def total(name: str, each: int) -> int:
            return round(each * sum(entry[name] * span for entry, span in spans))

        tokens = {name: total(name, ranks) for name in ("tokens", "computed_tokens", "labelled_tokens")}
        groups = {f"groups_{name}": total(name, self._units_a_step) for name in ("alike", "unanswered")}
        if sum(groups.values()) == self.counts["groups"]:
            say_once(f"note: each group's episodes earned the same, so {self.arm} learned nothing; let sft go first")
        return super().outcome(log) | tokens | groups | {"reward": fmean(entry["reward"] for entry in steps)}
