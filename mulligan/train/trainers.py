"""TRL's trainers, fed with the very tokens that inference uses. Their losses are untouched."""

from collections.abc import Iterator
from typing import Any

import torch
from datasets import Dataset
from trl import DPOTrainer, SFTTrainer

from mulligan.core.hashing import rng_of
from mulligan.core.records import Json
from mulligan.data_gen.rows import sequence_tokens
from mulligan.train.data import Unit


class _OnUnits:
    """The datasets hold only the units' numbers, and TRL's own collator gets the tokens behind them."""

    data_collator: Any

    def __init__(self, training: list[Unit], validation: list[Unit], **arguments: Any) -> None:
        self._units = units = training + validation
        numbered = Dataset.from_dict({"unit": range(len(units)), "length": list(map(sequence_tokens, units))})
        sets = {"train_dataset": numbered.select(range(len(training)))}
        if validation:
            sets["eval_dataset"] = numbered.select(range(len(training), len(units)))
        super().__init__(**sets, **arguments)
        self._stock_collator, self.data_collator = self.data_collator, self._collate

    def _prepare_dataset(self, dataset: Any, *arguments: Any, **options: Any) -> Any:
        """Already tokenized. TRL's own pass would only warn where a prompt is no prefix of its sides."""
        return dataset

    def _collate(self, items: list[Json]) -> Any:
        raise NotImplementedError


class SftTrainer(_OnUnits, SFTTrainer):  # type: ignore[misc]
    def _collate(self, items: list[Json]) -> Any:
        examples = [example for item in items for example in self._units[item["unit"]]]
        return self._stock_collator([{"input_ids": list(e.input_ids), "labels": list(e.labels)} for e in examples])


class _WholeBatches(torch.utils.data.Sampler[int]):
    """Shuffles the batches and not the pairs, which have been put side by side because they share a prompt."""

    def __init__(self, pairs: int, batch_size: int, seed: int) -> None:
        self._pairs, self._size, self._seed, self._epoch = pairs, batch_size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._pairs

    def __iter__(self) -> Iterator[int]:
        full = self._pairs // self._size
        for batch in [*rng_of(self._seed, self._epoch).sample(range(full), full), full]:
            yield from range(self._pairs)[batch * self._size : (batch + 1) * self._size]


class DpoTrainer(_OnUnits, DPOTrainer):  # type: ignore[misc]
    """Given a PeftModel, TRL freezes a copy of its adapter as the reference: the SFT model, not the bare base."""

    def __init__(self, training: list[Unit], validation: list[Unit], **arguments: Any) -> None:
        super().__init__(training, validation, **arguments)
        self.precompute_ref_logps = True
        self._reference: dict[int, list[float]] = {}

    def _collate(self, items: list[Json]) -> Any:
        pairs = []
        for chosen, rejected in (self._units[item["unit"]] for item in items):
            prompt, better, worse = len(chosen.input_ids) - chosen.labelled, chosen.input_ids, rejected.input_ids
            ids = {"prompt_ids": better[:prompt], "chosen_ids": better[prompt:], "rejected_ids": worse[prompt:]}
            pairs.append({name: list(tokens) for name, tokens in ids.items()})
        return self._stock_collator(pairs) | {"units": torch.tensor([item["unit"] for item in items])}

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        args = self.args
        if args.train_sampling_strategy != "random":
            return super()._get_train_sampler(train_dataset)
        return _WholeBatches(len(self.train_dataset), args.train_batch_size, args.data_seed or args.seed)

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
