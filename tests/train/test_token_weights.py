"""Which tokens of an SFT target weigh more or less, and that the gradients follow those weights."""

import json

import pytest
import torch
from support import calling, with_template

from mulligan.core.recipe import Recipe
from mulligan.core.records import Turn
from mulligan.data_gen.mixing import MIXED_IN
from mulligan.data_gen.rows import IGNORED, SftRow, side
from mulligan.models.chat import ChatFormat
from mulligan.train.data import split_rows
from mulligan.train.fitting import make_trainer
from mulligan.train.plan import Plan

TOOLS = json.dumps([{"type": "function", "function": {"name": "pay", "description": "Pays.", "parameters": {}}}])
CALL, ANSWER = calling("pay", amount=4), Turn(text="I have paid the four euros.")
ASKED = [{"role": "user", "content": "Pay 4."}]
PAID = [*ASKED, *side(CALL, 0), {"role": "tool", "content": "paid", "tool_call_id": "call_0_0", "name": "pay"}]


def row(turn, prompt=ASKED, **columns):
    return SftRow(**{"tools": TOOLS, "trace": {"episode": "one"}} | columns, prompt=prompt, completion=side(turn, 0))


def examples(chat, *rows):
    return [example for (example,) in split_rows(rows, chat).training.rows]


def weighed(example, chat):
    """The text of each run of tokens that does not weigh 1."""
    return [
        (chat.tokenizer.decode(list(example.input_ids[at.start : at.stop])), weight) for at, weight in example.weights
    ]


@pytest.mark.parametrize("name", ["qwen3", "glm4moe"])
def test_the_deciding_tokens_are_the_first_at_which_a_call_and_an_answer_differ_and_the_tools_name(
    name, tiny, tmp_path
):
    chat = ChatFormat.load(str(with_template(tiny, name, tmp_path / "model")))
    call, answer = examples(chat, row(CALL), row(ANSWER))
    first = next(at for at, (a, b) in enumerate(zip(call.input_ids, answer.input_ids, strict=False)) if a != b)
    assert call.weights[0] == answer.weights[0] == (range(first, first + 1), 3)
    assert weighed(call, chat)[1] == ("pay", 3)
    assert answer.weights[1] == (range(first + 1, len(answer.input_ids)), 0.1)


def test_a_decision_weighs_more_where_sending_the_call_again_does_harm(tiny):
    rows = (row(CALL, trace={"situation": name}) for name in ("retry", "check"))
    retry, check = examples(ChatFormat.load(str(tiny), compact=True), *rows)
    assert [weight for _, weight in retry.weights + check.weights] == [3, 3, 9, 9]


def test_a_users_own_rows_and_turns_without_one_deciding_token_keep_equal_weights(tiny):
    rows = row(ANSWER, trace={"workflow": MIXED_IN}), row(ANSWER, tools="[]"), row(CALL.but(text="I will pay."))
    assert [one.weights for one in examples(ChatFormat.load(str(tiny), compact=True), *rows)] == [()] * 3


@pytest.mark.parametrize("shared", [True, False])
def test_the_gradient_is_that_of_the_weighted_loss(shared, tiny, tmp_path):
    chat, rows = ChatFormat.load(str(tiny), compact=True), [row(CALL), row(ANSWER, PAID)]
    recipe = Recipe(model=str(tiny), runtime={"dtype": "float32"}, train={"share_prefixes": shared})
    plan = Plan("sft", recipe, str(tiny), chat, split_rows(rows, chat))
    trainer = make_trainer(plan, None, tmp_path, "weights")
    trained = [one for one in trainer.model.parameters() if one.requires_grad]
    batch = trainer.data_collator([{"unit": number} for number in range(len(plan.units))])
    ours = torch.autograd.grad(trainer.compute_loss(trainer.model, batch), trained)

    losses = []
    for example in examples(chat, *rows):
        logits = trainer.model(input_ids=torch.tensor([list(example.input_ids)])).logits[0, :-1]
        for at, label in enumerate(example.labels):
            if label != IGNORED:
                weight = next((weight for places, weight in example.weights if at in places), 1)
                losses.append(-weight * logits[at - 1].log_softmax(-1)[label])
    torch.testing.assert_close(ours, torch.autograd.grad(sum(losses) / len(losses), trained), rtol=1e-3, atol=1e-6)
