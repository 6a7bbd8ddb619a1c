"""Feeds TRL's trainers with the very tokens that inference uses. The losses are computed by TRL's own code."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from datasets import Dataset
from trl import DPOTrainer, SFTTrainer

from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.data_gen.rows import sequence_tokens
from mulligan.train.header import Header
from mulligan.train.plan import Plan
from mulligan.train.token_weights import weighing, weights_of


class Ours:
    """This mixin holds what each of Mulligan's trainers adds to TRL's."""

    def _send_telemetry(self) -> None:
        """Sends nothing. TRL would report each training's model family and hardware to the Hub."""

    def working_in(self, stage: Stage) -> AbstractContextManager[object]:
        """Holds what the trainer needs of the run folder while it trains."""
        return nullcontext()


class _OnUnits(Ours):
    """The datasets hold only the units' numbers, and TRL's own collator gets the tokens behind them."""

    data_collator: Any
    args: Any

    def __init__(self, plan: Plan, **arguments: Any) -> None:
        training, validation = plan.units, plan.validation
        self._plan, self.header = plan, Header()
        self._units = units = training + validation
        numbered = Dataset.from_dict({"unit": range(len(units)), "length": list(map(sequence_tokens, units))})
        sets = {"train_dataset": numbered.select(range(len(training)))}
        if validation:
            sets["eval_dataset"] = numbered.select(range(len(training), len(units)))
        super().__init__(**sets, **arguments)
        self._stock_collator, self.data_collator = self.data_collator, self._collate

    def _prepare_dataset(self, dataset: Any, *arguments: Any, **options: Any) -> Any:
        """Returns the dataset as it is, since it is tokenized. TRL's own pass would only add warnings."""
        return dataset

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        if self.args.train_sampling_strategy != "random":
            return super()._get_train_sampler(train_dataset)  # type: ignore[misc]
        return self._plan.order

    def get_batch_samples(self, *arguments: Any) -> Any:
        batches, labels = super().get_batch_samples(*arguments)  # type: ignore[misc]
        if not self._plan.no_header:
            self.header.begin_step(batches)
        return batches, labels

    def _collate(self, items: list[Json]) -> Any:
        raise NotImplementedError


class SftTrainer(_OnUnits, SFTTrainer):  # type: ignore[misc]
    def __init__(self, plan: Plan, **arguments: Any) -> None:
        super().__init__(plan, **arguments)
        # The loss is a mean over a step's labels. Some models that also see images ask for a mean of each batch's
        # mean, under which a token of a short episode would weigh more than one of a long episode.
        self.model_accepts_loss_kwargs = True

    def _collate(self, items: list[Json]) -> Any:
        examples = [example for item in items for example in self._units[item["unit"]]]
        batch = self._stock_collator([{"input_ids": list(e.input_ids), "labels": list(e.labels)} for e in examples])
        weighs = self._plan.recipe.train.sft.weigh_tokens
        return batch | {"weights": weights_of(examples, batch["labels"])} if weighs else batch

    def compute_loss(self, model: Any, inputs: Json, *arguments: Any, **options: Any) -> Any:
        with weighing(model, inputs.pop("weights")) if "weights" in inputs else nullcontext():
            return super().compute_loss(model, inputs, *arguments, **options)


class DpoTrainer(_OnUnits, DPOTrainer):  # type: ignore[misc]
    """Given a PeftModel, TRL freezes a copy of its adapter as the reference: the SFT model, not the bare base."""

    def __init__(self, plan: Plan, **arguments: Any) -> None:
        super().__init__(plan, **arguments)
        self.precompute_ref_logps = True
        self._reference: dict[int, list[float]] = {}

    def _collate(self, items: list[Json]) -> Any:
        pairs = []
        for chosen, rejected in (self._units[item["unit"]] for item in items):
            prompt, better, worse = len(chosen.input_ids) - chosen.labelled, chosen.input_ids, rejected.input_ids
            ids = {"prompt_ids": better[:prompt], "chosen_ids": better[prompt:], "rejected_ids": worse[prompt:]}
            pairs.append({name: list(tokens) for name, tokens in ids.items()})
        return self._stock_collator(pairs) | {"units": torch.tensor([item["unit"] for item in items])}

    def compute_loss(self, model: Any, inputs: Json, *arguments: Any, **options: Any) -> Any:
        """A pair's reference is computed when it first comes up, on whichever rank, and then kept by all.

        TRL's own pass would come before the model is sharded, and under DeepSpeed would be rounded to 16 bits.
        """
        units = inputs.pop("units")
        everyones = self.accelerator.gather(units).tolist()
        if not self._reference.keys() >= set(everyones):
            computed = torch.stack(self.compute_ref_log_probs(self.model, inputs), 1)
            self._reference.update(zip(everyones, self.accelerator.gather(computed).tolist(), strict=True))
        chosen, rejected = torch.tensor([self._reference[unit] for unit in units.tolist()], device=units.device).T
        known = {"ref_chosen_logps": chosen, "ref_rejected_logps": rejected}
        return super().compute_loss(model, inputs | known, *arguments, **options)
