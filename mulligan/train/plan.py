"""This module works out what training an arm will do, before any weights are loaded."""

from functools import cached_property
from itertools import chain
from math import ceil, inf
from statistics import fmean, median_low

from mulligan.core.errors import MulliganError
from mulligan.core.given import is_given
from mulligan.core.methods import method_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import Json
from mulligan.data_gen.rows import Example, sequence_tokens
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import context_of, load_config, pick_dtype
from mulligan.train.data import ArmData, Part, Unit
from mulligan.train.launching import launch_of
from mulligan.train.order import Order
from mulligan.train.prefixes import branch_sizes, header_of, kept_scores, tree_tokens, why_no_header, why_unshared

_GPU_OVERHEAD_GIB = 2.0  # CUDA's context and kernels, and what the allocator holds back


class Plan:
    """A plan holds an arm's units, and computes its steps, tokens and memory."""

    def __init__(self, arm: str, recipe: Recipe, base: str, chat: ChatFormat, data: ArmData) -> None:
        self.arm, self.recipe, self.base, self.chat, self._data = arm, recipe, base, chat, data
        self.method = method_of(arm)
        self._settings, self._config, self.launch = recipe.train.of(arm), load_config(base), launch_of(recipe)
        self.unshared = why_unshared(recipe, arm, self._config)
        self.no_header = self.unshared or why_no_header(self._settings.options, self.launch)
        self.units, self.validation = self._units(data.training), self._units(data.validation)
        longest = max(len(example.input_ids) for unit in self.units + self.validation for example in unit)
        context = context_of(self._config)
        if context and longest > context:
            raise MulliganError(
                f"a row of {arm} has {longest:,} tokens, and {recipe.model} has a context of {context:,}; "
                f"set build.max_length={context}, which leaves such rows out and counts them"
            )

    def _units(self, part: Part) -> list[Unit]:
        size, seed = self._settings.batch_size, self.recipe.seed
        if self.method.paired:
            return part.dpo_units(size, seed)
        return part.sft_units(None if self.unshared else self.recipe.train.sft.tree_tokens, size, seed)

    @property
    def _units_a_step(self) -> int:
        return self._settings.batch_size * self._settings.gradient_accumulation * self.launch.processes

    @property
    def _steps_an_epoch(self) -> int:
        return ceil(len(self.units) / self._units_a_step)

    @cached_property
    def order(self) -> Order:
        options = self._settings.options
        seed = next(one for one in (options.get("data_seed"), options.get("seed"), self.recipe.seed) if one is not None)
        return Order(self.units, self._settings.batch_size, self._units_a_step, seed)

    @property
    def steps(self) -> int:
        """The number of optimizer steps. `max_steps` may lower it, and may raise it only if `epochs` was not given."""
        most, epochs = int(self._settings.options.get("max_steps", -1)), self._settings.epochs
        whole = ceil(epochs * self._steps_an_epoch)
        if most > whole and is_given(self._settings, "epochs"):
            raise MulliganError(
                f"train.{self.method.name}.options.max_steps={most} goes beyond train.{self.method.name}.epochs="
                f"{epochs:g}, which ends at step {whole:,}; give only one of them"
            )
        return most if most > 0 else whole

    def _in_batches(self, units: list[Unit]) -> list[list[Example]]:
        size = self._settings.batch_size
        return [[e for unit in units[start : start + size] for e in unit] for start in range(0, len(units), size)]

    @cached_property
    def _batches(self) -> list[list[Example]]:
        """The batches from which memory is estimated.

        Without shared prefixes, SFT's units are sorted by length, so that the largest possible batch is among them.
        """
        by_length = self.unshared and not self.method.paired
        return self._in_batches(sorted(self.units, key=self._computed, reverse=True) if by_length else self.units)

    @cached_property
    def _rank_steps(self) -> list[tuple[list[list[Example]], int]]:
        """The batches of each rank in each step of the first epoch, with the length of the header that they share."""
        if self.unshared:
            return [(self._batches, 0)]
        batches, ranks = self._in_batches([self.units[index] for index in self.order]), self.launch.processes
        size = ranks * self._settings.gradient_accumulation
        steps = [batches[at : at + size][rank::ranks] for at in range(0, len(batches), size) for rank in range(ranks)]
        return [(step, 0 if self.no_header or len(step) < 2 else header_of(chain(*step))) for step in steps]

    def _computed(self, examples: list[Example]) -> int:
        return len(examples) * max(len(e.input_ids) for e in examples) if self.unshared else tree_tokens(examples)

    @cached_property
    def counts(self) -> Json:
        """The number of rows, and the numbers of tokens over all epochs."""
        epochs = self.steps / self._steps_an_epoch if "max_steps" in self._settings.options else self._settings.epochs
        examples = [example for unit in self.units for example in unit]
        rows = self.method.learns_from
        computed = sum(sum(map(self._computed, step)) - header * (len(step) - 1) for step, header in self._rank_steps)
        return {
            rows: len(self._data.training.rows),
            **({f"validation_{rows}": len(self._data.validation.rows)} if self.recipe.train.validation else {}),
            "tokens": round(sequence_tokens(examples) * epochs),
            "computed_tokens": round(computed * epochs),
            "labelled_tokens": round(sum(example.labelled for example in examples) * epochs),
        }

    @cached_property
    def memory(self) -> Json:
        import torch

        from mulligan.train.memory import Load, memory_estimate

        batch = max(self._batches, key=self._computed)
        tokens, every_position = self._computed(batch), self.unshared and not torch.cuda.is_available()
        scored = tokens if every_position else sum(example.labelled for example in batch)
        load = Load(
            tokens,
            tokens if self.unshared else sequence_tokens(batch),
            scored,
            max(header for _, header in self._rank_steps),
            0 if self.unshared else sum(kept_scores(*sizes) for sizes in branch_sizes(batch)),
        )
        return memory_estimate(self.recipe, self.arm, self._config, load, self.launch)

    def _notes(self) -> list[str]:
        train, training, notes = self.recipe.train, self._data.training, []
        if self.unshared:
            notes.append(f"{self.arm} takes TRL's stock path, because {self.unshared}")
        elif self.method.paired and (most := training.most_rows_a_decision) > train.dpo.batch_size:
            notes.append(f"a decision has up to {most} pairs; with train.dpo.batch_size={most} they share one prompt")
        if self.no_header and not self.unshared and self._settings.gradient_accumulation > 1:
            notes.append(f"each batch of {self.arm} computes its own header, because {self.no_header}")
        if train.validation and not self.validation:
            notes.append(f"train.validation holds out no episode of {self.arm}, so there is no validation loss")
        if self.recipe.thinking and training.unreasoned:
            notes.append(f"{training.unreasoned:,} targets of {self.arm} have no reasoning, and teach not to think")
        return notes + self._override_notes() + self._fit_notes()

    def _override_notes(self) -> list[str]:
        section, launch, notes = f"train.{self.method.name}", self.recipe.train.launch, []
        if self.steps < ceil(self._settings.epochs * self._steps_an_epoch):
            notes.append(
                f"{section}.options.max_steps ends {self.arm} before {section}.epochs={self._settings.epochs:g}"
            )
        if launch in ("ddp", "zero2", "zero3", "fsdp") and launch != self.launch.kind:
            notes.append(f"{self.arm} runs under the {self.launch.kind} that started it, and not train.launch={launch}")
        return notes

    def _fit_notes(self) -> list[str]:
        import torch

        has = torch.cuda.get_device_properties(0).total_memory / 2**30 if torch.cuda.is_available() else inf
        note = f"{self.arm} may not fit this GPU's {has:.0f} GiB; lower its batch_size or load in 4 bits"
        return [note] * (self.memory["total"] + _GPU_OVERHEAD_GIB > has)

    def outcome(self, log: list[Json]) -> Json:
        """Returns the losses from the trainer's log, which are added to the stage's counts."""
        losses, validated = ([entry[name] for entry in log if name in entry] for name in ("loss", "eval_loss"))
        return {"loss": fmean(losses or [log[-1]["train_loss"]])} | (
            {"validation_loss": validated[-1]} if validated else {}
        )

    def summary(self) -> Json:
        from mulligan.train.options import trainer_arguments

        lengths = [max(len(example.input_ids) for example in row) for row in self._data.training.rows]
        return self.counts | {
            "template": "compact" if self.chat.compact else "own",
            "thinking": self.recipe.thinking,
            "shared_prefixes": not self.unshared,
            "lengths": {"shortest": min(lengths), "median": median_low(lengths), "longest": max(lengths)},
            "steps": self.steps,
            "processes": self.launch.processes,
            "memory_gib": self.memory,
            "dtype": pick_dtype(self.recipe.runtime.dtype),
            "activation_checkpointing": trainer_arguments(self.recipe, self.arm)["activation_checkpointing"],
            "notes": self._notes(),
        }
