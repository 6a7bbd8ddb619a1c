"""This module runs TRL's GRPO trainer on episodes from Mulligan's loop, with TRL's own advantages and loss.

To TRL an episode is one completion: the tokens of the model's own turns, end to end. Their log-probabilities are
computed after the prompts that they were written to, so results and the user's words are context and never trained on.
"""

import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOTrainer
from trl.trainer.utils import split_tensor_dict

from mulligan.core.concurrency import lasting_loop, together
from mulligan.core.folder import Shard
from mulligan.core.hashing import seed_of
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.data_gen.rows import IGNORED, Example, sequence_tokens
from mulligan.models.decoding import Decoder, Draft
from mulligan.models.ledger import Ledger
from mulligan.models.loading import context_of, release_models
from mulligan.models.local import Writer, ready_to_decode
from mulligan.models.pool import Models
from mulligan.models.stage_stores import ledger_config
from mulligan.models.watching import look_behind
from mulligan.train.group_plan import GroupPlan
from mulligan.train.header import Header
from mulligan.train.playing import Player, Rollout
from mulligan.train.prefixes import tree_tokens
from mulligan.train.trainers import Ours

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
_ROUNDING = 1e-6


class _VllmRounds:
    """This class replaces the decoder under vLLM. Each step has TRL's vLLM engine finish all the waiting drafts."""

    def __init__(self, generation: Any) -> None:
        self._generation = generation
        self._waiting: list[Draft] = []

    def add(self, draft: Draft) -> None:
        self._waiting.append(draft)

    def step(self) -> list[Draft]:
        drafts, self._waiting = self._waiting, []
        _, replies, log_probs, *_ = self._generation.generate([draft.prompt for draft in drafts], None, 1)
        for draft, reply, own in zip(drafts, replies, log_probs, strict=True):
            draft.reply, draft.log_probs = list(reply), [first for first, *_ in own]
        return drafts


def _reward(earned: list[float], **unused: Any) -> list[float]:
    return earned


class GrpoTrainer(Ours, GRPOTrainer):  # type: ignore[misc]
    """This trainer plays whole episodes, and gives TRL a number in place of each prompt.

    In the dataset, the number identifies an episode's start. In a batch, it identifies one of the step's episodes.
    """

    def __init__(self, plan: GroupPlan, **arguments: Any) -> None:
        self._plan, self.header = plan, Header()
        self._examples: list[list[Example]] = []
        """This holds the examples of each episode of the step.

        An episode whose whole group earned the same reward has none, and so costs no forward pass.
        """
        starts = Dataset.from_dict({"prompt": [str(number) for number in range(plan.groups)]})
        super().__init__(reward_funcs=_reward, rollout_func=self._roll_out, train_dataset=starts, **arguments)
        self.eos_token_ids = sorted(plan.chat.end_ids)
        if self.use_vllm:
            self.vllm_generation.generation_kwargs["stop_token_ids"] = self.eos_token_ids

    @contextmanager
    def working_in(self, stage: Stage) -> Iterator[None]:
        ranks = self.accelerator.num_processes
        config = ledger_config(stage, Shard(self.accelerator.process_index, ranks) if ranks > 1 else None)
        held = AsyncExitStack()

        async def open_models() -> Player:
            ledger = await held.enter_async_context(aclosing(Ledger(config)))
            await look_behind(stage, ledger.served)
            return Player(await held.enter_async_context(Models(stage.recipe, stage.folder, ledger)))

        with lasting_loop() as self._wait_for:
            try:
                self._player = self._wait_for(open_models())
                yield
            finally:
                self._wait_for(held.aclose())

    @contextmanager
    def _writer(self) -> Iterator[Writer]:
        plan, model = self._plan, self.accelerator.unwrap_model(self.model).get_base_model()
        if self.use_vllm:
            yield Writer(
                _VllmRounds(self.vllm_generation), plan.chat, self.args.vllm_max_model_length or context_of(model)
            )
            return
        with ready_to_decode(model):
            yield Writer(
                Decoder(model, plan.chat.end_ids, plan.recipe.runtime.concurrency), plan.chat, context_of(model)
            )

    async def _play(self, numbers: list[int]) -> list[list[Rollout] | None]:
        seed = self.args.seed, self.state.global_step
        with self._writer() as writer:
            async with aclosing(writer):
                return await together(
                    self._player.group(writer, self._plan.starts[n], seed_of(seed, n)) for n in numbers
                )

    def _roll_out(self, prompts: list[str], trainer: Any) -> Json:
        size = self.num_generations
        played = self._wait_for(self._play([int(number) for number in prompts[::size]]))
        release_models()
        groups = [group or [Rollout()] * size for group in played]
        alike = [max(one.reward for one in group) - min(one.reward for one in group) < _ROUNDING for group in groups]
        rollouts = [one for group in groups for one in group]
        self._examples = [[] if alike[at // size] else one.examples for at, one in enumerate(rollouts)]
        self._count(rollouts, alike, played)
        written = [
            [token for draft in one.drafts for token in draft.reply] or self.eos_token_ids[:1] for one in rollouts
        ]
        sampled = [[value for draft in one.drafts for value in draft.log_probs] or [0.0] for one in rollouts]
        return {
            "prompt_ids": [[number] for number in range(len(rollouts))],
            "completion_ids": written,
            "logprobs": sampled if self.use_vllm else None,
            "env_mask": [[int(bool(own))] * len(ids) for own, ids in zip(self._examples, written, strict=True)],
            "earned": [one.reward for one in rollouts],
        }

    def _count(self, rollouts: list[Rollout], alike: list[bool], played: list[list[Rollout] | None]) -> None:
        size = self.args.per_device_train_batch_size
        batches = [[e for own in self._examples[at : at + size] for e in own] for at in range(0, len(rollouts), size)]
        counts = {
            "passed": fmean(one.passed for one in rollouts),
            "duplicated": fmean(one.duplicated for one in rollouts),
            "alike": fmean(same and group is not None for same, group in zip(alike, played, strict=True)),
            "unanswered": fmean(group is None for group in played),
            "tokens": sum(map(sequence_tokens, batches)),
            "computed_tokens": sum(map(sequence_tokens if self._plan.unshared else tree_tokens, batches)),
            "labelled_tokens": sum(example.labelled for batch in batches for example in batch),
        }
        for name, value in counts.items():
            self._log_metric(name, value)

    def _generate_and_score_completions(self, inputs: list[Json]) -> Any:
        scored = super()._generate_and_score_completions(inputs)
        self._whole_groups = split_tensor_dict(scored, self.args.steps_per_generation)
        return scored

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        """Returns the next batch without TRL's shuffling, so that a group stays whole and computes its prompt once."""
        super()._prepare_inputs(generation_batch)
        return self._whole_groups[self._step % self.args.steps_per_generation]

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, logits_to_keep: int, **options: Any
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        batches = input_ids[:, -logits_to_keep - 1].split(self.args.per_device_train_batch_size)
        found = [self._scored(model, numbers.tolist(), logits_to_keep, options) for numbers in batches]
        log_probs, entropies, balance = zip(*found, strict=True)
        return torch.cat(log_probs), torch.cat(entropies), None if balance[0] is None else torch.stack(balance).mean()

    def _scored(self, model: Any, numbers: list[int], width: int, options: Json) -> tuple[Any, Any, Any]:
        device, episodes = self.accelerator.device, [self._examples[number] for number in numbers]
        # Every rank must take part in the backward pass, also one that has nothing to learn from.
        sides = [(list(e.input_ids), list(e.labels)) for own in episodes for e in own] or [([0, 0], [IGNORED, 0])]

        def padded(rows: Any, value: int) -> torch.Tensor:
            return pad_sequence([torch.tensor(row) for row in rows], True, value).to(device)

        ids, labels = padded((ids for ids, _ in sides), 0), padded((labels for _, labels in sides), IGNORED)
        more = {"attention_mask": padded(([1] * len(row) for row, _ in sides), 0)}
        routed = {"output_router_logits": True} if options.get("compute_aux_loss") else {}
        with self.accelerator.autocast():
            output = model(input_ids=ids, labels=labels, fused_lm_head=True, **more, **routed)
        lengths = torch.tensor([sum(example.labelled for example in own) for own in episodes], device=device)
        places = torch.arange(width, device=device) < lengths[:, None]
        log_probs, entropy = (
            values.new_zeros(places.shape).masked_scatter(places, values[labels[:, 1:] != IGNORED])
            for values in (output.log_probs, output.entropy)
        )
        return log_probs, entropy, output.aux_loss if routed else None
