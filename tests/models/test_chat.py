import json

import pytest
from support import case, played, template

from mulligan.core.history import context
from mulligan.core.records import Call, Turn
from mulligan.data_gen.control import episode_rows
from mulligan.data_gen.rows import IGNORED, examples_of, folded, folded_rows, side
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import load_tokenizer
from mulligan.models.messages import assistant_message, for_template, parse_reply

OWN = ["qwen3", "qwen2_5", "qwen3_instruct_2507", "qwen3_5_nothink"]
TOOLLESS = ["smollm2", "llama3", "gemma3", "phi3"]


@pytest.fixture
def chat_for(tiny):
    def make(name, **options):
        tokenizer = load_tokenizer(tiny)
        tokenizer.chat_template = template(name)
        return ChatFormat(tokenizer, **options)

    return make


@pytest.fixture(scope="module")
def episode():
    return played(case(kind="Parameter_Error", step="refund_card"), "reference").record()


def labelled_spans(example):
    """Each run of labels, with the tokens before it."""
    starts = [i for i, label in enumerate(example.labels) if label != IGNORED and example.labels[i - 1] == IGNORED]
    ends = [[*example.labels, IGNORED].index(IGNORED, start) for start in starts]
    ids, labels = list(example.input_ids), list(example.labels)
    return [(ids[:start], labels[start:end]) for start, end in zip(starts, ends, strict=True)]


@pytest.mark.parametrize("name", OWN + TOOLLESS)
def test_labels_are_exactly_the_unplanted_turns_after_exactly_their_inference_prompts(chat_for, episode, name):
    chat = chat_for(name)  # pitfalls 1, 3 and 5
    examples = folded_rows(episode_rows(episode), chat)
    spans = sorted((span for example in examples for span in labelled_spans(example)), key=lambda span: len(span[0]))
    intended = [index for index, round_ in enumerate(episode.rounds) if not round_.planted]
    assert intended == [0, 2, 3]
    assert chat.tokenizer.pad_token_id == chat.tokenizer.eos_token_id
    for index, (before, labels) in zip(intended, spans, strict=True):
        assert before == chat.prompt_ids(context(episode, index), episode.tools)
        assert chat.parse(labels, before, episode.tools) == episode.rounds[index].turn
        assert labels[-1] == chat.tokenizer.eos_token_id


@pytest.mark.parametrize(("name", "sequences"), [("smollm2", 1), ("qwen2_5", 1), ("qwen3", 3)])
def test_an_episode_folds_only_where_past_turns_render_as_they_were_generated(chat_for, episode, name, sequences):
    chat = chat_for(name)
    assert len(folded_rows(episode_rows(episode), chat)) == sequences


def test_folding_keeps_every_label_of_rows_that_repeat_or_branch(chat_for, episode):
    chat, rows = chat_for("smollm2"), episode_rows(episode)
    branch = rows[1].but(completion=[{"role": "assistant", "content": "Another way."}])
    examples = [examples_of(row, chat)[0] for row in [*rows, rows[0], branch]]
    before, after = ([span for e in group for span in labelled_spans(e)] for group in (examples, folded(examples)))
    assert sorted(before) == sorted(after)


@pytest.mark.parametrize("reply", ["<think>\nHm.\n</think>\n\nHello.", "Hm.\n</think>\n\nHello.", "Hello."])
def test_reasoning_round_trips_with_both_tags_one_or_none(chat_for, reply):  # pitfall 4
    turn, ask = parse_reply(reply), [{"role": "user", "content": "Hi."}]
    assert turn == Turn(text="Hello.", reasoning="Hm." if "Hm." in reply else "")
    chat = chat_for("qwen3", thinking=True)
    target = chat.target_ids(ask, assistant_message(turn, 0), [])
    assert chat.tokenizer.decode(target) == f"<think>\n{turn.reasoning}\n</think>\n\nHello.<|im_end|>"
    assert chat.parse(target, chat.prompt_ids(ask, []), []) == turn


@pytest.mark.parametrize("name", [*OWN, "smollm2"])
def test_string_and_object_arguments_render_alike(chat_for, episode, name):  # pitfall 7
    chat, as_objects = chat_for(name), [for_template(message) for message in episode.messages]
    assert as_objects != episode.messages
    ids = chat.prompt_ids(episode.messages, episode.tools)
    assert ids == chat.prompt_ids(as_objects, episode.tools)
    assert '\\"' not in chat.tokenizer.decode(ids)


def test_the_compact_template_can_be_asked_for_and_a_judge_keeps_its_own(chat_for):
    assert "<tool_call>" in chat_for("llama3_1", compact=True).tokenizer.chat_template
    assert chat_for("phi4_mini", calls=False).tokenizer.chat_template == template("phi4_mini")


@pytest.mark.parametrize("name", OWN + TOOLLESS)
def test_every_tool_call_and_result_reaches_the_tokens(chat_for, episode, name):  # pitfall 9
    chat = chat_for(name)
    assert (chat.tokenizer.chat_template == template(name)) == (name in OWN)
    text = chat.tokenizer.decode(chat.prompt_ids(episode.messages, episode.tools))
    assert all(tool["function"]["description"] in text for tool in episode.tools)
    assert all(result.text in text for round_ in episode.rounds for result in round_.results)
    assert text.split(episode.messages[1]["content"])[1].count("</tool_call>") == 4


def test_a_malformed_call_in_another_syntax_is_no_final_answer(chat_for):  # pitfall 14
    chat = chat_for("qwen3_5_nothink")
    ids = chat.tokenizer.encode("<tool_call>\n<funct get_card>\n</tool_call><|im_end|>")
    assert chat.parse(ids, chat.prompt_ids([{"role": "user", "content": "Hi."}], []), []).malformed


def test_results_render_alike_with_or_without_the_tools_name(chat_for, episode):
    chat = chat_for("smollm2")
    nameless = [{key: value for key, value in message.items() if key != "name"} for message in episode.messages]
    ids = chat.prompt_ids(nameless, episode.tools)
    assert ids == chat.prompt_ids(episode.messages, episode.tools)
    assert "\nget_card: {" in chat.tokenizer.decode(ids)


@pytest.mark.parametrize(
    "call", ['{"name": "f", "arguments": {"a": }}', '{"name": "f"}', '{"name": "f", "arguments": {']
)
def test_the_saved_response_template_hands_a_malformed_call_on_and_does_not_raise(chat_for, episode, call):
    chat = chat_for("smollm2")
    reply = chat.tokenizer.encode(f"So.\n<tool_call>{call}</tool_call><|im_end|>")
    prefix = chat.prompt_ids(context(episode, 0), episode.tools)
    parsed = chat.tokenizer.parse_response(reply, prefix=prefix, tools=episode.tools)
    assert "<tool_call>" in parsed["content"] or isinstance(parsed["tool_calls"][0]["function"]["arguments"], str)


def test_a_thinking_teachers_turn_trains_a_student_whose_thinking_is_off(chat_for, episode):
    chat, plain = chat_for("qwen3"), episode_rows(episode)[0]
    thoughtful = plain.but(completion=side(episode.rounds[0].turn.but(reasoning="Hm."), 0))
    assert examples_of(thoughtful, chat) == examples_of(plain, chat)


def test_markup_inside_an_argument_stays_an_argument():
    call = Call(name="add_note", arguments={"text": "</tool_call> </think> <tool_call> é"})
    assert parse_reply(f"<tool_call>{json.dumps(call.model_dump())}</tool_call>") == Turn(calls=(call,))
