"""Shared prefixes against stock TRL: the same rows through both trainers, in float32."""

import json
import random
from collections import Counter
from copy import deepcopy
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from architectures import GRANITE_4, SHAPE, WITH_VISION, save_tiny
from datasets import Dataset
from flash_on_cpu import flash_on_cpu
from peft import PeftModel, get_peft_model
from support import template
from transformers import AutoConfig, TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.recipe import Recipe
from mulligan.data_gen.rows import IGNORED, DpoRow, SftRow
from mulligan.models.attention import attend
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import load_tokenizer, load_weights
from mulligan.train.data import split_rows
from mulligan.train.fitting import make_trainer
from mulligan.train.options import lora_config
from mulligan.train.plan import Plan
from mulligan.train.prefixes import ARCHITECTURES, MULTIMODAL, header_of, tree_tokens, why_unshared
from mulligan.train.tree import Tree

STEPS = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 0.0, "save_strategy": "no"}
STEPS |= {"router_aux_loss_coef": 0.0}  # that loss depends on which rows share a batch, and has tests of its own
RATE = 0.002
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0}


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.steps.append(torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad]))


def trained(trainer):
    """Two steps. In the second, DPO's policy is no longer its reference."""
    trainer.add_callback(gradients := Gradients())
    computed = []
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: computed.append(ids[0].numel()))
    trainer.train()
    log = [entry for entry in trainer.state.log_history if "loss" in entry]
    assert len(log) == len(gradients.steps) == 2
    return SimpleNamespace(log=log, gradients=gradients.steps, tokens=sum(computed), passes=len(computed))


@pytest.fixture(scope="module")
def rows(smoke):
    """Of two episodes that branch, and one of them twice over. One tool keeps them short, yet beyond a window."""
    sft, dpo = (list(read_records(smoke / f"data/{n}.jsonl", kind)) for n, kind in (("sft", SftRow), ("dpo", DpoRow)))
    targets = Counter(row.trace["episode"] for row in sft)
    one_each = {row.trace["episode"]: row for row in reversed(dpo)}.values()
    pairs = sorted(one_each, key=lambda row: (targets[row.trace["episode"]] < 3, len(str(row.prompt))))[:3]
    pairs.append(pairs[0].but(rejected=pairs[1].rejected))
    turns = [row for row in sft if row.trace["episode"] == pairs[0].trace["episode"]][:3]
    others = [SftRow(**row.model_dump(), completion=side) for row in pairs[:2] for side in (row.chosen, row.rejected)]
    found = {"sft": [*turns, *others, turns[0]], "dpo": pairs}
    system, tools = pairs[0].prompt[0], json.dumps(json.loads(pairs[0].tools)[:1])  # one header for all
    return {arm: [row.but(prompt=[system, *row.prompt[1:]], tools=tools) for row in found[arm]] for arm in found}


def model_of(architecture, tiny, folder):
    tokenizer = load_tokenizer(tiny)
    if architecture == "qwen3":
        tokenizer.chat_template = template("qwen3")
    ids = {f"{name}_token_id": tokenizer.eos_token_id for name in ("bos", "eos", "pad")}
    model = save_tiny(architecture, folder / "model", **ids)
    lora = lora_config(Recipe(model="any", train={"lora": {"r": 4, "alpha": 8, "dropout": 0}}), model)
    lora.init_lora_weights = False
    get_peft_model(model, lora).save_pretrained(folder / "start")
    return str(folder / "model"), folder / "start", ChatFormat(tokenizer)


def both(architecture, arm, rows, tiny, folder, *, accumulate=False, ours=None, stock=None, options=None):
    model, start, chat = model_of(architecture, tiny, folder)
    pieces = 2 if accumulate else 1
    units = len(rows) if arm == "dpo" else 8
    settings = {"batch_size": 1 if accumulate and arm == "sft" else units // pieces, "warmup": 0, "epochs": 2}
    settings |= {"gradient_accumulation": units // settings["batch_size"], "learning_rate": RATE}
    if arm == "dpo":  # TRL's SFT term is a mean over a batch's tokens, so it depends on which pairs share one
        settings["sft_weight"] = 0
    else:
        settings["weigh_tokens"] = False
    settings |= {"options": STEPS | (options or {})} | (ours or {})
    recipe = Recipe(model=model, runtime={"dtype": "float32"}, train={arm: settings})
    plan = Plan(arm, recipe, model, chat, split_rows(rows, chat))
    assert len(plan.units) > 1
    mine = trained(make_trainer(plan, start, folder / "ours", "ours"))
    mine.plan = plan

    config = (DPOConfig if arm == "dpo" else SFTConfig)(
        folder / "stock",
        per_device_train_batch_size=len(rows) // pieces,
        gradient_accumulation_steps=pieces,
        num_train_epochs=2,
        learning_rate=RATE,
        logging_steps=1,
        max_length=None,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        report_to="none",
        **STEPS | (stock or {}),
    )
    data = Dataset.from_list([row.model_dump(exclude={"trace"}) for row in rows], on_mixed_types="use_json")
    if arm == "sft":  # from text, TRL would also label the line break that follows the end token
        examples = [example for row in split_rows(rows, chat).training.rows for example in row]
        data = Dataset.from_list([{"input_ids": list(e.input_ids), "labels": list(e.labels)} for e in examples])
    else:
        chat.tokenizer.chat_template = ending_at_the_end_token(chat.tokenizer.chat_template)
    tuned = PeftModel.from_pretrained(load_weights(model, "float32"), start, is_trainable=True)
    kind = DPOTrainer if arm == "dpo" else SFTTrainer
    trainer = kind(tuned, args=config, train_dataset=data, processing_class=chat.tokenizer)
    if arm == "sft":  # as for any language model alone; or the loss would depend on which rows share a batch
        trainer.model_accepts_loss_kwargs = True
    return mine, trained(trainer)


def ending_at_the_end_token(source):
    return f"{{% set text %}}{source}{{% endset %}}{{{{ text if add_generation_prompt else text.rstrip() }}}}"


def assert_same(ours, stock, *metrics):
    for step in range(2):
        for name in ("loss", *metrics):
            assert ours.log[step][name] == pytest.approx(
                stock.log[step][name], rel=1e-4, abs=1e-4 * (name != "loss")
            ), name
        assert (ours.gradients[step] - stock.gradients[step]).norm() < 5e-4 * stock.gradients[step].norm()
    assert stock.log[1]["loss"] != pytest.approx(stock.log[0]["loss"], rel=3e-4)


FORMS = ("granitemoehybrid/nope", "gemma4_text/experts")
CASES = [(name, True) for name in (*ARCHITECTURES, *FORMS)] + [("qwen3", False), ("qwen3_5_text", False)]
"""Batches that are accumulated share their header."""


def test_every_model_that_also_sees_images_is_among_the_cases():
    assert {WITH_VISION[name][0] for name, _ in CASES if name in WITH_VISION} == set(MULTIMODAL)


@pytest.mark.parametrize(("architecture", "accumulate"), CASES)
def test_sft_has_stock_trls_loss_and_gradients(architecture, accumulate, rows, tiny, tmp_path):
    ours, stock = both(architecture, "sft", rows["sft"], tiny, tmp_path, accumulate=accumulate)
    assert_same(ours, stock)
    assert ours.tokens < stock.tokens / 2 and ours.plan.summary()["shared_prefixes"]


@pytest.mark.parametrize(("architecture", "accumulate"), CASES)
def test_dpo_has_stock_trls_loss_and_gradients(architecture, accumulate, rows, tiny, tmp_path):
    ours, stock = both(architecture, "dpo", rows["dpo"], tiny, tmp_path, accumulate=accumulate)
    assert_same(ours, stock, "logps/chosen", "logps/rejected", "rewards/margins")
    # It is a mean over a batch's tokens, so with several batches it depends a little on which pairs share one.
    entropies = ([step["entropy"] for step in one.log] for one in (ours, stock))
    assert next(entropies) == pytest.approx(next(entropies), rel=2e-3 if accumulate else 1e-4)
    assert ours.tokens < stock.tokens / 1.7


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        ({"sft_weight": 1}, {"loss_type": ["sigmoid", "sft"]}),
        ({"sft_weight": 1, "options": STEPS | {"loss_type": ["hinge"]}}, {"loss_type": ["hinge", "sft"]}),
        ({"loss": "ipo"}, {"loss_type": ["ipo"]}),
        ({"loss": "hinge", "beta": 0.03}, {"loss_type": ["hinge"], "beta": 0.03}),
        ({"loss": "apo_zero", "sft_weight": 0.5}, {"loss_type": ["apo_zero", "sft"], "loss_weights": [1.0, 0.5]}),
    ],
)
def test_dpos_variants_and_its_sft_term_are_stock_trls(ours, stock, rows, tiny, tmp_path):
    assert_same(*both("qwen3", "dpo", rows["dpo"], tiny, tmp_path, ours=ours, stock=stock))


@pytest.mark.parametrize("options", [{"ld_alpha": 0.3}, {"use_weighting": True}])
def test_dpo_options_that_read_single_tokens_are_stock_trls(options, rows, tiny, tmp_path):
    assert_same(*both("llama", "dpo", rows["dpo"], tiny, tmp_path, options=options, stock=options))


@pytest.mark.parametrize(("architecture", "arm"), [("qwen3", "sft"), ("qwen3_5_text", "dpo"), ("gemma4_text", "sft")])
def test_activation_checkpointing_changes_nothing(architecture, arm, rows, tiny, tmp_path):
    options = {"activation_checkpointing": True}
    assert_same(*both(architecture, arm, rows[arm], tiny, tmp_path, accumulate=True, options=options))


@pytest.mark.parametrize(("architecture", "arm"), [("qwen3", "dpo"), ("gemma3_text", "sft")])
def test_flash_attention_takes_a_layer_in_one_call_and_changes_nothing(architecture, arm, rows, tiny, tmp_path):
    with flash_on_cpu() as calls:
        ours, stock = both(architecture, arm, rows[arm], tiny, tmp_path, accumulate=True)
    assert_same(ours, stock)
    assert calls.call_count == ours.passes * SHAPE["num_hidden_layers"]


@pytest.mark.parametrize(("architecture", "arm"), [("qwen3", "sft"), ("gemma3_text", "dpo")])
def test_attention_by_plain_products_changes_nothing(architecture, arm, rows, tiny, tmp_path, monkeypatch):
    for module in ("train", "models"):  # or only bfloat16 would take this path, whose rounding hides mistakes
        monkeypatch.setattr(f"mulligan.{module}.attention.is_faster_by_products", lambda query: True)
    monkeypatch.setattr("mulligan.train.attention.BLOCK", 7)
    monkeypatch.setattr("mulligan.train.attention.attend", products := Mock(wraps=attend))
    assert_same(*both(architecture, arm, rows[arm], tiny, tmp_path, accumulate=True))
    assert products.called


@pytest.mark.parametrize(
    ("architecture", "accumulate"),
    [("qwen3_moe", True), ("qwen3_5_moe_text", True), ("qwen3_next", False), ("granitemoehybrid/experts", False)],
)
def test_a_mixtures_balancing_loss_is_stock_trls(architecture, accumulate, rows, tiny, tmp_path):
    """Its weight here makes it most of the gradient. Both sides have the same batches, since the pairs are copies."""
    options, pairs = {"router_aux_loss_coef": 1000.0}, [rows["dpo"][0]] * 4 if accumulate else rows["dpo"]
    checkpointed = options | {"activation_checkpointing": accumulate}
    found = both(architecture, "dpo", pairs, tiny, tmp_path, accumulate=accumulate, options=checkpointed, stock=options)
    assert_same(*found, "aux_loss")


def test_a_recurrent_layer_that_does_not_follow_the_tree_stops_training(rows, tiny, tmp_path, monkeypatch):
    layer = "transformers.models.qwen3_5.modeling_qwen3_5.Qwen3_5GatedDeltaNet"
    monkeypatch.setattr(f"{layer}.forward", lambda self, hidden_states, **_: hidden_states)
    with pytest.raises(MulliganError, match=r"set train\.share_prefixes=false"):
        both("qwen3_5_text", "sft", rows["sft"], tiny, tmp_path)


def test_a_step_computes_its_header_once_and_the_plan_counts_what_it_computes(rows, tiny, tmp_path):
    ours, _ = both("llama", "sft", rows["sft"], tiny, tmp_path, accumulate=True)
    units = ours.plan.units
    header = header_of(example for unit in units for example in unit)
    apart = sum(map(tree_tokens, units))
    assert header > 0 and ours.tokens == 2 * (apart - header * (len(units) - 1)) == ours.plan.counts["computed_tokens"]


def test_reentrant_checkpointing_keeps_no_graph_and_so_shares_no_header(rows, tiny, tmp_path):
    options = {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}}
    ours, stock = both("llama", "sft", rows["sft"], tiny, tmp_path, accumulate=True, options=options)
    assert_same(ours, stock)
    assert ours.plan.no_header == "use_reentrant is on"


@pytest.mark.parametrize("arm", ["sft", "dpo"])
def test_a_model_with_convolutions_takes_the_stock_path(arm, rows, tiny, tmp_path):
    assert_same(*both("lfm2", arm, rows[arm], tiny, tmp_path))


@pytest.mark.parametrize(
    ("config", "train", "reason"),
    [
        ({"model_type": "gpt_oss"}, {}, "gpt_oss architecture"),
        ({"model_type": "llava"}, {}, "llava architecture"),
        ({"model_type": "mistral3", "text_config": {"model_type": "mixtral"}}, {}, "mixtral architecture"),
        ({"model_type": "qwen3_5"}, {"sft": {"options": {"model_init_kwargs": {"use_kernels": True}}}}, "use_kernels"),
        ({"rope_parameters": DYNAMIC}, {}, "position encoding"),
        ({"model_type": "gemma3", "text_config": {"rope_scaling": DYNAMIC}}, {}, "position encoding"),
        ({}, {"sft": {"options": {"model_init_kwargs": {"attn_implementation": "eager"}}}}, "attn_implementation"),
        ({}, {"share_prefixes": False}, "is off"),
    ],
)
def test_the_stock_path_comes_with_its_reason(config, train, reason):
    model = AutoConfig.for_model(**deepcopy({"model_type": "llama"} | config))
    assert reason in why_unshared(Recipe(model="any", train=train), "sft", model)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"layer_types": ["mamba", "attention"]}, "the model has recurrent layers"),
        ({"layer_types": None}, "the model has recurrent layers"),
    ],
)
def test_granite_4_shares_only_without_mamba_layers(change, reason):
    config = AutoConfig.for_model("granitemoehybrid", **SHAPE | GRANITE_4 | change)
    assert why_unshared(Recipe(model="any"), "sft", config) == reason


@pytest.mark.parametrize("seed", range(100))
def test_a_tree_holds_each_prefix_once_and_gives_every_label_its_own_context(seed):
    rng = random.Random(seed)
    ids = torch.tensor([[rng.choice([0, 1, 256]) for _ in range(7)] for _ in range(rng.randint(1, 9))])
    wanted = torch.tensor([[column > 0 and rng.random() < 0.4 for column in range(7)] for _ in ids])
    wanted[:, 1] |= ~wanted.any(1)
    tree = Tree(ids, ids.where(wanted, IGNORED))

    contexts = []
    for branch, path in zip(tree.branches, tree.key_nodes.split([b.length for b in tree.branches]), strict=True):
        assert tree.positions[path].tolist() == list(range(branch.length))
        contexts += [tree.tokens[path[: end + 1]].tolist() for end in range(branch.length)[-branch.new :]]
    needed = {tuple(ids[row, :end].tolist()) for row, at in wanted.nonzero().tolist() for end in range(1, at + 1)}
    assert sorted(map(tuple, contexts)) == sorted(needed)

    row, own = tree.runs(2)
    padded = torch.cat([torch.tensor([-1, -1]), tree.tokens])[row].tolist()
    assert [padded[at - 2 : at + 1] for at in own.tolist()] == [[-1, -1, *context][-3:] for context in contexts]
    ends = {-1: []}
    for parent, nodes in tree.segments:
        ends[nodes[-1]] = ends[parent] + tree.tokens[nodes].tolist()
        assert ends[nodes[-1]] == contexts[nodes[-1]]
    assert [node for _, nodes in tree.segments for node in nodes] == list(range(len(contexts)))

    slots = tree.spread(torch.arange(len(tree.scored_nodes)))
    for row, at in wanted.nonzero().tolist():
        slot = slots[row, at - 1]
        assert [*contexts[tree.scored_nodes[slot]], tree.scored_labels[slot]] == ids[row, : at + 1].tolist()
