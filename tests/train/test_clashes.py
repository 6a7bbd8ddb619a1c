"""Settings that meet at one argument of a trainer either hold together, or are refused by both their names."""

import pytest
from support import FP32

from mulligan import MulliganError, Run
from mulligan.core.recipe import Recipe
from mulligan.core.recipe_file import load_recipe
from mulligan.train.arms import check_previous
from mulligan.train.options import check_options, trainer_arguments


@pytest.mark.parametrize(
    ("dpo", "terms"),
    [
        ("{}", {"sigmoid": 1, "sft": 1}),
        ("{sft_weight: 1, options: {loss_type: [ipo]}}", {"ipo": 1, "sft": 1}),
        ("{sft_weight: 0, options: {loss_type: [ipo]}}", {"ipo": 1}),
        ("{sft_weight: 2, options: {loss_type: [ipo, hinge], loss_weights: [3, 4]}}", {"ipo": 3, "hinge": 4, "sft": 2}),
        ("{loss: hinge, options: {loss_weights: [3]}}", {"hinge": 3, "sft": 1}),
        ("{options: {loss_type: [ipo, sft], loss_weights: [1, 0.5]}}", {"ipo": 1, "sft": 0.5}),
    ],
)
def test_dpos_loss_has_every_term_that_was_asked_for_also_from_the_saved_recipe(dpo, terms):
    recipe = load_recipe("smoke", [f"train.dpo={dpo}"])
    for one in (recipe, Recipe(**recipe.model_dump(mode="json"))):
        arguments = trainer_arguments(one, "dpo")
        assert [*zip(arguments["loss_type"], arguments["loss_weights"], strict=True)] == [*terms.items()]


@pytest.mark.parametrize(
    ("option", "other"),
    [
        ("dpo.options.loss_type=[ipo]", "train.dpo.loss=sigmoid"),
        ("dpo.options.loss_type=[ipo, sft]", "train.dpo.sft_weight=0"),
        ("dpo.options.loss_weights=[1, 2]", "train.dpo.loss=ipo"),
        ("sft.options.gradient_checkpointing=true", "train.sft.options.activation_checkpointing=false"),
        ("sft.options.model_init_kwargs.dtype=float16", "runtime.dtype=float32"),
        ("sft.options.model_init_kwargs.quantization_config={}", "train.load_in_4bit=true"),
        ("sft.options.label_smoothing_factor=0.1", "train.sft.weigh_tokens=true"),
        ("sft.options.fp16=true", "runtime.dtype=bfloat16"),
        ("sft.options.deepspeed=mine.json", "train.launch=ddp"),
        ("sft.options.auto_find_batch_size=true", "train.sft.batch_size=4"),
        ("dpo.options.lr_scheduler_type=constant", "train.dpo.warmup=0.05"),
        ("sft.options.save_strategy=epoch", "train.checkpoint_steps=7"),
        ("sft.options.eval_strategy='no'", "train.validation=0.1"),
        ("grpo.options.vllm_max_model_length=512", "runtime.vllm.max_model_len=1024"),
        ("grpo.options.chat_template_kwargs={enable_thinking: true}", "thinking=false"),
    ],
)
def test_an_option_that_would_undo_a_key_is_refused_with_both_names(option, other):
    methods = ["train.method=[sft, dpo, grpo]", "train.control=false"]
    with pytest.raises(MulliganError) as refused:
        check_options(load_recipe("smoke", [*methods, f"train.{option}", other]))
    assert all(setting.partition("=")[0] in str(refused.value) for setting in (f"train.{option}", other))


def test_max_steps_ends_the_epochs_early_and_says_so_but_never_goes_beyond_them(smoke_copy):
    def planned(*overrides):
        return Run("smoke", smoke_copy, [FP32, "train.control=false", *overrides]).plan_training(["sft"])["sft"]

    short = planned("train.sft.epochs=3", "train.sft.options.max_steps=2")
    assert short["steps"] == 2 and "train.sft.options.max_steps ends sft before train.sft.epochs=3" in short["notes"]
    assert planned("train.sft.options.max_steps=900")["steps"] == 900
    with pytest.raises(MulliganError, match=r"max_steps=900 goes beyond train\.sft\.epochs=1"):
        planned("train.sft.epochs=1", "train.sft.options.max_steps=900")


@pytest.mark.parametrize("key", ["r=16", "target_modules=[q_proj]", "options.use_rslora=true"])
def test_an_adapter_that_is_trained_further_cannot_be_given_another_shape(smoke, key):
    check_previous(load_recipe("smoke", [f"previous={smoke}"]))
    check_previous(load_recipe("smoke", [f"previous={smoke}", "train.lora={}"]))
    with pytest.raises(MulliganError, match=rf"train\.lora\.{key.partition('=')[0]}=.* since previous="):
        check_previous(load_recipe("smoke", [f"previous={smoke}", f"train.lora.{key}"]))


@pytest.mark.parametrize(("argument", "other"), [("dtype=float16", "runtime.dtype"), ("model=other", "`model`")])
def test_an_argument_of_vllm_that_would_undo_a_key_is_refused(smoke_copy, argument, other):
    run = Run("smoke", smoke_copy, [FP32, "runtime.backend=vllm", f"runtime.vllm.{argument}"])
    with pytest.raises(MulliganError, match=f"runtime.vllm.{argument.partition('=')[0]} .*{other}"):
        run.evaluate(["base"])
