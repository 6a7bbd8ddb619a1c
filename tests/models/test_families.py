"""Every chat template that TRL ships, and Granite's. Run this file to print the manual's table."""

import json
import random
import re
import shutil
from functools import cache
from importlib.resources import files

import pytest
from support import CALLS_ONLY, ROOT, case, cli, lines, played, template
from tokenizers import AddedToken, ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast
from trl.chat_template_utils import supports_tool_calling

from mulligan import MulliganError
from mulligan.core.history import context
from mulligan.core.records import Call, Turn
from mulligan.models.adaptations import ADAPTATIONS
from mulligan.models.chat import ChatFormat
from mulligan.models.messages import assistant_message, for_template
from mulligan.models.template_probe import ASK, CONVERSATION, TOOLS
from mulligan.train.serving import save_tokenizer, serve_command

GRANITE = "ibm-granite/granite-4.0-350m"
NAMES = sorted(
    file.name.removesuffix(".jinja")
    for file in (files("trl") / "chat_templates").iterdir()
    if file.name.endswith(".jinja") and "training" not in file.name
)
ONE_OF_EACH = ["qwen3", "qwen3_5_nothink", "llama3_1", "mistral_medium_3_5_v2", "gemma4_v5", "gemma4_v10", "glm4moe"]
ONE_OF_EACH += ["glm5_3", "deepseekv3", "deepseekv3_v5", "deepseekv4_1_flash", "gptoss", "olmo3_instruct", "laguna"]
ONE_OF_EACH += ["lfm2_2_5_v3", "muse_glimmer", "inkling"]
MARKS = r"<\|[\w\"]+\|?>|<\w+\|>|<｜[^｜<>]+｜>|\[/?[A-Z_]{4,}\]|</?(?:think|assistant)>"


def tokenizer_with(text):
    """Bytes, and a token for each of the template's marks, as the model's own tokenizer has."""
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(["a"], 256, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens([AddedToken(mark, normalized=False) for mark in sorted(set(re.findall(MARKS, text)))])
    tokenizer.chat_template = text
    return tokenizer


@cache
def chat_for(name, **options):
    return ChatFormat(tokenizer_with(template(name)), **options)


def outcome(make):
    try:
        chat = make()
    except MulliganError:
        return "refused", "", ""
    if chat.swapped:
        return "swapped", "", "`hermes`"
    return "native", "; ".join(ADAPTATIONS[name] for name in chat.adaptations), f"`{chat.tool_parser}`"


def table():
    rows = {outcome(lambda: ChatFormat.load(GRANITE)): ["granite-4.0"]}
    for name in NAMES:
        if supports_tool_calling(tokenizer_with(template(name))) or name.startswith(("deepseek", "mistral", "phi4_m")):
            rows.setdefault(outcome(lambda name=name: chat_for(name)), []).append(name)
    listed = [f"| {', '.join(names)} | {' | '.join(found)} |" for found, names in rows.items()]
    return "\n".join(["| Templates | Use | With | vLLM's parser |", "|---|---|---|---|", *sorted(listed)])


def by_template(text):
    rows = text.split("| Templates |")[1].split("\n\n")[0].splitlines()[2:]
    return {name: said for row in rows for names, said in [row[2:].split(" | ", 1)] for name in names.split(", ")}


@pytest.mark.slow
def test_the_manual_is_right_about_each_template_that_it_names():
    """Every release of TRL adds templates, of which the manual says nothing until its table is printed anew."""
    said, found = by_template((ROOT / "docs/training.md").read_text(encoding="utf-8")), by_template(table())
    shipped = said.keys() & {*NAMES, "granite-4.0"}
    assert shipped >= set(ONE_OF_EACH)
    assert {name: found.get(name) for name in shipped} == {name: said[name] for name in shipped}


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_an_episode_is_trained_in_the_models_own_template_and_read_back(name):  # pitfalls 3, 5 and 9
    chat, episode = chat_for(name), played(case(kind="Parameter_Error", step="refund_card"), "reference").record()
    assert chat.tokenizer.chat_template.endswith(template(name))
    for index, round_ in enumerate(episode.rounds):
        history = context(episode, index)
        target = chat.target_ids(history, assistant_message(round_.turn, index), episode.tools)
        assert [token in chat.end_ids for token in target] == [False] * (len(target) - 1) + [True]
        if not round_.planted:
            assert chat.parse(target, [], episode.tools) == chat.as_written(round_.turn)
    text = chat.prompt_text(context(episode, len(episode.rounds) - 1), episode.tools)
    assert all(tool["function"]["description"][:12] in text for tool in episode.tools)
    for result in (result.text for round_ in episode.rounds[:-1] for result in round_.results):
        assert result in text or json.dumps(result, ensure_ascii=False) in text


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_target_is_read_back_as_its_own_calls_or_is_known_not_to_be(name):
    chat, rng, kept = chat_for(name), random.Random(name), 0
    pieces = ["a", "é 漢", '"', "'", "\\", "\n", " ", "7", "null", "}", ",b:", "</think>", "<tool_call>", "```"]
    for _ in range(30):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 3)))
        turn = Turn(calls=(Call(name="look_up", arguments={"key": text, "tags": [text], "count": rng.randint(-9, 9)}),))
        target = chat.target_ids(ASK, message := assistant_message(turn, 0), TOOLS)
        assert chat.garbles(message, target, TOOLS) == (chat.parse(target, [], TOOLS) != turn), text
        kept += not chat.garbles(message, target, TOOLS)
    assert kept >= 15


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_half_a_call_is_malformed_and_no_answer(name):  # pitfall 14
    chat = chat_for(name)
    text = chat.tokenizer.decode(chat.target_ids(ASK, CONVERSATION[2] | {"content": ""}, TOOLS))
    turn = chat.parse(chat.tokenizer.encode(text[: text.index("kiwi") + 2]), [], TOOLS)
    assert turn.malformed and not turn.calls


@pytest.mark.parametrize("name", ["qwen3", "gemma4_v10", "glm5_3", "deepseekv3", "gptoss", "muse_glimmer", "inkling"])
def test_reasoning_is_trained_and_read_back(name):  # pitfall 4
    chat, turn = chat_for(name, thinking=True), Turn(reasoning="Hm.", calls=(Call(name="look_up", arguments={}),))
    assert chat.parse(chat.target_ids(ASK, assistant_message(turn, 0), TOOLS), [], TOOLS) == turn


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("llama3_1", '<|python_tag|>{"type": "function", "name": "look_up", "parameters": {"key": "a"}}'),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.look_up "
            '<|constrain|>json<|message|>{"key":"a"}<|call|>',
        ),
    ],
)
def test_a_model_may_write_a_call_otherwise_than_its_template(name, reply):
    chat = chat_for(name)
    turn = chat.parse(chat.tokenizer.encode(reply), [], TOOLS)
    assert (turn.text, turn.calls) == ("", (Call(name="look_up", arguments={"key": "a"}),))


@pytest.mark.parametrize("name", ["llama3_1", "deepseekv3_v5", "mistral_medium_3_5_v2", "gemma4_v5"])
def test_a_server_renders_the_prompt_of_training_from_the_export(name, tmp_path):  # pitfall 3
    chat = ChatFormat(tokenizer_with(template(name)))
    wanted = chat.prompt_text(CONVERSATION, TOOLS)
    save_tokenizer(chat, tmp_path)
    served = ChatFormat.load(str(tmp_path))
    sent = list(map(for_template, CONVERSATION))
    assert served.tokenizer.apply_chat_template(sent, TOOLS, add_generation_prompt=True, tokenize=False) == wanted
    assert served.adaptations == chat.adaptations != ()


def test_parallel_calls_take_turns_in_a_history_that_has_one_call_a_turn():
    text = chat_for("llama3_1").prompt_text(CONVERSATION[:5], TOOLS)
    places = [text.index(part) for part in ("kiwi", "Result 0-0.", "plum", "Result 0-1.")]
    assert places == sorted(places)


def test_mistrals_earlier_calls_in_a_list_with_a_system_prompt_only_beside_the_last_request():
    earlier = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[AVAILABLE_TOOLS]{{ tools | tojson }}"
        "[INST]{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}{{ m.content }}"
        "[/INST]{% elif m.tool_calls %}[TOOL_CALLS]{{ m.tool_calls | map(attribute='function') | list | tojson }}</s>"
        "{% elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.content }}{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    )
    chat = ChatFormat(tokenizer_with(earlier))
    assert (chat.adaptations, chat.tool_parser) == (("no_words", "system_in_request"), "mistral")


def test_an_unknown_syntax_is_read_by_the_models_own_response_template_or_else_refused():
    own = (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% for c in m.tool_calls or [] %}"
        "<do>{{ c.function | tojson }}</do>{% endfor %}</s>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
    )
    with pytest.raises(MulliganError, match=r"cannot be parsed back.*template=compact"):
        ChatFormat(tokenizer_with(own))
    tokenizer = tokenizer_with(own)
    calls = {"open": "<do>", "close": "</do>", "repeats": True, "content": "json"}
    calls["transform"] = {"type": "function", "function": "{content}"}
    fields = {"tool_calls": calls, "content": {"close": "</s>", "content": "text"}}
    tokenizer.response_template = {"start_anchor": "<|assistant|>", "fields": fields}
    chat = ChatFormat(tokenizer)
    assert (chat.tool_parser, chat.adaptations) == ("hf", ())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("laguna", "--tool-call-parser poolside_v1 --generation-config vllm"),
        ("qwen3_5_nothink", "--tool-call-parser qwen3_coder --generation-config vllm"),
        ("llama3", "--tool-call-parser hermes --generation-config vllm"),
        ("mistral_medium_3_5_v2", "--tool-call-parser mistral --tokenizer-mode hf"),
        ("deepseekv3", "--tool-call-parser deepseek_v3 --reasoning-parser deepseek_r1"),
    ],
)
def test_the_serve_line_names_the_parsers_of_the_template(tmp_path, name, words):
    assert words in serve_command(chat_for(name), "m", tmp_path, calls=True, lora=None)
    assert "tool-call" not in serve_command(chat_for(name), "m", tmp_path, calls=False, lora=None)


@pytest.mark.parametrize(
    ("name", "note"), [("llama3_1", "takes one call a turn and no words"), ("phi4_mini", "`base` has never seen it")]
)
def test_a_build_says_what_the_template_cannot_take(tiny, tmp_path, name, note):
    model = shutil.copytree(tiny, tmp_path / name)
    tokenizer_with(template(name)).save_pretrained(model)
    options = ["smoke", "--out", tmp_path / "new", f"model={model}", "build.max_length=20000"]
    options += ["generate.episodes=8", "generate.clean_episodes=0", *CALLS_ONLY]
    result = [cli(stage, *options) for stage in ("generate", "score", "build")][-1]
    assert result.exit_code == 0 and note in result.stderr, result.output
    sides = [row[side][0] for row in lines(tmp_path / "new/data/dpo.jsonl") for side in ("chosen", "rejected")]
    assert (max(len(side.get("tool_calls", ())) for side in sides) == 1) == (name == "llama3_1")


if __name__ == "__main__":
    print(table())
